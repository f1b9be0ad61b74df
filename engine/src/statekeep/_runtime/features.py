"""Finding the plugins that add a feature to `Keep`."""

from functools import cache
from typing import Any

import importlib_metadata

from statekeep._errors import PluginError

_HOW_TO_INSTALL = {
    "memories": "keep.memories() comes with statekeep[search]: in statekeep's checkout, "
    'run pip install ".[search]".',
    "readers": "Transcripts, windows, chat files and searching messages need statekeep-readers: "
    "in statekeep's checkout, run pip install ./plugins/readers.",
}


@cache
def load_feature(name: str) -> Any:
    for entry in importlib_metadata.entry_points(group="statekeep.features", name=name):
        try:
            return entry.load()
        except Exception as error:
            raise PluginError(f"The {name} plugin, {entry.value}, is broken: {error!r}") from error
    raise PluginError(_HOW_TO_INSTALL[name])
