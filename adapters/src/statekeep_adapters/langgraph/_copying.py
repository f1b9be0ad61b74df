"""What copying threads in and copying them out have in common."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator, Set
from typing import Any, TypeVar, cast

from langgraph.checkpoint.base import BaseCheckpointSaver

from statekeep import ConflictError
from statekeep_adapters.langgraph._layout import Place

T = TypeVar("T")


def is_ahead(thread_id: str, *, source: Set[Place], target: Set[Place]) -> bool:
    """Whether the thread was copied whole and has since gone on in the target alone."""
    if target <= source:
        return False
    if source <= target:
        return True
    raise ConflictError(
        f"The thread {thread_id!r} has checkpoints in the target that the source lacks, and "
        "copying would bury them. Delete it in the target first, or leave it out of thread_ids."
    )


def blocking(other: T) -> T:
    """An async saver or store, for a thread other than the one that runs the current loop."""
    return cast(T, _Blocking(other, asyncio.get_running_loop()))


class _Blocking:
    def __init__(self, other: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._other = other
        self._loop = loop

    def __getattr__(self, name: str) -> Any:
        if (method := getattr(self._other, f"a{name}", None)) is None:
            return getattr(self._other, name)
        return lambda *args, **kwargs: self._wait(method(*args, **kwargs))

    def list(self, *args: Any) -> Iterator[Any]:
        listing: AsyncIterator[Any] = cast(BaseCheckpointSaver[Any], self._other).alist(*args)

        async def advance() -> Any:
            return await anext(listing, None)

        while found := self._wait(advance()):
            yield found

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()
