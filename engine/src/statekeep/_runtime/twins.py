"""Async twins. All logic is synchronous, and a twin runs it on the Keep's workers."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Hashable, Iterator
from functools import partial, wraps
from itertools import islice
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from statekeep._runtime.workers import Workers

P = ParamSpec("P")
T = TypeVar("T")

# The parameters by which a method is given the program's own code to run.
_CALLBACKS = ("fn", "progress", "messages_of")


def twin(
    method: Callable[Concatenate[Any, P], T],
    *,
    queue: Callable[[Any, Any], Hashable] | None = None,
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """The async form of a sync method, for a class that has its Keep in the attribute `keep`.

    It calls the method by name, so a subclass need override only the sync one. Closing the Keep
    waits for the calls under way.

    If the method works on one thread or key, give `queue`: a function of `self` and the method's
    first argument that names that thread or key. Calls with one name then wait for each other
    before they take a worker, so that one busy thread cannot hold up the rest.

    A call that is given the program's own code, as `fn` or `progress`, runs on threads apart.
    """
    name = method.__name__
    parameters = list(inspect.signature(method).parameters)[1:]
    first = parameters[0] if queue and parameters else ""
    callbacks = {each: parameters.index(each) for each in _CALLBACKS if each in parameters}

    @wraps(method)
    async def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        call: Callable[[], T] = partial(getattr(self, name), *args, **kwargs)
        namespace = namespace_of(self)
        place = None
        if queue:
            try:
                place = namespace.path, queue(self, args[0] if args else kwargs.get(first))
                hash(place)
            except (TypeError, LookupError):
                place = None  # the method itself says what is wrong with its argument
        workers: Workers = namespace.engine.workers
        for callback, at in callbacks.items():
            if (args[at] if at < len(args) else kwargs.get(callback)) is not None:
                return await workers.apart(callback).submit(call, place)
        return await workers.submit(call, place)

    return run


class Stream(Generic[T]):
    """A lazy listing for async code: use `async for`, or await it for a list."""

    def __init__(self, run: Callable[[Callable[[], Any]], Any], items: Iterator[T], batch: int):
        self._run = run
        self._items = items
        self._batch = batch

    async def __aiter__(self) -> AsyncIterator[T]:
        while batch := await self._run(lambda: list(islice(self._items, self._batch))):
            for item in batch:
                yield item

    def __await__(self) -> Generator[Any, None, list[T]]:
        items: list[T] = yield from self._run(lambda: list(self._items)).__await__()
        return items

    def __iter__(self) -> Iterator[T]:
        return self._items


def stream_twin(
    method: Callable[Concatenate[Any, P], Iterator[T]],
    batch: int = 64,
    *,
    queue: Callable[[Any, Any], Hashable] | None = None,
) -> Callable[Concatenate[Any, P], Stream[T]]:
    """The twin of a generator, which touches no storage until it is iterated."""

    @wraps(method)
    def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Stream[T]:
        namespace = namespace_of(self)
        named = queue and args and isinstance(args[0], str)
        place = (namespace.path, queue(self, args[0])) if queue and named else None

        def submit(call: Callable[[], Any]) -> Any:
            return namespace.engine.workers.submit(call, place)

        return Stream(submit, getattr(self, method.__name__)(*args, **kwargs), batch)

    return run


class Twins:
    """`twin` and `stream_twin` with their options fixed.

    mypy keeps a method's overloads only through a function that has no other parameter.
    """

    def __init__(self, queue: Callable[[Any, Any], Hashable] | None = None, batch: int = 64):
        self._queue = queue
        self._batch = batch

    def twin(
        self, method: Callable[Concatenate[Any, P], T]
    ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
        return twin(method, queue=self._queue)

    def stream_twin(
        self, method: Callable[Concatenate[Any, P], Iterator[T]]
    ) -> Callable[Concatenate[Any, P], Stream[T]]:
        return stream_twin(method, self._batch, queue=self._queue)


async def off_loop(call: Callable[[], T]) -> T:
    """For opening and closing, when the Keep's own workers are not there."""
    workers = Workers(1)
    result = workers.submit(call)
    workers.stop()
    return await result


def namespace_of(owner: Any) -> Any:
    return getattr(owner, "keep", owner)._namespace
