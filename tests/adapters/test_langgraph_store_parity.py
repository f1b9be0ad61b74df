"""The store in place of LangGraph's own: random calls, scores, TTLs and the methods for upkeep."""

# ruff: noqa: E402
import asyncio
import contextvars
import math
import random
import sqlite3
import threading
import time
import zlib
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from support.packages import require

require("langgraph.store.sqlite")
require("langgraph.store.postgres")

from langgraph.store.base import GetOp, InvalidNamespaceError, Item, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

import statekeep
from statekeep_adapters.langgraph import StatekeepStore
from support.embedders import Topics
from support.graphs import stock_postgres_uri
from support.visible import remains_of

pytestmark = [
    pytest.mark.newest,
    pytest.mark.filterwarnings("ignore:The default datetime adapter"),  # `SqliteStore` uses it
]

NAMESPACES = [("u",), ("u", "ann"), ("u", "anna"), ("u", "ann", "notes"), ("docs", "notes")]
BAD_NAMESPACES = [(), ("",), ("u", None), ("a.b",), ("langgraph",)]
KEYS = ["a", "b", "", None, "x.y/z"]
WORDS = ["kitten", "coffee", "train", "walrus", "zebra"]
FILTERS = [None, {}, {"tag": "x"}, {"n": 3}, {"n": {"$gte": 2, "$lt": 7}}, {"tag": {"$ne": "x"}}]


def scattered(texts):
    """Cosines of either sign, from vectors of any length."""
    seeded = (random.Random(zlib.crc32(text.encode())) for text in texts)
    return [[each.gauss(0, 3) for _ in range(8)] for each in seeded]


@contextmanager
def stock(kind, request, **options):
    if kind == "memory":
        yield InMemoryStore(**options)
        return
    opening = (
        SqliteStore.from_conn_string(":memory:", **options)
        if kind == "sqlite"
        else PostgresStore.from_conn_string(
            stock_postgres_uri(request.getfixturevalue("postgres")), **options
        )
    )
    with opening as store:
        store.setup()
        yield store


def answer(store, method, *arguments, **options):
    def plain(result):
        if isinstance(result, Item):
            score = getattr(result, "score", None)
            return result.namespace, result.key, result.value, score
        return list(map(plain, result)) if isinstance(result, list) else result

    try:
        return plain(getattr(store, method)(*arguments, **options))
    except InvalidNamespaceError:
        return InvalidNamespaceError


def random_call(rng):
    namespace, key = rng.choice(NAMESPACES * 6 + BAD_NAMESPACES), rng.choice(KEYS)
    value = {"text": rng.choice(WORDS), "n": rng.randrange(9), "tag": rng.choice("xy")}
    page = {"limit": rng.choice([0, 1, 3, 100]), "offset": rng.choice([0, 0, 1, 4])}
    search = {"filter": rng.choice(FILTERS), "query": rng.choice([None, "", "unshared", "zebra"])}
    listing = {
        "prefix": rng.choice([None, (), ("u",), ("u", "ann"), ("*", "notes")]),
        "suffix": rng.choice([None, None, ("notes",), ("ann", "*")]),
        "max_depth": rng.choice([None, 1, 2]),
    }
    place = rng.choice(NAMESPACES), "a"
    batch = [PutOp(*place, rng.choice([None, value])) for _ in range(2)]
    return rng.choice(
        [
            *[("put", (namespace, key, value), {})] * 3,
            ("get", (namespace, key), {}),
            ("delete", (namespace, key), {}),
            ("batch", ([*batch, GetOp(*place)],), {}),
            *[("search", (namespace[: rng.randrange(4)],), search | page)] * 3,
            ("list_namespaces", (), listing | page),
        ]
    )


def check_search(ours, theirs, prefix, options, *, has_our_order):
    """A page is a part of all the matches, which are those of the stock store, with its scores."""
    every = options | {"limit": 100, "offset": 0}
    found, expected = (answer(store, "search", prefix, **every) for store in (ours, theirs))
    if expected is InvalidNamespaceError:
        assert found is expected
        return
    page = found[options["offset"] :][: options["limit"]]
    assert answer(ours, "search", prefix, **options) == page
    assert {hit[:2]: hit[2] for hit in found} == {hit[:2]: hit[2] for hit in expected}
    scores = {hit[:2]: hit[3] for hit in expected}
    assert {hit[:2]: hit[3] for hit in found} == pytest.approx(scores, abs=1e-5)
    # On purpose: an item that has the query's words may come earlier.
    if options["query"] != "zebra":
        assert [hit[3] for hit in found] == pytest.approx([hit[3] for hit in expected], abs=1e-5)
        assert not has_our_order or page == answer(theirs, "search", prefix, **options)


