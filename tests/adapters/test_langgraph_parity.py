"""What the stock saver keeps, ours keeps: odd values, and classes that change between releases."""

# ruff: noqa: E402
import array
import enum
import ipaddress
import logging
import re
import sys
import threading
import types
import uuid
from collections import ChainMap, Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Generic, TypedDict, TypeVar
from zoneinfo import ZoneInfo

import pytest

from support.packages import require

require("langgraph.checkpoint.sqlite")

import pydantic
from langchain_core.agents import AgentAction, AgentFinish
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ChatMessage, RemoveMessage, SystemMessage
from langchain_core.outputs import ChatGeneration
from langchain_core.prompt_values import ChatPromptValue
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver, StatekeepStore
from statekeep_adapters.langgraph._values import StandIn
from support.graphs import sqlite_saver, thread

T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Rights(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True, slots=True)
class Frozen:
    parts: tuple


@dataclass
class Derived:
    count: int
    double: int = field(init=False)

    def __post_init__(self):
        self.double = 2 * self.count


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Open(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="Name")


class Numbers(pydantic.RootModel[list[int]]):
    pass


class Doubling(pydantic.BaseModel):
    count: Annotated[int, pydantic.AfterValidator(lambda count: 2 * count)]


class ObjectId:
    def __init__(self, text):
        self.text = str(getattr(text, "text", text))

    def __eq__(self, other):
        return isinstance(other, ObjectId) and self.text == other.text


class Row(pydantic.BaseModel):
    id: Annotated[
        ObjectId, pydantic.PlainValidator(ObjectId), pydantic.PlainSerializer(lambda id: id.text)
    ]


class Link(pydantic.BaseModel):
    url: pydantic.HttpUrl


class Token(pydantic.SecretStr):
    pass


class Day(date):
    pass


class Moment(datetime):
    pass


class Wait(timedelta):
    pass


class Ticket(uuid.UUID):
    pass


class Price(Decimal):
    pass


class Recent(deque):
    pass


class Labels(set):
    pass


class Upload(type(Path())):
    pass


class Dumping:
    """LangGraph takes anything with this method for a model."""

    def __init__(self, count):
        self.count = count

    def model_dump(self):
        return {"count": self.count}

    def __eq__(self, other):
        return isinstance(other, Dumping) and self.count == other.count


