"""The threads on which a Keep runs sync calls for async callers.

`run_in_executor` chains two futures, and its thread answers before it counts itself idle, so
one caller comes to rotate among several cold threads. That adds a fifth to a durable append.
"""

import contextvars
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from statekeep._errors import BackendError

if TYPE_CHECKING:
    from asyncio import Future

T = TypeVar("T")

_all: "weakref.WeakSet[Workers]" = weakref.WeakSet()
_exiting = False


class _Job(NamedTuple):
    call: Callable[[], Any]
    context: contextvars.Context
    future: "Future[Any]"


class Workers:
    """At most `limit` threads, started as they are needed."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        # None tells the threads to end.
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        # An item for each thread that has finished a job and has not been counted on for another.
        self._idle: list[None] = []
        self._closed = False
        _all.add(self)
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def submit(self, call: Callable[[], T]) -> "Future[T]":
        import asyncio  # noqa: PLC0415 (a program that never awaits need not import it)

        future: Future[T] = asyncio.get_running_loop().create_future()
        with self._lock:
            if self._closed or _exiting:
                raise closed()
            if self._idle:
                self._idle.pop()
            elif len(self._threads) < self._limit:
                thread = threading.Thread(
                    target=_serve, name="statekeep", args=(self._jobs, self._idle), daemon=False
                )
                thread.start()
                self._threads.append(thread)
            self._jobs.put(_Job(call, contextvars.copy_context(), future))
        return future

    def close(self) -> None:
        """Refuse new calls, and wait for those that were made."""
        with self._lock:
            self._closed = True
            self._jobs.put(None)
        # Two of the calls might otherwise wait for each other.
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join()


def closed() -> BackendError:
    return BackendError("This Keep is closed. Open a new one.")


def _serve(jobs: "SimpleQueue[_Job | None]", idle: list[None]) -> None:
    while job := jobs.get():
        outcome = None if job.future.cancelled() else _outcome(job)
        idle.append(None)
        if outcome:
            with suppress(RuntimeError):  # the loop is closed
                job.future.get_loop().call_soon_threadsafe(_settle, job.future, *outcome)
        # Or a thread that waits would keep its last Keep from being collected.
        del job, outcome
    jobs.put(None)


def _outcome(job: _Job) -> tuple[Any, BaseException | None]:
    try:
        return job.context.run(job.call), None
    except StopIteration as error:
        # A future cannot hold this error, and whoever awaits it would wait for ever.
        failure = RuntimeError("A function given to statekeep raised StopIteration.")
        failure.__cause__ = error
        return None, failure
    except BaseException as error:
        return None, error


def _settle(future: "Future[T]", result: T, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


def _finish() -> None:
    global _exiting
    _exiting = True
    for workers in list(_all):
        workers.close()


try:
    # As concurrent.futures does. atexit comes too late, and not at all in a multiprocessing child.
    threading._register_atexit(_finish)  # type: ignore[attr-defined]
except RuntimeError:  # the program is ending already
    _finish()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_all.clear)
