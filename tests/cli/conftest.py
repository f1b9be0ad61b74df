from support.folder_store import folder, keep

__all__ = ["folder", "keep"]
