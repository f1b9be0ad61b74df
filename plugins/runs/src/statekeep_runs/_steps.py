"""Work that waits, written once for sync and async callers.

Such work is a generator. It yields a `Wait` in place of blocking, so an async caller needs a worker
only between two waits.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from statekeep.plugin import Logs, Workers

T = TypeVar("T")


@dataclass
class Wait:
    """A wait while a log has `length` values. Afterwards `length` is what it has then."""

    logs: Logs
    name: str
    length: int
    timeout: float

    def block(self) -> None:
        self.length = self.logs.wait_past(self.name, self.length, self.timeout)


def drive(steps: Iterator[T | Wait]) -> Generator[T, None, None]:
    """Do the waits among `steps`, and yield the rest."""
    for step in steps:
        if isinstance(step, Wait):
            step.block()
        else:
            yield step


async def adrive(workers: Workers, steps: Iterator[T | Wait]) -> AsyncGenerator[T, None]:
    """`drive` for async code. A caller that is cancelled leaves no step under way."""
    while (step := await to_the_end(workers.submit(partial(next, steps, None)))) is not None:
        if isinstance(step, Wait):
            step.length = await step.logs.await_past(step.name, step.length, step.timeout)
        else:
            yield step


async def to_the_end(work: Awaitable[T]) -> T:
    """Await `work`, and hold back any cancellation until it is done."""
    future = asyncio.ensure_future(work)
    cancellation = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation and not future.cancelled():
        raise cancellation from future.exception()
    return future.result()
