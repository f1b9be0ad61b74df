"""The threads on which a Keep runs sync calls for async callers."""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from statekeep._errors import BackendError
from statekeep.backend import PerProcess

if TYPE_CHECKING:
    from asyncio import Future

T = TypeVar("T")


class Workers:
    def __init__(self, count: int) -> None:
        self._pool = PerProcess(partial(ThreadPoolExecutor, count, "statekeep"))
        self._closed = False

    async def run(self, call: Callable[[], T]) -> T:
        import asyncio  # noqa: PLC0415 (a program that never awaits need not import it)

        if self._closed:
            raise closed()
        # Not run_in_executor, whose chain of two futures adds a tenth to a durable write.
        future: Future[T] = asyncio.get_running_loop().create_future()
        try:
            self._pool.get().submit(contextvars.copy_context().run, _work, call, future)
        except RuntimeError as error:
            raise closed() from error
        return await future

    def close(self) -> None:
        """Refuse new calls, and wait for those that were made."""
        self._closed = True
        if self._pool.made:
            self._pool.made.shutdown()


def closed() -> BackendError:
    return BackendError("This Keep is closed. Open a new one.")


def _work(call: Callable[[], T], future: "Future[T]") -> None:
    if future.cancelled():
        return
    post = future.get_loop().call_soon_threadsafe
    try:
        result = _awaitable(call)
    except BaseException as error:
        post(_settle, future, future.set_exception, error)
    else:
        post(_settle, future, future.set_result, result)


def _settle(future: "Future[Any]", settle: Callable[[T], None], outcome: T) -> None:
    if not future.cancelled():
        settle(outcome)


def _awaitable(call: Callable[[], T]) -> T:
    try:
        return call()
    except StopIteration as error:
        # A future cannot hold this error, and whoever awaits it would wait for ever.
        raise RuntimeError("A function given to statekeep raised StopIteration.") from error
