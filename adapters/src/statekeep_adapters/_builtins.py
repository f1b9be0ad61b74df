"""What JSON and MessagePack make of a subclass of a built-in type, for `statekeep.Lenient`."""

from collections.abc import Callable
from typing import Any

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


def as_builtin(value: Any) -> Any:
    for base, convert in _BASES.items():
        if isinstance(value, base) and (type(value) is not base or base is memoryview):
            return convert(value)
    return NotImplemented
