"""Sizes, times, counts and values, as people read them."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from rich.filesize import decimal

from statekeep import Location, jsonable

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_PARTS = {
    "namespaces": "namespace",
    "keys": "key",
    "threads": "record of thread",
    "states": "state of thread",
    "messages": "conversation of thread",
}


def size(count: int) -> str:
    return f"{count} B" if count < 1000 else decimal(count)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def a_few(names: list[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (", …" if names[8:] else "")


def within(namespace: Sequence[str] | None) -> str:
    return f" in {'/'.join(namespace)!r}" if namespace else ""


def moment(time: datetime | None) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z" if time else ""


def relative(time: datetime | None) -> str:
    if time is None:
        return ""
    seconds = (datetime.now(UTC) - time).total_seconds()
    for length, unit in _UNITS:
        if count := int(abs(seconds) // length):
            return f"{count:,} {unit} ago" if seconds > 0 else f"in {count:,} {unit}"
    return "just now"


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def one_line(value: Any, length: int = 80) -> str:
    """A value as compact JSON."""
    return clipped(json.dumps(jsonable(value), ensure_ascii=False), length)


def pretty(value: Any) -> str:
    """A string as it is, and anything else as indented JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(jsonable(value), ensure_ascii=False, indent=2)


def place(location: Location) -> str:
    part = _PARTS.get(location.kind, f"{location.kind} entry")
    return f"the {part} {location.name!r}{within(location.namespace)}"
