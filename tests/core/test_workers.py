"""The threads behind the async twins."""

import asyncio
import contextvars
import gc
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import pytest

import statekeep
from support.programs import but_slow_calls


def threads_used(keep, calls):
    async def main():
        return {await keep.arun(threading.current_thread) for _ in range(calls)}

    return asyncio.run(main())


def test_calls_in_turn_share_a_thread_which_ends_on_close():
    with statekeep.open("memory://") as keep:
        [thread] = threads_used(keep, 200)
    assert not thread.is_alive()
    with pytest.raises(statekeep.BackendError, match="closed"):
        threads_used(keep, 1)


def test_calls_at_once_get_threads_up_to_the_limit():
    together = threading.Barrier(3)

    def meet():
        together.wait(60)
        return threading.current_thread()

    async def main(keep):
        await keep.arun(int)
        return await asyncio.gather(*(keep.arun(meet) for _ in range(12)))

    with statekeep.open("memory://", workers=3) as keep:
        assert len(set(asyncio.run(main(keep)))) == 3


def test_a_busy_loop_gets_its_results_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("statekeep._runtime.workers._LONGEST_PASS_SECONDS", 600)
    done = []

    async def main(keep):
        calls = asyncio.gather(*(keep.arun(done.append, n) for n in range(100)))
        counts = [0]
        while not calls.done():
            time.sleep(0.002)  # the loop's other work, which leaves the GIL to the workers
            counts.append(len(done))
            await asyncio.sleep(0)
        return max(after - before for before, after in pairwise(counts))

    with statekeep.open("memory://") as keep:
        assert asyncio.run(main(keep)) <= 12


@pytest.mark.parametrize("blocked_by", ["a call", "close", "another loop"])
def test_calls_finish_though_their_loop_is_blocked(blocked_by, monkeypatch):
    longest = 0.05 if blocked_by == "a call" else 600
    monkeypatch.setattr("statekeep._runtime.workers._LONGEST_PASS_SECONDS", longest)
    done = threading.Semaphore(0)

    async def main(keep):
        calls = asyncio.gather(*(keep.arun(done.release) for _ in range(40)))
        await asyncio.sleep(0)
        if blocked_by == "a call":
            assert all(done.acquire(timeout=60) for _ in range(40))
        elif blocked_by == "close":
            keep.close()
        else:
            assert all(done.acquire(timeout=60) for _ in range(4))
            assert ThreadPoolExecutor(1).submit(asyncio.run, keep.arun(int, 1)).result(60) == 1
        await calls

    with statekeep.open("memory://") as keep:
        asyncio.run(main(keep))


def test_calls_that_wait_on_storage_take_every_worker():
    together = threading.Barrier(32)

    async def main(keep):
        return await asyncio.gather(*(keep.arun(together.wait, 60) for _ in range(32)))

    with statekeep.open("memory://") as keep:
        assert sorted(asyncio.run(main(keep))) == list(range(32))


def test_a_thread_that_a_call_starts_is_no_daemon():
    with statekeep.open("memory://") as keep:
        assert not asyncio.run(keep.arun(threading.Thread)).daemon


def test_the_threads_of_an_abandoned_keep_end():
    keep = statekeep.open("memory://")
    asyncio.run(keep.store.aset("k", 1))
    [thread] = threads_used(keep, 1)
    del keep
    gc.collect()
    thread.join(60)
    assert not thread.is_alive()


def test_a_call_sees_its_callers_context_and_raises_its_own_error():
    name = contextvars.ContextVar("name")

    async def main(keep):
        name.set("the caller's")
        with pytest.raises(ZeroDivisionError):
            await keep.arun(divmod, 1, 0)
        return await keep.arun(name.get)

    with statekeep.open("memory://") as keep:
        assert asyncio.run(main(keep)) == "the caller's"


def test_two_calls_can_both_close_their_keep():
    keep, together = statekeep.open("memory://"), threading.Barrier(2)

    def close():
        together.wait(60)
        keep.close()
        return "closed"

    async def main():
        return await asyncio.wait_for(asyncio.gather(keep.arun(close), keep.arun(close)), 60)

    assert asyncio.run(main()) == ["closed"] * 2


ABANDON = """
import asyncio, atexit, multiprocessing, sys, threading, time, statekeep

def abandon():
    global keep
    keep, started = statekeep.open(sys.argv[1]), threading.Event()
    atexit.register(lambda: print(keep.store.get("k")))

    def slow(_):
        started.set()
        time.sleep(0.2)
        return "landed"

    async def main():
        task = asyncio.create_task(keep.store.amodify("k", slow))
        await asyncio.to_thread(started.wait)

    asyncio.run(main())

if sys.argv[2] == "main":
    abandon()
else:
    multiprocessing.get_context("fork").Process(target=abandon).start()
"""


@pytest.mark.parametrize("process", ["main", "child"])
def test_a_write_that_has_started_finishes_before_its_process_ends(tmp_path, process):
    command = [sys.executable, "-c", ABANDON, tmp_path, process]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "None" not in ended.stdout
    assert ended.stderr == ""
    with statekeep.open(tmp_path) as keep:
        assert dict(keep.store.items()) == {"k": "landed"}


BUSY_CALLS = {
    "messages": lambda keep, n: keep.conversation("busy").aadd_messages([n]),
    "states": lambda keep, n: keep.checkpointer.asave_state(thread_id="busy", state=n),
    "attachments": lambda keep, n: keep.checkpointer.aattach("busy", "c", {str(n): n}),
    "a key": lambda keep, n: keep.store.amodify("busy", lambda old: old + 1, 0),
}


