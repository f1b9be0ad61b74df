"""What an index knows of a value, and of a filter.

An index only rules out what cannot match. The filter itself is then run on each hit's value, so
these may let too much through, but never too little.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from statekeep.backend import Bound

Fields = Mapping[str, str | float | None]

_MOST_FIELDS = 64
_DEEPEST = 8
_LONGEST_TEXT = 48


def strings_in(value: Any) -> Iterator[str]:
    """The text and the numbers in plain data, without the keys of its dicts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, int | float) and not isinstance(value, bool):
        if abs(value) < 1e100:
            yield str(value)
    elif isinstance(value, Mapping):
        yield from strings_in(list(value.values()))
    elif isinstance(value, set | frozenset):
        yield from sorted(strings_in(list(value)))
    elif isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        for item in value:
            yield from strings_in(item)


def fields_of(value: Any) -> Fields | None:
    """Each field by its dotted path, or None if there are too many or a path is ambiguous."""
    fields: dict[str, str | float | None] = {}

    def add(start: str, part: dict[Any, Any]) -> bool:
        for key, item in part.items():
            if not _is_plain(key) or "." in key or len(fields) == _MOST_FIELDS:
                return False
            fields[start + key] = _comparable(item)
            if isinstance(item, dict) and not add(f"{start}{key}.", item):
                return False
        return True

    return fields if not isinstance(value, dict) or add("", value) else None


def bounds_of(where: Any, path: tuple[str, ...] = ()) -> Iterator[Bound]:
    if not isinstance(where, Mapping):
        where = {"$eq": where}
    for key, operand in where.items():
        if not _is_plain(key):
            continue
        if not key.startswith("$"):
            if len(path) < _DEEPEST:
                yield from bounds_of(operand, (*path, key))
        elif path and key != "$ne" and (end := _comparable(operand)) is not None:
            low, high = not key.startswith("$lt"), not key.startswith("$gt")
            yield Bound(".".join(path), end if low else None, end if high else None)


def passes(fields: Fields | None, bound: Bound) -> bool:
    if fields is None:
        return True
    field, low, high = bound
    if field not in fields:
        return False
    value: Any = fields[field]
    if value is None:
        return True
    kind = type(value)
    return not ((type(low) is kind and value < low) or (type(high) is kind and value > high))


def _comparable(value: Any) -> str | float | None:
    """Cutting and rounding keep the order of values, though they may make two of them equal."""
    if type(value) is str:
        return value[:_LONGEST_TEXT] if _is_plain(value[:_LONGEST_TEXT]) else None
    if type(value) is datetime and value.utcoffset() is not None:
        return value.timestamp()
    if type(value) in (bool, int, float) and abs(value) < 1e300 and not math.isnan(value):
        return float(value)
    return None


def _is_plain(text: Any) -> bool:
    """A server's text has no NUL and no lone surrogates."""
    return type(text) is str and len(text) <= 200 and text.replace("\n", "").isprintable()
