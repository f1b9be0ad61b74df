import dataclasses
import enum
import sys
import threading
from collections import Counter, defaultdict
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import pydantic
import pytest

import statekeep

T = TypeVar("T")
CONSTRUCTED = []


@dataclasses.dataclass
class Order:
    item: str

    def __post_init__(self):
        CONSTRUCTED.append(self)
        self.label = self.item.upper()


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    size: int


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Profile(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="fullName")
    joined: datetime | None = None
    _token: str = "none"

    @cached_property
    def lock(self):
        return threading.Lock()


class Box(pydantic.BaseModel, Generic[T]):
    content: T


class Text(str):
    pass


def round_trip(keep, value):
    keep.store.set("k", value)
    return keep.store.get("k")


@pytest.mark.parametrize(
    "value",
    [
        Slotted(3),
        Access.READ | Access.WRITE,
        Access(0),
        Box[int](content=1),
        Box(content=[bytearray(b"x"), {1: "\ud800"}]),
        Counter("aab"),
        defaultdict(list, a=[1]),
        1 + 2j,
        {True: 1, 2: 2, 3.0: 3, b"4": 4},
        [b"bytes", {"deep": [bytearray(b"mutable")]}],
    ],
    ids=ascii,
)
def test_value_and_type_survive(keep, value):
    loaded = round_trip(keep, value)
    assert (loaded, type(loaded), ascii(loaded)) == (value, type(value), ascii(value))


def test_no_constructor_runs(keep):
    order = Order("tea")
    CONSTRUCTED.clear()
    assert vars(round_trip(keep, order)) == {"item": "tea", "label": "TEA"}
    assert CONSTRUCTED == []


def test_a_model_keeps_all_its_state():
    keep = statekeep.open("memory://", store_excluded=True)
    profile = Profile(fullName="Ada", joined="2026-01-02T03:04:05+05:30", hobby=(1,))
    profile._token = "abc"
    assert profile.lock
    loaded = round_trip(keep, profile)
    assert (loaded._token, loaded.hobby) == ("abc", (1,))
    assert loaded.joined.isoformat() == "2026-01-02T03:04:05+05:30"
    assert loaded.model_fields_set == profile.model_fields_set


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ({"a": [0, (1, threading.Lock())]}, "state['a'][1][1]"),
        ([Box(content={"f": len})], "state[0].content['f']"),
        ({3: Text("subclass")}, "state[3]"),
        ({Text("key"): 1}, "state['key']"),
        ([memoryview(b"x")], "state[0]"),
        ({"d": defaultdict(lambda: 1)}, "state['d']"),
        ([pydantic.SecretStr("hunter2")], "state[0]"),
    ],
)
def test_what_is_not_exact_is_refused_with_its_path(keep, value, path):
    with pytest.raises(statekeep.EncodingError) as caught:
        keep.checkpointer.save_state("t", value)
    assert f"Cannot store {path}:" in str(caught.value)
    assert "hunter2" not in str(caught.value)


KINDS = {
    "dataclass": "@dataclasses.dataclass\nclass {}:\n",
    "model": "class {}(pydantic.BaseModel):\n",
    "named tuple": "class {}(typing.NamedTuple):\n",
}


