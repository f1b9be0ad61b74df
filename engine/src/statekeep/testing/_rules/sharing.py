"""One store shared by tasks, threads and processes."""

import asyncio
import multiprocessing
import os
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import statekeep
from statekeep import Keep
from statekeep.testing._rules.base import Rules, at_once, unless_conflict

_WRITERS = 8


def _is_shareable(keep: Keep) -> bool:
    try:
        keep.to_dict()
    except statekeep.ConfigError:
        return False
    return True


def _work(uri: str, writer: int) -> None:
    with statekeep.open(uri) as keep:
        for number in range(100):
            keep.conversation("t").add_messages([(writer, number)])
            if number % 20 == 0:
                keep.store.modify("count", lambda count: count + 1, 0)
                keep.checkpointer.save_state("t", (writer, number))


def _in_a_fork(call: Callable[[], object]) -> Callable[[], int | None]:
    """Start `call` in a forked child, and return a function that waits for its exit code."""
    child = multiprocessing.get_context("fork").Process(target=call, daemon=True)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()

    def wait() -> int | None:
        child.join(120)
        return child.exitcode

    return wait


class SharingRules(Rules):
    def test_processes_write_at_once(self, uri: str, keep: Keep) -> None:
        """With 8 processes writing, nothing is lost, doubled or reordered."""
        pool: Executor = ThreadPoolExecutor(_WRITERS)
        if _is_shareable(keep):
            pool = ProcessPoolExecutor(_WRITERS, multiprocessing.get_context("spawn"))
        with pool:
            list(pool.map(partial(_work, uri), range(_WRITERS)))
        said = keep.conversation("t").list_messages()
        for writer in range(_WRITERS):
            assert [number for by, number in said if by == writer] == list(range(100))
        history = keep.checkpointer.history("t")
        assert keep.store["count"] == len(history) == _WRITERS * 5
        assert [c.parent_id for c in history] == [*(c.id for c in history[1:]), None]

    def test_a_new_store_opened_at_once(self, uri: str) -> None:
        """Eight workers can open a new store together, and all reach the same one."""

        def start(worker: int) -> None:
            with statekeep.open(uri) as keep:
                keep.store.set(str(worker), worker)

        at_once(*(partial(start, worker) for worker in range(_WRITERS)))
        with statekeep.open(uri) as keep:
            assert len(keep.store) == _WRITERS

    def test_threads_race_with_conditions(self, keep: Keep, other: Keep) -> None:
        """Of threads that save on the same checkpoint, or pop, each result goes to one."""
        handles = [keep, other] * 3
        latest = None
        for _ in range(4):
            saves = (
                partial(unless_conflict, handle.checkpointer.save_state, "t", n, if_latest=latest)
                for n, handle in enumerate(handles)
            )
            (winner,) = filter(None, at_once(*saves))
            latest = winner.id
        assert len(keep.checkpointer.history("t")) == 4
        keep.conversation("t").add_messages(range(6))
        assert sorted(at_once(*(h.conversation("t").pop for h in handles))) == list(range(6))

    def test_async_twins(self, keep: Keep) -> None:
        """Async and sync calls mix freely, in one event loop after another."""

        async def turn(name: str) -> None:
            chat = keep.conversation(name)
            await asyncio.gather(*(chat.aadd_messages([n]) for n in range(10)))
            await asyncio.gather(*(keep.store.amodify("n", lambda n: n + 1, 0) for _ in range(5)))
            saved = await keep.checkpointer.asave_state(name, {"from": name})
            assert sorted(chat.list_messages()) == list(range(10))
            assert await keep.checkpointer.ahistory(name) == [saved]
            assert await keep.checkpointer.aload_state(name) == {"from": name}
            assert [key async for key in keep.store.akeys()] == ["n"]

        for name in ("first", "second"):
            asyncio.run(turn(name))
        assert keep.store["n"] == 10

    if hasattr(os, "fork"):

        def test_a_keep_survives_a_fork(self, keep: Keep) -> None:
            """A Keep that was in use before a fork works on both sides of it."""
            chat = keep.conversation("t")

            def talk(side: str) -> None:
                for number in range(5):
                    asyncio.run(chat.aadd_messages([(side, number)]))
                    keep.store.set(side, number)
                assert keep.store.get_many(["before", side]) == {"before": 4, side: 4}

            def child() -> None:
                with keep:
                    talk("child")

            talk("before")
            wait = _in_a_fork(child)
            talk("parent")
            assert wait() == 0
            assert len(chat) == (15 if _is_shareable(keep) else 10)
