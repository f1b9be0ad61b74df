"""LangGraph's checkpointer and store."""

from statekeep_adapters._setup import needs_extra

with needs_extra("langgraph"):
    from statekeep_adapters.langgraph._saver import StatekeepSaver
    from statekeep_adapters.langgraph._store import StatekeepStore

__all__ = ["StatekeepSaver", "StatekeepStore"]
