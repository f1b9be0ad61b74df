"""Calling a plain backend: again after a passing failure, and within its limits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar, TypeVarTuple

from statekeep_core._contracts import (
    ANY,
    CheckpointerBackend,
    Expected,
    Limits,
    LogExcerpt,
    LogSlice,
    Remains,
    StoreBackend,
)
from statekeep_core._errors import BackendError, ConflictError, CorruptDataError
from statekeep_core._parallel import shielded
from statekeep_core._retry import Retry

B = TypeVar("B", StoreBackend, CheckpointerBackend)
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Retrying(Generic[B]):
    """The methods that stores and logs share."""

    def __init__(self, inner: B, limits: Limits) -> None:
        self.inner: B = inner
        self.limits = limits

    def __getattr__(self, name: str) -> Any:
        """A plugin's own tools reach its own methods through `connect`."""
        return getattr(self.inner, name)

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        return self._again(self.inner.scan, prefix, after, limit)

    def remains(self, key: str) -> Remains | None:
        return self._again(self.inner.remains, key)

    def sweep(self) -> None:
        self._again(self.inner.sweep)

    def sweep_deleted(self, places: Sequence[str]) -> None:
        self._again(self.inner.sweep_deleted, places)

    def upgrade(self) -> None:
        self._again(self.inner.upgrade)

    def close(self) -> None:
        self.inner.close()

    def _once(self, call: Callable[[*Ts], T], *arguments: *Ts) -> T:
        if self.inner.needs_shielding:
            return shielded(partial(call, *arguments))
        return call(*arguments)

    def _again(self, call: Callable[[*Ts], T], *arguments: *Ts, if_unclear: bool = True) -> T:
        retry = Retry(self.limits.patience)
        while True:
            try:
                return self._once(call, *arguments)
            except BackendError as error:
                if error.outcome_unknown and not if_unclear:
                    raise
                retry.after_failure(error)

    def _batches(self, keys: Sequence[str], default: int = 0) -> Iterator[Sequence[str]]:
        size = self.limits.max_batch or default or len(keys) or 1
        return (keys[start : start + size] for start in range(0, len(keys), size))


class RetryingLogs(Retrying[CheckpointerBackend], CheckpointerBackend):
    """A write that may have landed is left to the core's journal, which knows its records."""

    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        return self._again(self.inner.read, key, start, stop)

    def read_many(
        self, keys: Sequence[str], start: int, limit: int, width: int | None
    ) -> dict[str, LogExcerpt]:
        return self._again(self.inner.read_many, keys, start, limit, width)

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._again(self.inner.append, key, records, if_version, if_unclear=False)

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._again(self.inner.rewrite, key, records, if_version, if_unclear=False)

    def delete(self, key: str, if_version: Expected) -> bool:
        # With its version, a request that arrives late cannot remove a later log.
        with suppress(CorruptDataError):
            for _ in Retry() if if_version is ANY else ():
                with suppress(ConflictError):
                    found = self.read(key, 0, 0)
                    return found is not None and self.delete(key, found.version)
        return self._again(self.inner.delete, key, if_version, if_unclear=False)
