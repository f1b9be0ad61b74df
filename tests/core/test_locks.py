"""`keep.lock`: who gets it, how long it lasts, what it costs, and what it leaves behind."""

import asyncio
import contextvars
import gc
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import statekeep
from statekeep import BackendError, ConflictError, LockedError
from statekeep._storage.thread_records import ThreadRecords, digest
from support.catalog import assert_catalog_is_true, catalog_keys
from support.formats import as_format_1
from support.interrupts import Interrupter
from support.proxy import proxy_to
from support.redis import until
from support.runs import clock_ahead, elsewhere, take_over
from support.stores import contents


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as opened:
        yield opened


@pytest.fixture
def other(memory_uri):
    with statekeep.open(memory_uri) as opened:
        yield opened


def is_free(keep, thread_id="t"):
    try:
        with keep.lock(thread_id):
            return True
    except LockedError:
        return False


def running(keep):
    return {each.thread_id: each.running for each in keep.checkpointer.recent_threads().threads}


def lease(keep):
    return ThreadRecords(keep._namespace).get(digest("t")).lease


def turn(keep, text="said"):
    keep.checkpointer.load_state("t")
    keep.checkpointer.save_state("t", text)
    keep.conversation("t").add_messages([text])
    keep.checkpointer.save_state("t", text)


def test_a_second_run_is_refused_and_a_takeover_fences_the_first(uri, caplog):
    with statekeep.open(uri) as root, statekeep.open(uri) as second:
        keep, other = root.namespace("ada"), second.namespace("ada")
        with keep.lock("t"):
            assert (running(other), other.checkpointer.list_threads()) == ({}, [])
            turn(keep)
            assert running(other) == {"t": True}
            with pytest.raises(ConflictError, match="holds the lock on thread 't'") as caught:
                elsewhere(other.lock("t").__enter__)
            assert caught.type is LockedError
            assert [is_free(keep), is_free(other, "u"), is_free(second)] == [False, True, True]
            before = take_over(other, "t", contents)
            with pytest.raises(LockedError, match="has lost the lock"):
                keep.conversation("t").add_messages(["late"])
        assert (contents(keep), running(keep), is_free(keep)) == (before, {"t": False}, True)
        assert root.verify() == []
    assert caplog.text.count("Lost the lock on thread 't' in the namespace 'ada'.") == 1


def test_a_lock_leaves_no_trace_and_is_not_activity(keep, memory_uri):
    with pytest.raises(ZeroDivisionError), keep.lock("t"):
        _ = 1 / len(keep.verify())
    assert catalog_keys(memory_uri) == []
    turn(keep)
    before = keep.checkpointer.recent_threads()
    with clock_ahead(60), keep.lock("t"):
        backup = list(keep.dump())
    assert keep.checkpointer.recent_threads() == before
    with statekeep.open("memory://") as copy:
        copy.restore(backup)
        assert running(copy) == {"t": False}


def test_it_renews_itself_while_the_loop_and_every_worker_are_blocked(memory_uri):
    async def main():
        keep, done = statekeep.open(memory_uri, workers=1), threading.Event()
        async with keep.lock("t", ttl=0.06):
            busy = asyncio.create_task(keep.arun(done.wait))
            await asyncio.sleep(0)
            until(lambda: lease(keep).beat > 4)
            done.set()
            await busy
            await keep.conversation("t").aadd_messages(["still ours"])

    asyncio.run(main())


def test_waiters_take_turns_and_hold_no_worker(memory_uri):
    async def run(keep, lock):
        async with lock:
            seen = await keep.conversation("t").acount()
            await asyncio.sleep(0.001)
            await keep.conversation("t").aadd_messages([seen])

    async def main():
        async with await statekeep.aopen(memory_uri, workers=1) as keep:
            shared = keep.lock("t", wait=120)
            await asyncio.gather(*(run(keep, shared) for _ in range(12)))
            assert list(keep.conversation("t")) == list(range(12))
            async with keep.lock("t"):
                with pytest.raises(LockedError):
                    await run(keep, keep.lock("t", wait=0.02))

    asyncio.run(main())


@pytest.mark.parametrize("passes", range(6))
def test_a_cancelled_run_frees_the_lock(keep, passes):
    async def hold():
        async with keep.lock("t"):
            await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(hold())
        for _ in range(passes * 4):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert is_free(keep)


