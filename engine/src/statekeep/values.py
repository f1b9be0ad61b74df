"""What a plugin needs to teach statekeep the classes of a library."""

from statekeep._codec.kinds import Kind
from statekeep._codec.standard import UnstorableError
from statekeep._limits import MAX_VALUE_BYTES

__all__ = ["MAX_VALUE_BYTES", "Kind", "UnstorableError"]
