"""Values and class changes on each framework's own durable store and on ours.

Whatever the stock store saves and loads, the adapter must: exactly, or as the stock store does.
Strands stores only bytes, and Agentswarm's own store only references.
"""

# ruff: noqa: E402
import asyncio
import collections
import dataclasses
import enum
import inspect
import ipaddress
import pathlib
import re
import sys
import threading
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from types import ModuleType
from typing import Any

import pydantic
import pytest

import statekeep
from support.packages import require

require("google.adk")

import agent_framework as af
import numpy as np
from agentle.agents.conversations.json_file_conversation_store import JSONFileConversationStore
from agentle.generations.models.message_parts.tool_execution_suggestion import (
    ToolExecutionSuggestion,
)
from agentle.generations.models.messages.assistant_message import AssistantMessage
from agents import SQLiteSession
from google.adk.events import Event, EventActions
from google.adk.sessions import Session
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types as genai
from langchain_core import messages as lc
from openai.types.responses import ResponseOutputText
from pydantic_ai import messages as m
from pydantic_ai.conversation import Conversation
from tenxgraph.core.state import AgentState, Message
from tenxgraph.storage.checkpointer import SqliteCheckpointer

from statekeep_adapters import (
    adk,
    agent_framework,
    agentle,
    agentswarm,
    openai_agents,
    pyagenity,
    pydantic_ai,
)

pytestmark = pytest.mark.filterwarnings("ignore")


class Adk:
    ours = adk.StatekeepSessionService
    key = "cart"

    def stock(self, folder):
        return SqliteSessionService(str(folder / "adk.db"))

    async def save(self, store, value):
        session = await store.create_session(app_name="a", user_id="u", session_id="chat")
        await store.append_event(
            session, Event(actions=EventActions(state_delta={self.key: value}))
        )

    async def load(self, store):
        session = await store.get_session(app_name="a", user_id="u", session_id="chat")
        assert len(session.events) == 1
        return session.state[self.key]


class AdkShared(Adk):
    key = "user:cart"


class OpenAi:
    def ours(self, where, **options):
        return openai_agents.StatekeepSession("chat", where, **options)

    def stock(self, folder):
        return SQLiteSession("chat")

    async def save(self, store, value):
        await store.add_items([{"cart": value}])

    async def load(self, store):
        return (await store.get_items())[0]["cart"]


class Workflow:
    ours = agent_framework.StatekeepCheckpointStorage

    def stock(self, folder):
        allowed = [f"shop:{name}" for name in ("Cart", "Line")]
        allowed += [f"{__name__}:{cls.__name__}" for cls in (Size, Point, Order, Pair, Text)]
        return af.FileCheckpointStorage(folder, allowed_checkpoint_types=allowed)

    async def save(self, store, value):
        await store.save(af.WorkflowCheckpoint("flow", "hash", "id", state={"cart": value}))

    async def load(self, store):
        return (await store.load("id")).state["cart"]


class History:
    ours = agent_framework.StatekeepHistoryProvider
    stock = af.FileHistoryProvider

    async def save(self, store, value):
        message = af.Message("user", ["Hi"], additional_properties={"cart": value})
        await store.save_messages("chat", [message])

    async def load(self, store):
        return (await store.get_messages("chat"))[0].additional_properties.get("cart")


class Sessions:
    ours = agent_framework.StatekeepSessionStore
    stock = af.FileSessionStore

    async def save(self, store, value):
        session = af.AgentSession(session_id="chat")
        session.state["cart"] = value
        await store.set("chat", session)

    async def load(self, store):
        return (await store.get("chat")).state["cart"]


class Agentle:
    ours = agentle.StatekeepConversationStore

    def stock(self, folder):
        return JSONFileConversationStore(str(folder))

    async def save(self, store, value):
        call = ToolExecutionSuggestion(id="1", tool_name="buy", args={"cart": value})
        await store.add_message_async("chat", AssistantMessage(parts=[call]))

    async def load(self, store):
        return (await store.get_conversation_history_async("chat"))[0].parts[0].args["cart"]


class Shop(AgentState):
    cart: Any = None


class GraphState:
    def ours(self, where, **options):
        return self._bound(pyagenity.StatekeepCheckpointer(where, **options))

    def stock(self, folder):
        return self._bound(SqliteCheckpointer(":memory:"))

    def _bound(self, checkpointer):
        checkpointer.bind_state_type(Shop)
        return checkpointer

    async def save(self, store, value):
        await store.aput_state({"thread_id": "chat"}, Shop(cart=value))

    async def load(self, store):
        return (await store.aget_state({"thread_id": "chat"})).cart