@pytest.mark.parametrize(
    ("kind", "is_indexed"), [("memory", True), ("sqlite", False), ("postgres", False)]
)
def test_random_calls_give_what_the_stock_store_gives(kind, is_indexed, request):
    rng, items = random.Random(kind), 0
    index = {"dims": 8, "embed": scattered, "fields": ["text", "tag"]} if is_indexed else None
    with (
        stock(kind, request, index=index) as theirs,
        StatekeepStore("memory://", index=index) as ours,
    ):
        for _ in range(300):
            method, arguments, options = random_call(rng)
            if method == "search":
                # `InMemoryStore` lists the oldest first, and `SqliteStore` counts whole seconds.
                check_search(ours, theirs, *arguments, options, has_our_order=kind == "postgres")
                continue
            if kind == "memory":
                # On purpose: it lists namespaces that are empty, and those that were only read.
                for namespace in [name for name, items in theirs._data.items() if not items]:
                    del theirs._data[namespace]
            found, expected = (answer(s, method, *arguments, **options) for s in (ours, theirs))
            assert found == expected, (method, arguments, options)
            items = max(items, len(ours.search((), limit=100)))
    assert items > 10


def test_on_purpose_a_replaced_value_is_not_found_by_its_old_text():
    def score(store):
        store.put(("n",), "k", {"text": "a kitten"})
        store.put(("n",), "k", {"text": "private"}, index=False)
        return store.search(("n",), query="cat")[0].score

    index = {"dims": 3, "embed": Topics(), "fields": ["text"]}
    assert score(InMemoryStore(index=index)) == pytest.approx(1)
    assert score(StatekeepStore("memory://", index=index)) is None


@pytest.mark.parametrize("cosines", [[0.90, 0.88, 0.86], [0, -0.2, -0.9]])
@pytest.mark.parametrize("fields", [{"fields": ["text"]}, {"text_fields": "text"}])
def test_a_score_is_the_cosine(cosines, fields):
    def embed(texts):
        wanted = (dict(zip("xyz", cosines, strict=True)).get(text, 1) for text in texts)
        return [[cosine, math.sqrt(1 - cosine**2)] for cosine in wanted]

    store = StatekeepStore("memory://", index={"dims": 2, "embed": embed} | fields)
    store.batch([PutOp(("n",), text, {"text": text}) for text in "xyz"])
    [hits] = asyncio.run(store.abatch([SearchOp(("n",), query="query")]))
    assert [hit.score for hit in hits] == pytest.approx(cosines, abs=1e-6)
    assert store.embeddings.embed_query("query") == [1, 0]


def test_another_kind_of_score_is_refused():
    with pytest.raises(statekeep.ConfigError, match="distance_type cannot be 'l2'"):
        StatekeepStore("memory://", index={"dims": 3, "embed": Topics(), "distance_type": "l2"})


def test_it_has_each_public_method_that_the_stock_stores_have():
    store = StatekeepStore("memory://", index={})
    classes = InMemoryStore, SqliteStore, AsyncSqliteStore, PostgresStore, AsyncPostgresStore
    missing = {n for each in classes for n in dir(each) if n[0].islower() and not hasattr(store, n)}
    # These are of their SQL connection.
    assert missing <= {"conn", "lock", "loop", "pipe", "supports_pipeline", "is_setup"}


@pytest.mark.parametrize("cls", [SqliteStore, StatekeepStore])
def test_a_sync_program_sets_up_and_sweeps(cls):
    swept = threading.Event()
    with cls.from_conn_string(":memory:", ttl={"sweep_interval_minutes": 1e-4}) as store:
        assert store.setup() is None
        assert store.sweep_ttl() == 0
        store.sweep_ttl = lambda: swept.set() or 0
        sweeper = store.start_ttl_sweeper()
        assert swept.wait(60)
        assert store.stop_ttl_sweeper() is True
        assert sweeper.result(60) is None
    with cls.from_conn_string(":memory:") as store:
        assert store.start_ttl_sweeper().done()


@pytest.mark.parametrize("cls", [AsyncSqliteStore, StatekeepStore])
def test_an_async_program_sets_up_and_sweeps(cls):
    async def main():
        async with cls.from_conn_string(":memory:", ttl={"default_ttl": 5}) as store:
            assert await store.setup() is None
            sweeper = await store.start_ttl_sweeper()
            assert await store.sweep_ttl() == 0
            assert not sweeper.done()
            assert await store.stop_ttl_sweeper() is True
            assert await sweeper is None

    asyncio.run(main())


def test_the_sweeper_outlasts_a_failure_and_ends_with_its_store(caplog):
    calls = threading.Semaphore(0)
    with StatekeepStore("memory://", ttl={"default_ttl": 5}) as store:
        store.sweep_ttl = lambda: calls.release() or 1 / 0
        sweeper = store.start_ttl_sweeper(1e-4)
        assert store.start_ttl_sweeper() is sweeper
        assert all(calls.acquire(timeout=60) for _ in range(2))
    assert sweeper.done()
    assert store.stop_ttl_sweeper(60)
    assert "ZeroDivisionError" in caplog.text


