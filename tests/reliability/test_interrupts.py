"""An exception from a signal handler can arrive at any point. Only the call that it hit fails."""

import asyncio
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import statekeep
from support.interrupts import Interrupter
from support.scale import LONG, scaled

CORE = str(Path(statekeep.__file__).parent) + os.sep
CONTRACTS = CORE + "backend"


class TimeLimitError(Exception):
    """As a task queue raises it."""


def checkpoints(keep, name):
    return [step.id for step in keep.checkpointer.history(name)]


class Checkpoints:
    """Each action starts from a thread that this Keep has cached, and another has added to."""

    def prepare(self, keep, other, name):
        keep.checkpointer.save_state(name, ["a"], checkpoint_id="a", attachments={"x": 1})
        other.checkpointer.save_state(name, ["b"], checkpoint_id="b")

    def save(self, keep, name):
        keep.checkpointer.save_state(name, ["c"], checkpoint_id="c")

    def attach(self, keep, name):
        keep.checkpointer.attach(name, "a", {"x": 2})

    def load(self, keep, name):
        keep.checkpointer.load_checkpoint(name, checkpoint_id="a")

    def prune(self, keep, name):
        keep.checkpointer.prune(name, keep_last=1)

    def check(self, keep, other, name):
        before = checkpoints(other, name)
        assert before in (["b", "a"], ["c", "b", "a"], ["b"])
        other.checkpointer.attach(name, "a", {"x": 3})
        keep.checkpointer.save_state(name, ["d"], checkpoint_id="d")
        assert checkpoints(keep, name) == ["d", *before]
        if "a" in before:
            saved = keep.checkpointer.load_checkpoint(name, checkpoint_id="a")
            assert (saved.state, saved.attachments) == (["a"], {"x": 3})
        assert other.checkpointer.load_state(name) == ["d"]


class Messages:
    def prepare(self, keep, other, name):
        keep.conversation(name).add_messages(["a"], ids=["a"])
        other.conversation(name).add_messages(["b"], ids=["b"])

    def add(self, keep, name):
        keep.conversation(name).add_messages(["c"], ids=["c"])

    def read(self, keep, name):
        keep.conversation(name).list_messages(last=2)

    def pop(self, keep, name):
        keep.conversation(name).pop()

    def clear(self, keep, name):
        keep.conversation(name).clear()

    def check(self, keep, other, name):
        before = other.conversation(name).list_messages()
        assert "".join(before) in ("ab", "abc", "a", "")
        keep.conversation(name).add_messages([*before, "d"], ids=[*before, "d"])
        assert keep.conversation(name).list_messages(last=9) == [*before, "d"]
        assert other.conversation(name).list_messages() == [*before, "d"]


class Keys:
    def prepare(self, keep, other, name):
        keep.store[name] = 1

    def get(self, keep, name):
        keep.store.get(name)

    def modify(self, keep, name):
        keep.store.modify(name, lambda number: number + 1)

    def set_many(self, keep, name):
        keep.store.set_many({name: 2, "another": 2})

    def delete(self, keep, name):
        keep.store.delete(name)

    def check(self, keep, other, name):
        assert keep.store.get(name) in (1, 2, None)
        other.store[name] = name
        assert keep.store[name] == name
        keep.store[name] = 3
        assert other.store[name] == 3


class Upkeep(Messages):
    """On a namespace, which holds only the one thread."""

    def verify(self, keep, name):
        keep.verify(repair=True)

    def sweep(self, keep, name):
        keep.sweep()

    def erase(self, keep, name):
        keep.erase()

    def check(self, keep, other, name):
        super().check(keep, other, name)
        keep.checkpointer.delete_thread(name)


def actions(case):
    names = [name for name in vars(type(case)) if name[0] != "_"]
    return [getattr(case, name) for name in names if name not in ("prepare", "check")]


def points(uri):
    """The core is the same on every backend, so a quick run leaves most of it to memory's."""
    is_slow = uri.startswith("s3")
    in_ours, in_library = scaled((6, 300), (1, 30)) if is_slow else (1, 1)

    def wanted(filename):
        if (LONG and not is_slow) or uri.startswith("memory"):
            return 1
        if filename.startswith(CORE):
            is_backend = filename.startswith(CONTRACTS) or filename.endswith("log_on_store.py")
            return in_ours if is_backend else 0
        return in_ours if "statekeep_" in filename else in_library

    return wanted


def interrupt_everywhere(uri, interrupter, cases):
    names = map(str, itertools.count())
    options = {"sync": False} if uri.startswith(("file", "sqlite", "encrypted")) else {}
    # Not closed by `with`: if a lock is left held, the test should fail rather than wait for it.
    root, other_root = statekeep.open(uri, **options), statekeep.open(uri, cache_bytes=0, **options)
    elsewhere = ThreadPoolExecutor(1)
    for case in cases:
        keep, other = root, other_root
        if isinstance(case, Upkeep):
            keep, other = root.namespace("n"), other_root.namespace("n")
        for action in actions(case):
            for name in names:
                case.prepare(keep, other, name)
                was_interrupted = interrupter.run(lambda: action(keep, name))  # noqa: B023
                try:
                    # Another thread, since a lock that this one holds may let it in again.
                    elsewhere.submit(case.check, keep, other, name).result(120)
                except Exception as error:
                    error.add_note(f"After {action.__name__} was stopped by {interrupter.where}.")
                    raise
                if not was_interrupted:
                    break
    for finish in (elsewhere.shutdown, root.close, other_root.close):
        finish()


def test_only_the_interrupted_call_fails(uri, monkeypatch):
    # An erase that follows an interrupted one waits for a lease to run out.
    monkeypatch.setattr("statekeep._storage.listings.LEASE_SECONDS", 0.002)
    passes = scaled(2 if uri.startswith("memory") else 1, 1 if uri.startswith("s3") else 3)
    interrupter = Interrupter(points(uri), passes, errors=(KeyboardInterrupt, TimeLimitError))
    interrupt_everywhere(uri, interrupter, [Upkeep(), Keys(), Messages(), Checkpoints()])
    assert len(interrupter.caught) > 20
    assert not any(isinstance(error, statekeep.CorruptDataError) for error in interrupter.caught)


@pytest.mark.parametrize("workers", [1, 4])
def test_an_interrupted_async_call_leaves_the_workers_whole(workers):
    keep = statekeep.open("memory://", workers=workers)
    chat = keep.conversation("t")
    interrupter = Interrupter(lambda name: name.startswith(CORE) or name.endswith("threading.py"))

    async def main():
        for number in itertools.count():
            call = chat.aadd_messages(["interrupted"])
            was_interrupted = interrupter.run(lambda: call.send(None))  # noqa: B023
            call.close()
            await asyncio.wait_for(chat.aadd_messages([number]), 120)
            assert number in await chat.alist_messages()
            if not was_interrupted:
                return

    asyncio.run(main())
    assert len(interrupter.caught) > 10
    keep.close()
