"""`on_event` and the logger: what they report, what they leave out, and what they cost."""

import asyncio
import contextvars
import gc
import inspect
import logging
import os
import sqlite3
import threading
import weakref
from contextlib import closing

import pytest

import statekeep
from statekeep import BackendError, ConfigError, ConflictError
from statekeep.adapter import Retry, adapt, twin, watch
from statekeep_core import _retry as retry_module
from statekeep_core._calls import current_call
from support.interrupts import Interrupter

PRIVATE = "private-words"


@pytest.fixture
def events():
    return []


@pytest.fixture
def keep(memory_uri, events):
    with statekeep.open(memory_uri, on_event=events.append) as keep:
        yield keep


def operations(events):
    return [event.operation for event in events]


def warnings(caplog):
    return [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]


def test_each_call_is_one_event_with_its_bytes_and_nothing_private(uri, events, caplog):
    blob = os.urandom(20_000)
    with statekeep.open(uri, on_event=events.append, slow_after=300) as root:
        caplog.clear()  # a server that has just started may have asked for a retry
        keep = root.namespace(PRIVATE)
        keep.store[PRIVATE] = blob
        assert keep.store[PRIVATE] == blob
        keep.checkpointer.save_state(PRIVATE, {PRIVATE: blob})
        keep.conversation(PRIVATE).add_messages([PRIVATE, blob])
    with statekeep.open(uri, on_event=events.append, slow_after=300) as root:
        keep = root.namespace(PRIVATE)
        assert keep.checkpointer.load_state(PRIVATE) == {PRIVATE: blob}
        keep.erase_thread(PRIVATE)
    assert operations(events) == [
        "store.set",
        "store.get",
        "checkpointer.save_state",
        "conversation.add_messages",
        "checkpointer.load_state",
        "keep.erase_thread",
    ]
    blobs = [(e.bytes_read // len(blob), e.bytes_written // len(blob)) for e in events[:5]]
    assert blobs == [(0, 1), (1, 0), (0, 1), (0, 1), (1, 0)]
    assert {(e.outcome, e.error, e.retries) for e in events} == {("ok", None, 0)}
    assert {e.backend for e in events} == {uri.partition(":")[0].removeprefix("encrypted+")}
    assert all(e.duration > 0 for e in events)
    assert PRIVATE not in repr(events)
    assert "password" not in repr(events)
    assert warnings(caplog) == []


def test_every_method_with_a_twin_is_watched_and_keeps_its_signature(keep):
    objects = {
        statekeep.Keep: keep,
        statekeep.Store: keep.store,
        statekeep.Checkpointer: keep.checkpointer,
        statekeep.Conversation: keep.conversation("t"),
    }
    for cls, watched in objects.items():
        assert isinstance(watched, cls)
        calls = {name for name in dir(cls) if hasattr(cls, f"a{name}")} - {"close", "recreate"}
        assert calls <= set(vars(type(watched)))
        for name in calls:
            ours, plain = getattr(type(watched), name), getattr(cls, name)
            assert inspect.signature(ours) == inspect.signature(plain)


def test_a_local_store_that_nobody_watches_has_the_plain_classes(memory_uri, file_uri, sqlite_uri):
    for uri in (memory_uri, file_uri, sqlite_uri):
        with statekeep.open(uri) as keep:
            assert type(keep) is statekeep.Keep
            assert type(keep.store) is statekeep.Store
            assert type(keep.checkpointer) is statekeep.Checkpointer
            assert type(keep.conversation("t")) is statekeep.Conversation
            assert isinstance(keep._engine.store, statekeep.backend.StoreBackend)


def test_views_and_recreated_keeps_report_too(sqlite_uri, events):
    with statekeep.open(sqlite_uri, on_event=events.append) as keep:
        adapt(keep).store.get("k")
        assert "on_event" not in str(keep.to_dict())
        with keep.recreate(keep.to_dict()) as unwatched:
            unwatched.namespaces()
        with keep.recreate(keep.to_dict(), on_event=events.append) as again:
            again.namespaces()
        statekeep.Store.recreate(keep.to_dict(), on_event=events.append).has("k")
    assert operations(events) == ["store.get", "keep.namespaces", "store.has"]


def test_an_adapters_own_calls_can_be_watched(keep, events):
    class Notes:
        def __init__(self, keep):
            self.keep = keep
            watch(self, "notes")

        def jot(self):
            self.keep.store.set("a", 1)
            self.keep.store.set("b", 2)

        ajot = twin(jot)

    asyncio.run(Notes(keep).ajot())
    assert operations(events) == ["notes.jot"]
    assert events[0].bytes_written > 0


def test_outcomes(keep, events):
    def failing(error):
        def fail(_):
            raise error

        with pytest.raises(type(error)) as caught:
            keep.store.modify(PRIVATE, fail)
        assert caught.value is error

    with pytest.raises(ConflictError):
        keep.store.set(PRIVATE, 1, if_version="other")
    with pytest.raises(statekeep.EncodingError):
        keep.store.set(PRIVATE, {PRIVATE: object()})
    failing(BackendError(PRIVATE))
    failing(BackendError(PRIVATE, outcome_unknown=True))
    failing(KeyboardInterrupt())
    assert [(e.outcome, e.error) for e in events] == [
        ("conflict", "ConflictError"),
        ("error", "EncodingError"),
        ("error", "BackendError"),
        ("unknown", "BackendError"),
        ("unknown", "KeyboardInterrupt"),
    ]
    assert PRIVATE not in repr(events)


def test_lost_races_count_as_retries_and_are_not_warnings(keep, memory_uri, events, caplog):
    caplog.set_level(logging.DEBUG, "statekeep")
    other, rivals = statekeep.open(memory_uri), iter([10, 20])

    def add_one(n):
        if rival := next(rivals, None):
            other.store["n"] = rival
        return n + 1

    assert keep.store.modify("n", add_one, 0) == 21
    assert [(e.operation, e.retries) for e in events] == [("store.modify", 2)]
    assert [r.levelname for r in caplog.records if "Retrying" in r.message] == ["DEBUG"] * 2


def test_a_listing_is_one_event_when_it_ends_or_is_dropped(keep, events):
    keep.store.set_many(dict.fromkeys("abc", "x" * 100))
    events.clear()
    for key, _ in keep.store.items():
        keep.store.has(key)
    assert operations(events) == ["store.has"] * 3 + ["store.items"]
    assert events[-1].bytes_read == sum(e.bytes_read for e in events[:3])
    events.clear()
    assert next(keep.store.keys()) == "a"
    assert len(keep.store) == 3
    with pytest.raises(ConfigError):
        list(keep.store.keys(5))
    assert [(e.operation, e.outcome) for e in events] == [
        ("store.keys", "ok"),
        ("store.count", "ok"),
        ("store.keys", "error"),
    ]


def test_async_calls_are_reported_apart_and_in_their_callers_context(memory_uri):
    request, seen = contextvars.ContextVar("request"), []

    def note(event):
        seen.append((request.get(), event.operation, event.bytes_written // 1000))

    async def handle(keep, number):
        request.set(number)
        await keep.store.aset(f"k{number}", os.urandom(1000 * number))
        assert [key async for key in keep.store.akeys(f"k{number}")] == [f"k{number}"]
        await keep.arun(keep.store.get, "k")
        await keep.aping(60)

    async def main():
        async with await statekeep.aopen(memory_uri, on_event=note) as keep:
            await asyncio.gather(*(handle(keep, number) for number in range(1, 9)))

    asyncio.run(main())
    for n in range(1, 9):
        mine = [entry[1:] for entry in seen if entry[0] == n]
        assert mine == [("store.set", n), ("store.keys", 0), ("store.get", 0), ("keep.ping", 0)]


def test_a_cancelled_call_has_an_unknown_outcome(keep, events):
    async def main():
        started, release = threading.Event(), threading.Event()
        task = asyncio.create_task(
            keep.store.amodify("k", lambda _: (started.set(), release.wait()))
        )
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])
        release.set()
        await keep.aclose()

    asyncio.run(main())
    assert [(e.operation, e.outcome) for e in events] == [("store.modify", "unknown")]


def test_on_event_may_use_the_keep(memory_uri):
    def count(event):
        keep.store.modify("calls", lambda n: n + 1, 0)

    keep = statekeep.open(memory_uri, on_event=count)
    keep.store.get("k")
    asyncio.run(keep.store.aget("k"))
    list(keep.store.keys())
    assert keep.store["calls"] == 3


def test_an_on_event_that_raises_fails_no_call_and_is_logged_once(memory_uri, caplog):
    keep = statekeep.open(memory_uri, on_event=lambda event: 1 / 0, slow_after=300)
    with pytest.raises(ConflictError):
        keep.store.set(PRIVATE, 1, if_version="other")
    keep.store["k"] = 1
    assert keep.store["k"] == 1
    assert len(warnings(caplog)) == 1
    assert "ZeroDivisionError" in caplog.text
    assert PRIVATE not in caplog.text


async def _async_handler(event):
    pass


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"on_event": "otel"}, "must be a function"),
        ({"on_event": _async_handler}, "must not be async"),
        ({"slow_after": -1}, "slow_after"),
        ({"slow_after": "1"}, "slow_after"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_made(tmp_path, options, cause):
    with pytest.raises(ConfigError, match=cause):
        statekeep.open(tmp_path / "store", **options)
    assert list(tmp_path.iterdir()) == []


def test_an_interrupt_anywhere_leaves_later_calls_reported(keep, events):
    interrupter = Interrupter(lambda name: name.endswith(("watching.py", "_counting.py")))
    for call in (lambda: keep.store.set("k", 1), lambda: list(keep.store.items())):
        while interrupter.run(call):
            assert current_call.get() is None
            keep.store.has("k")
            assert events[-1].operation == "store.has", interrupter.where
    assert len(interrupter.caught) > 20


def test_a_watched_keep_that_is_dropped_is_freed_without_the_collector(memory_uri, events):
    gc.disable()
    try:
        keep = statekeep.open(memory_uri, on_event=events.append)
        keep.conversation("t").add_messages(["a"])
        keep.ping(60)
        engine = weakref.ref(keep._engine)
        del keep
        assert engine() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("on_event", [None, id])
def test_slow_calls_are_logged_but_not_work_on_the_whole_store(memory_uri, caplog, on_event):
    keep = statekeep.open(memory_uri, slow_after=0, on_event=on_event)
    keep.store[PRIVATE] = PRIVATE
    asyncio.run(keep.checkpointer.aload_state(PRIVATE))
    assert [line.partition(" took ")[0] for line in warnings(caplog)] == [
        "Slow call: store.set",
        "Slow call: checkpointer.load_state",
    ]
    keep.verify()
    keep.sweep()
    assert len(warnings(caplog)) == 2
    assert PRIVATE not in caplog.text


def test_a_failure_is_one_warning_however_often_it_is_retried(caplog):
    retry = Retry(longest_pause=0)
    for _ in range(3):
        retry.after_failure(BackendError("The server is away.", retryable=True))
    assert warnings(caplog) == ["Retrying for up to 120 s: The server is away."]
    caplog.clear()
    with pytest.raises(BackendError):
        Retry().after_failure(BackendError("The login is wrong."))
    assert warnings(caplog) == []


def test_a_busy_sqlite_file_is_a_warning_only_once_it_has_lasted(tmp_path, caplog, monkeypatch):
    keep = statekeep.open(f"sqlite:///{tmp_path}/store.db?timeout=0.1")
    with keep, closing(sqlite3.connect(tmp_path / "store.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        for patience, expected in ((300, 0), (0, 1)):
            monkeypatch.setattr(retry_module, "_ROUTINE_SECONDS", patience)
            with pytest.raises(BackendError):
                keep.store["k"] = 1
            assert len(warnings(caplog)) == expected
