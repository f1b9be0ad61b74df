"""The types that format 2 added, and among them the rest of the standard library's.

They share one extension code, which holds `[the kind's name, its parts]`. The names and the
parts belong to the format. Only the exact class is stored, since a subclass may hold more.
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


class Kind(NamedTuple):
    name: str
    # The class, a test for classes, or the "module:name" of one in a library.
    cls: type | str | Callable[[type], bool]
    # How many parts `flatten` gives.
    width: int
    flatten: Callable[[Any], list[Any]]
    # Takes the library's module, if there is one, and then the parts.
    build: Callable[..., Any]
    library: str | None = None
    # What a raw read gives for a library's kind. It takes the parts, themselves read raw.
    plain: Callable[..., Any] = lambda *parts: list(parts)

    def holds(self, cls: type, imported: Callable[[str], type | None]) -> bool:
        if isinstance(self.cls, str):
            return imported(self.cls) is cls
        return self.cls is cls if isinstance(self.cls, type) else self.cls(cls)


def _kind(cls: type, *attributes: str) -> Kind:
    """A class that is rebuilt from some of its attributes."""
    name = f"{cls.__module__}.{cls.__name__}"
    return Kind(name, cls, len(attributes), lambda v: [getattr(v, a) for a in attributes], cls)


def _wrapper(cls: type) -> Kind:
    def flatten(value: Any) -> list[Any]:
        if vars(value).keys() != {"data"}:
            raise UnstorableError(f"this {cls.__name__} has attributes beside its data")
        return [value.data]

    return _kind(cls, "data")._replace(flatten=flatten)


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


KINDS = [
    _kind(Fraction, "numerator", "denominator"),
    _kind(range, "start", "stop", "step"),
    _kind(slice, "start", "stop", "step"),
    *map(_wrapper, (UserDict, UserList, UserString)),
    Kind("builtins.Ellipsis", EllipsisType, 0, lambda _: [], lambda: ...),
    Kind(
        "re.Pattern",
        re.Pattern,
        2,
        lambda v: [v.pattern, v.flags],
        lambda pattern, flags: re.compile(pattern, flags & ~re.DEBUG),
    ),
    Kind("array.array", array, 2, _array_parts, _array),
    Kind("collections.ChainMap", ChainMap, 1, lambda v: [v.maps], lambda maps: ChainMap(*maps)),
    Kind("types.MappingProxyType", MappingProxyType, 1, lambda v: [v.copy()], MappingProxyType),
    Kind("types.SimpleNamespace", SimpleNamespace, 1, lambda v: [vars(v)], _namespace),
    Kind(
        "time.struct_time",
        time.struct_time,
        1,
        lambda v: [[*v, v.tm_zone, v.tm_gmtoff]],
        time.struct_time,
    ),
    Kind(
        "datetime.IsoCalendarDate",
        type(date.min.isocalendar()),
        3,
        list,
        lambda *parts: date.fromisocalendar(*parts).isocalendar(),
    ),
    *(
        Kind(
            f"ipaddress.{name}",
            getattr(ipaddress, name),
            1,
            lambda v: [str(v)],
            getattr(ipaddress, name),
        )
        for version in ("IPv4", "IPv6")
        for name in (f"{version}Address", f"{version}Interface", f"{version}Network")
    ),
]
