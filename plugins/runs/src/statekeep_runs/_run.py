"""One run: waiting for its turn, emitting values, and ending."""

import asyncio
import threading
import time
import traceback
import uuid
from collections.abc import Iterator
from contextlib import aclosing, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple, Self, cast

from statekeep import BackendError, ConfigError, ErasedError, Lock, LockedError, StatekeepError
from statekeep.adapter import set_status
from statekeep.plugin import Host, twin
from statekeep_runs._ledger import Ledger, Record, State
from statekeep_runs._records import RunCancelledError, Status
from statekeep_runs._steps import Wait, adrive, drive, to_the_end
from statekeep_runs._stopping import Stop, local_stops, pass_on_cancel
from statekeep_runs._writer import Writer

# How long a start waits for the lock of a run that is over.
_RELEASE_SECONDS = 1.0
_LONGEST_ERROR = 2000


class Settings(NamedTuple):
    if_running: str
    ttl: float
    keep_events: float
    metadata: bytes
    wait: float


class Run:
    """A run, for one `with` or `async with` block. Get one from `Runs.start`.

    Raises:
        LockedError: Another run has the thread, or this one has lost its lock.
        RunCancelledError: The run was cancelled, which may happen before its block begins.
        ErasedError: Its thread or namespace has been removed.
    """

    #: Known before the run starts, so it can be cancelled by its id from the first moment.
    id: str

    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self.id = uuid.uuid4().hex
        self.keep = ledger.keep
        self._ledger = ledger
        self._settings = settings
        self._writer = Writer(ledger.logs, self.id, settings.ttl, settings.keep_events)
        self._lock: Lock | None = None
        self._stop: Stop | None = None
        self._ended: Record | None = None
        self._reason: bytes | None = None
        self._is_used = self._has_queued = False

    def emit(self, value: Any) -> None:
        """Send a value to the run's followers. It is stored in the background, in a batch.

        It waits for storage only when 4 MB are unstored, so async code may call it too.

        Raises:
            RunCancelledError: The run has been cancelled.
            EncodingError: The value cannot be stored exactly.
        """
        self._add(value)
        if self._writer.is_full:
            self.flush()

    async def aemit(self, value: Any) -> None:
        """The async form of `emit`."""
        self._add(value)
        if self._writer.is_full:
            await self.aflush()

    def flush(self) -> None:
        """Return once all that was emitted is stored. The end of the block does this too."""
        self._writer.flush()

    def pause(self, reason: Any = None) -> None:
        """Have the run end as "waiting", as for an approval. It goes on to the end of its block."""
        self._opened()
        self._reason = self._ledger.host.encode(reason, "reason")

    aflush = twin(flush)
    apause = twin(pause)

    def __enter__(self) -> Self:
        steps = self._entering()
        try:
            for lock in drive(steps):
                with suppress(LockedError):
                    self._lock = lock.__enter__()
            self._open(None)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    async def __aenter__(self) -> Self:
        steps = self._entering()
        try:
            async with aclosing(adrive(self._ledger.host.workers, steps)) as locks:
                async for lock in locks:
                    with suppress(LockedError):
                        self._lock = await lock.__aenter__()
            self._open(asyncio.current_task())
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._close()
        try:
            self._finish(error)
        finally:
            try:
                if self._lock:
                    self._lock.__exit__()
            finally:
                self._announce_end()

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        was_interrupted, submit = self._close(), self._ledger.host.workers.submit
        try:
            await to_the_end(submit(partial(self._finish, error)))
        finally:
            try:
                if self._lock:
                    await self._lock.__aexit__()
            finally:
                await to_the_end(submit(self._announce_end))
        if was_interrupted and isinstance(error, asyncio.CancelledError):
            raise RunCancelledError from None

    def __repr__(self) -> str:
        return f"Run({self.id!r}, thread_id={self._ledger.thread_id!r})"

    def _entering(self) -> Iterator[Lock | Wait]:
        if self._is_used:
            raise ConfigError("A run has only one block. Call start again for another run.")
        self._is_used = True
        return self._steps_to_start()

    def _steps_to_start(self) -> Iterator[Lock | Wait]:
        """Queue, and yield a lock to try whenever this run is the first in the queue."""
        ledger, settings = self._ledger, self._settings
        deadline = time.monotonic() + settings.wait
        ledger.join()
        while True:
            change = ledger.next_change()
            ledger.read()
            state, cancelled = ledger.change_unlocked(self._queue)
            self._has_queued = True
            if cancelled:
                pass_on_cancel(ledger, cancelled)
            first, until = next(iter(state.queue.items()))
            if first == self.id:
                yield self.keep.lock(ledger.thread_id, ttl=settings.ttl, wait=self._grace(state))
                if self._lock:
                    return self._begin()
                pause = ledger.pause_for(state.running)
            else:
                pause = max(0.01, (until - Host.now()) / 1e6)
            if (left := deadline - time.monotonic()) <= 0:
                raise self._rejection()
            change.timeout = min(pause, left, settings.ttl / 3, change.timeout)
            yield change

    def _queue(self, state: State) -> tuple[State, list[str]]:
        """Take or keep a place in the queue. Return the ledger, and the runs that this cancels."""
        settings, is_new = self._settings, not self._has_queued
        if self.id in state.cancelled:
            raise RunCancelledError("The run was cancelled before it started.")
        if settings.if_running == "reject" and state.ids:
            raise self._rejection()
        state.cancel(cancelled := state.ids if is_new and settings.if_running == "cancel" else [])
        # Not at every wake, or each change would cost a write for each run that waits.
        if state.queue.get(self.id, 0) < Host.now() + settings.ttl * 3 / 4 * 1e6:
            state.queue[self.id] = Host.expiry(settings.ttl)
        return state, cancelled

    def _grace(self, state: State) -> float:
        """Return how long to wait for a lock that is about to be released."""
        last = None if state.running else state.last
        is_ending = last and (last.status == "crashed" or self._ledger.lease_of(last))
        return _RELEASE_SECONDS if is_ending else 0

    def _rejection(self) -> LockedError:
        return LockedError(f"Another run holds the lock on thread {self._ledger.thread_id!r}.")

    def _begin(self) -> None:
        ledger, settings = self._ledger, self._settings
        if earlier := ledger.peek().running:
            ledger.record_crash(earlier)
        last = None
        # Again if it has changed, or the copy would keep a text that was redacted meanwhile.
        while (newest := ledger.peek().last) and newest != last:
            ledger.archive(last := newest)
        lease = ledger.host.lease(ledger.thread_id)
        record = Record(
            id=self.id,
            number=last.number + 1 if last else 0,
            holder=lease.holder if lease else "",
            keep_events=settings.keep_events,
            metadata=settings.metadata,
            started=Host.now(),
        )

        def start(state: State) -> None:
            if self.id in state.cancelled:
                raise RunCancelledError("The run was cancelled before it started.")
            state.queue.pop(self.id, None)
            state.last = record

        # The log first, so that a run whose log is missing is one whose events have expired.
        self._writer.add("start", settings.metadata)
        self._writer.flush()
        ledger.change(start)
        set_status(self.keep, ledger.thread_id, "running")
        ledger.announce()

    def _open(self, task: "asyncio.Task[object] | None") -> None:
        self._stop = local_stops(self._ledger.host)[self.id] = Stop(task)
        watch = partial(self._stop.watch, self._ledger, self.id)
        for work in (self._writer.serve, watch):
            run = copy_context().run
            threading.Thread(target=run, args=[work], name="statekeep", daemon=True).start()

    def _opened(self) -> Stop:
        if self._stop is None:
            raise ConfigError("This run has not started. Use it in `with` or `async with`.")
        return self._stop

    def _add(self, value: Any) -> None:
        self._opened().check()
        self._writer.add("data", self._ledger.host.encode(value, "value"))

    def _close(self) -> bool:
        self._writer.close()
        return self._stop is not None and self._stop.close()

    def _finish(self, error: BaseException | None) -> None:
        """Store the last values and the outcome. A failure here never hides the block's error."""
        try:
            try:
                self._writer.flush()
            except StatekeepError as failure:
                with suppress(StatekeepError):
                    self._record_end(error or failure)
                raise
            self._record_end(error)
        except StatekeepError:
            if error is None:
                raise
        is_cancelled = self._ended is not None and self._ended.status == "cancelled"
        if is_cancelled and error is None and not self._opened().was_raised:
            raise RunCancelledError

    def _record_end(self, error: BaseException | None) -> None:
        ledger = self._ledger
        state = ledger.peek()
        status: Status = "finished" if self._reason is None else "waiting"
        if self.id in state.cancelled or not isinstance(error, Exception | None):
            status = "cancelled"
        elif error is not None:
            status = "failed"
        if self.id not in state.ids:
            if self._stop and state.last:
                raise LockedError("This run was taken for crashed, since its lock had run out.")
            if self._stop:
                # If it deleted the thread itself, it has the lock still, and may have made another.
                with suppress(LockedError, ErasedError):
                    set_status(self.keep, ledger.thread_id, status)
            return  # it never had a place, or its thread is gone
        if not (state.running and state.running.id == self.id):
            ledger.change_unlocked(lambda state: state.forget(self.id))
            return
        # The adapter may have seen the run pause or fail, and then that status stays.
        status = cast(Status, set_status(self.keep, ledger.thread_id, status))

        def end(state: State) -> Record | None:
            if (run := state.running) is None or run.id != self.id:
                raise LockedError("This run was taken for crashed, since its lock had run out.")
            run.status = "cancelled" if self.id in state.cancelled else status
            run.ended, run.error, run.reason = Host.now(), _describe(error), self._reason
            state.forget(self.id)
            return run

        self._ended = ledger.change(end)
        if self._ended and self._ended.status != status:
            set_status(self.keep, ledger.thread_id, "cancelled")

    def _announce_end(self) -> None:
        """Call this after the release, so that whoever learns of the end can start a run."""
        if self._ended:
            with suppress(BackendError, ErasedError):  # then its followers add it
                self._ledger.end_events(self._ended)
        if self._has_queued:
            self._ledger.announce()


def _describe(error: BaseException | None) -> str | None:
    if not isinstance(error, Exception) or isinstance(error, RunCancelledError):
        return None
    text = "".join(traceback.format_exception_only(error)).strip()[:_LONGEST_ERROR]
    return text.encode(errors="backslashreplace").decode()
