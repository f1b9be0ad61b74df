"""What a Keep remembers between calls, within a budget of bytes."""

import threading
from operator import itemgetter
from typing import Any

import cachetools


class Cache:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._lock = threading.Lock()
        self._entries: cachetools.LRUCache[object, tuple[Any, int]] = cachetools.LRUCache(
            budget, getsizeof=itemgetter(1)
        )

    def get(self, key: object) -> Any:
        with self._lock:
            try:
                return self._entries[key][0]
            except KeyError:
                return None

    def put(self, key: object, value: Any, weight: int) -> None:
        with self._lock:
            if weight <= self.budget:
                self._entries[key] = value, weight
            else:
                self._entries.pop(key, None)

    def drop(self, key: object) -> None:
        with self._lock:
            self._entries.pop(key, None)