class GraphMessage(GraphState):
    async def save(self, store, value):
        message = Message(role="user", content=[], metadata={"cart": value})
        await store.aput_messages({"thread_id": "chat"}, [message])

    async def load(self, store):
        return (await store.alist_messages({"thread_id": "chat"}))[0].metadata["cart"]


class JsonHistory:
    """pydantic-ai ships no durable store. Its messages' own JSON is what one would hold."""

    async def save(self, conversation):
        self.data = m.ModelMessagesTypeAdapter.dump_json(conversation.messages)

    async def load(self, name):
        return Conversation(messages=m.ModelMessagesTypeAdapter.validate_json(self.data))


class PydanticAi:
    ours = pydantic_ai.StatekeepConversationStore

    def stock(self, folder):
        return JsonHistory()

    async def save(self, store, value):
        request = m.ModelRequest([m.ToolReturnPart("buy", {"cart": value})])
        await store.save(Conversation(messages=[request], conversation_id="chat"))

    async def load(self, store):
        return (await store.load("chat")).messages[0].parts[0].content["cart"]


class Agentswarm:
    ours = agentswarm.StatekeepStore

    async def save(self, store, value):
        store.set("cart", value)

    async def load(self, store):
        return store.get("cart")


WITH_STOCK = [
    *(Adk, AdkShared, OpenAi, Workflow, History, Sessions),
    *(Agentle, GraphState, GraphMessage, PydanticAi),
]
FAILED = object()


def through(place, store, value, between=lambda: None):
    async def main():
        try:
            await place.save(store, value)
            between()
            return await place.load(store)
        finally:
            closing = getattr(store, "arelease", None) or getattr(store, "close", lambda: None)
            if inspect.isawaitable(result := closing()):
                await result

    return asyncio.run(main())


def through_stock(place, folder, value, between=lambda: None):
    folder.mkdir()
    store = place.stock(folder)
    try:
        return through(place, store, value, between)
    except Exception:
        return FAILED


class Size(enum.Enum):
    LARGE = "L"


class Text(str):
    pass


@dataclasses.dataclass
class Point:
    x: int


Pair = collections.namedtuple("Pair", "left right")


class Order(pydantic.BaseModel):
    total: Decimal
    anything: Any = None


class Client(pydantic.BaseModel):
    name: str = "shop"
    _lock: Any = pydantic.PrivateAttr(default_factory=threading.Lock)


class Dictable:
    def to_dict(self):
        return {"coins": 3}


VALUES = {
    "json": {"a": [1, 2.5, None, True, "é"]},
    "int keys": {1: "a"},
    "big int": 2**70,
    "infinity": float("inf"),
    "tuple": (1, "a"),
    "set": {1},
    "bytes": b"\xff",
    "bytearray": bytearray(b"ab"),
    "times": [datetime(2026, 1, 2, tzinfo=UTC), date(2026, 1, 2), timedelta(1)],
    "numbers": [Decimal("1.50"), Fraction(1, 3), 1j],
    "uuid": uuid.UUID(int=7),
    "path": pathlib.Path("a/b"),
    "address": ipaddress.ip_address("127.0.0.1"),
    "url": pydantic.HttpUrl("https://example.com/a"),
    "pattern": re.compile("a+"),
    "range": range(3),
    "deque": collections.deque([1], 5),
    "ordered": collections.OrderedDict(a=1),
    "counter": collections.Counter("aab"),
    "defaultdict": collections.defaultdict(list, a=[1]),
    "enum": Size.LARGE,
    "subclass": Text("a"),
    "dataclass": Point(1),
    "named tuple": Pair(1, 2),
    "model": Order(total=Decimal("1.50")),
    "model with a lock": Client(),
    "model with a function": Order(total=1, anything=len),
    "secret": pydantic.SecretStr("key"),
    "to_dict": Dictable(),
    "function": len,
    "function in a list": [1, {"callback": len}],
    "class": Point,
    "error": ValueError("no"),
    "numpy float": np.float64(0.5),
    "numpy int": np.int64(3),
    "numpy array": np.arange(3),
}


DIFFERENT = {
    # The file history leaves out what it cannot store, where ours keeps a dict or None.
    History: {"to_dict", "function in a list"},
}


def same(one, other):
    return type(one) is type(other) and repr(one) == repr(other)


@pytest.mark.parametrize("kind", WITH_STOCK)
def test_a_value_that_the_stock_store_takes_is_kept_at_least_as_well(kind, tmp_path):
    place, worse, compared = kind(), {}, 0
    for name, value in VALUES.items():
        if (stock := through_stock(place, tmp_path / name, value)) is FAILED:
            continue
        compared += 1
        try:
            ours = through(place, place.ours("memory://"), value)
        except statekeep.EncodingError as error:
            worse[name] = error
        else:
            if not (same(ours, value) or same(ours, stock) or ours == value):
                worse[name] = ours, stock
    assert compared >= 8
    assert worse.keys() == DIFFERENT.get(kind, set()), worse


