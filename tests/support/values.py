"""Hypothesis strategies for every storable value and every name, and an exact comparison."""

import dataclasses
import enum
import struct
from collections import OrderedDict, deque
from datetime import datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import pydantic
from hypothesis import strategies as st


class Colour(enum.Enum):
    RED = 1
    GREEN = "green"
    BLUE = (0, 0, 255)


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclasses.dataclass(frozen=True)
class Box:
    content: Any


class Note(pydantic.BaseModel, extra="allow"):
    body: Any
    stars: int = 0


# Lone surrogates included, which Hypothesis leaves out unless asked.
characters = st.characters(exclude_categories=()) | st.sampled_from("\0/.%\\ aA\ud800\udc00\uffff")
texts = st.text(characters, max_size=12)
names = st.text(characters, min_size=1, max_size=8) | st.builds(
    str.__add__,
    st.sampled_from(["n" * 99, "n" * 100, "é" * 100, "n" * 368]),
    texts.map(lambda t: t[:8]),
)

_zones = st.one_of(
    st.none(),
    st.sampled_from(["UTC", "Europe/Oslo", "America/St_Johns"]).map(ZoneInfo),
    st.timedeltas(timedelta(hours=-23), timedelta(hours=23)).map(timezone),
)
_leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.sampled_from([2**63 - 1, 2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, 10**400]),
    st.floats(),
    texts,
    st.binary(max_size=12),
    st.datetimes(timezones=_zones),
    st.dates(),
    st.times(timezones=_zones),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
    texts.map(Path),
    st.just(PureWindowsPath("C:/Agents")),
    st.sampled_from([*Colour, Access(0), Access(1), Access(3)]),
)
_hashable = st.recursive(
    _leaves,
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2) | inner.map(Box),
    max_leaves=3,
)
values = st.recursive(
    _leaves | st.binary(max_size=4).map(bytearray) | st.just(Decimal("NaN")),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=4).map(tuple),
        st.sets(_hashable, max_size=3),
        st.frozensets(_hashable, max_size=3),
        st.dictionaries(texts, inner, max_size=4),
        st.dictionaries(_hashable, inner, max_size=3),
        st.dictionaries(texts, inner, max_size=2).map(OrderedDict),
        st.builds(deque, st.lists(inner, max_size=3), st.none() | st.integers(0, 5)),
        st.builds(Pair, inner, inner),
        st.builds(Box, inner),
        st.builds(Note, body=inner),
        st.builds(Note, body=inner, stars=st.integers(), added=inner),
    ),
    max_leaves=10,
)


def exactly(value):
    """A form that is equal only for the same types, order, bits, zone and fold throughout."""
    match value:
        case enum.Enum():
            form = repr(value)
        case float():
            form = struct.pack("d", value)
        case set() | frozenset():
            form = sorted(map(repr, map(exactly, value)))
        case dict():
            form = [(exactly(key), exactly(item)) for key, item in value.items()]
        case list() | tuple() | deque():
            form = [*map(exactly, value), getattr(value, "maxlen", None)]
        case Box():
            form = exactly(value.content)
        case Note():
            form = exactly([dict(value), value.model_fields_set])
        case datetime() | time():
            form = repr(value), value.fold
        case _:
            form = repr(value)
    return type(value), form