def test_an_interrupt_anywhere_frees_the_lock_and_spoils_no_later_write(keep, other):
    def run():
        with keep.lock("t", ttl=0.03):
            keep.conversation("t").add_messages(["said"])

    files = ("_api/lock.py", "leasing.py", "holds.py", "renewer.py")
    interrupter = Interrupter(lambda name: name.endswith(files))
    count = 0
    while interrupter.run(run):
        count += 1
        interrupter.caught.clear()
        gc.collect(1)
        with other.lock("t", wait=60):
            pass

        def can_write():
            try:
                return keep.conversation("t").add_messages(["outside"])
            except LockedError:
                return gc.collect() and False

        until(can_write)
    assert count > 30


def test_bare_threads_and_other_keeps_of_the_store_are_fenced_too(keep, other, memory_uri):
    with statekeep.open(f"{memory_uri}?workers=2") as second, ThreadPoolExecutor(1) as pool:
        with keep.lock("t"):
            pool.submit(turn, second).result()
            take_over(other)
            for refused in (lambda: pool.submit(turn, keep).result(), lambda: turn(second)):
                with pytest.raises(LockedError):
                    refused()
            with statekeep.open("memory://") as another_store:
                turn(another_store)
            keep.conversation("u").add_messages(["another thread"])
            pool.submit(keep.prune, keep_last=1).result()
        pool.submit(turn, keep).result()
    assert len(keep.conversation("t")) == 2


def test_a_task_that_outlives_its_block_is_refused(keep):
    with keep.lock("t"):
        stray = contextvars.copy_context()
    with pytest.raises(LockedError, match="has released the lock"):
        stray.run(turn, keep)
    with keep.lock("t"):
        with pytest.raises(LockedError):
            stray.run(keep.checkpointer.attach, "t", "c", {"k": 1})
        turn(keep)


def test_a_block_may_end_in_another_context_or_out_of_order(keep):
    first, second = keep.lock("t"), keep.lock("u")
    first.__enter__(), second.__enter__()
    first.__exit__(), turn(keep), second.__exit__()
    first.__enter__()
    contextvars.copy_context().run(first.__exit__)
    turn(keep)
    assert (is_free(keep), is_free(keep, "u")) == (True, True)


@pytest.mark.parametrize("remove", ["delete_thread", "clear_state"])
def test_the_holder_keeps_its_lock_through_its_own_removal(keep, other, memory_uri, remove):
    with keep.lock("t"):
        keep.checkpointer.save_state("t", "old")
        getattr(keep.checkpointer, remove)("t")
        assert (running(other), elsewhere(is_free, other), keep.verify()) == ({}, False, [])
        turn(keep)
        assert running(other) == {"t": True}
        keep.erase_thread("t")
    assert catalog_keys(memory_uri) == []


@pytest.mark.parametrize("is_empty", [False, True])
@pytest.mark.parametrize("remove", [lambda k: k.erase(), lambda k: k.erase_thread("t")])
def test_an_erasure_ends_the_lock(keep, memory_uri, is_empty, remove):
    tenant = keep.namespace("ada")
    with tenant.lock("t"):
        if not is_empty:
            turn(tenant)
        # As another request to the same process would.
        contextvars.Context().run(remove, tenant)
        listed = keep.namespaces()
        for write in (turn, lambda keep: keep.checkpointer.update_thread("t", name="x")):
            with pytest.raises(LockedError):
                write(tenant)
        assert elsewhere(is_free, keep)
    assert (keep.namespaces(), catalog_keys(memory_uri)) == (listed, [])


def test_a_running_thread_does_not_expire_but_a_dead_holders_does(keep, other, memory_uri):
    turn(keep)
    with keep.lock("t"), keep.lock("never written"):
        elsewhere(other.sweep)
        assert elsewhere(other.expire_threads, 0).threads == 0
        assert len(catalog_keys(memory_uri)) == 4
        with clock_ahead(60):
            assert running(other) == {"t": False}
            assert elsewhere(other.expire_threads, 0).threads == 1
            elsewhere(other.sweep)
        assert catalog_keys(memory_uri) == []


