"""Work that began before an erase stores nothing in that namespace, whichever call it uses."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

import pytest

import statekeep
from statekeep import ErasedError, LockedError
from statekeep._storage import listings
from statekeep.adapter import begin_run
from support.programs import wait_until
from support.runs import clock_ahead, elsewhere
from support.stepping import Stepper

WRITES = {
    "set": lambda keep: keep.store.set("k", "secret"),
    "set_many": lambda keep: keep.store.set_many({"a": "secret", "b": "secret"}),
    "modify": lambda keep: keep.store.modify("k", lambda _: "secret", default=None),
    "messages": lambda keep: keep.conversation("other").add_messages(["secret"]),
    "state": lambda keep: keep.checkpointer.save_state("other", {"n": "secret"}),
    "info": lambda keep: keep.checkpointer.update_thread("other", name="secret"),
    "memory": lambda keep: keep.memories().put("k", "secret"),
    "lock": lambda keep: keep.lock("other").__enter__(),
    "own thread": lambda keep: keep.conversation("t").add_messages(["secret"]),
    "below": lambda keep: keep.namespace("below").store.set("k", "secret"),
}
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=list(WRITES))


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as opened:
        yield opened


@pytest.fixture
def erase(memory_uri):
    """Erases Ann, as another worker."""
    with statekeep.open(memory_uri) as other:
        yield lambda: elsewhere(other.namespace("ann").erase)


def assert_gone(keep):
    assert keep.namespaces() == []
    assert list(keep.namespace("ann").dump()) == []
    assert list(keep.namespace("ann").namespace("below").dump()) == []


@each_write
def test_a_lock_holder_stores_nothing(keep, erase, write):
    ann = keep.namespace("ann")
    with ann.lock("t"):
        ann.store.set("before", 1)
        erase()
        with pytest.raises(ErasedError, match=r"'ann(/below)?' was erased after this run began"):
            write(ann)
    assert_gone(keep)
    ann.store.set("after", 1)
    assert keep.namespaces() == ["ann"]


@each_write
def test_a_run_stores_nothing_even_where_a_later_run_has_used_the_name(keep, erase, write):
    ann = keep.namespace("ann")
    guard = begin_run(ann)
    guard.call(ann.conversation("t").list_messages)
    erase()
    ann.store.set("k", "fresh")
    ann.conversation("other").add_messages(["fresh"])
    ann.checkpointer.save_state("other", {"n": "fresh"})
    before = list(keep.dump())
    with pytest.raises(ErasedError):
        guard.call(write, ann)
    assert list(keep.dump()) == before


def test_it_holds_on_every_backend(uri):
    with statekeep.open(uri) as keep, statekeep.open(uri) as other:
        with keep.namespace("ann").lock("t"):
            elsewhere(other.namespace("ann").erase)
            for name in ("set", "messages"):
                with pytest.raises(ErasedError):
                    WRITES[name](keep.namespace("ann"))
        assert_gone(keep)


def test_other_namespaces_and_the_parent_still_take_the_runs_writes(keep, erase):
    with keep.namespace("ann").lock("t"):
        erase()
        keep.store.set("erased users", 1)
        keep.namespace("bob").store.set("k", 1)
    assert keep.namespaces() == ["bob"]


def test_tasks_and_pools_that_a_holder_starts_are_refused_too(keep, erase):
    ann = keep.namespace("ann")

    async def run():
        async with ann.lock("t"):
            erase()
            with pytest.raises(ErasedError):
                await asyncio.create_task(ann.store.aset("k", "secret"))
            with ThreadPoolExecutor() as pool, pytest.raises(ErasedError):
                pool.submit(copy_context().run, ann.store.set, "k", "secret").result()

    asyncio.run(run())
    assert_gone(keep)


def test_a_waiter_for_the_lock_is_refused(keep, erase, monkeypatch):
    ann, outcome, tries = keep.namespace("ann"), [], []
    store, is_erased = keep._engine.store, threading.Event()
    get = store.get

    def wait():
        try:
            with ann.lock("t", wait=60):
                ann.conversation("t").add_messages(["secret"])
        except ErasedError as error:
            outcome.append(error)

    waiter = threading.Thread(target=wait)

    def counted(key):
        if threading.current_thread() is waiter and key.startswith("cards"):
            tries.append(key)
            assert len(tries) < 2 or is_erased.wait(60)
        return get(key)

    monkeypatch.setattr(store, "get", counted)
    with ann.lock("t"):
        waiter.start()
        wait_until(lambda: tries[1], "the waiter's second try")
        erase()
        is_erased.set()
        waiter.join()
    assert len(outcome) == 1
    assert_gone(keep)


@pytest.mark.parametrize("seconds", [-3600, 3600])
def test_no_clock_decides_which_runs_are_refused(keep, erase, seconds):
    ann = keep.namespace("ann")
    earlier = begin_run(ann)
    with clock_ahead(seconds):
        erase()
    later = begin_run(ann)
    with pytest.raises(ErasedError):
        earlier.call(ann.store.set, "k", "secret")
    later.call(ann.store.set, "k", "fresh")
    assert ann.store.get("k") == "fresh"


def test_erasing_the_whole_store_refuses_earlier_runs(keep):
    with keep.lock("t"):
        elsewhere(lambda: keep.erase(everything=True))
        with pytest.raises(ErasedError, match="The store was erased"):
            keep.store.set("k", "secret")
    assert list(keep.dump()) == []


@pytest.mark.parametrize("is_async", [False, True])
def test_a_program_that_loads_and_then_erases_may_write_afresh(keep, is_async):
    ann = keep.namespace("ann")

    async def program():
        begin_run(ann).enter()
        await ann.aerase() if is_async else ann.erase()
        ann.store.set("k", "fresh")

    asyncio.run(program())
    assert ann.store.get("k") == "fresh"


@pytest.mark.parametrize("is_plain", [False, True])
@pytest.mark.parametrize("name", ["set", "set_many", "messages", "info", "lock"])
def test_an_erase_before_any_request_of_a_write_leaves_nothing(monkeypatch, is_plain, name):
    stepper = Stepper(monkeypatch, is_plain)
    monkeypatch.setattr(listings, "_WAIT_FACTOR", 0)
    for at in range(100):
        stepper.new_store()
        keep, other, requests = statekeep.open(stepper.uri), statekeep.open(stepper.uri), []
        ann = keep.namespace("ann")
        ann.store.set("before", 1)
        guard = begin_run(ann)

        def step(_, send, at=at, other=other, requests=requests):
            if len(requests) == at:
                elsewhere(other.namespace("ann").erase)
            requests.append(send)
            return send()

        def write(ann=ann):
            if name != "lock":
                return WRITES[name](ann)
            with ann.lock("t"):
                return None

        with stepper.stepping(step), suppress(ErasedError, LockedError):
            guard.call(write)
        if len(requests) <= at:
            break
        assert_gone(keep)
    assert at > 1


def test_a_sweep_forgets_an_erase_after_a_month(keep, erase):
    def times():
        return keep._engine.store.scan("meta/erased", "meta/erased", 10)

    erase()
    keep.sweep()
    assert len(times()) == 1
    with clock_ahead(31 * 24 * 3600):
        keep.sweep()
    assert times() == []
