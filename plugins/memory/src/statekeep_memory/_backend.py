"""Both contracts on dicts."""

import heapq
import itertools
import threading
from collections.abc import Sequence
from typing import Generic, TypeVar

from statekeep.backend import (
    CheckpointerBackend,
    Expected,
    Item,
    LogSlice,
    PerProcess,
    StoreBackend,
    check_version,
    new_version,
)

T = TypeVar("T")


class _Shelf(Generic[T]):
    """Versioned content by key."""

    def __init__(self) -> None:
        self._items: dict[str, tuple[T, str]] = {}
        self._lock = PerProcess(threading.Lock)
        self._versions = map(f"{new_version()}-{{}}".format, itertools.count())

    def delete(self, key: str, if_version: Expected) -> bool:
        with self._lock.get():
            self._check(key, if_version)
            return self._items.pop(key, None) is not None

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        with self._lock.get():
            keys = [key for key in self._items if key.startswith(prefix) and key > after]
        return heapq.nsmallest(limit, keys)

    def _check(self, key: str, if_version: Expected) -> T | None:
        content, version = self._items.get(key, (None, None))
        check_version(version, if_version)
        return content

    def _set(self, key: str, content: T, if_version: Expected) -> str:
        with self._lock.get():
            self._check(key, if_version)
            version = next(self._versions)
            self._items[key] = content, version
        return version


class MemoryLogs(_Shelf[tuple[list[bytes], int]], CheckpointerBackend):
    """A log is a list and a length, so an append takes effect in one step, even across a fork."""

    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        if (found := self._items.get(key)) is None:
            return None
        (records, length), version = found
        return LogSlice(records[slice(*slice(start, stop).indices(length))], length, version)

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        with self._lock.get():
            log, length = self._check(key, if_version) or ([], 0)
            log[length:] = records
            version = next(self._versions)
            self._items[key] = (log, len(log)), version
        return version

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._set(key, (list(records), len(records)), if_version)


class MemoryStore(_Shelf[bytes], StoreBackend):
    def __init__(self) -> None:
        super().__init__()
        self.logs = MemoryLogs()

    def get(self, key: str) -> Item | None:
        found = self._items.get(key)
        return Item._make(found) if found else None

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        return self._set(key, data, if_version)
