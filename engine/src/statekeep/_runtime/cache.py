"""What a Keep remembers between calls, within a budget of bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from statekeep._runtime.stats import CacheStats

T = TypeVar("T")


class Cache:
    """Drops what was used longest ago. Every call uses it, and cachetools is five times slower."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._lock = threading.RLock()
        self._entries: OrderedDict[object, tuple[Any, int]] = OrderedDict()
        # None while the entries are being changed. If an interrupt leaves it so, they are dropped.
        self._weight: int | None = 0
        self._hits = self._misses = 0

    def get(self, key: object) -> Any:
        with self._lock:
            if (found := self._entries.get(key)) is None:
                self._misses += 1
                return None
            self._hits += 1
            self._entries.move_to_end(key)
        return found[0]

    def put(self, key: object, value: Any, weight: int) -> None:
        entries = self._entries
        with self._lock:
            total, self._weight = self._weight, None
            if total is None:
                entries.clear()
            total = (total or 0) - entries.pop(key, (None, 0))[1]
            if weight <= self.budget:
                entries[key] = value, weight
                total += weight
            while total > self.budget:
                total -= entries.popitem(last=False)[1][1]
            self._weight = total

    def setdefault(self, key: object, value: T, weight: int) -> T:
        with self._lock:
            if (found := self._entries.get(key)) is None:
                self.put(key, value, weight)
            return value if found is None else found[0]

    def drop(self, key: object) -> None:
        self.put(key, None, self.budget + 1)

    def stats(self) -> CacheStats:
        with self._lock:
            size, count = self._weight or 0, len(self._entries)
        return CacheStats(
            limit=self.budget, bytes=size, entries=count, hits=self._hits, misses=self._misses
        )


class remembered(Generic[T]):  # noqa: N801
    """`functools.cached_property`, which before 3.12 makes all instances wait for one lock."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, _: object = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        vars(instance)[self._compute.__name__] = value = self._compute(instance)
        return value
