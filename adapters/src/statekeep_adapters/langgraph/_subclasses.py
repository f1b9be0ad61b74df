"""Subclasses of the types that LangGraph's serializer rebuilds, such as pendulum's dates.

Each is stored as its class's name and a value of its base type. Stored data can thus choose only
among the subclasses of that type that the program has imported.
"""

import logging
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import UUID

from pydantic import SecretBytes, SecretStr

# For each base type, what makes an instance of a subclass from a value of that type.
_MAKERS: dict[type, Callable[[Any, Any], Any]] = {
    datetime: lambda cls, value: cls.fromisoformat(value.isoformat()),
    date: lambda cls, value: cls(value.year, value.month, value.day),
    time: lambda cls, value: cls.fromisoformat(value.isoformat()),
    timedelta: lambda cls, value: cls(value.days, value.seconds, value.microseconds),
    UUID: lambda cls, value: cls(value.hex),
    Decimal: lambda cls, value: cls(str(value)),
    Path: lambda cls, value: cls(*value.parts),
    deque: lambda cls, value: cls(value) if value.maxlen is None else cls(value, value.maxlen),
    **dict.fromkeys([set, frozenset], lambda cls, value: cls(value)),
    **dict.fromkeys([SecretStr, SecretBytes], lambda cls, value: cls(value.get_secret_value())),
}


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def remade(value: Any, plain: Any) -> Any:
    """What `rebuild` would give for `value`, which is stored as `plain`, if it has the same class.

    Otherwise `NotImplemented`.
    """
    cls = type(value)
    if cls is type(plain) or not (base := _base_of(plain)) or not isinstance(value, base):
        return NotImplemented
    try:
        again = _MAKERS[base](cls, plain)
    except (TypeError, ValueError, AttributeError):
        return NotImplemented
    return again if type(again) is cls and again == value else NotImplemented


def rebuild(name: str, plain: Any) -> Any:
    base = _base_of(plain)
    family = [base] if base else []
    for cls in family:
        family += type.__subclasses__(cls)
    # The latest, since a module that is reloaded defines its classes again.
    for cls in reversed(family):
        if base and name_of(cls) == name:
            return _MAKERS[base](cls, plain)
    _warn_of_missing(name)
    return plain


def _base_of(plain: Any) -> type | None:
    return next((base for base in _MAKERS if isinstance(plain, base)), None)


@lru_cache(maxsize=256)
def _warn_of_missing(name: str) -> None:
    logging.getLogger("statekeep").warning(
        "A stored %r is loaded as its base type, since this program has no such class. "
        "Import its module first.",
        name[:200],
    )
