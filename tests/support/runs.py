"""What must hold of a run of any framework, when it is erased or loses its lock half-way."""

import asyncio
import contextvars
import inspect
import threading
from contextlib import contextmanager
from functools import reduce
from unittest.mock import patch

import pytest

import statekeep
from statekeep._runtime import clock
from statekeep._storage.cached_log import CachedLog


def elsewhere(function, *arguments):
    """As another process would call it: in no run's context, and with no lock of this one."""
    with patch("statekeep._storage.held_locks._open_blocks.made", None):
        return contextvars.Context().run(function, *arguments)


@contextmanager
def clock_ahead(seconds):
    now = clock.now
    with patch.object(clock, "now", lambda: now() + int(seconds * 1e6)):
        yield


def take_over(keep, thread_id="t", then=lambda keep: None):
    """Take a lock from its live holder, as a machine whose clock is an hour fast does."""

    def steal():
        with clock_ahead(3600), keep.lock(thread_id):
            return then(keep)

    return elsewhere(steal)


@contextmanager
def before_first_write(action):
    pending, turn, checked_guards = [action], threading.RLock(), CachedLog._checked_guards

    def first(log):
        with turn:
            if pending and log._home:
                pending.pop()()
        return checked_guards(log)

    with patch.object(CachedLog, "_checked_guards", first):
        yield
    assert not pending


def stored(keep):
    return list(keep.dump())


def causes(error):
    while error:
        yield type(error)
        for inner in getattr(error, "exceptions", ()):
            yield from causes(inner)
        error = error.__cause__ or error.__context__


def assert_runs_are_guarded(turn, uri, thread_id="chat", path=(), gone=statekeep.ErasedError):
    """`turn(uri, text)` opens its own Keep, and runs the framework on the thread once."""

    def run():
        result = turn(uri, "Weather?")
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    def refused(action):
        with before_first_write(action), pytest.raises(Exception) as caught:  # noqa: PT011
            run()
        return set(causes(caught.value))

    with statekeep.open(uri) as root, statekeep.open(uri) as other:
        keep, rival = (reduce(statekeep.Keep.namespace, path, each) for each in (root, other))
        with keep.lock(thread_id):
            run()
            assert [each.running for each in keep.checkpointer.recent_threads().threads] == [True]
        left = []
        with keep.lock(thread_id):
            steal = lambda: left.append(take_over(rival, thread_id, stored))  # noqa: E731
            assert statekeep.LockedError in (errors := refused(steal)), errors
        assert [stored(keep)] == left

        errors = refused(lambda: elsewhere(lambda: other.erase(everything=True)))
        assert gone in errors, errors
        assert (root.namespaces(), keep.checkpointer.list_threads()) == ([], [])
        run()
        assert keep.checkpointer.list_threads() == [thread_id]
