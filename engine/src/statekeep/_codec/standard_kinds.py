"""The rarer types of the standard library, each stored as `[kind's name, parts]`.

The names and the parts belong to the format. Subclasses are refused, since they may hold more.
"""

import ipaddress
import re
import sys
import time
from array import array
from collections import ChainMap, UserDict, UserList, UserString
from collections.abc import Callable
from datetime import date
from fractions import Fraction
from types import EllipsisType, MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple

from statekeep._codec.standard import UnstorableError


class _Kind(NamedTuple):
    """Like a plugin's `Kind`, but `build` takes only the parts and serves raw reads too."""

    name: str
    cls: type
    width: int
    flatten: Callable[[Any], list[Any]]
    build: Callable[..., Any]


def _by_attributes(cls: type, *attributes: str) -> _Kind:
    """Return the kind of a class whose constructor takes these attributes."""
    name = f"{cls.__module__}.{cls.__name__}"
    return _Kind(name, cls, len(attributes), lambda v: [getattr(v, a) for a in attributes], cls)


def _wrapper(cls: type) -> _Kind:
    def flatten(value: Any) -> list[Any]:
        if vars(value).keys() != {"data"}:
            raise UnstorableError(f"this {cls.__name__} has attributes beside its data")
        return [value.data]

    return _by_attributes(cls, "data")._replace(flatten=flatten)


def _address(name: str) -> _Kind:
    cls = getattr(ipaddress, name)
    return _Kind(f"ipaddress.{name}", cls, 1, lambda v: [str(v)], cls)


def _little_endian(items: "array[Any]") -> "array[Any]":
    if sys.byteorder == "big":
        items = items[:]
        items.byteswap()
    return items


def _array_parts(items: "array[Any]") -> list[Any]:
    # The size of these differs between systems, so they are stored as their values.
    is_portable = items.typecode not in "lLuw"
    return [items.typecode, _little_endian(items).tobytes() if is_portable else items.tolist()]


def _array(typecode: str, items: Any) -> "array[Any]":
    built = array(typecode, items)
    return _little_endian(built) if isinstance(items, bytes) else built


def _namespace(attributes: dict[str, Any]) -> SimpleNamespace:
    namespace = SimpleNamespace()
    vars(namespace).update(attributes)
    return namespace


_KINDS = [
    _by_attributes(Fraction, "numerator", "denominator"),
    _by_attributes(range, "start", "stop", "step"),
    _by_attributes(slice, "start", "stop", "step"),
    *map(_wrapper, (UserDict, UserList, UserString)),
    _Kind("builtins.Ellipsis", EllipsisType, 0, lambda _: [], lambda: ...),
    _Kind(
        "re.Pattern",
        re.Pattern,
        2,
        lambda v: [v.pattern, v.flags],
        lambda pattern, flags: re.compile(pattern, flags & ~re.DEBUG),
    ),
    _Kind("array.array", array, 2, _array_parts, _array),
    _Kind("collections.ChainMap", ChainMap, 1, lambda v: [v.maps], lambda maps: ChainMap(*maps)),
    _Kind("types.MappingProxyType", MappingProxyType, 1, lambda v: [v.copy()], MappingProxyType),
    _Kind("types.SimpleNamespace", SimpleNamespace, 1, lambda v: [vars(v)], _namespace),
    _Kind(
        "time.struct_time",
        time.struct_time,
        1,
        lambda v: [[*v, v.tm_zone, v.tm_gmtoff]],
        time.struct_time,
    ),
    _Kind(
        "datetime.IsoCalendarDate",
        type(date.min.isocalendar()),
        3,
        list,
        lambda *parts: date.fromisocalendar(*parts).isocalendar(),
    ),
    *(_address(f"IPv{n}{what}") for n in (4, 6) for what in ("Address", "Interface", "Network")),
]
STANDARD_KINDS = {kind.name: kind for kind in _KINDS}
