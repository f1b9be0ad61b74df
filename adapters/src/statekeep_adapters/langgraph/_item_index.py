"""Listing a store's items by time, and its namespaces, at about the cost of what is returned.

An item has an entry under each prefix of its namespace, named by its time. A namespace has one
entry, which names an item that it had. Entries are written before their items and checked against
them, so a crash only leaves some that lead nowhere. Readers remove those once they are old.
"""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from statekeep import BackendError, Entry, ErasedError, Keep
from statekeep.adapter import lookups
from statekeep_adapters.langgraph._items import (
    Record,
    every_record,
    key_of,
    path_of,
    readable,
    records,
    shortened,
    utf8,
)

_BY_TIME, _NAMESPACES = "langgraph t", "langgraph n"
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)
# An entry's writer may still be about to store its item.
_GRACE_SECONDS = 300
_LARGEST_PAGE = 500
_LAST = "\U0010ffff" * 8

_Labels = tuple[str, ...]


class ItemIndex:
    def __init__(self, keep: Keep) -> None:
        self._lookups = lookups(keep)
        self._store = keep.store

    def ensure(self, *, always: bool = False) -> None:
        """Index the items of format 1, of a copy or of an import, if there are any."""

        def build() -> None:
            found = (record for _, record in every_record(self._store, (), raw=True))
            while page := list(islice(found, _LARGEST_PAGE)):
                self.add(page)

        self._lookups.ensure("langgraph", build, always=always)

    def add(self, new: Iterable[Record]) -> None:
        entries: dict[str, object] = {}
        now = time.time()
        for record in new:
            labels = record["namespace"]
            key = key_of(labels, record["key"])
            entries |= dict.fromkeys(_time_names(record), (key, now))
            entries[shortened(_namespace_name(labels))] = key, now, labels
        self._lookups.put(entries)

    def remove(self, old: Iterable[Record]) -> None:
        with suppress(BackendError):  # the write is done, and this is only tidying
            self._lookups.discard(name for record in old for name in _time_names(record))

    def newest_first(self, prefix: _Labels, size: int) -> Iterator[tuple[str, Record]]:
        """Lazily, in pages that grow from `size`."""
        start, after, size = _BY_TIME + _digest(path_of(prefix)), None, min(size, _LARGEST_PAGE)
        while True:
            names = self._lookups.names(start, after, size)
            entries = self._lookups.get(names)
            found = records(self._store, (entry.value[0] for entry in entries.values()))
            stale = []
            for name, entry in entries.items():
                if (record := found.get(key := entry.value[0])) and name in _time_names(record):
                    yield key, record
                elif (record or key not in found) and _is_old(entry):
                    stale.append(name)
            with suppress(BackendError):
                self._lookups.discard(stale)
            if len(names) < size:
                return
            after, size = names[-1], min(4 * size, _LARGEST_PAGE)

    def namespaces(
        self, prefix: _Labels, is_wanted: Callable[[_Labels], bool], depth: int | None, count: int
    ) -> list[_Labels]:
        """The first `count` that have an item and are wanted, each cut to `depth`."""
        found: set[_Labels] = set()
        start, after, size = readable(_namespace_name(prefix)), None, min(count, _LARGEST_PAGE)
        while len(found) < count:
            names = self._lookups.names(start, after, size)
            # Only the entry of a very long namespace is needed to know its labels.
            pending = [n for n in names if not n.endswith("\0") or is_wanted(_labels_in(n))]
            while pending := [n for n in pending if _labels_in(n)[:depth] not in found]:
                # One namespace with an item is enough to show each cut.
                firsts = {
                    _labels_in(n)[:depth] if n.endswith("\0") else n: n for n in pending[::-1]
                }
                found |= {
                    labels[:depth] for labels in self._live(firsts.values()) if is_wanted(labels)
                }
                pending = [name for name in pending if name not in set(firsts.values())]
            if len(names) < size:
                break
            after, size, last = names[-1], min(2 * size, _LARGEST_PAGE), _labels_in(names[-1])
            if depth is not None and len(last) > depth and last[:depth] in found:
                after = max(after, _namespace_name(last[:depth]) + _LAST)
        return sorted(found)[:count]

    def sweep(self) -> None:
        """Remove the entries of items that have expired, which name their keys."""
        after = None
        while names := self._lookups.names(_BY_TIME, after, _LARGEST_PAGE):
            entries, after = self._lookups.get(names), names[-1]
            found = records(self._store, (entry.value[0] for entry in entries.values()), raw=True)
            self._lookups.discard(
                n for n, e in entries.items() if e.value[0] not in found and _is_old(e)
            )
        self.namespaces((), bool, None, 2**62)

    def _live(self, names: Iterable[str]) -> Iterator[_Labels]:
        entries = self._lookups.get(names)
        found = records(self._store, (entry.value[0] for entry in entries.values()), raw=True)
        for name, entry in entries.items():
            key, _, labels = entry.value
            if key in found or self._finds_another(name, entry):
                yield tuple(labels)

    def _finds_another(self, name: str, entry: Entry) -> bool:
        labels = list(entry.value[2])
        keys = self._store.entries(readable(path_of(labels) + "."), raw=True)
        own = (k for k, e in keys if isinstance(e, Entry) and e.value["namespace"] == labels)
        key = next(own, None)
        with suppress(BackendError, ErasedError):
            if key:
                self._lookups.replace(name, (key, time.time(), labels), entry.version)
            elif _is_old(entry):
                self._lookups.delete(name, entry.version)
        return key is not None


def _time_names(record: Record) -> list[str]:
    labels, updated = record["namespace"], record["updated_at"]
    # Another store's times may have no zone.
    moment = updated if updated.tzinfo else updated.replace(tzinfo=UTC)
    end = f"{(_END_OF_TIME - moment) // timedelta(microseconds=1):016x}"
    end += _digest(key_of(labels, record["key"]))
    return [_BY_TIME + _digest(path_of(labels[:n])) + end for n in range(len(labels) + 1)]


def _namespace_name(labels: Sequence[str]) -> str:
    """These sort as tuples of labels do."""
    return _NAMESPACES + "".join(f"{label}\0" for label in labels)


def _labels_in(name: str) -> _Labels:
    return tuple(name.removeprefix(_NAMESPACES).removesuffix("\0").split("\0"))


def _digest(text: str) -> str:
    return hashlib.blake2b(utf8(text), digest_size=12).hexdigest()


def _is_old(entry: Entry[Any]) -> bool:
    return bool(time.time() - entry.value[1] > _GRACE_SECONDS)
