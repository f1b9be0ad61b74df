"""Waiting for logs to change. All the waiters on one log share one poll.

A notification only brings the next poll forward, so one that is lost costs time and nothing else.

One OS thread owns all the state, and runs while anyone waits. Others only put steps in its inbox,
which takes one C call, so an interrupt can leave nothing half done.
"""

import heapq
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from queue import Empty, SimpleQueue

from statekeep._errors import BackendError, StatekeepError
from statekeep._runtime.listener import REFUSED_SECONDS, Listener
from statekeep._runtime.workers import closed
from statekeep_core import CheckpointerBackend, in_parallel
from statekeep_core._calls import logger

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.5
# For a log whose changes are notified.
_NOTIFIED_PAUSE = 5.0
# A poll outlives its last waiter by this long, since a follower soon comes back.
_LINGER_SECONDS = 2.0
# The polls that are made between two looks at the inbox.
_ROUND = 16

Outcome = int | Exception


def pause_after(quiet_seconds: float) -> float:
    """A change is seen after at most a quarter of the time for which its log had been quiet."""
    return min(max(quiet_seconds / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)


class Waiter:
    """One wait for a log not to have `length`. `measure` asks the backend for the log's length."""

    def __init__(self, topic: str, length: int, measure: Callable[[], int], watched: bool) -> None:
        self.topic = topic
        self.length = length
        self.measure = measure
        self.watched = watched
        #: Whether the latest poll found `length`. If not, a timeout says nothing about the log.
        self.is_confirmed = False
        self.wake: Callable[[Outcome], object] = lambda _: None


class _Poll:
    def __init__(self, first: Waiter) -> None:
        self.topic = first.topic
        self.measure = first.measure
        self.waiters: set[Waiter] = set()
        self.length: int | None = None
        self.due = float("inf")
        self.left_at = time.monotonic()
        # A log that has yet to change gets a slow start.
        self.changed_at = self.left_at - 1
        #: Whether a notification has come since the last poll, and whether one is to be expected.
        self.was_notified = False
        self.is_notified = first.watched

    def run(self) -> tuple[Outcome, float]:
        """Return the log's length or the error, and the seconds that it took."""
        began = time.monotonic()
        try:
            return self.measure(), time.monotonic() - began
        except Exception as error:
            return error, _LONGEST_PAUSE


class Waiters:
    """A Keep's waiters in one process. With `is_slow`, even idle logs are polled side by side."""

    def __init__(self, backend: CheckpointerBackend, *, is_slow: bool) -> None:
        self._backend = backend
        self._is_slow = is_slow
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._serving = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._silent_until = 0.0
        self._polls: dict[str, _Poll] = {}
        # A heap. An entry is void unless its time is still its poll's `due`.
        self._schedule: list[tuple[float, str]] = []
        self._listener: Listener | None = None

    def wait(self, waiter: Waiter, timeout: float | None) -> int | None:
        """Return the log's length, or None if the time ran out before it was known."""
        outcomes: SimpleQueue[Outcome] = SimpleQueue()
        waiter.wake, leave = outcomes.put, partial(self._leave, waiter)
        try:
            self._enter(waiter)
            outcome = outcomes.get(timeout=timeout and min(timeout, threading.TIMEOUT_MAX))
        except Empty:
            return waiter.length if waiter.is_confirmed else None
        finally:
            self._inbox.put(leave)
        return _length(outcome)

    async def await_(self, waiter: Waiter, timeout: float | None) -> int | None:
        """As `wait`, on no worker."""
        import asyncio  # noqa: PLC0415 (a program that never awaits need not import it)

        loop = asyncio.get_running_loop()
        future: asyncio.Future[Outcome] = loop.create_future()
        waiter.wake = lambda outcome: loop.call_soon_threadsafe(future.set_result, outcome)
        leave = partial(self._leave, waiter)
        try:
            self._enter(waiter)
            await asyncio.wait([future], timeout=timeout)
        finally:
            self._inbox.put(leave)
        if future.done():
            return _length(future.result())
        return waiter.length if waiter.is_confirmed else None

    def notify(self, topic: str) -> None:
        """Wake a log's waiters in every process. The write has been made, so this never fails."""
        if topic in self._polls:
            self._inbox.put(partial(self._hurry, [topic]))
        if time.monotonic() >= self._silent_until:
            try:
                self._backend.notify(topic)
            except StatekeepError as error:
                logger.debug("Others must poll, since they cannot be notified: %s", error)
                may_pass = isinstance(error, BackendError) and error.retryable
                self._silent_until = time.monotonic() + (1 if may_pass else REFUSED_SECONDS)

    def close(self) -> None:
        """Fail the waiters, and give the polls under way a moment to end."""
        self._is_closed = True
        self._inbox.put(lambda: None)
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join(2)

    def _enter(self, waiter: Waiter) -> None:
        self._inbox.put(partial(self._join, waiter))
        if not self._serving.locked():
            try:
                # A daemon, so that the polls which linger do not keep a program from ending.
                threading.Thread(target=self._run, name="statekeep", daemon=True).start()
            except RuntimeError as error:
                raise BackendError(f"Waiting for a log needs a thread: {error}.") from None

    def _run(self) -> None:
        # Whoever saw the lock held started no thread, so look again after releasing it.
        while not self._inbox.empty() and self._serving.acquire(blocking=False):
            try:
                self._thread = threading.current_thread()
                self._serve()
            finally:
                self._serving.release()

    def _serve(self) -> None:
        self._take_steps(0)
        while self._polls and not self._is_closed:
            self._poll_those_due()
            is_busy = self._polls and not self._is_closed
            self._take_steps(self._schedule[0][0] - time.monotonic() if is_busy else 0)
        for poll in self._polls.values():
            _wake(poll, list(poll.waiters), closed())
        self._polls, self._schedule = {}, []
        if self._listener:
            self._listener.stop()
            self._listener = None

    def _take_steps(self, timeout: float) -> None:
        with suppress(Empty):
            self._inbox.get(timeout=max(timeout, 0))()
            for _ in range(self._inbox.qsize()):
                self._inbox.get_nowait()()

    def _join(self, waiter: Waiter) -> None:
        poll = self._polls.get(waiter.topic) or self._polls.setdefault(waiter.topic, _Poll(waiter))
        poll.waiters.add(waiter)
        # If they differ, either may be out of date.
        waiter.is_confirmed = poll.length == waiter.length
        if not waiter.is_confirmed:
            self._plan(poll, time.monotonic())
        if waiter.watched and not (self._listener or self._is_closed):
            with suppress(RuntimeError):  # no more threads
                on_gap = partial(self._inbox.put, self._poll_all)
                self._listener = Listener(self._backend, self._hear, on_gap)

    def _leave(self, waiter: Waiter) -> None:
        if poll := self._polls.get(waiter.topic):
            poll.waiters.discard(waiter)
            poll.left_at = time.monotonic()

    def _hear(self, topics: Sequence[str]) -> None:
        if ours := [topic for topic in topics if topic in self._polls]:
            self._inbox.put(partial(self._hurry, ours))

    def _hurry(self, topics: Sequence[str]) -> None:
        for poll in filter(None, map(self._polls.get, topics)):
            poll.was_notified = poll.is_notified = True
            # Ahead of the idle logs, but not so far that busy ones could starve them.
            self._plan(poll, time.monotonic() - _NOTIFIED_PAUSE)

    def _poll_all(self) -> None:
        for poll in self._polls.values():
            self._plan(poll, time.monotonic())

    def _plan(self, poll: _Poll, due: float) -> None:
        if due < poll.due:
            poll.due = due
            heapq.heappush(self._schedule, (due, poll.topic))

    def _poll_those_due(self) -> None:
        now = time.monotonic()
        polls: list[_Poll] = []
        while self._schedule and self._schedule[0][0] <= now and len(polls) < _ROUND:
            due, topic = heapq.heappop(self._schedule)
            if (poll := self._polls.get(topic)) and poll.due == due:
                poll.due = float("inf")
                if poll.waiters or now - poll.left_at < _LINGER_SECONDS:
                    polls.append(poll)
                else:
                    del self._polls[topic]
        # Idle logs take turns, so that they need only one connection.
        is_urgent = self._is_slow or sum(poll.was_notified for poll in polls) > 1
        results = in_parallel(_Poll.run, polls) if is_urgent else map(_Poll.run, polls)
        for poll, (outcome, seconds) in zip(polls, results, strict=True):
            self._settle(poll, outcome, seconds)
            if self._is_closed:
                return

    def _settle(self, poll: _Poll, outcome: Outcome, seconds: float) -> None:
        now, length = time.monotonic(), outcome if isinstance(outcome, int) else None
        if None not in (length, poll.length) and length != poll.length:
            poll.changed_at, poll.is_notified = now, poll.was_notified
        poll.length, poll.was_notified = length, False
        for waiter in poll.waiters:
            waiter.is_confirmed = waiter.length == length
        # Waiters sit out a failure that may pass, such as a restart.
        if not (isinstance(outcome, BackendError) and outcome.retryable):
            _wake(poll, [waiter for waiter in poll.waiters if not waiter.is_confirmed], outcome)
        pause = max(pause_after(now - poll.changed_at), min(seconds, _LONGEST_PAUSE))
        is_heard = poll.is_notified and self._listener and self._listener.is_listening
        self._plan(poll, now + (_NOTIFIED_PAUSE if is_heard and length is not None else pause))


def _wake(poll: _Poll, waiters: list[Waiter], outcome: Outcome) -> None:
    for waiter in waiters:
        poll.waiters.discard(waiter)
        poll.left_at = time.monotonic()
        with suppress(RuntimeError):  # its loop is closed
            waiter.wake(outcome)


def _length(outcome: Outcome) -> int:
    if isinstance(outcome, int):
        return outcome
    # Each waiter's error needs a traceback of its own.
    raise copy(outcome)
