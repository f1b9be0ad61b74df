"""A parallel map for work that waits on storage.

`ThreadPoolExecutor` refuses work once the main thread has returned, and an interrupt can leave
its locks held.
"""

import contextvars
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


def _serve(queue: "SimpleQueue[_Task[T, R] | None]") -> None:
    with suppress(Empty):
        while task := queue.get(timeout=_IDLE_SECONDS):
            task.run()
        queue.put(None)
