"""Waiters on a plugin's log, brought to a known state without racing a clock."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import statekeep
from statekeep._runtime import waiting
from statekeep.plugin import Logs
from support.redis import until

# Only a fault makes a test wait this long.
LONG = 60


def without_polls(monkeypatch):
    """After its first look at a log, a waiter is woken by a notification or not at all."""
    monkeypatch.setattr(waiting, "_NOTIFIED_PAUSE", 3600)
    monkeypatch.setattr(waiting, "pause_after", lambda _: 3600)


def events(keep, thread_id=None):
    return Logs(keep, "events", thread_id, watched=True)


def is_listening(keep):
    listener = keep._engine.waiters.get()._listener
    return bool(listener and listener.is_listening)


def settled(keep, count=1, *, listening=False):
    """Return once so many waiters have been told to wait, and no poll is due."""
    waiters = keep._engine.waiters.get()

    def check():
        heard, answers, done = is_listening(keep), [], threading.Event()

        def look():
            polls = waiters._polls.values()
            is_due = any(poll.due <= time.monotonic() for poll in polls)
            confirmed = sum(each.is_confirmed for poll in polls for each in poll.waiters)
            answers.append(confirmed == count and not is_due)
            done.set()

        waiters._inbox.put(look)
        return done.wait(0.05) and answers[0] and (heard or not listening)

    until(check)


@contextmanager
def waiter_on(uri, length=0, *, listening=False):
    with ThreadPoolExecutor(1) as pool, statekeep.open(uri) as keep:
        found = pool.submit(events(keep).wait_past, "a", length, LONG)
        settled(keep, listening=listening)
        yield keep, found.result


def append(uri):
    with statekeep.open(uri) as keep:
        return events(keep).append("a", ["x"])
