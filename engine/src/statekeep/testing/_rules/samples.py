"""Names and values that other stores have got wrong."""

import dataclasses
import enum
import random
from collections import OrderedDict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import statekeep
from statekeep._limits import MAX_NAME_BYTES

NAMES = [
    *("../x", "..", ".", "/", "a/b", "a//b", "a\\b", "A", "a", "a_b", "a-b", "a.b", "a b", " "),
    *("%", "%2F", "_", "*", "[a]", "?", "'", '"', "'; DROP TABLE x; --", "CON", "nul.txt"),
    *("a\x00b", "\n", "\u00e9", "e\u0301", "\u00df", "\ud83d", "\uffff", "\U0001f600"),
    *("x" * 100, "x" * 101, "x" * MAX_NAME_BYTES, "\U0001f600" * (MAX_NAME_BYTES // 4)),
]


class Mood(enum.StrEnum):
    CALM = "calm"


class Point(NamedTuple):
    x: int
    y: float


@dataclasses.dataclass(frozen=True)
class Plan:
    steps: tuple[str, ...]
    mood: Mood = Mood.CALM


def values() -> list[Any]:
    """Their reprs differ wherever their types do, so comparing reprs checks both."""
    new_york = ZoneInfo("America/New_York")
    return [
        *(None, True, 1, 1.0, -0.0, float("nan"), float("-inf"), 2**70, -(2**70)),
        *("", "a\x00b", "a\ud83db", b"", b"\x00\xff", bytearray(b"ab")),
        *([], (1, 2), {(1, 2)}, frozenset({"a"}), deque([1], maxlen=3), OrderedDict(b=1, a=2)),
        {"b": 1, "a": 2, 3: "int", (4, 5): "tuple", None: "none", Plan(("x",)): "instance"},
        datetime(2026, 3, 1, 9, tzinfo=new_york),
        datetime(2026, 11, 1, 1, 30, tzinfo=new_york, fold=1),
        datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=45), "NPT")),
        *(datetime.min, date.max, time(1, 2, 3, 4, UTC), timedelta(-1, 2, 3)),
        *(Decimal("1.10"), UUID(int=7), Path("a/b"), PureWindowsPath("C:/a")),
        *(Mood.CALM, Point(1, 2.0), Plan(("a", "b"))),
        statekeep.Message(role="user", parts=[statekeep.FilePart(data=b"\x89PNG")]),
    ]


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)
