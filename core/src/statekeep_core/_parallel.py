"""Calls on other threads, for work that waits on storage.

`ThreadPoolExecutor` refuses work once the main thread has returned, and an interrupt can leave
its locks held.
"""

import _thread
import contextvars
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# A thread with nothing to do ends, so that a map that was abandoned leaves none behind.
_IDLE_SECONDS = 0.1


class _Task(Generic[T, R]):
    """One call, made by whichever thread claims it first."""

    def __init__(self, function: Callable[[T], R], item: T) -> None:
        self._function = function
        self._unclaimed = [item]
        self._context = contextvars.copy_context()
        self._running = threading.Lock()
        self._error: BaseException | None = None

    def run(self) -> None:
        """Make the call, or wait for the thread that is making it."""
        with self._running:
            if self._unclaimed:
                try:
                    self._result = self._context.run(self._function, self._unclaimed.pop())
                except BaseException as error:
                    self._error = error

    def result(self) -> R:
        self.run()
        if self._error:
            raise self._error
        return self._result

    def cancel(self) -> None:
        with self._running:
            self._unclaimed.clear()


def in_parallel(function: Callable[[T], R], items: Iterable[T], width: int = 8) -> Iterator[R]:
    """`map(function, items)`, lazily and in order, on up to `width` threads and the caller's.

    The first error in that order is raised once the other calls under way have ended. The
    caller's thread does the work itself if no other can be started, as in an exit hook.
    """
    pending = iter(items)
    first = list(islice(pending, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    ahead: deque[_Task[T, R]] = deque()
    queue: SimpleQueue[_Task[T, R] | None] = SimpleQueue()
    threads: list[threading.Thread] = []
    try:
        for item in chain(first, pending):
            ahead.append(_Task(function, item))
            queue.put(ahead[-1])
            threads = [thread for thread in threads if thread.is_alive()]
            if len(threads) < min(width, len(ahead)):
                with suppress(RuntimeError):
                    threads.append(threading.Thread(target=_serve, args=(queue,), name="statekeep"))
                    threads[-1].start()
            if len(ahead) >= 2 * width:
                yield ahead[0].result()
                ahead.popleft()
        while ahead:
            yield ahead[0].result()
            ahead.popleft()
    finally:
        # Newest first, so that none starts while an older one is waited for.
        for task in reversed(ahead):
            task.cancel()
        queue.put(None)


def shielded(call: Callable[[], R]) -> R:
    """`call()`, off the main thread, which is the only one that runs signal handlers.

    An interrupt is raised once the call has ended, so that no write lands after it. A second
    interrupt ends the wait.
    """
    if threading.get_ident() != threading.main_thread().ident:
        return call()
    task, unfinished = _Task(operator.call, call), threading.Lock()

    def run() -> None:
        task.run()
        unfinished.release()

    unfinished.acquire()
    try:
        try:
            # `Thread.start` waits on a condition, which an interrupt can leave locked.
            _thread.start_new_thread(run, ())
        except RuntimeError:  # Python is ending, so `result` makes the call
            pass
        else:
            unfinished.acquire()
        result: R = task.result()
        return result
    finally:
        task.cancel()


def _serve(queue: "SimpleQueue[_Task[T, R] | None]") -> None:
    with suppress(Empty):
        while task := queue.get(timeout=_IDLE_SECONDS):
            task.run()
        queue.put(None)
