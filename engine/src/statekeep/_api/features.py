"""Finding the plugin behind `Keep.memories`."""

from collections.abc import Callable
from functools import cache
from typing import Any

import importlib_metadata

from statekeep._errors import PluginError


@cache
def search_plugin() -> Callable[..., Any]:
    for entry in importlib_metadata.entry_points(group="statekeep.features", name="memories"):
        try:
            plugin: Callable[..., Any] = entry.load()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise PluginError(f"The search plugin, {entry.value}, is broken: {cause}") from error
        return plugin
    raise PluginError(
        "keep.memories() comes with statekeep[search]: in statekeep's checkout, "
        'run pip install ".[search]".'
    )
