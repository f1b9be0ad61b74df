"""The row that holds a thread's name, owner and metadata."""

from typing import Any

from statekeep._codec import PLAIN
from statekeep._errors import NewerDataError

#: The Store key that lists the frameworks whose threads have had their owners filled in.
OWNERS_FILLED_IN = "statekeep/owners filled in"
_REQUIRED = {"name", "metadata", "updated_at"}


def check_info(info: Any) -> dict[str, Any]:
    """A decoded row, less the fields that start with "~", which a reader may skip."""
    if type(info) is dict:
        known = {name: value for name, value in info.items() if not str(name).startswith("~")}
        if known.keys() - {"owner"} == _REQUIRED and isinstance(known.get("owner", ""), str):
            return known
    raise NewerDataError("it has fields that this release does not know")


def owners_in(data: bytes) -> list[str]:
    """The owner in an encoded row, if it has one."""
    owner = check_info(PLAIN.decode(data, None, True)).get("owner") if data else None
    return [] if owner is None else [owner]