def release(source, monkeypatch):
    """Make `source` the module `shop`, as a deploy would."""
    module = ModuleType("shop")
    monkeypatch.setitem(sys.modules, "shop", module)
    imports = "from dataclasses import *\nfrom decimal import *\nfrom pydantic import *\n"
    exec(imports + source, vars(module))
    return module


MODEL, DATACLASS = (
    "class Cart(BaseModel):\n note: str = 'hi'\n",
    "@dataclass\nclass Cart:\n note: str = 'hi'\n",
)
AS_LIST = """
class Cart(BaseModel):
    note: list[str]
    @field_validator("note", mode="before")
    def wrap(cls, note): return [note] if isinstance(note, str) else note
"""
# The class that saves, the class that loads, and the note that an instance of the latter must have.
CHANGES = {
    "field added": (MODEL, MODEL + " tags: list = []", "hi"),
    "empty field removed": (MODEL + " tags: list = []", MODEL, "hi"),
    "field removed": (MODEL + " tags: list = ['a']", MODEL, "hi"),
    "dataclass field removed": (DATACLASS + " size: int = 3", DATACLASS, "hi"),
    "required field added": (MODEL, MODEL + " size: int", "hi"),
    "type changed": (MODEL, AS_LIST, ["hi"]),
    "class removed": (MODEL, "", None),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", WITH_STOCK)
def test_what_the_stock_store_loads_after_a_deploy_loads(kind, change, tmp_path, monkeypatch):
    place, (before, after, note) = kind(), CHANGES[change]

    def deploy():
        release(after, monkeypatch)

    stock = through_stock(place, tmp_path / "stock", release(before, monkeypatch).Cart(), deploy)
    try:
        ours = through(place, place.ours("memory://"), release(before, monkeypatch).Cart(), deploy)
    except statekeep.EncodingError:
        assert change in ("required field added", "class removed")
        # pickle gives an instance that lacks the required field, and refusing that is right.
        is_spoiled = kind is Workflow and not hasattr(stock, "size")
        # The file history left the value out when it saved.
        assert stock is FAILED or stock is None or is_spoiled
    else:
        if isinstance(ours, dict):
            assert change in ("required field added", "class removed")
            assert ours == {"note": "hi"}
        else:
            assert (type(ours), ours.note) == (sys.modules["shop"].Cart, note)


@pytest.mark.parametrize("kind", [*WITH_STOCK, Agentswarm])
def test_a_dropped_field_is_logged_and_the_programs_keep_stays_strict(kind, monkeypatch, caplog):
    place, keep = kind(), statekeep.open("memory://")
    cart = release(MODEL + " tags: list = []", monkeypatch).Cart(tags=["sale"])
    keep.store.set("native", cart)
    store = place.ours(keep)
    assert through(place, store, cart, lambda: release(MODEL, monkeypatch)).note == "hi"
    assert "tags" in caplog.text
    assert store.keep is keep
    with pytest.raises(statekeep.EncodingError, match="tags"):
        keep.store.get("native")


@pytest.mark.parametrize("kind", [*WITH_STOCK, Agentswarm])
def test_an_older_worker_saves_the_field_that_it_lacks(kind, monkeypatch):
    place, newer = kind(), MODEL + " tags: list = []"
    cart = release(newer, monkeypatch).Cart(tags=["sale"])
    cart = through(place, place.ours("memory://"), cart, lambda: release(MODEL, monkeypatch))
    cart.note = "edited"
    cart = through(place, place.ours("memory://"), cart, lambda: release(newer, monkeypatch))
    assert (cart.note, cart.tags) == ("edited", ["sale"])


class Account(pydantic.BaseModel):
    key: str = pydantic.Field("", exclude=True)
    _token: str = ""


@pytest.mark.parametrize("kind", [*WITH_STOCK, Agentswarm])
@pytest.mark.parametrize("asked", ["nobody", "adapter", "keep"])
def test_excluded_fields_are_stored_only_on_request(kind, asked, caplog):
    place, account = kind(), Account(key="sk-1")
    account._token = "t-1"
    keep = statekeep.open("memory://", store_excluded=asked == "keep")
    options = {"store_excluded": True} if asked == "adapter" else {}
    loaded = through(place, place.ours(keep, **options), account)
    assert (loaded.key, loaded._token) == (("", "") if asked == "nobody" else ("sk-1", "t-1"))
    assert caplog.text.count("store_excluded=True") == (asked == "nobody")


class Connector(af.Message.__mro__[-2]):
    DEFAULT_EXCLUDE = frozenset({"key"})

    def __init__(self, name, key="none"):
        self.name, self.key = name, key


@pytest.mark.parametrize("kind", [Workflow, History, Sessions])
@pytest.mark.parametrize("stored", [True, False])
def test_what_an_agent_framework_subclass_excludes_is_left_out(kind, stored):
    place, value = kind(), Connector("shop", "sk-1")
    loaded = through(place, place.ours("memory://", store_excluded=stored), value)
    assert vars(loaded).items() >= {"name": "shop", "key": "sk-1" if stored else "none"}.items()


def framework_values():
    url = "https://example.com/download"
    usage = genai.GenerateContentResponseUsageMetadata(prompt_token_count=3)
    return [
        m.ImageUrl(url, media_type="image/png", identifier="photo"),
        m.DocumentUrl(url + ".pdf"),
        m.BinaryContent(b"\xff", media_type="image/png", identifier="scan"),
        m.ModelResponse([m.TextPart("Hi")]),
        lc.AIMessage("Hi", id="1", tool_calls=[{"name": "f", "args": {}, "id": "1"}]),
        Event(author="model", usage_metadata=usage),
        Session(id="1", app_name="a", user_id="u"),
        genai.Image(image_bytes=b"\xff", mime_type="image/png"),
        AssistantMessage(parts=[ToolExecutionSuggestion(id="1", tool_name="buy", args={})]),
        Shop(context=[Message.text_message("Hi")]),
        ResponseOutputText(type="output_text", text="Hi", annotations=[]),
        {"role": "user", "content": [{"text": "Strands stores dicts"}]},
        statekeep.ThreadInfo(thread_id="t", name="Bike"),
    ]


@pytest.mark.parametrize("kind", [None, *WITH_STOCK, Agentswarm])
def test_the_frameworks_own_types_come_back_whole_and_unlogged(kind, caplog):
    values, keep = framework_values(), statekeep.open("memory://")
    if kind:
        loaded = through(kind(), kind().ours(keep), values)
    else:
        keep.store["k"] = values
        loaded = keep.store["k"]
    assert loaded == values
    assert list(map(vars, loaded[:3])) == list(map(vars, values[:3]))
    assert (loaded[0].media_type, loaded[0].identifier) == ("image/png", "photo")
    assert caplog.messages == []


def test_a_frameworks_private_attribute_is_left_out_without_a_warning(caplog):
    class Mine(Session):
        _token: str = ""

    keep, session = statekeep.open("memory://"), Mine(id="1", app_name="a", user_id="u")
    session._storage_update_marker = "revision"
    keep.store["k"] = session
    assert keep.store["k"]._storage_update_marker is None
    assert caplog.messages == []
    session._token = "t-1"
    keep.store["k"] = session
    assert "such as _token" in caplog.text


@pytest.mark.parametrize("kind", [*WITH_STOCK, Agentswarm])
def test_an_error_names_the_key_in_the_programs_state(kind):
    place, lines = kind(), []
    lines.append(lines)
    with pytest.raises(statekeep.EncodingError, match=r"cart('\])?\['lines'\]\[0\]: it contains"):
        through(place, place.ours("memory://"), {"lines": lines})


def test_a_stand_in_is_logged_without_its_value_and_spares_its_neighbours(caplog):
    class Handle:
        def __str__(self):
            return "handle sk-1"

    class Tagged(str):
        pass

    tagged = Tagged("a")
    tagged.tag = 1
    value = {"handle": Handle(), "day": date(2026, 1, 2), "tagged": tagged}
    loaded = through(Adk(), adk.StatekeepSessionService("memory://"), value)
    assert loaded == value | {"handle": "handle sk-1"}
    logged = "".join(r.getMessage() for r in caplog.records if r.name == "statekeep")
    assert (logged.count("Handle"), logged.count("Tagged")) == (1, 1)
    assert "sk-1" not in logged


class Plain:
    def __init__(self, coins):
        self.coins = coins


def test_a_workflow_keeps_a_class_that_was_registered_with_the_framework():
    place = Workflow()
    with pytest.raises(statekeep.EncodingError, match="Plain"):
        through(place, place.ours("memory://"), Plain(3))
    af.register_checkpoint_type(Plain)
    loaded = through(place, place.ours("memory://"), Plain(Plain(3)))
    assert (type(loaded), loaded.coins.coins) == (Plain, 3)


def test_no_two_ids_share_a_stored_name():
    from statekeep_adapters._ids import as_id, as_name  # noqa: PLC0415

    ids = ["", "<empty id>", "<empty id><empty id>", "ann", "ann<empty id>"]
    assert len(set(map(as_name, ids))) == len(ids)
    assert [as_id(as_name(each)) for each in ids] == ids
