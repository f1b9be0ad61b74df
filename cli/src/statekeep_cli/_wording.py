"""Sizes, times, counts and values, as people read them."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise, takewhile
from typing import Any

from rich.filesize import decimal

from statekeep import Location, jsonable
from statekeep.reading import RunStatus, as_text

UNCUT = 10**12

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


def one_line(value: Any, length: int = 80) -> str:
    """A value as compact JSON."""
    return clipped(json.dumps(jsonable(legible(value)), ensure_ascii=False), length)


def differing(before: Any, after: Any, length: int) -> tuple[str, str]:
    """Two values in a line each. Long ones are cut around the place where they begin to differ."""
    old, new = one_line(before, UNCUT), one_line(after, UNCUT)
    if old == new:
        old, new = f"{old} ({type(before).__name__})", f"{new} ({type(after).__name__})"
    same = sum(takewhile(bool, map(str.__eq__, old, new)))
    if max(len(old), len(new)) > length and (skip := same - length // 4) > 0:
        old, new = f"…{old[skip:]}", f"…{new[skip:]}"
    return clipped(old, length), clipped(new, length)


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