@pytest.mark.parametrize("header", KINDS.values(), ids=KINDS)
class TestAClassThatChanged:
    @pytest.fixture(autouse=True)
    def _saved(self, keep, app, header):
        app.define(header.format("Task") + "    title: str")
        keep.store.set("k", [app.Task(title="write")])

    def test_renamed(self, keep, app, header):
        del app.Task
        app.define(header.format("Job") + "    title: str")
        with pytest.raises(statekeep.EncodingError, match=r"app\.Task"):
            keep.store.get("k")
        assert keep.store.get("k", raw=True) == [{"title": "write"}]
        assert keep.store.get("k", as_type=list[app.Job]) == [app.Job(title="write")]
        keep.register(app.Job, aliases=["app.Task"])
        assert type(keep.store.get("k")[0]) is app.Job

    def test_gained_a_defaulted_field(self, keep, app, header):
        app.define(header.format("Task") + "    title: str\n    done: bool = False")
        assert keep.store.get("k") == [app.Task(title="write", done=False)]

    @pytest.mark.parametrize(
        ("body", "named"),
        [("    title: str\n    due: int", "due"), ("    name: str = ''", "title")],
    )
    def test_no_longer_fits(self, keep, app, header, body, named):
        app.define(header.format("Task") + body)
        with pytest.raises(statekeep.EncodingError, match=named):
            keep.store.get("k")

    def test_converted_by_decode(self, keep, app, header):
        app.define(header.format("Task") + "    name: str")
        keep.register(app.Task, decode=lambda fields: app.Task(name=fields["title"]))
        assert keep.store.get("k") == [app.Task(name="write")]


def test_stored_data_imports_nothing(keep, app, tmp_path, monkeypatch):
    app.define("class Colour(enum.Enum):\n    RED = 'red'")
    keep.store.set("k", app.Colour.RED)
    del app.Colour
    app.__getattr__ = lambda name: pytest.fail("a lazy module was asked to load something")
    with pytest.raises(statekeep.EncodingError, match=r"app\.Colour"):
        keep.store.get("k")
    del app.__getattr__
    (tmp_path / "app.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["app"]
    with pytest.raises(statekeep.EncodingError, match=r"app\.Colour"):
        keep.store.get("k")
    assert ("app" in sys.modules, keep.store.get("k", raw=True)) == (False, "red")


def test_a_stored_name_never_reaches_another_kind_of_class(keep, app):
    app.define("@dataclasses.dataclass\nclass Thing:\n    x: int")
    keep.store.set("k", app.Thing(1))
    app.define("class Thing:\n    pass")
    with pytest.raises(statekeep.EncodingError, match=r"app\.Thing"):
        keep.store.get("k")


def test_a_local_class_needs_types_in_another_keep(keep, memory_uri):
    class Pair(NamedTuple):
        left: Any

    assert type(round_trip(keep, Pair(1))) is Pair
    with pytest.raises(statekeep.EncodingError, match="Pair"):
        statekeep.open(memory_uri).store.get("k")
    assert type(statekeep.open(memory_uri, types=[Pair]).store.get("k")) is Pair


def test_other_classes_are_registered(keep):
    class Plain:
        def __init__(self):
            self.items = (1,)

    keep.register(Plain)
    keep.register(Text, encode=str.encode, decode=lambda data: Text(data.decode()))
    plain, text = round_trip(keep, [Plain(), Text("x")])
    assert (type(plain), plain.items, type(text), text) == (Plain, (1,), Text, "x")


@pytest.mark.parametrize(
    ("cls", "functions"), [(Text, {}), (Text, {"encode": str}), (dict, {}), ("Text", {})]
)
def test_a_registration_that_would_lose_data_is_refused(keep, cls, functions):
    with pytest.raises(statekeep.ConfigError):
        keep.register(cls, **functions)


def test_as_type_validates(keep):
    keep.store.set("k", {"name": "Ada", "joined": "2026-01-02T00:00:00"})
    assert keep.store.get("k", as_type=Profile).joined == datetime(2026, 1, 2)
    with pytest.raises(statekeep.EncodingError, match="Order: item"):
        keep.store.get("k", as_type=Order)


def test_raw_copes_with_instances_as_keys(keep):
    keep.store.set("k", [{Slotted(1)}, {Slotted(2): "v"}])
    assert keep.store.get("k", raw=True) == [[{"size": 1}], [[{"size": 2}, "v"]]]


def test_pop_loses_no_message_that_it_cannot_load(keep, app):
    app.define("@dataclasses.dataclass\nclass Note:\n    text: str")
    chat = keep.conversation("t")
    chat.add_messages([app.Note("hi")])
    del app.Note
    with pytest.raises(statekeep.EncodingError):
        chat.pop()
    assert chat.pop(raw=True) == {"text": "hi"}
