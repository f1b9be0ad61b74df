"""Counting the bytes that each call moves, for its event."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from statekeep_core._calls import current_call

T = TypeVar("T")


def counted(backend: T) -> T:
    """`backend`, of any contract. The bytes in its arguments and results are counted."""
    return backend if backend is None else cast(T, _Counted(backend))


class _Counted:
    def __init__(self, backend: object) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        if not callable(member := getattr(self._backend, name)):
            return member
        vars(self)[name] = method = _counting(self._backend, name)
        return method


def _counting(backend: object, name: str) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        method = getattr(backend, name)  # each time, since `testing.failing` may replace it
        if (call := current_call.get()) is None:
            return method(*args, **kwargs)
        # Sizes first: the threads of one call must not interleave within an addition.
        size = _size(args)
        call.bytes_written += size
        result = method(*args, **kwargs)
        size = _size(result)
        call.bytes_read += size
        return result

    return run


def _size(value: object) -> int:
    if value is None or isinstance(value, str | int):
        return 0
    if isinstance(value, bytes | bytearray | memoryview):
        return len(value)
    if isinstance(value, Mapping):
        return sum(map(_size, value.values()))
    return sum(map(_size, value)) if isinstance(value, Sequence) else 0
