"""The values that LangGraph's serializer takes and statekeep's codec does not.

That serializer imports and calls whatever the stored bytes name, so it is not used. Each such
value is stored as plain data, or as a `StandIn` that one of a fixed set of functions rebuilds.
"""

import re
import sys
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from langgraph.store.base import Item, SearchItem
from langgraph.types import Send
from pydantic import BaseModel, SecretBytes, SecretStr
from pydantic.fields import ModelPrivateAttr
from pydantic_core import PydanticUndefined

from statekeep import Keep, Lenient
from statekeep_adapters._builtins import as_builtin, warn_of_loss
from statekeep_adapters.langgraph import _subclasses


class StandIn(NamedTuple):
    """Stored data names this class, so it keeps its name and its module."""

    kind: str
    arguments: list[Any]


class _Kind(NamedTuple):
    cls: type
    arguments: Callable[[Any], list[Any]]
    build: Callable[..., Any]


def _item_fields(item: Item) -> list[Any]:
    return [{name: getattr(item, name) for name in {*Item.__slots__, *item.__slots__}}]


def _send(node: str, arg: Any, timeout: Any) -> Send:
    # Older releases of LangGraph have no timeout.
    return Send(node, arg) if timeout is None else Send(node, arg, timeout=timeout)


_KINDS = {
    kind.cls.__name__: kind
    for kind in (
        _Kind(
            Send,
            lambda send: [send.node, send.arg, getattr(send, "timeout", None)],
            _send,
        ),
        _Kind(SearchItem, _item_fields, lambda fields: SearchItem(**fields)),
        _Kind(Item, _item_fields, lambda fields: Item(**fields)),
        _Kind(re.Pattern, lambda pattern: [pattern.pattern, pattern.flags], re.compile),
        *(_Kind(cls, lambda v: [v.get_secret_value()], cls) for cls in (SecretStr, SecretBytes)),
    )
}
_ARRAY, _SUBCLASS = "ndarray", "subclass"
# LangGraph takes any subclass of these, such as pendulum's dates and asyncpg's UUIDs.
_BASES: dict[type, Callable[[Any], Any]] = {
    # Also one with a zone from a library: the moment and its offset are what is kept.
    datetime: lambda value: datetime.fromisoformat(datetime.isoformat(value)),
    date: lambda value: date(value.year, value.month, value.day),
    time: lambda value: time.fromisoformat(time.isoformat(value)),
    timedelta: lambda value: timedelta.__pos__(value),
    UUID: lambda value: UUID(int=value.int),
    Decimal: Decimal,
    Path: Path,
    deque: lambda value: deque(value, value.maxlen),
    set: set,
    frozenset: frozenset,
    SecretStr: lambda value: SecretStr(value.get_secret_value()),
    SecretBytes: lambda value: SecretBytes(value.get_secret_value()),
}


def register_stand_in(keep: Keep) -> None:
    keep.register(StandIn, decode=_rebuild)


def storable(value: Any, name: str, within: Sequence[Any] = ()) -> Lenient:
    """An error gives `name` for the part of `value` that the keys `within` lead to."""
    return Lenient(value, _convert, name=name, within=within)


def _convert(value: Any) -> Any:
    for name, kind in _KINDS.items():
        if isinstance(value, kind.cls) and (type(value) is kind.cls or kind.cls not in _BASES):
            return StandIn(name, kind.arguments(value))
    if isinstance(value, BaseException):
        return repr(value)
    if isinstance(value, BaseModel):
        return _without_transients(value)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):
        # Any other subclass would lose what gives its numbers their meaning: a mask, or a unit.
        is_plain = type(value) in (numpy.memmap, numpy.matrix)
        return numpy.asarray(value) if is_plain else NotImplemented
    if (simpler := _simplified(value)) is not NotImplemented:
        again = _subclasses.remade(value, simpler)
        if again is NotImplemented or _attributes(value) != _attributes(again):
            warn_of_loss(type(value))
        if again is NotImplemented:
            return simpler
        return StandIn(_SUBCLASS, [_subclasses.name_of(type(value)), simpler])
    return as_builtin(value)


def _attributes(value: Any) -> str:
    """As text, since an attribute may have no plain answer to `==`."""
    return repr(getattr(value, "__dict__", None))


def _simplified(value: Any) -> Any:
    """The data that LangGraph stores for an object, which it would pass to the object's class."""
    for base, convert in _BASES.items():
        if isinstance(value, base):
            # pandas' NaT is a datetime that holds no moment, and equals nothing.
            if value != value or (type(value) is base and base not in (datetime, time)):
                return NotImplemented
            return convert(value)
    if isinstance(value, type | tuple) or is_dataclass(value) or hasattr(value, "__fields__"):
        return NotImplemented
    for name in ("model_dump", "dict", "_asdict"):
        if callable(getattr(type(value), name, None)):
            return getattr(value, name)()
    return NotImplemented


def _without_transients(model: BaseModel) -> Any:
    """A model with its private attributes and excluded fields, such as locks, at their defaults."""
    private = model.__pydantic_private__ or {}
    # Loading gives a private attribute that is not stored its default.
    kept = {
        name: private[name]
        for name, attribute in model.__private_attributes__.items()
        if name in private and not _has_default(attribute)
    }
    reset = {
        name: field.default
        for name, field in type(model).model_fields.items()
        if field.exclude
        and field.default is not PydanticUndefined
        and vars(model).get(name) is not field.default
    }
    if len(kept) == len(private) and not reset:
        return NotImplemented
    bare = model.model_copy(update=reset)
    bare.model_fields_set.difference_update(reset)
    if private:
        object.__setattr__(bare, "__pydantic_private__", kept)
    return bare


def _has_default(attribute: ModelPrivateAttr) -> bool:
    return attribute.default_factory is not None or attribute.default is not PydanticUndefined


def _rebuild(stored: dict[str, Any]) -> Any:
    if stored["kind"] == _SUBCLASS:
        return _subclasses.rebuild(*stored["arguments"])
    if stored["kind"] != _ARRAY:
        return _KINDS[stored["kind"]].build(*stored["arguments"])
    # Only a store of format 1 has arrays in this form.
    if (numpy := sys.modules.get("numpy")) is None:
        raise LookupError("The stored value holds a NumPy array. Import numpy before loading it.")
    dtype, shape, data = stored["arguments"]
    return numpy.frombuffer(data, dtype).reshape(shape).copy()
