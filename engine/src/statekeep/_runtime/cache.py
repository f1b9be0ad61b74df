"""What a Keep remembers between calls, within a budget of bytes."""

import threading
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Generic, TypeVar

import cachetools

from statekeep._runtime.stats import CacheStats

T = TypeVar("T")
_Entries = cachetools.LRUCache[object, tuple[Any, int]]


class Cache:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._lock = threading.Lock()
        # None while it is being changed. So if an interrupt leaves it half changed, it is dropped.
        self._entries: _Entries | None = None
        self._hits = self._misses = 0

    def get(self, key: object) -> Any:
        with self._lock:
            entries = self._take()
            if key in entries:
                found = entries[key][0]
                self._hits += 1
            else:
                found = None
                self._misses += 1
            self._entries = entries
        return found

    def put(self, key: object, value: Any, weight: int) -> None:
        with self._lock:
            entries = self._take()
            if weight <= self.budget:
                entries[key] = value, weight
            else:
                entries.pop(key, None)
            self._entries = entries

    def setdefault(self, key: object, value: T, weight: int) -> T:
        with self._lock:
            entries = self._take()
            if weight <= self.budget:
                value = entries.setdefault(key, (value, weight))[0]
            self._entries = entries
        return value

    def drop(self, key: object) -> None:
        with self._lock:
            entries = self._take()
            entries.pop(key, None)
            self._entries = entries

    def stats(self) -> CacheStats:
        with self._lock:
            entries = self._take()
            size, count = int(entries.currsize), len(entries)
            self._entries = entries
        return CacheStats(
            limit=self.budget, bytes=size, entries=count, hits=self._hits, misses=self._misses
        )

    def _take(self) -> _Entries:
        entries, self._entries = self._entries, None
        return cachetools.LRUCache(self.budget, itemgetter(1)) if entries is None else entries


class remembered(Generic[T]):  # noqa: N801
    """`functools.cached_property`, which before 3.12 makes all instances wait for one lock."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, _: object = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        vars(instance)[self._compute.__name__] = value = self._compute(instance)
        return value
