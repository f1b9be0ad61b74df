"""Both contracts on dicts."""

import itertools
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from statekeep_core import (
    Append,
    CheckpointerBackend,
    Excerpt,
    Expected,
    Item,
    LogSlice,
    PerProcess,
    Put,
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
        # For scans: the keys in order, and those that may have come or gone since. A key is noted
        # before it changes, so an interrupt or a fork cannot put the two out of step.
        self._sorted: list[str] | None = None
        self._changed: set[str] = set()

    def delete(self, key: str, if_version: Expected) -> bool:
        with self._lock.get():
            self._check(key, if_version)
            self._note(key)
            return self._items.pop(key, None) is not None

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        with self._lock.get():
            keys = self._in_order()
            start = max(bisect_left(keys, prefix), bisect_right(keys, after))
            stop = bisect_right(keys, prefix, key=lambda key: key[: len(prefix)])
            return keys[start : min(stop, start + limit)]

    def _in_order(self) -> list[str]:
        keys = self._sorted
        if keys is None:
            self._changed.clear()
            keys = self._sorted = sorted(self._items)
        for key in self._changed:
            at = bisect_left(keys, key)
            keys[at : bisect_right(keys, key, at)] = [key] if key in self._items else []
        self._changed.clear()
        return keys

    def _note(self, key: str) -> None:
        if self._sorted is not None:
            self._changed.add(key)
            # Beyond this, sorting afresh is quicker.
            if len(self._changed) > 100 + len(self._sorted) // 16:
                self._sorted = None
                self._changed.clear()

    def _check(self, key: str, if_version: Expected) -> T | None:
        content, version = self._items.get(key, (None, None))
        check_version(version, if_version)
        if version is None and self._sorted is not None:
            self._note(key)
        return content

    def _set(self, key: str, content: T, if_version: Expected) -> str:
        with self._lock.get():
            self._check(key, if_version)
            version = next(self._versions)
            self._items[key] = content, version
        return version


class MemoryLogs(_Shelf[tuple[list[bytes], int]], CheckpointerBackend):
    """A log is a list and a length, so an append takes effect in one step, even across a fork."""

    def __init__(self) -> None:
        super().__init__()
        self._listeners = PerProcess[set[SimpleQueue[str]]](set)

    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        if (found := self._items.get(key)) is None:
            return None
        (records, length), version = found
        return LogSlice(records[slice(*slice(start, stop).indices(length))], length, version)

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        with self._lock.get():
            version = next(self._versions)
            self._items[key] = self._extended(key, records, if_version), version
        return version

    def _extended(
        self, key: str, records: Sequence[bytes], if_version: str | None
    ) -> tuple[list[bytes], int]:
        """The log with these records, which nobody sees until it is stored."""
        log, length = self._check(key, if_version) or ([], 0)
        log[length:] = records
        return log, len(log)

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._set(key, (list(records), len(records)), if_version)

    def notify(self, topic: str) -> None:
        for listener in self._listeners.get().copy():
            listener.put(topic)

    def watch(self, hear: Callable[[Sequence[str]], bool]) -> None:
        listener, topics = SimpleQueue[str](), list[str]()
        self._listeners.get().add(listener)
        try:
            while hear(topics):
                try:
                    topics = [listener.get(timeout=0.1)]
                except Empty:
                    topics = []
        finally:
            self._listeners.get().remove(listener)


class MemoryStore(_Shelf[bytes], StoreBackend):
    is_self_sufficient = True
    can_commit = True

    def __init__(self) -> None:
        super().__init__()
        self.logs = MemoryLogs()

    def get(self, key: str) -> Item | None:
        found = self._items.get(key)
        return Item._make(found) if found else None

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        items = self.get_many(keys)
        return [item and Excerpt(item.data[:width], len(item.data), item.version) for item in items]

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        return self._set(key, data, if_version)

    def commit(
        self, puts: Sequence[Put], discards: Sequence[str], append: Append | None = None
    ) -> str:
        items, logs = self._items, self.logs
        with self._lock.get(), logs._lock.get():
            version = next(self._versions)
            steps: list[Callable[[], object]] = []
            for key, data, if_version in puts:
                self._check(key, if_version)
                steps.append(partial(items.update, {key: (data, version)}))
            for key in discards:
                self._note(key)
                steps.append(partial(items.pop, key, None))
            if append:
                log = logs._extended(*append)
                steps.append(partial(logs._items.update, {append.key: (log, version)}))
            # No bytecode runs between the steps, so no reader, interrupt or fork gets in between.
            list(map(call, steps))
        return version
