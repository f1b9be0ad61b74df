"""Async twins. All logic is synchronous, and a twin runs it on the Keep's threads."""

from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from functools import partial, wraps
from itertools import islice
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from statekeep._engine import Engine


class _HasEngine(Protocol):
    _engine: Engine


S = TypeVar("S", bound=_HasEngine)
P = ParamSpec("P")
T = TypeVar("T")


def twin(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def run(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._engine.in_thread(partial(method, self, *args, **kwargs))

    return run


class Stream(Generic[T]):
    """A lazy listing for async code: use `async for`, or await it for a list."""

    def __init__(self, engine: Engine, items: Iterator[T], batch: int) -> None:
        self._engine = engine
        self._items = items
        self._batch = batch

    async def __aiter__(self) -> AsyncIterator[T]:
        while batch := await self._engine.in_thread(lambda: list(islice(self._items, self._batch))):
            for item in batch:
                yield item

    def __await__(self) -> Generator[Any, None, list[T]]:
        return self._engine.in_thread(lambda: list(self._items)).__await__()

    def __iter__(self) -> Iterator[T]:
        return self._items


def stream_twin(
    method: Callable[Concatenate[S, P], Iterator[T]], batch: int = 64
) -> Callable[Concatenate[S, P], Stream[T]]:
    """The twin of a generator, which touches no storage until it is iterated."""

    @wraps(method)
    def run(self: S, /, *args: P.args, **kwargs: P.kwargs) -> Stream[T]:
        return Stream(self._engine, method(self, *args, **kwargs), batch)

    return run


async def off_loop(call: Callable[[], T]) -> T:
    """For opening and closing, when the Keep's own threads are not there."""
    import asyncio  # noqa: PLC0415 (a program that never awaits need not import it)

    return await asyncio.to_thread(call)
