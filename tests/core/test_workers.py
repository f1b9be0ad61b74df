"""The threads behind the async twins."""

import asyncio
import contextvars
import gc
import subprocess
import sys
import threading

import pytest

import statekeep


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
