"""Attachments that wait their turn, and go along with whichever write is next.

A graph's parallel tasks, and the save that follows them, all write to one log at once. Sharing
an append spares each of them a sync or a round trip. Nobody returns before theirs is stored.
"""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar
from weakref import WeakValueDictionary

from statekeep.backend import PerProcess

T = TypeVar("T")

_MOST = 64
# Saves come in quick succession, so one that waited for a save gives the next time to take it.
_LINGER_SECONDS = 0.0005
# A large one might be refused, and must not take another's write down with it.
_LARGEST = 64_000


@dataclass(eq=False)
class Rider:
    """Items for one checkpoint. A key in `keep` is left alone if it is there."""

    track: str
    id: str
    items: Mapping[str, bytes]
    keep: Collection[str] = ()
    is_settled: bool = False


class _Line:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.is_saving = False
        self.waiting: list[Rider] = []

    def carry(self, write: Callable[[Sequence[Rider]], T], own: Sequence[Rider] = ()) -> T:
        riders = [rider for rider in self.waiting[:_MOST] if not rider.is_settled]
        riders += [rider for rider in own if rider not in riders]
        result = write(riders)
        for rider in riders:
            rider.is_settled = True
        return result


class Riders:
    """The lines of one namespace, by log. A write that fails leaves its riders to try alone."""

    def __init__(self) -> None:
        self._lines: PerProcess[WeakValueDictionary[str, _Line]] = PerProcess(WeakValueDictionary)

    def carry(self, key: str, write: Callable[[Sequence[Rider]], T]) -> T:
        line = self._line(key)
        with line.lock:
            line.is_saving = True
            try:
                return line.carry(write)
            finally:
                line.is_saving = False

    def send(self, key: str, rider: Rider, write: Callable[[Sequence[Rider]], None]) -> None:
        line = self._line(key)
        can_ride = sum(map(len, rider.items.values())) <= _LARGEST
        lingers = can_ride and line.is_saving
        if can_ride:
            line.waiting.append(rider)
        try:
            if lingers:
                with line.lock:
                    pass
                if not rider.is_settled:
                    time.sleep(_LINGER_SECONDS)
            with line.lock:
                try:
                    if not rider.is_settled:
                        line.carry(write, [rider])
                finally:
                    # Before the lock is let go, so that one that has failed is not sent later.
                    rider.is_settled = True
        finally:
            if can_ride:
                line.waiting.remove(rider)

    def _line(self, key: str) -> _Line:
        # In a race two may be made, which only means that they share less.
        lines = self._lines.get()
        return lines.get(key) or lines.setdefault(key, _Line())
