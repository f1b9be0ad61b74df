"""The plugin for message formats, chat files and transcripts, which is imported on first use."""

from functools import cache
from typing import TYPE_CHECKING, Any

import importlib_metadata

from statekeep._errors import PluginError

__all__ = ["readers"]


@cache
def _load() -> Any:
    for entry in importlib_metadata.entry_points(group="statekeep.features", name="readers"):
        try:
            return entry.load()
        except Exception as error:
            raise PluginError(f"The readers plugin, {entry.value}, is broken: {error!r}") from error
    raise PluginError(
        "Transcripts, windows, chat files and searching messages need statekeep-readers: "
        "in statekeep's checkout, run pip install ./plugins/readers."
    )


if TYPE_CHECKING:
    import statekeep_readers as readers
else:

    class _Readers:
        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):  # as from a tool that inspects this module
                raise AttributeError(name)
            return getattr(_load(), name)

    readers = _Readers()
