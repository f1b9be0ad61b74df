"""Sizes, times, counts and values, as people read them."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

from rich.filesize import decimal

from statekeep import Location, jsonable
from statekeep.reading import RunStatus, as_text

UNCUT = 10**12

_CONTEXT = 40
_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_PARTS = {
    "namespaces": "namespace",
    "keys": "key",
    "threads": "info of thread",
    "states": "state of thread",
    "messages": "conversation of thread",
}


def size(count: int) -> str:
    return f"{count} B" if count < 1000 else decimal(count)


def own_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """A thread's metadata without what an adapter keeps there for itself."""
    return {name: item for name, item in metadata.items() if not name.startswith("statekeep/")}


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
    for (length, unit), (smaller, next_unit) in pairwise((*_UNITS, (1, ""))):
        count, rest = divmod(int(abs(seconds)), length)
        if count:
            # One unit alone would make 47 hours a day.
            more = f" {rest // smaller} {next_unit}" if count < 10 and rest >= smaller > 1 else ""
            return f"{count:,} {unit}{more} ago" if seconds > 0 else f"in {count:,} {unit}{more}"
    return "just now"


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def around(text: str, start: int, stop: int) -> tuple[str, str, str]:
    """A little of what is before a match, the match, and a little of what follows."""
    before = "…" * (start > _CONTEXT) + text[max(0, start - _CONTEXT) : start]
    return before, text[start:stop], clipped(text[stop:], 3 * _CONTEXT)


def one_line(value: Any, length: int = 80) -> str:
    """A value as compact JSON."""
    return clipped(json.dumps(jsonable(legible(value)), ensure_ascii=False), length)


def legible(value: Any) -> Any:
    """With the bytes that are text as text."""
    if isinstance(value, bytes | bytearray):
        return value if (text := as_text(value)) is None else text
    if type(value) is dict:
        return {key: legible(item) for key, item in value.items()}
    return list(map(legible, value)) if type(value) in (list, tuple) else value


def in_words(status: RunStatus) -> str:
    at = f" at {status.node}" if status.node else ""
    return f"{status.state.capitalize()}{at}{': ' + status.reason if status.reason else '.'}"


def pretty(value: Any) -> str:
    """A string as it is, and anything else as indented JSON."""
    if isinstance(value := legible(value), str):
        return value
    return json.dumps(jsonable(value), ensure_ascii=False, indent=2)


def place(location: Location) -> str:
    part = _PARTS.get(location.kind, f"{location.kind} entry")
    return f"the {part} {location.name!r}{within(location.namespace)}"