def test_what_a_takeover_writes_is_never_shown(keep, other):
    turn(keep), turn(keep)
    before = contents(keep)
    for _ in range(40):
        with keep.lock("t"):
            take_over(other)
    with statekeep.open("memory://") as copy:
        keep.copy_to(copy)
        assert contents(keep) == contents(copy) == before
    assert keep.prune(keep_last=1).checkpoints == 3
    assert (keep.verify(), list(keep.conversation("t"))) == ([], ["said"] * 2)
    assert_catalog_is_true(keep)


def test_a_renewal_with_no_reply_holds_up_no_lock(keep, monkeypatch):
    put, answered, swallowed = keep._engine.store.put, threading.Event(), []

    def swallow_the_first(key, *arguments):
        if threading.current_thread() is not threading.main_thread() and not swallowed:
            swallowed.append(key)
            answered.wait(60)
        return put(key, *arguments)

    def beats():
        return min(ThreadRecords(keep._namespace).get(digest(name)).lease.beat for name in "tu")

    monkeypatch.setattr(keep._engine.store, "put", swallow_the_first)
    with keep.lock("t", ttl=0.3), keep.lock("u", ttl=0.3):
        try:
            until(lambda: swallowed and beats() > 2)
        finally:
            answered.set()
        turn(keep)


def test_a_failed_renewal_or_release_is_logged_and_fails_no_run(keep, monkeypatch, caplog):
    def fail(*_):
        raise BackendError("The server is away.")

    caplog.set_level(logging.WARNING, "statekeep")
    with keep.lock("t", ttl=0.03):
        turn(keep)
        for write in ("put", "commit"):
            monkeypatch.setattr(keep._engine.store, write, fail)
        until(lambda: "was not renewed: The server is away" in caplog.text)
    assert "was not released, and will run out" in caplog.text
    monkeypatch.undo()
    with keep.lock("t", wait=60):
        turn(keep)


@pytest.mark.parametrize("kind", ["postgres", "redis"])
def test_a_run_costs_at_most_4_more_round_trips(request, kind, monkeypatch):
    server, now = request.getfixturevalue(kind), [int(time.time() * 1e6)]
    monkeypatch.setattr("statekeep._runtime.clock.now", lambda: now[0])
    with proxy_to(server.port, b"") as proxy:

        def costs(is_locked, pause):
            uri, counts = proxy.reroute(server.new_uri()), []
            with statekeep.open(uri) as first, statekeep.open(uri) as second:
                for keep in (first, second):  # connects, and loads the scripts
                    keep.conversation("warm").add_messages(["a"])
                    keep.checkpointer.delete_thread("warm")
                # A new thread, a warm one, a cold one, and one that another worker has moved on.
                for keep in (first, first, second, first):
                    now[0] += pause
                    before = proxy.requests
                    with keep.lock("t", ttl=600) if is_locked else memoryview(b""):
                        taken = proxy.requests
                        turn(keep)
                        inside = proxy.requests - taken
                    counts.append((proxy.requests - before, inside))
            return counts

        for pause in (0, 5_000_000):
            # The cold one asks whether the thread was redacted between its reads of the two logs.
            each = zip(costs(False, pause), costs(True, pause), [0, 0, 1, 0], strict=True)
            for plain, locked, for_redaction in each:
                assert locked[0] <= plain[0] + 4
                assert locked[1] <= plain[1] + for_redaction


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"thread_id": ""}, "thread id"),
        ({"thread_id": "t", "ttl": 0}, "ttl must be more than 0"),
        ({"thread_id": "t", "ttl": "30"}, "ttl must be seconds"),
        ({"thread_id": "t", "wait": -1}, "wait must be between"),
        ({"thread_id": "t", "wait": float("nan")}, "wait must be between"),
    ],
)
def test_bad_arguments_are_refused(keep, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        keep.lock(**arguments)


def test_a_lock_that_upgrades_its_store_still_fences(memory_uri):
    statekeep.open(memory_uri).conversation("t").add_messages(["old"])
    with statekeep.open(as_format_1(memory_uri)) as keep, keep.lock("t"):
        turn(keep)
        take_over(statekeep.open(memory_uri))
        with pytest.raises(LockedError):
            turn(keep)
