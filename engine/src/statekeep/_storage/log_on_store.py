"""A log built on any `StoreBackend`.

Each log is one head, replaced by compare-and-set, which holds the newest records and names
the immutable segments that hold the older ones.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, groupby
from typing import Any, NamedTuple

from ormsgpack import packb, unpackb
from xxhash import xxh3_128_hexdigest

from statekeep._errors import BackendError, ConflictError, CorruptDataError, NewerDataError
from statekeep._runtime.cache import Cache
from statekeep._storage.checksum import seal, seed_of, unseal
from statekeep._storage.spaces import LOGS, SEGMENTS
from statekeep_core import (
    ANY,
    CheckpointerBackend,
    Excerpt,
    Expected,
    Item,
    Limits,
    LogExcerpt,
    LogSlice,
    Remains,
    StoreBackend,
    check_version,
    in_parallel,
    new_version,
    scan_all,
    span,
)
from statekeep_core._retry import without_pauses

_SEGMENTS = f"{SEGMENTS}/"
_UNKNOWN_LAYOUT = "its log has a layout that this release does not know"
_MOVE_AT_BYTES = 96_000
_SEGMENT_BYTES = 512_000
_TAIL_RECORDS = 24
_TAIL_BYTES = 128_000
# A small head makes small segments. So that it need not list thousands, every eight are merged into
# one, and every eight of those again. A ninth byte in a name is the number of merges still to come.
_MERGED, _MERGES = 8, 2


class _Head(NamedTuple):
    # The log's version. The store's own also changes when the same records are rearranged.
    version: str
    # Each is a random name and a count of records.
    segments: list[Any]
    tail: list[bytes]


class _StoredHead(NamedTuple):
    head: _Head
    version: str


class LogOverStore(CheckpointerBackend):
    #: Tells the journal that it gains nothing by asking for fewer records.
    reads_segments = True

    def __init__(
        self,
        store: StoreBackend,
        cache: Callable[[], Cache],
        log_spaces: Callable[[], Sequence[str]] = lambda: LOGS,
        limits: Limits | None = None,
    ) -> None:
        limits = limits or Limits()
        head = limits.head_bytes
        self._tail_bytes = head // 4 if head else _TAIL_BYTES
        self._move_at = head * 3 // 4 if head else _MOVE_AT_BYTES
        self._merges_below = min(2 * head, _SEGMENT_BYTES // _MERGED) if head else 0
        self._segment_bytes = min(_SEGMENT_BYTES, (limits.max_value_bytes or 2**31) * 9 // 10)
        self._store = store
        self._log_spaces = log_spaces
        self._cache = cache

    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        stored = self._load(key)
        while stored:
            if (found := self._slice(key, stored.head, start, stop)) is not None:
                return found
            # A rewrite or a merge may have removed the segment since the head was read.
            before, stored = stored.head, self._load(key)
            if stored and stored.head.segments[: len(before.segments)] == before.segments:
                raise CorruptDataError("one of its segments is missing")
        return None

    def read_many(
        self, keys: Sequence[str], start: int, limit: int, width: int | None
    ) -> dict[str, LogExcerpt]:
        """Return only logs whose wanted records are in the head, as segments have no known size."""
        found = {}
        for key, item in zip(keys, self._store.peek_many(keys, limit), strict=True):
            with suppress(CorruptDataError, NewerDataError):
                if item and item.size <= limit:
                    head = _head(_parse(key, item.data))
                    length = sum(count for _, count in head.segments) + len(head.tail)
                    if (skip := len(head.tail) - len(span(start, None, length))) >= 0:
                        records = [Excerpt(data, len(data)) for data in head.tail[skip:]]
                        found[key] = LogExcerpt(records, length, head.version)
        return found

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._write(key, records, if_version, replace=False)

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._write(key, records, if_version, replace=True)

    def delete(self, key: str, if_version: Expected) -> bool:
        self._cache().drop(("head", key))
        existed = self._store.delete(key, ANY) if if_version is ANY else self._drop(key, if_version)
        try:
            self._collect(key, list(scan_all(self._store, _segment_prefix(key))))
        except BackendError as error:
            # The log is gone but its segments are not. An erase, which passes ANY, must report
            # that. A pop must not fail, or its message would be lost.
            if if_version is ANY:
                error.outcome_unknown = True
                raise
        return existed

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        return self._store.scan(prefix, after, limit)

    def sweep(self, places: Sequence[str] | None = None) -> None:
        def collect(key: str) -> None:
            with suppress(CorruptDataError, NewerDataError):
                self._collect(key, list(scan_all(self._store, _segment_prefix(key))))

        spaces = [place for place in places or () if place.endswith("/")]
        deleted = self._store.sweep(spaces) if spaces else ()
        # A segment's name is a hash, so without its log's key only a full sweep can find it.
        if places is None or deleted is None:
            self._sweep_all()
        else:
            list(in_parallel(collect, chain(sorted(set(places) - set(spaces)), deleted)))

    def _sweep_all(self) -> None:
        # List segments before heads. A segment whose head is missing by then is never used again.
        segments = scan_all(self._store, _SEGMENTS)
        groups = {
            prefix: list(group)
            for prefix, group in groupby(segments, lambda name: name[: len(_SEGMENTS) + 32])
        }
        # The last pass goes over every key, so that logs in unknown spaces keep their segments.
        for space in (*self._log_spaces(), "") if groups else ():
            for key in scan_all(self._store, space) if groups else ():
                listed = groups.pop(_segment_prefix(key), None)
                # Under a head that cannot be read, there is no telling which segments are in use.
                with suppress(CorruptDataError, NewerDataError):
                    if listed and space:
                        self._collect(key, listed)
        for orphans in groups.values():
            self._store.discard(orphans)

    def remains(self, key: str) -> Remains | None:
        found = {}
        for name in (key, *scan_all(self._store, _segment_prefix(key))):
            try:
                item: Item | Remains | None = self._store.get(name)
            except CorruptDataError:
                if (item := self._store.remains(name)) is None:
                    return None
            found[name] = item.data if item else b""
        records: list[tuple[int, bytes]] = []
        # Checksums are passed over here, since each record has its own.
        with suppress(ValueError, TypeError, AttributeError):
            head, position = _Head(*unpackb(found[key][8:])), 0
            for name, count in head.segments:
                with suppress(ValueError, TypeError, KeyError):
                    records += enumerate(unpackb(found[_segment_key(key, name)][8:]), position)
                position += count
            records += enumerate(head.tail, position)
        return Remains(packb(found), [pair for pair in records if type(pair[1]) is bytes])

    def _write(
        self, key: str, records: Sequence[bytes], if_version: str | None, *, replace: bool
    ) -> str:
        version = new_version()
        if if_version is None:
            # Segments are only uploaded once a head exists, since `_collect` stops their writer
            # by changing the head's version. So a large first write is split up afterwards.
            created = self._swap(key, _Head(version, [], list(records)), None)
            if self._overflow(created.head.tail):
                with suppress(ConflictError, BackendError):
                    self._advance(key, created.head, created)
            return version
        stored: _StoredHead | None = self._cache().get(("head", key))
        for _ in without_pauses():
            if stored is None or stored.head.version != if_version:
                stored = self._load(key)
            check_version(stored.head.version if stored else None, if_version)
            assert stored is not None
            old = stored.head
            kept = _Head(version, [], []) if replace else old
            try:
                self._advance(key, _Head(version, kept.segments, [*kept.tail, *records]), stored)
            except ConflictError:
                stored = None
                continue
            if replace:
                self._discard(key, old.segments)
            break
        return version

    def _advance(self, key: str, head: _Head, current: _StoredHead) -> None:
        """Make `head` current, first moving its older records out if it has grown large."""
        cut = self._overflow(head.tail)
        kept, older, merges = self._merged(key, head.segments, head.tail[:cut])
        end = bytes([merges]) if merges else b""
        groups = {os.urandom(8) + end: group for group in _pack(older, self._segment_bytes)}
        added = [[name, len(group)] for name, group in groups.items()]
        if groups:
            files = {_segment_key(key, name): group for name, group in groups.items()}
            try:
                self._store.put_many({name: _dump(name, v) for name, v in files.items()}, None)
            except BackendError as error:
                error.outcome_unknown = False  # no head names these segments yet
                raise
        try:
            new = _Head(head.version, kept + added, head.tail[cut:])
            self._swap(key, new, current.version)
        except ConflictError:
            self._discard(key, added)
            raise
        self._discard(key, head.segments[len(kept) :])

    def _overflow(self, tail: list[bytes]) -> int:
        """How many of the oldest records to move out of a head."""
        cut, kept = len(tail), 0
        while cut and len(tail) - cut < _TAIL_RECORDS:
            if (kept := kept + len(tail[cut - 1])) > self._tail_bytes:
                break
            cut -= 1
        return cut if sum(map(len, tail[:cut])) >= self._move_at else 0

    def _merged(
        self, key: str, segments: list[Any], records: list[bytes]
    ) -> tuple[list[Any], list[bytes], int]:
        """Return the segments to keep, the records for new ones, and their merges to come."""
        merges = _MERGES if 0 < sum(map(len, records)) < self._merges_below else 0
        # The append does not depend on a merge, so damage here is left for a reader to report.
        with suppress(CorruptDataError):
            while merges:
                last = segments[1 - _MERGED :]
                if [name[8:] for name, _ in last] != [bytes([merges])] * (_MERGED - 1):
                    break
                if (older := self._slice(key, _Head("", last, []), 0, None)) is None:
                    break
                segments, records = segments[: -len(last)], [*older.records, *records]
                merges -= 1
        return segments, records, merges

    def _swap(self, key: str, head: _Head, if_version: str | None) -> _StoredHead:
        data = _dump(key, list(head))
        return self._remember(
            key, _StoredHead(head, self._store.put(key, data, if_version)), len(data)
        )

    def _load(self, key: str) -> _StoredHead | None:
        item = self._store.get(key)
        if item is None:
            return None
        head = _head(_parse(key, item.data))
        return self._remember(key, _StoredHead(head, item.version), len(item.data))

    def _remember(self, key: str, stored: _StoredHead, size: int) -> _StoredHead:
        parts = len(stored.head.segments) + len(stored.head.tail)
        self._cache().put(("head", key), stored, size + 150 * parts + 2 * len(key) + 1000)
        return stored

    def _slice(self, key: str, head: _Head, start: int, stop: int | None) -> LogSlice | None:
        older = sum(count for _, count in head.segments)
        length = older + len(head.tail)
        wanted = span(start, stop, length)
        names, first, position = [], older, 0
        for name, count in head.segments if wanted else ():
            if position < wanted.stop and position + count > wanted.start:
                names.append(_segment_key(key, name))
                first = min(first, position)
            position += count
        records: list[bytes] = []
        for name, item in zip(names, self._store.get_many(names) if names else (), strict=True):
            if item is None:
                return None
            records += _records(_parse(name, item.data))
        skip = wanted.start - first
        return LogSlice((records + head.tail)[skip : skip + len(wanted)], length, head.version)

    def _drop(self, key: str, if_version: str | None) -> bool:
        retry = without_pauses()
        while True:
            stored = self._load(key)
            check_version(stored.head.version if stored else None, if_version)
            with suppress(ConflictError):
                return stored is not None and self._store.delete(key, stored.version)
            retry.after_conflict()

    def _collect(self, key: str, listed: list[str]) -> None:
        """Remove those of the `listed` segments that the log does not and never will use."""
        for _ in without_pauses() if listed else ():
            stored = self._load(key)
            used = stored.head.segments if stored else []
            garbage = sorted(set(listed) - {_segment_key(key, name) for name, _ in used})
            if not garbage:
                return
            try:
                if stored:
                    # A writer may be about to add these to the head. Change its version first.
                    self._swap(key, stored.head, stored.version)
            except ConflictError:
                continue
            self._store.discard(garbage)
            return

    def _discard(self, key: str, segments: list[Any]) -> None:
        # What this leaves behind, a sweep collects.
        with suppress(BackendError):
            if segments:
                self._store.discard([_segment_key(key, name) for name, _ in segments])


def _pack(records: Iterable[bytes], most: int) -> list[list[bytes]]:
    groups: list[list[bytes]] = []
    size = 0
    for record in records:
        if not groups or size + len(record) > most:
            groups.append([])
            size = 0
        groups[-1].append(record)
        size += len(record)
    return groups


def _segment_prefix(key: str) -> str:
    return _SEGMENTS + xxh3_128_hexdigest(key.encode())


def _segment_key(key: str, name: bytes) -> str:
    return _segment_prefix(key) + name.hex()


def _dump(key: str, content: list[Any]) -> bytes:
    return seal(seed_of(key), packb(content))


def _parse(key: str, data: bytes) -> Any:
    try:
        return unpackb(unseal(seed_of(key), data))
    except ValueError as error:
        raise NewerDataError(_UNKNOWN_LAYOUT) from error


def _head(content: Any) -> _Head:
    match content:
        case [str(version), list(segments), tail] if all(map(_is_segment, segments)):
            return _Head(version, segments, _records(tail))
    raise NewerDataError(_UNKNOWN_LAYOUT)


def _is_segment(entry: Any) -> bool:
    return type(entry) is list and list(map(type, entry)) == [bytes, int] and 0 < entry[1] < 2**32


def _records(content: Any) -> list[bytes]:
    if type(content) is list and set(map(type, content)) <= {bytes}:
        return content
    raise NewerDataError(_UNKNOWN_LAYOUT)
