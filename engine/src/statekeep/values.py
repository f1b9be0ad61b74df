"""What a plugin needs to teach statekeep the classes of a library."""

from statekeep._codec.kinds import Kind
from statekeep._codec.sizes import too_large
from statekeep._codec.standard import UnstorableError
from statekeep._limits import MAX_VALUE_BYTES

__all__ = ["Kind", "UnstorableError", "check_size"]


def check_size(size: int, what: str) -> None:
    """Raise `LimitError` if `size` bytes are too many to store. Call it before a large copy."""
    if size > MAX_VALUE_BYTES:
        raise too_large(what)
