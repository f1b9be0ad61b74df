"""The store, against LangGraph's own."""

# ruff: noqa: E402
import asyncio
import copy
import ipaddress
import sqlite3
import threading
import time
from dataclasses import dataclass
from datetime import UTC

import pytest

from support.packages import require

require("langgraph.store.sqlite")

from langchain_core.messages import AIMessage
from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

import statekeep
from statekeep_adapters.langgraph import StatekeepStore
from support.graphs import stock_postgres_uri

LONG = "é" * 300
ITEMS = [
    (("users", "ann"), "a", {"n": 1, "tag": "x", "by": {"name": "Ann"}, "list": [1, 2]}),
    (("users", "ann", "notes"), "b.c/d", {"n": 2.5, "tag": "y", "ok": True}),
    (("users", "anna"), "", {"n": 10, "tag": AIMessage("x").text, "ok": None}),
    (("users", "%_"), "..", {"n": -1, "tag": "z"}),
    (("docs", "notes"), LONG + "1", {"n": 3, "tag": "y"}),
    (("docs", "notes"), LONG + "2", {"n": 4, "tag": "y"}),
    (("docs", LONG + "1"), "k", {"n": 5, "tag": "x"}),
    (("docs", LONG + "2"), "k", {"n": 6, "tag": "x"}),
]
PREFIXES = [(), ("users",), ("users", "ann"), ("user",), ("users", "%_"), ("docs", LONG + "1")]
FILTERS = [
    None,
    {"tag": "x"},
    {"ok": True},
    {"ok": None},
    {"n": {"$gt": 2, "$lte": 5}},
    {"n": {"$gte": 10}, "tag": {"$eq": "x"}},
    {"n": {"$lt": 2}, "tag": {"$ne": "x"}},
    {"list": [1, 2]},
]


def sqlite_store():
    return SqliteStore(sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None))


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def stock_store(request):
    if request.param != "postgres":
        yield InMemoryStore() if request.param == "memory" else sqlite_store()
        return
    require("langgraph.store.postgres")
    from langgraph.store.postgres import PostgresStore  # noqa: PLC0415

    uri = stock_postgres_uri(request.getfixturevalue("postgres"))
    with PostgresStore.from_conn_string(uri) as store:
        store.setup()
        yield store


def filled(store):
    for item in ITEMS:
        store.put(*item)
    return store


def facts(items):
    return {(item.namespace, item.key): item.value for item in items}


@pytest.mark.newest
@pytest.mark.parametrize(
    ("stock", "its_filters"),
    [
        (InMemoryStore, [{"by": {"name": "Ann"}}, {"n": {"$gt": "2"}}, {"ok": {"$ne": True}}]),
        (sqlite_store, [{"by.name": "Ann"}, {"tag": {"$gt": "x"}}, {"absent": {"$lt": 1}}]),
    ],
)
def test_the_same_calls_give_the_same_answers(stock, its_filters):
    ours, theirs = filled(StatekeepStore("memory://")), filled(stock())
    for prefix in PREFIXES:
        for wanted in FILTERS + its_filters:
            found, expected = (store.search(prefix, filter=wanted) for store in (ours, theirs))
            assert facts(found) == facts(expected)
    for options in [
        {},
        {"prefix": ("users",), "max_depth": 2},
        {"prefix": ("*", "ann")},
        {"suffix": ("notes",)},
        {"prefix": ("users", "*"), "suffix": ("*", "notes")},
        {"limit": 2, "offset": 1},
    ]:
        assert ours.list_namespaces(**options) == theirs.list_namespaces(**options)
    batch = [GetOp(("n",), "k"), PutOp(("n",), "k", {"v": 1}), PutOp(("n",), "k", {"v": 2})]
    assert ours.batch(batch) == theirs.batch(batch)
    assert ours.get(("n",), "k").value == theirs.get(("n",), "k").value


def test_items_are_shared_paged_newest_first_and_deleted(uri):
    filled(StatekeepStore(uri))
    store = StatekeepStore(uri)

    async def use():
        await store.aput(*ITEMS[2])
        await store.adelete(*ITEMS[-1][:2])
        assert await store.aget(*ITEMS[-1][:2]) is None
        assert (await store.aget(*ITEMS[-2][:2])).value == ITEMS[-2][2]
        pages = [await store.asearch((), limit=4, offset=offset) for offset in (0, 4)]
        return [[item.value["n"] for item in page] for page in pages]

    assert asyncio.run(use()) == [[10, 5, 4, 3], [-1, 2.5, 1]]


