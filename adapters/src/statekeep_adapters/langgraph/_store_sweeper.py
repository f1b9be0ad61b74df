"""The store's background sweeper, and results that suit both sync and async callers.

LangGraph's sync and async stores give their upkeep methods the same names.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any


class Sweeper(Future[None]):
    """Done once it has stopped. Awaiting it gives the same as an asyncio future, at once."""

    def __init__(self, sweep: Callable[[], object] | None, seconds: float) -> None:
        super().__init__()
        self._stopped = threading.Event()
        self.add_done_callback(lambda _: self._stopped.set())
        self._thread = threading.Thread(
            target=self._run, args=(sweep, seconds), name="statekeep sweeper", daemon=True
        )
        if sweep:
            self._thread.start()
        else:
            self.set_result(None)

    def stop(self, timeout: float | None) -> bool:
        """Say whether a sweep that is under way ended in time."""
        with suppress(InvalidStateError):  # it was stopped or cancelled before
            self.set_result(None)
        if self._thread.is_alive():
            self._thread.join(timeout)
        return not self._thread.is_alive()

    def __await__(self) -> Generator[Any, None, "asyncio.Future[None]"]:
        return _at_once(asyncio.wrap_future(self))

    def _run(self, sweep: Callable[[], object], seconds: float) -> None:
        while not self._stopped.wait(seconds):
            try:
                sweep()
            except Exception:
                # Closing the store stops the sweeper, and fails a sweep that is under way.
                if not self._stopped.is_set():
                    logging.getLogger("statekeep").exception("A sweep of expired items failed.")


class _Awaitable(int):
    """Equal to a number or a bool, or 0 for None. Awaiting it gives that value itself."""

    value: int | None

    def __await__(self) -> Generator[Any, None, int | None]:
        return _at_once(self.value)


def awaitable(value: int | None) -> Any:
    """Return `value`, in a form that may also be awaited if the caller is on an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return value
    result = _Awaitable(value or 0)
    result.value = value
    return result


def _at_once(value: Any) -> Generator[Any, None, Any]:
    yield from ()
    return value
