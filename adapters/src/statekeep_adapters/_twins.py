"""Async twins of an adapter's sync methods. They run on the Keep's threads, which close drains."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from statekeep import Keep

P = ParamSpec("P")
T = TypeVar("T")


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