def test_ttl_counts_minutes_from_the_last_read(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    store = StatekeepStore("memory://", ttl={"default_ttl": 2})
    for name in ("got", "searched", "peeked"):
        store.put((name,), "k", {})
    store.put(("for ever",), "k", {}, ttl=None)
    written = store.get(("got",), "k").updated_at
    now[0] += 100
    assert store.get(("got",), "k")
    assert store.search(("searched",))
    assert store.get(("peeked",), "k", refresh_ttl=False)
    now[0] += 100
    assert store.list_namespaces() == [("for ever",), ("got",), ("searched",)]
    assert store.get(("got",), "k", refresh_ttl=False).updated_at == written
    now[0] += 100
    assert [item.namespace for item in store.search(())] == [("for ever",)]
    assert store.sweep_ttl() == 3


def test_an_index_without_an_embedder_is_a_clear_error():
    with pytest.raises(statekeep.ConfigError, match="with an 'embed'"):
        StatekeepStore("memory://", index={"dims": 3})


def test_a_bad_batch_writes_nothing():
    store = StatekeepStore("memory://")
    with pytest.raises(InvalidNamespaceError):
        store.batch([PutOp(("a",), "k", {}), PutOp(("a.b",), "k", {})])
    with pytest.raises(statekeep.ConfigError, match=r"\$in"):
        store.search((), filter={"n": {"$in": [1]}})
    with pytest.raises(statekeep.ConfigError, match="at least 0"):
        store.search((), offset=-1)
    assert store.search(()) == []


@pytest.mark.newest
def test_what_was_stored_beside_another_adapter_loads_without_it(memory_uri):
    from statekeep_adapters import pydantic_ai  # noqa: PLC0415

    value = {"host": ipaddress.ip_address("127.0.0.1")}
    shared = pydantic_ai.StatekeepConversationStore(memory_uri).keep
    StatekeepStore(shared).put(("hosts",), "local", value)
    assert StatekeepStore(memory_uri).get(("hosts",), "local").value == value


def test_a_second_put_keeps_the_creation_time():
    store = StatekeepStore("memory://")
    store.put(("n",), "k", {"v": 1})
    first = store.get(("n",), "k")
    copy.deepcopy(store).put(("n",), "k", {"v": 2})
    for item in (store.get(("n",), "k"), *store.search(("n",))):
        assert item.created_at == first.created_at == first.updated_at < item.updated_at
    store.delete(("n",), "k")
    store.put(("n",), "k", {"v": 3})
    assert store.get(("n",), "k").created_at > first.created_at


def with_times(items):
    def utc(moment):
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    return {(i.namespace, i.key): (i.value, utc(i.created_at), utc(i.updated_at)) for i in items}


def test_a_copy_has_every_item_with_its_times(stock_store):
    filled(stock_store).put(*ITEMS[0])
    # More than one read gives, all with one time.
    stock_store.batch([PutOp(("many",), str(number), {"n": number}) for number in range(1100)])
    store = StatekeepStore("memory://")
    assert store.copy_from(stock_store, ("users", "ann")) == 2
    assert store.copy_from(stock_store) == len(ITEMS) + 1100
    store.put(("new",), "k", {})
    [newest, *copied] = store.search((), limit=2000)
    assert newest.namespace == ("new",)
    assert with_times(copied) == with_times(stock_store.search((), limit=2000))


def test_copying_again_keeps_the_newer_of_each_item():
    source, store = filled(InMemoryStore()), StatekeepStore("memory://", ttl={"default_ttl": 5})
    assert asyncio.run(store.acopy_from(source)) == len(ITEMS)
    store.put(*ITEMS[0][:2], {"changed": "here"})
    source.put(*ITEMS[1][:2], {"changed": "there"})
    assert store.copy_from(source) == len(ITEMS) - 1
    assert [store.get(*item[:2]).value["changed"] for item in ITEMS[:2]] == ["here", "there"]
    assert all(store.keep.store.entry(key).expires_at for key in store.keep.store)
    with pytest.raises(statekeep.ConfigError, match="tuple"):
        store.copy_from(source, "users")


def test_an_unreadable_item_is_left_out_of_a_search(memory_uri, caplog):
    @dataclass
    class Local:
        pass

    for key, value in zip("abc", [1, Local(), 3], strict=True):
        StatekeepStore(memory_uri).put(("n",), key, {"v": value})
    store = StatekeepStore(memory_uri)
    assert [item.key for item in store.search(("n",))] == ["c", "a"]
    assert "Local" in caplog.text
    with pytest.raises(statekeep.EncodingError, match="Local"):
        store.get(("n",), "b")
    store.put(("n",), "b", {"v": 2})
    assert len(store.search(("n",))) == 3


def test_an_error_names_the_key_in_the_item():
    with pytest.raises(statekeep.EncodingError, match=r"Cannot store value\['lines'\]\[0\]:"):
        StatekeepStore("memory://").put(("n",), "k", {"lines": [threading.Lock()]})
