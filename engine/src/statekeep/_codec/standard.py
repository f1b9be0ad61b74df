"""How each common type of the standard library is stored. The codes are part of the format."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PosixPath, PurePath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic_core import TzInfo

from statekeep._errors import EncodingError, NewerDataError

if TYPE_CHECKING:
    from statekeep._codec.validation import Validation


class Form(NamedTuple):
    """An extension code, and how to turn a value into simpler values."""

    code: int
    flatten: Callable[[Any], Any]
    # `flatten` gives a list whose positions mean nothing to a user, so error paths skip them.
    has_parts: bool = False
    # For a class that can validate its fields, which are then the second part.
    validation: "Validation | None" = None


class UnstorableError(Exception):
    """Says why a value cannot be stored. The caller gets an `EncodingError` that adds its path."""


def newer(what: str) -> NewerDataError:
    return NewerDataError(
        f"The stored value holds {what}, which a newer release of statekeep wrote. "
        "Upgrade statekeep to read it."
    )


SET, FROZENSET, PAIRS, MODEL_LIST, KIND = 2, 3, 4, 31, 38
# The kind under which a model or a dataclass is stored if a field went through its serializer.
SERIALIZED = "serialized"
_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str)}


def _members(values: set[Any] | frozenset[Any]) -> list[Any]:
    # Hash order differs between processes, which would look like a change to a delta.
    return sorted(values) if set(map(type, values)) in ({str}, {int}) else list(values)


def _clock(value: datetime | time) -> list[Any]:
    return [value.hour, value.minute, value.second, value.microsecond, value.tzinfo, value.fold]


def _zone_key(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise UnstorableError("this ZoneInfo was read from a file and has no key")
    return zone.key


def _zone(key: str) -> ZoneInfo:
    try:
        return ZoneInfo(key)
    except ZoneInfoNotFoundError:
        raise EncodingError(f"This machine lacks the time zone {key!r}. Install tzdata.") from None


def _factory_name(value: defaultdict[Any, Any]) -> str | None:
    factory = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise UnstorableError(f"a defaultdict's factory must be one of {', '.join(_FACTORIES)}")
    return factory and factory.__name__


def _factory(name: str | None) -> type | None:
    if isinstance(name, str) and name not in _FACTORIES:
        raise newer(f"a defaultdict of {name!r:.80}")
    return None if name is None else _FACTORIES[name]


def _path(code: int, cls: type[PurePath]) -> tuple[type, Form, Callable[[Any], Any]]:
    def build(text: str) -> PurePath:
        try:
            return cls(text)
        except NotImplementedError:
            raise EncodingError(f"This system cannot load a {cls.__name__}.") from None

    return cls, Form(code, str), build


_TABLE: list[tuple[type, Form, Callable[[Any], Any]]] = [
    (tuple, Form(1, list), tuple),
    (set, Form(SET, _members), set),
    (frozenset, Form(FROZENSET, _members), frozenset),
    # The next three are only for values that MessagePack has no room for.
    (dict, Form(PAIRS, lambda v: [list(pair) for pair in v.items()]), dict),
    (
        int,
        Form(5, lambda v: v.to_bytes(v.bit_length() // 8 + 1, signed=True)),
        lambda p: int.from_bytes(p, signed=True),
    ),
    (
        str,
        Form(6, lambda v: v.encode("utf-8", "surrogatepass")),
        lambda p: p.decode("utf-8", "surrogatepass"),
    ),
    (bytearray, Form(7, bytes), lambda p: bytearray(memoryview(p))),
    (complex, Form(8, lambda v: [v.real, v.imag]), lambda p: complex(*p)),
    (
        datetime,
        Form(9, lambda v: [v.year, v.month, v.day, *_clock(v)], has_parts=True),
        lambda p: datetime(*p[:8], fold=p[8]),
    ),
    (date, Form(10, date.toordinal), date.fromordinal),
    (time, Form(11, _clock, has_parts=True), lambda p: time(*p[:5], fold=p[5])),
    (timedelta, Form(12, lambda v: [v.days, v.seconds, v.microseconds]), lambda p: timedelta(*p)),
    (timezone, Form(13, lambda v: list(v.__getinitargs__())), lambda p: timezone(*p)),
    (ZoneInfo, Form(14, _zone_key), _zone),
    # The zone of every datetime that pydantic parsed.
    (TzInfo, Form(15, lambda v: v.utcoffset(None).total_seconds()), TzInfo),
    (Decimal, Form(16, str), Decimal),
    (UUID, Form(17, lambda v: v.bytes), lambda p: UUID(bytes=p)),
    _path(18, PosixPath),
    _path(19, WindowsPath),
    _path(20, PurePosixPath),
    _path(21, PureWindowsPath),
    (deque, Form(22, lambda v: [list(v), v.maxlen], has_parts=True), lambda p: deque(*p)),
    (OrderedDict, Form(23, lambda v: dict(v.items())), OrderedDict),
    (Counter, Form(24, dict), Counter),
    (
        defaultdict,
        Form(25, lambda v: [_factory_name(v), dict(v)], has_parts=True),
        lambda p: defaultdict(_factory(p[0]), p[1]),
    ),
]

FORMS = {cls: form for cls, form, _ in _TABLE}
BUILDERS = {form.code: build for _, form, build in _TABLE}
# How many parts each code holds at most, where that is fixed. More come from a newer release.
WIDTHS = {8: 2, 9: 9, 11: 6, 12: 3, 13: 2, 22: 2, 25: 2}