@pytest.mark.parametrize("workers", [2, 32])
@pytest.mark.parametrize("busy", BUSY_CALLS)
def test_calls_that_wait_on_one_thread_hold_up_no_others(monkeypatch, busy, workers):
    keep, released = statekeep.open("memory://", workers=workers), threading.Event()
    keep.checkpointer.save_state("other", "state")

    def hold(backend, name):
        write = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda *args: released.wait() and write(*args))

    hold(keep._engine.logs, "append")
    hold(keep._engine.store, "put")
    hold(keep._engine.store, "commit")

    async def main():
        calls = [asyncio.create_task(BUSY_CALLS[busy](keep, n)) for n in range(100)]
        try:
            for _ in range(20):
                assert await asyncio.wait_for(keep.checkpointer.aload_state("other"), 60) == "state"
            assert not any(call.done() for call in calls)
        finally:
            released.set()
        await asyncio.gather(*calls)

    with keep:
        asyncio.run(main())


def test_a_writer_that_pauses_between_tries_holds_no_lock(memory_uri, monkeypatch):
    keep, rival = statekeep.open(memory_uri), statekeep.open(memory_uri)
    seen = []

    def overtaken(write, *arguments):
        if len(seen) < 3 and threading.current_thread() is threading.main_thread():
            with ThreadPoolExecutor(1) as pool:
                pool.submit(rival.conversation("t").add_messages, ["rival"]).result()
        return write(*arguments)

    def read_meanwhile(*_, **__):
        seen.append(ThreadPoolExecutor(1).submit(keep.conversation("t").count).result(60))

    for backend, name in [(keep._engine.logs, "append"), (keep._engine.store, "commit")]:
        monkeypatch.setattr(backend, name, partial(overtaken, getattr(backend, name)))
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=read_meanwhile)
    monkeypatch.setattr("statekeep_core._retry.time", clock)
    keep.conversation("t").add_messages(["mine"])
    assert seen == [4, 5, 6]


LATE = """
import asyncio, atexit, sys, threading, statekeep

uri, when = sys.argv[1:]
early = statekeep.open(uri)
asyncio.run(early.store.aset("early", 0))

async def work(keep):
    await keep.store.aset_many({f"k{n}": n for n in range(20)})
    await keep.conversation("t").aadd_messages(["late"])
    assert await keep.averify() == []
    await keep.aclose()

async def main():
    await work(early)
    await work(await statekeep.aopen(uri))
    print("done")

def late():
    if when == "thread":
        threading.main_thread().join()
    asyncio.run(main())

atexit.register(late) if when == "hook" else threading.Thread(target=late).start()
"""


@pytest.mark.parametrize("when", ["hook", "thread"])
def test_calls_work_once_the_main_thread_has_returned(shared_uri, when):
    command = [sys.executable, "-c", LATE, shared_uri, when]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (ended.stdout, but_slow_calls(ended.stderr)) == ("done\n", "")
    with statekeep.open(shared_uri) as keep:
        assert (len(keep.store), list(keep.conversation("t"))) == (21, ["late"] * 2)


class Box:
    pass


def with_encoder(keep, callback):
    keep.register(Box, encode=lambda _: callback(), decode=lambda _: Box())
    return keep.store.aset("box", Box())


def with_decoder(keep, callback):
    keep.register(Box, encode=lambda _: 0, decode=lambda _: callback() and Box())
    keep.store.set("box", Box())
    return keep.store.aget("box")


CALLBACKS = {
    "modify": lambda keep, callback: keep.store.amodify("n", lambda _: callback()),
    "progress": lambda keep, callback: keep.averify(progress=lambda *_: callback()),
    "arun": lambda keep, callback: keep.arun(callback),
    "encode": with_encoder,
    "decode": with_decoder,
}


@pytest.mark.parametrize("kind", CALLBACKS)
def test_the_programs_code_may_wait_for_its_own_keep(kind):
    answers = []

    async def deeper(keep, loop):
        def ask(_):
            return asyncio.run_coroutine_threadsafe(keep.store.aget("k"), loop).result(30)

        return await keep.store.amodify("inner", ask)

    async def main(keep):
        loop = asyncio.get_running_loop()

        def callback():
            answers.append(asyncio.run_coroutine_threadsafe(deeper(keep, loop), loop).result(30))
            return 1

        await asyncio.gather(*(CALLBACKS[kind](keep, callback) for _ in range(4)))

    with statekeep.open("memory://", workers=1) as keep:
        keep.store.set("k", "answer")
        asyncio.run(main(keep))
    assert len(answers) >= 4
    assert set(answers) == {"answer"}


def test_on_event_may_wait_for_its_own_keep():
    answers = []

    def on_event(event):
        answers.append(asyncio.run(asyncio.wait_for(keep.store.aget("k"), 30)))

    with statekeep.open("memory://", workers=1, on_event=on_event) as keep:
        asyncio.run(keep.arun(keep.store.set, "k", "answer"))
    assert answers == ["answer"]


@pytest.mark.parametrize("kind", ["modify", "progress"])
def test_a_slow_callback_holds_no_worker_and_close_waits_for_it(kind):
    entered, released, ended = threading.Event(), threading.Event(), []

    def callback():
        entered.set()
        ended.append(released.wait(60))

    async def main(keep):
        call = asyncio.create_task(CALLBACKS[kind](keep, callback))
        await asyncio.to_thread(entered.wait)
        try:
            assert await asyncio.wait_for(keep.store.aget("k"), 30) == 1
        finally:
            released.set()
        keep.close()
        assert ended
        await call

    keep = statekeep.open("memory://", workers=1)
    keep.store.set("k", 1)
    asyncio.run(main(keep))
