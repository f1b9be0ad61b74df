"""The plugin for message formats, chat files and transcripts, which is imported on first use."""

from typing import TYPE_CHECKING, Any

from statekeep._runtime.features import load_feature

__all__ = ["readers"]


if TYPE_CHECKING:
    import statekeep_readers as readers
else:

    class _Readers:
        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):  # as from a tool that inspects this module
                raise AttributeError(name)
            return getattr(load_feature("readers"), name)

    readers = _Readers()
