"""Whatever LangGraph's serializer holds comes back from the saver."""

# ruff: noqa: E402
import ipaddress
import re
import sys
import threading
from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from support.packages import require
from support.programs import unpack

require("langgraph.checkpoint.sqlite")
require("numpy")
require("pandas")

import numpy as np
import pandas as pd
import pydantic
import pydantic.v1
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.store.base import Item
from langgraph.types import Command, Interrupt, Overwrite, Send

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver
from statekeep_adapters.langgraph._values import StandIn
from support.graphs import sqlite_saver, thread


class Legacy(pydantic.v1.BaseModel):
    count: int


class Guarded(pydantic.BaseModel):
    count: int
    _lock = pydantic.PrivateAttr(default_factory=threading.Lock)

    def __eq__(self, other):
        return self.count == other.count and not self._lock.locked()


class Connected(pydantic.BaseModel):
    count: int
    client: object = pydantic.Field(None, exclude=True)


@dataclass
class Plan:
    steps: list


class LibraryZone(tzinfo):
    def utcoffset(self, moment):
        return timedelta(hours=2)


class Tags(list):
    pass


NOW = datetime(2025, 1, 1, tzinfo=UTC)
VALUES = [
    HumanMessage([{"type": "image", "data": b"\x89PNG\xff"}]),
    AIMessage("", tool_calls=[{"name": "f", "args": {"x": 1}, "id": "1"}]),
    AIMessageChunk("par"),
    AIMessage("a str subclass").text,
    ToolMessage("done", tool_call_id="1", artifact={"rows": [1]}),
    Document("page", metadata={"n": 1}),
    Send("node", {"plan": Plan([1])}, timeout=5),
    Command(update={"a": 1}, goto=[Send("node", 1)]),
    Interrupt({"ask": "ok?"}, id="1"),
    Overwrite([1]),
    Item(value={"a": 1}, key="k", namespace=("n",), created_at=NOW, updated_at=NOW),
    Plan([ValueError("inside")]),
    Legacy(count=1),
    Guarded(count=1),
    Connected(count=1, client=threading.Lock()),
    pydantic.SecretStr("hush"),
    re.compile("a+", re.IGNORECASE),
    ipaddress.ip_address("::1"),
    ipaddress.ip_interface("10.0.0.1/8"),
    ipaddress.ip_network("10.0.0.0/8"),
    datetime(2025, 1, 1, tzinfo=LibraryZone()),
    defaultdict(lambda: 0, a=1),
    Tags(["a"]),
    memoryview(b"bytes"),
    {1: {Decimal("1.0")}, 2: deque([Path("a"), UUID(int=1)])},
]


def round_trip(saver, value):
    checkpoint = empty_checkpoint() | {"channel_values": {"x": value}}
    config = saver.put(thread(checkpoint_ns=""), checkpoint, {}, {})
    saver.put_writes(config, [("x", value)], "task")
    found = saver.get_tuple(config)
    return found.checkpoint["channel_values"]["x"], found.pending_writes[0][2]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_as_from_sqlite(value):
    expected = round_trip(sqlite_saver(), value)
    loaded = round_trip(StatekeepSaver("memory://"), value)
    assert loaded == expected
    assert list(map(type, loaded)) == list(map(type, expected))


@pytest.fixture
def old_saver(tmp_path):
    """On a store of format 1."""
    archive = Path(__file__).parents[1] / "format" / "format-1-langgraph.tar.xz"
    unpack(archive, tmp_path)
    with StatekeepSaver(tmp_path) as saver:
        yield saver


@pytest.mark.parametrize(
    "array", [np.arange(6.0).reshape(2, 3).T, np.array(["a", "bc"]), np.array(7), np.zeros((0, 2))]
)
def test_arrays_come_back(array, old_saver):
    for loaded in (*round_trip(StatekeepSaver("memory://"), array), *round_trip(old_saver, array)):
        np.testing.assert_array_equal(loaded, array, strict=True)


@pytest.mark.parametrize(
    "value",
    [
        np.arange(3).sum(),
        np.float32(0.5),
        np.ma.array([1, 2], mask=[True, False]),
        pd.NaT,
        pd.Series([1.5], index=["a"]),
        pd.DataFrame({"a": [1], "b": ["x"]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_numpy_and_pandas_values_are_exact_in_an_old_store_too(value, old_saver):
    for loaded in round_trip(old_saver, value):
        assert (type(loaded), repr(loaded)) == (type(value), repr(value))


def test_an_array_in_the_form_of_format_1_loads():
    stored = StandIn("ndarray", ["<i2", (2,), b"\1\0\2\0"])
    for loaded in round_trip(StatekeepSaver("memory://"), stored):
        np.testing.assert_array_equal(loaded, np.array([1, 2], "<i2"), strict=True)


def test_a_stored_array_does_not_import_numpy(old_saver, monkeypatch):
    round_trip(old_saver, np.zeros(2))
    monkeypatch.delitem(sys.modules, "numpy")
    with pytest.raises(statekeep.EncodingError, match="Import numpy"):
        old_saver.get(thread())
    assert "numpy" not in sys.modules


@pytest.mark.parametrize("value", [threading.Lock(), np.array([object()])])
def test_what_cannot_be_held_is_refused_with_its_path(value):
    saver = StatekeepSaver("memory://")
    round_trip(saver, 1)
    with pytest.raises(statekeep.EncodingError, match=r"Cannot store x\.steps\[1\]"):
        round_trip(saver, Plan([Tags(), value]))
    assert saver.get(thread())["channel_values"] == {"x": 1}


def test_the_rest_of_the_keep_stays_exact():
    keep = StatekeepSaver("memory://").keep
    with pytest.raises(statekeep.EncodingError):
        keep.store.set("key", Tags())