Pair = namedtuple("Pair", "left right")
VALUES = [
    *(None, True, -(2**63), 2**64 - 1, 2**200, -0.0, float("inf"), 1 + 2j, "", "\0é\ud800"),
    *(b"\xff", bytearray(b"a"), (1, [2]), {1}, frozenset("a"), range(3), array.array("i", [1])),
    *({1: 2}, {(1, 2): 3}, {None: 1}, {uuid.UUID(int=1): 1}, {date(2025, 1, 1): 1}),
    *(OrderedDict(a=1), Counter("aab"), defaultdict(list, a=[1]), deque([1], maxlen=2)),
    *(ChainMap({"a": 1}), UserDict(a=1), types.MappingProxyType({}), types.SimpleNamespace(a=1)),
    *(Decimal("1.10"), Fraction(1, 3), uuid.UUID(int=7), Path("a/b"), PurePosixPath("/a")),
    *(date(2025, 1, 1), time(1, 2, fold=1), time(1, tzinfo=UTC), timedelta(-1, 2, 3)),
    *(datetime(2025, 1, 1), datetime(2025, 1, 1, tzinfo=ZoneInfo("Europe/Oslo"))),
    *(ZoneInfo("Asia/Tokyo"), timezone(timedelta(hours=1), "CET"), re.compile(b"a+")),
    *(ipaddress.ip_network("::/64"), Colour.RED, Rights.READ | Rights.WRITE, Pair(1, (2,))),
    *(Frozen((1,)), Derived(1), Box[int](item=1), Box(item=Colour.RED)),
    *(Open(Name="a", more=1), Numbers([1]), Doubling(count=1), Row(id="5f1")),
    *(Link(url="https://example.com"), pydantic.SecretBytes(b"a")),
    *(KeyError("a"), int, print),
    *(SystemMessage("a"), ChatMessage("a", role="critic"), RemoveMessage("1")),
    AIMessage("a", usage_metadata={"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}),
    *(ChatGeneration(message=AIMessage("a")), ChatPromptValue(messages=[AIMessage("a")])),
    *(AgentAction("tool", {"a": 1}, "log"), AgentFinish({"a": 1}, "log"), Document("a", id="1")),
    *(Send("node", {"a": [1]}), Command(resume={"a": 1}, goto="node")),
]
REFUSED = object()


def save(saver, value):
    checkpoint = empty_checkpoint() | {"channel_values": {"x": [value]}}
    saver.put(thread(checkpoint_ns=""), checkpoint, {}, {})
    return saver


def load(saver):
    return saver.get(thread())["channel_values"]["x"][0]


def round_trip(saver, value, refusal):
    try:
        save(saver, value)
    except refusal:
        return REFUSED
    return load(saver)


def same(one, other):
    return type(one) is type(other) and one == other


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_is_kept_at_least_as_well_as_by_the_stock_saver(value):
    theirs = round_trip(sqlite_saver(), value, TypeError)
    ours = round_trip(StatekeepSaver("memory://"), value, statekeep.EncodingError)
    assert same(ours, value) or same(ours, theirs), f"{ours!r}, where it gives {theirs!r}"


@pytest.mark.parametrize(
    "value",
    [
        *(Day(2025, 1, 1), Moment(2025, 1, 1, tzinfo=UTC), Wait(1, 2, 3), Ticket(int=1)),
        *(Price("1.50"), Recent([1]), Recent([1], 2), Labels("a"), Upload("a"), Token("a")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_subclass_that_the_stock_saver_rebuilds_keeps_its_type(value, caplog):
    save(sqlite_saver(), value)
    assert same(load(save(StatekeepSaver("memory://"), value)), value)
    assert not [record for record in caplog.records if record.name == "statekeep"]


@pytest.mark.parametrize("name", ["shop:Gone", f"{__name__}:Dumping"])
def test_stored_data_can_name_only_a_subclass_of_its_own_type(name, caplog):
    saver = save(StatekeepSaver("memory://"), StandIn("subclass", [name, Decimal(1)]))
    assert same(load(saver), Decimal(1))
    assert name in caplog.text


def test_an_object_that_only_dumps_itself_is_kept_as_its_data():
    assert same(load(save(StatekeepSaver("memory://"), Dumping(1))), {"count": 1})


def test_a_lost_class_is_logged_once_and_registering_it_keeps_it(caplog):
    class Fiscal(date):
        def __new__(cls, year):
            return super().__new__(cls, year, 4, 1)

    saver, value = StatekeepSaver("memory://"), Fiscal(2025)
    save(save(saver, value), value)
    assert caplog.text.count("Fiscal") == 1
    saver.keep.register(Fiscal, encode=lambda day: day.year, decode=Fiscal)
    assert same(load(save(saver, value)), value)


@pytest.mark.parametrize(
    "value", [Day(2025, 1, 1), Labels("a"), Dumping(1)], ids=lambda value: type(value).__name__
)
def test_a_model_that_was_saved_with_such_a_field_loads(value, monkeypatch):
    module = deploy(monkeypatch, "")
    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    module.C = pydantic.create_model("C", __config__=config, __module__="shop", a=type(value))
    assert type(load(save(StatekeepSaver("memory://"), module.C(a=value)))) is module.C


HEADER = """
import enum
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, NamedTuple
from pydantic import *

listed = BeforeValidator(lambda note: [note] if isinstance(note, str) else note)
class Place(BaseModel): city: str
"""
MODEL = "class C(BaseModel):"
# The class when `C(a=...)` is saved, that value, and the class when it is loaded.
CHANGES = {
    "unchanged": (f"{MODEL} a: int", 1, f"{MODEL} a: int"),
    "field added": (f"{MODEL} a: int", 1, f"{MODEL} a: int; tags: list = []"),
    "empty field rolled back": (f"{MODEL} a: int; tags: list = []", 1, f"{MODEL} a: int"),
    "filled field removed": (f"{MODEL} a: int; b: int = 2", 1, f"{MODEL} a: int"),
    "extras allowed": (f"{MODEL} a: int", 1, "class C(BaseModel, extra='allow'): pass"),
    "made optional": (f"{MODEL} a: int", 1, f"{MODEL} a: int | None = None"),
    "str to list": (f"{MODEL} a: str", "hi", f"{MODEL} a: Annotated[list[str], listed]"),
    "dict to model": (f"{MODEL} a: dict", {"city": "Oslo"}, f"{MODEL} a: Place"),
    "dicts to models": (f"{MODEL} a: list", [{"city": "Oslo"}], f"{MODEL} a: list[Place]"),
    "model to dict": (f"{MODEL} a: Place", {"city": "Oslo"}, f"{MODEL} a: dict"),
    "int to Decimal": (f"{MODEL} a: int", 5, f"{MODEL} a: Decimal"),
    "list to set": (f"{MODEL} a: list[int]", [1], f"{MODEL} a: set[int]"),
    "str to enum": (f"{MODEL} a: str", "b", f"E = enum.StrEnum('E', 'b')\n{MODEL} a: E"),
    "dataclass grew": ("@dataclass\nclass C: a: int", 1, "@dataclass\nclass C: a: int; b: int = 2"),
    "tuple grew": ("class C(NamedTuple): a: int", 1, "class C(NamedTuple): a: int; b: int = 2"),
    "class renamed": (f"{MODEL} a: int", 1, "class D(BaseModel): a: int\nC = D"),
    "field renamed": (f"{MODEL} a: int", 1, f"{MODEL} b: int = Field(validation_alias='a')"),
    "dataclass to model": ("@dataclass\nclass C: a: int", 1, f"{MODEL} a: int"),
    "field with a default renamed": (
        f"{MODEL} a: int",
        1,
        f"{MODEL} b: Decimal = Field(0, validation_alias=AliasChoices('b', 'a'))",
    ),
    "tuple to model": ("class C(NamedTuple): a: int", 1, f"{MODEL} a: Decimal"),
    "model to dataclass": (f"{MODEL} a: int", 1, "@dataclass\nclass C: a: int"),
}


def deploy(monkeypatch, source):
    module = types.ModuleType("shop")
    monkeypatch.setitem(sys.modules, "shop", module)
    exec(HEADER + source, vars(module))
    return module


@pytest.mark.parametrize("is_restarted", [True, False], ids=["restart", "same process"])
@pytest.mark.parametrize(("old", "given", "new"), CHANGES.values(), ids=CHANGES)
def test_a_changed_class_loads_as_from_the_stock_saver(
    old, given, new, is_restarted, memory_uri, monkeypatch
):
    value = deploy(monkeypatch, old).C(a=given)
    stock, saver = save(sqlite_saver(), value), save(StatekeepSaver(memory_uri), value)
    current = deploy(monkeypatch, new).C
    theirs, ours = load(stock), load(StatekeepSaver(memory_uri) if is_restarted else saver)
    assert type(ours) is type(theirs) is current
    assert repr(ours) == repr(theirs)


def test_a_dropped_field_is_logged_and_the_rest_of_the_keep_refuses_it(monkeypatch, caplog):
    value = deploy(monkeypatch, f"{MODEL} a: int; note: str").C(a=1, note="kept?")
    saver = save(StatekeepSaver("memory://"), value)
    StatekeepStore(saver.keep).put(("n",), "k", {"x": value})
    expected = deploy(monkeypatch, f"{MODEL} a: int").C(a=1)
    with caplog.at_level(logging.WARNING, "statekeep"):
        assert load(saver) == StatekeepStore(saver.keep).get(("n",), "k").value["x"] == expected
    assert "note" in caplog.text
    with pytest.raises(statekeep.EncodingError, match="note"):
        saver.keep.checkpointer.load_state("t")


@pytest.mark.parametrize("header", [MODEL, "@dataclass\nclass C:"])
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_turn_by_an_older_worker_keeps_the_field_that_it_lacks(
    header, is_edited, memory_uri, monkeypatch
):
    def turn(node, given):
        graph = StateGraph(TypedDict("State", {"x": Any, "n": int})).add_node("node", node)
        saver = StatekeepSaver(memory_uri)
        return graph.add_edge(START, "node").compile(saver).invoke(given, thread())

    def older(state):
        state["x"].a += is_edited
        return {"n": 2}

    newer = f"{header} a: int; note: str"
    turn(lambda _: None, {"x": deploy(monkeypatch, newer).C(a=1, note="kept")})
    deploy(monkeypatch, f"{header} a: int")
    turn(older, {"n": 1})
    expected = deploy(monkeypatch, newer).C(a=1 + is_edited, note="kept")
    assert turn(lambda _: None, {"n": 3})["x"] == expected


def test_two_classes_of_one_name_leave_both_threads_readable():
    saver, names = StatekeepSaver("memory://"), ["city", "price"]
    values = [pydantic.create_model("Answer", **{name: str})(**{name: "a"}) for name in names]
    for name, value in zip(names, values, strict=True):
        saver.put(thread(name), empty_checkpoint() | {"channel_values": {"x": value}}, {}, {})
    assert [saver.get(thread(name))["channel_values"]["x"] for name in names] == values


def test_a_class_that_only_a_node_imports_loads_once_that_is_allowed(tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(f"{HEADER}{MODEL} a: int")
    value = deploy(monkeypatch, f"{MODEL} a: int").C(a=1)
    save(StatekeepSaver(tmp_path / "data"), value)
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["shop"]
    with pytest.raises(statekeep.EncodingError, match="imports="):
        load(StatekeepSaver(tmp_path / "data"))
    assert load(StatekeepSaver(statekeep.open(tmp_path / "data", imports=["shop"]))).a == 1


class Account(pydantic.BaseModel):
    name: str
    key: str = pydantic.Field("", exclude=True)
    _token: str = ""


@pytest.mark.parametrize("store_excluded", [True, False, None])
def test_excluded_fields_are_stored_only_on_request(store_excluded):
    account = Account(name="ann", key="dummy-key")
    account._token = "dummy-token"
    saver = save(StatekeepSaver("memory://", store_excluded=store_excluded), account)
    saver.put_writes(saver.get_tuple(thread()).config, [("x", account)], "task")
    store = StatekeepStore(saver.keep, store_excluded=store_excluded)
    store.put(("n",), "k", {"x": account})
    expected = account if store_excluded else load(save(sqlite_saver(), account))
    # Read by the default rules, so that it is the saving that left them out.
    found = StatekeepSaver(saver.keep).get_tuple(thread())
    assert found.checkpoint["channel_values"]["x"] == [expected]
    assert found.pending_writes[0][2] == expected
    assert StatekeepStore(saver.keep).get(("n",), "k").value == {"x": expected}


@pytest.mark.parametrize("source", ["input", "node", "edit"])
def test_an_error_names_the_key_in_the_users_state(source):
    class State(TypedDict, total=False):
        invoice: Any

    bad = {"invoice": {"lines": [threading.Lock()]}}
    builder = StateGraph(State).add_node("node", lambda _: bad if source == "node" else {})
    graph = builder.add_edge(START, "node").compile(StatekeepSaver("memory://"))

    def run():
        graph.invoke(bad if source == "input" else {"invoice": 1}, thread(), durability="sync")
        graph.update_state(thread(), bad)

    with pytest.raises(statekeep.EncodingError, match=r"Cannot store invoice\['lines'\]\[0\]:"):
        run()
