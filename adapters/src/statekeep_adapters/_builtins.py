"""What JSON and MessagePack make of a subclass of a built-in type, for `statekeep.Lenient`."""

import logging
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

_BASES: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes,
    memoryview: bytes,
    dict: dict,
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
}
_warned: WeakSet[type] = WeakSet()


def as_builtin(value: Any) -> Any:
    for base, convert in _BASES.items():
        if isinstance(value, base) and (type(value) is not base or base is memoryview):
            if _has_attributes(value):
                warn_of_loss(type(value))
            return convert(value)
    return NotImplemented


def warn_of_loss(cls: type) -> None:
    """Once for each class, and without the value, which may be a secret."""
    if cls not in _warned:
        _warned.add(cls)
        logging.getLogger("statekeep").warning(
            "A %s.%s cannot be stored exactly, so what the framework's own store would keep is "
            "stored instead. To keep it whole, give its class to keep.register().",
            cls.__module__,
            cls.__qualname__,
        )


def _has_attributes(value: Any) -> bool:
    try:
        return object.__getstate__(value) is not None
    except TypeError:  # it has state that Python cannot see
        return not isinstance(value, memoryview)