def test_a_sweep_counts_an_indexed_item_once(monkeypatch):
    store = StatekeepStore("memory://", index={"dims": 3, "embed": Topics()})
    store.put(("n",), "k", {"text": "a kitten"}, ttl=1)
    later = time.time() + 100
    monkeypatch.setattr(time, "time", lambda: later)
    assert store.sweep_ttl() == 1


def test_a_connection_string_must_be_a_uri():
    with pytest.raises(statekeep.ConfigError, match="takes a URI"):
        StatekeepStore.from_conn_string("host=db user=me password=secret")


TTLS = [
    PutOp(("u", "ann"), key, {"text": key}, ttl=ttl)
    for key, ttl in {"permanent": None, "hour": 60, "day": 1440, "expired": -1}.items()
]


def minutes_left(store):
    entries = (entry for _, entry in store.keep.store.entries())
    now, minute = datetime.now(UTC), timedelta(minutes=1)
    return {e.value["key"]: e.expires_at and (e.expires_at - now) / minute for e in entries}


def check_ttls(store):
    expected = {"permanent": None, "hour": 60, "day": 1440}
    assert minutes_left(store) == pytest.approx(expected, abs=20)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_copy_expires_when_its_original_would(kind, request):
    store = StatekeepStore("memory://", ttl={"default_ttl": 5}, index={"embed": Topics()})
    with stock(kind, request) as source:
        source.batch(TTLS)
        # On purpose: the stock stores give out an expired item until it is swept.
        assert source.get(("u", "ann"), "expired", refresh_ttl=False)
        assert store.copy_from(source) == 3
        check_ttls(store)
        with source._cursor() as cursor:
            cursor.execute("UPDATE store SET ttl_minutes = 600 WHERE key = 'hour'")
            # As `PostgresStore` records a TTL of a few seconds.
            cursor.execute("UPDATE store SET ttl_minutes = 0 WHERE key = 'day'")
        store.copy_from(source)
        check_ttls(store)
        second = StatekeepStore("memory://")
        assert asyncio.run(second.acopy_from(store)) == 3
        check_ttls(second)
        store.search(("u", "ann"))
        store.copy_from(source)
        expected = {"permanent": None, "hour": 600, "day": 1440}
        assert minutes_left(store) == pytest.approx(expected, abs=20)


@pytest.mark.parametrize("cls", [AsyncSqliteStore, AsyncPostgresStore])
def test_so_does_a_copy_from_an_async_store(cls, request):
    is_sqlite = cls is AsyncSqliteStore
    uri = ":memory:" if is_sqlite else stock_postgres_uri(request.getfixturevalue("postgres"))

    async def main():
        async with cls.from_conn_string(uri) as source:
            await source.setup()
            await source.abatch(TTLS)
            return await store.acopy_from(source)

    store = StatekeepStore("memory://")
    assert asyncio.run(main()) == 3
    check_ttls(store)


def test_copying_again_mends_items_that_were_made_permanent(monkeypatch):
    source = SqliteStore(sqlite3.connect(":memory:", isolation_level=None))
    source.batch(TTLS)
    store = StatekeepStore("memory://", index={"embed": Topics()})
    with monkeypatch.context() as unknown:
        unknown.setattr(source, "MIGRATIONS", [])
        assert store.copy_from(source) == 4
    store.copy_from(source)
    check_ttls(store)
    assert len(store.keep.memories(collection="langgraph").keys()) == 3


@pytest.mark.parametrize("call", ["put", "reindex", "copy_from"])
def test_an_erase_while_an_item_is_embedded_leaves_nothing(call, memory_uri):
    def embed(texts):
        contextvars.Context().run(ann.erase)
        return Topics()(texts)

    source, item = InMemoryStore(), (("n",), "k", {"text": "a kitten"})
    with statekeep.open(memory_uri) as keep:
        ann = keep.namespace("ann")
        StatekeepStore(ann).put(*item)
        source.put(*item)
        store = StatekeepStore(ann, index={"embed": embed})
        with pytest.raises(statekeep.ErasedError):
            getattr(store, call)(*{"put": item, "reindex": (), "copy_from": (source,)}[call])
        assert remains_of(keep, "ann") == []


def test_a_run_from_before_an_erase_still_reads(memory_uri):
    with statekeep.open(memory_uri) as keep:
        store = StatekeepStore(keep.namespace("ann"), ttl={"default_ttl": 5})
        store.put(("n",), "old", {})
        run = statekeep.adapter.begin_run(keep)
        store.keep.erase()
        store.put(("n",), "new", {})
        assert [item.key for item in run.call(store.search, ("n",))] == ["new"]
        with pytest.raises(statekeep.ErasedError):
            run.call(store.copy_from, store)
