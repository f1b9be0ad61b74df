"""Work on a whole namespace. Each module is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from statekeep._admin import (
        cataloguing,
        copy,
        decryption,
        dump,
        erase,
        expiry,
        files,
        redaction,
        repair,
        upkeep,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")


__all__ = [
    "cataloguing",
    "copy",
    "decryption",
    "dump",
    "erase",
    "expiry",
    "files",
    "redaction",
    "repair",
    "upkeep",
]
