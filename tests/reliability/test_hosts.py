"""What the programs that host a Keep do to it: fork, run event loops, cancel, and close."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import statekeep
from statekeep import BackendError, ThreadInfo
from statekeep.backend import connect
from support.children import FORK, child, in_child, in_children
from support.scale import scaled


async def take_a_turn(keep, entry):
    await keep.conversation("t").aadd_messages([entry])
    await keep.checkpointer.asave_state("t", entry)
    await keep.store.amodify("turns", lambda turns: turns + 1, default=0)


def assert_turns(keep, entries):
    assert sorted(keep.conversation("t")) == sorted(entries)
    assert len(keep.checkpointer.history("t")) == keep.store["turns"] == len(entries)


def test_a_used_keep_works_on_both_sides_of_a_fork(shared_uri):
    def work(number, start):
        start()
        asyncio.run(take_a_turn(keep, number))
        assert keep.store.get_many(["turns", "other"]).keys() == {"turns"}
        keep.close()  # which must not close the parent's connections

    with statekeep.open(shared_uri) as keep:
        asyncio.run(take_a_turn(keep, -1))
        keep.store.get_many(["turns", "other"])
        in_children(3, work)
        asyncio.run(take_a_turn(keep, 3))
        assert_turns(keep, [-1, 0, 1, 2, 3])


def test_a_fork_while_another_thread_is_in_the_middle_of_a_call(shared_uri):
    stop, forks = threading.Event(), scaled(2, 4)

    def keep_writing():
        written = 0
        while not stop.is_set():
            written += len(keep.conversation("t").add_messages(["parent"]))
        return written

    with statekeep.open(shared_uri) as keep, ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        try:
            for _ in range(forks):
                in_child(keep.conversation("t").add_messages, ["child"])
        finally:
            stop.set()
        written = writer.result()
        assert sorted(keep.conversation("t")) == ["child"] * forks + ["parent"] * written


def test_a_child_does_not_keep_the_lock_of_a_parent_that_is_killed(tmp_path):
    finished, finish = FORK.Pipe(duplex=False)

    def fork_and_die_under_the_lock():
        with closing(connect(tmp_path)) as connection, connection.store.folder.locked("keys/6b"):
            if os.fork() == 0:
                finish.close()
                finished.poll(300)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)

    with closing(finish), child(fork_and_die_under_the_lock) as parent:
        os.waitid(os.P_PID, parent.process.pid, os.WEXITED | os.WNOWAIT)
        with statekeep.open(tmp_path) as keep:
            keep.store.set("k", "not blocked")
            assert keep.store["k"] == "not blocked"


def test_several_event_loops_in_turn_and_at_once(uri):
    with statekeep.open(uri) as keep, ThreadPoolExecutor(3) as pool:
        for n in range(2):
            asyncio.run(take_a_turn(keep, n))
        list(pool.map(lambda n: asyncio.run(take_a_turn(keep, n)), range(2, 8)))
        assert_turns(keep, range(8))


class Gate:
    """A function for `modify` that keeps its worker thread until the event loop opens it."""

    def __init__(self):
        self._entered, self._opened = threading.Event(), threading.Event()
        self.open = self._opened.set

    def __call__(self, value):
        self._entered.set()
        assert self._opened.wait(600)
        return value + 1

    async def entered(self):
        assert await asyncio.to_thread(self._entered.wait, 60)


def test_a_cancelled_write_lands_whole_if_it_has_started_and_close_waits_for_it(uri):
    async def main():
        keep, gate = await statekeep.aopen(uri, workers=1), Gate()
        started = asyncio.create_task(keep.store.amodify("started", gate, default=0))
        queued = asyncio.create_task(keep.store.amodify("queued", lambda _: 1, default=0))
        awaited = asyncio.create_task(keep.store.amodify("awaited", lambda _: 1, default=0))
        await gate.entered()
        for task in (started, queued):
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        closed = asyncio.create_task(keep.aclose())
        assert not (await asyncio.wait([closed], timeout=0.05))[0]
        gate.open()
        await asyncio.gather(closed, awaited)

    asyncio.run(main())
    with statekeep.open(uri) as keep:
        assert dict(keep.store.items()) == {"awaited": 1, "started": 1}


def test_cancelling_at_any_moment_leaves_whole_batches(uri):
    async def main(conversation):
        tasks = [asyncio.create_task(conversation.aadd_messages([n, n])) for n in range(24)]
        for task in tasks[::2]:
            await asyncio.sleep(0.001)
            task.cancel()
        await asyncio.wait(tasks)
        return {n for n, task in enumerate(tasks) if not task.cancelled() and task.result()}

    with statekeep.open(uri, workers=4) as keep:
        acknowledged = asyncio.run(main(keep.conversation("t")))
    with statekeep.open(uri) as keep:
        messages = keep.conversation("t").list_messages()
    assert messages[::2] == messages[1::2]
    assert len(set(messages)) * 2 == len(messages)
    assert set(messages) >= acknowledged


def test_stop_iteration_from_a_function_does_not_hang_its_caller():
    with statekeep.open("memory://") as keep, pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(keep.store.amodify("k", lambda _: next(iter([]))))


def test_every_call_after_close_says_so(uri):
    with statekeep.open(uri) as root:
        keep = root.namespace("tenant")
        store, checkpointer, conversation = keep.store, keep.checkpointer, keep.conversation("t")
        asyncio.run(take_a_turn(keep, 0))
        started = store.items()
    root.close()
    calls = [
        (store, "get", "turns"),
        (store, "set", "k", 1),
        (store, "set_many", {"k": 1, "l": 2}),
        (store, "get_many", ["k"]),
        (store, "delete", "turns"),
        (store, "modify", "turns", abs),
        (store, "count"),
        (checkpointer, "save_state", "t", 1),
        (checkpointer, "load_state", "t"),
        (checkpointer, "list_threads"),
        (checkpointer, "delete_thread", "t"),
        (checkpointer, "put_thread", ThreadInfo(thread_id="t")),
        (conversation, "add_messages", [1]),
        (conversation, "list_messages"),
        (conversation, "clear"),
        *((keep, name) for name in ("namespaces", "sweep", "usage", "verify", "erase")),
    ]
    for target, name, *arguments in calls:
        with pytest.raises(BackendError, match="This Keep is closed"):
            getattr(target, name)(*arguments)
        with pytest.raises(BackendError, match="This Keep is closed"):
            asyncio.run(getattr(target, f"a{name}")(*arguments))
    with pytest.raises(BackendError, match="This Keep is closed"):
        next(started)
    with statekeep.open(uri) as root:
        assert_turns(root.namespace("tenant"), [0])


class Spy:
    """Notes the threads on which it is encoded."""

    def __init__(self, threads):
        self.threads = threads


def test_a_thousand_tasks_share_a_keep_and_the_loop_goes_on(uri):
    tasks, threads, stalls = scaled(100, 1000) if "s3:" in uri else 1000, set(), []

    async def heartbeat():
        while True:
            before = time.monotonic()
            await asyncio.sleep(0.005)
            stalls.append(time.monotonic() - before - 0.005)

    async def main(keep):
        # One call is held in its thread until all others are done, which needs a running loop.
        gate, beating = Gate(), asyncio.create_task(heartbeat())
        held = asyncio.create_task(keep.store.amodify("held", gate, default=0))
        await gate.entered()
        spy = Spy(threads)
        await asyncio.gather(
            *(keep.conversation(f"t{n % 10}").aadd_messages([(n, spy)]) for n in range(tasks))
        )
        gate.open()
        assert await held == 1
        beating.cancel()

    with statekeep.open(uri) as keep:
        keep.register(Spy, encode=lambda spy: spy.threads.add(threading.get_ident()), decode=Spy)
        asyncio.run(main(keep))
        written = [n for t in range(10) for n, _ in keep.conversation(f"t{t}")]
    assert sorted(written) == list(range(tasks))
    assert threading.get_ident() not in threads
    assert 1 < len(threads) <= 32
    print(f"longest stall of the loop: {max(stalls) * 1000:.0f} ms")
