"""State that must not cross a fork: locks, connections and thread pools."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_instances: "weakref.WeakSet[PerProcess[Any]]" = weakref.WeakSet()
# Collecting a parent's connection in the child could close it for both.
_inherited: list[object] = []


class PerProcess(Generic[T]):
    """A value that is made on first use, and made again in a forked child."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._lock = threading.Lock()
        #: The value, if this process has made it.
        self.made: T | None = None
        _instances.add(self)

    def get(self) -> T:
        """This process's value, which the first call makes."""
        if self.made is None:
            with self._lock:
                if self.made is None:
                    self.made = self._make()
        return self.made


def _after_fork() -> None:
    for instance in list(_instances):
        _inherited.append(instance.made)
        instance.made = None
        instance._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
