"""Ids and keys that the frameworks' own stores take, and that are no names in statekeep."""

_EMPTY = "<empty id>"


def as_name(given: str) -> str:
    """Return the thread id or key to store under. A number is stored as its text, as in SQL."""
    if isinstance(given, int):
        return str(given)
    # Also for ids that only repeat the placeholder, so that no two ids share a name.
    return given + _EMPTY if isinstance(given, str) and not given.replace(_EMPTY, "") else given


def as_id(name: str) -> str:
    """Return the framework's id for a stored name."""
    return name if name.replace(_EMPTY, "") else name.removesuffix(_EMPTY)
