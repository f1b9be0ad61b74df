"""Finding the readers and formats that packages name in their entry points."""

import logging
from functools import cache
from typing import Any

import importlib_metadata


@cache
def installed(group: str) -> list[Any]:
    found = []
    for entry in importlib_metadata.entry_points(group=f"statekeep.{group}"):
        try:
            found.append(entry.load())
        except Exception as error:
            message = "The reader %s is broken, and is left out: %r"
            logging.getLogger("statekeep").warning(message, entry.value, error)
    return found
