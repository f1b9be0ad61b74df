"""Waiting, in sync code, for what an async embedder gives."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
import weakref
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any, NamedTuple

from statekeep import BackendError
from statekeep.plugin import Workers

_POLL_SECONDS = 0.5


class Caller(NamedTuple):
    """An async call under way. An async client may work on no other loop than its own."""

    loop: asyncio.AbstractEventLoop
    workers: Workers

    @property
    def can_run(self) -> bool:
        return not self.loop.is_closed() and self.workers.blocked_loop is not self.loop


current_caller: ContextVar[Caller | None] = ContextVar("statekeep_caller", default=None)


def free_caller() -> Caller | None:
    """The async call that this thread works for, unless waiting here would block its loop."""
    caller = current_caller.get()
    is_free = caller and caller.loop.is_running() and caller.loop is not _running_loop()
    return caller if is_free else None


class Loops:
    """Sync calls on one Keep share a loop, since a client keeps its connections between calls."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._own: _OwnLoop | None = None

    def wait(self, result: Awaitable[Any]) -> Any:
        if caller := free_caller():
            return _result_on(caller.loop, result, caller)
        with self._lock:
            own = self._own = self._own or _OwnLoop()
        # An async embedder may itself make a sync call, which blocks the loop that it is on.
        own = _OwnLoop() if threading.current_thread().name == _OwnLoop.NAME else own
        return _result_on(own.loop, result, None)


class _OwnLoop:
    NAME = "statekeep embedder"

    def __init__(self) -> None:
        self.loop = loop = asyncio.new_event_loop()
        threading.Thread(target=_serve, args=(loop,), name=self.NAME, daemon=True).start()
        weakref.finalize(self, loop.call_soon_threadsafe, loop.stop).atexit = False


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


def _result_on(loop: asyncio.AbstractEventLoop, call: Awaitable[Any], caller: Caller | None) -> Any:
    future = asyncio.run_coroutine_threadsafe(_awaited(call), loop)
    try:
        while not concurrent.futures.wait([future], _POLL_SECONDS).done and not future.done():
            if caller and not caller.can_run:
                raise BackendError("The Keep or its event loop was closed while the embedder ran.")
        return future.result()
    finally:
        if not loop.is_closed():
            future.cancel()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result
