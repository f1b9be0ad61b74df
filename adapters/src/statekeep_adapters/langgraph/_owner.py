"""What the saver and the store share: a Keep, and async twins of their methods."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from statekeep import Keep
from statekeep_adapters._setup import Where
from statekeep_adapters.langgraph._values import open_keep

P = ParamSpec("P")
T = TypeVar("T")


class KeepOwner:
    def __init__(self, where: Where) -> None:
        super().__init__()
        self.keep = open_keep(where)
        self._opened = self.keep is not where

    def close(self) -> None:
        """Close the Keep, if it was opened here from a URI."""
        if self._opened:
            self.keep.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)


def twin(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        # By name, so that a subclass need override only the sync method.
        call: Callable[P, T] = getattr(self, method.__name__)
        keep: Keep = self.keep
        return await keep.arun(call, *args, **kwargs)

    return run
