"""Values of any size, on a store that limits them.

A large value's parts are written first. Then its key gets a head that names them, on condition
that the key still has the version that the parts are named after. So parts that no head names
are garbage once that version has gone, and a sweep can end it without a clock. A new key first
gets a blank, which reads as absent, so that it too has such a version.
"""

import os
import struct
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest, xxh32_digest

from statekeep_core._contracts import ANY, Anything, Excerpt, Expected, Item, Remains, scan_all
from statekeep_core._errors import BackendError, ConflictError, CorruptDataError, before_sending
from statekeep_core._layers import StoreLayer
from statekeep_core._plain.blanks import BLANK, digest
from statekeep_core._plain.guarding import GuardingStore
from statekeep_core._plain.idempotent import OVERHEAD, IdempotentStore
from statekeep_core._retry import Retry

# A part's name is hashes of its key's space, of its key and of the version, an id and a number.
# Its data is its key, a space, and some of the value.
_PARTS = "parts/"
_KEY_END = len(_PARTS) + 16 + 32
# A head is this, the fields of `_Head`, their checksum, and the start of the value for `peek_many`.
_MAGIC = BLANK
_FIELDS = struct.Struct("<32sIQ")
_HEAD_BYTES, _START_BYTES = len(_MAGIC) + _FIELDS.size + 4, 1024


class _Head(NamedTuple):
    #: The hash of the version and the id, as in its parts' names.
    group: bytes
    parts: int
    size: int

    def names(self, key: str) -> list[str]:
        start = _prefix(key) + self.group.decode()
        return [f"{start}{number:08x}" for number in range(self.parts)]


class SplittingStore(StoreLayer):
    def __init__(self, raw: IdempotentStore) -> None:
        self._guarding, self._raw, self.limits = GuardingStore(raw), raw, raw.limits
        super().__init__(self._guarding)
        self._room = (raw.limits.max_value_bytes or sys.maxsize) - OVERHEAD

    def get(self, key: str) -> Item | None:
        return self._joined(key, self.inner.get(key))

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        return list(map(self._joined, keys, self.inner.get_many(keys)))

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        def peek(key: str, found: Excerpt | None) -> Excerpt | None:
            if found is None:
                return None
            if (head := _head(found.data)) is None:
                return Excerpt(found.data[:width], found.size)
            if width <= _START_BYTES:
                return Excerpt(found.data[_HEAD_BYTES:], head.size)
            item = self.get(key)
            return item and Excerpt(item.data[:width], len(item.data))

        return list(map(peek, keys, self.inner.peek_many(keys, width + _HEAD_BYTES)))

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        found = self.inner.scan(prefix, after, limit)
        keys = [key for key in found if not key.startswith(_PARTS)]
        if len(keys) < len(found) == limit:
            keys += self.inner.scan(prefix, max(found[-1], _PARTS + "~"), limit - len(keys))
        return keys

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        if not self._fits(data):
            return self._put_in_parts(key, data, if_version)
        return self._guarding.write(key, if_version, partial(self._put_whole, key, data))

    def put_many(self, items: Mapping[str, bytes], if_version: Anything | None) -> None:
        small = {key: data for key, data in items.items() if self._fits(data)}
        self.inner.put_many(small, if_version)
        if if_version is ANY:
            self._tidy(small)
        for key in sorted(items.keys() - small.keys()):
            self.put(key, items[key], if_version)

    def delete(self, key: str, if_version: Expected) -> bool:
        had_no_parts = self._has_no_parts(key, if_version)
        existed = self.inner.delete(key, if_version)
        if not had_no_parts:
            self._tidy([key])
        return existed

    def discard(self, keys: Sequence[str]) -> None:
        self.inner.discard(keys)
        self._tidy(keys)

    def remains(self, key: str) -> Remains | None:
        try:
            item = self.inner.get(key)
        except CorruptDataError:
            return self.inner.remains(key)
        parts = self.inner.get_many(list(scan_all(self.inner, _prefix(key))))
        return Remains(b"".join(each.data for each in (item, *parts) if each))

    def sweep(self, places: Sequence[str] | None = None) -> Iterable[str] | None:
        for start in [_PARTS] if places is None else map(_prefix, places):
            self._sweep(start)
        return self.inner.sweep(places)

    def _fits(self, data: bytes) -> bool:
        return len(data) <= self._room and not data.startswith(_MAGIC)

    def _has_no_parts(self, key: str, version: Expected) -> bool:
        """Whether this version is known to have no parts, so replacing it leaves none behind."""
        seen = self._raw.last_seen(key)
        return version is None or bool(
            seen and seen.version == version and not seen.data.startswith(_MAGIC)
        )

    def _put_whole(self, key: str, data: bytes, if_version: Expected) -> str:
        had_no_parts = self._has_no_parts(key, if_version)
        version = self._raw.put(key, data, if_version)
        if not had_no_parts:
            self._tidy([key])
        return version

    def _joined(self, key: str, item: Item | None) -> Item | None:
        while item:
            if (head := _head(item.data)) is None:
                return item
            parts = self.inner.get_many(head.names(key))
            if all(parts):
                return Item(b"".join(p.data[len(key) + 1 :] for p in parts if p), item.version)
            before, item = item, self.inner.get(key)
            if item == before:
                raise CorruptDataError("one of its parts is missing")
        return None

    def _put_in_parts(self, key: str, data: bytes, if_version: Expected) -> str:
        retry = Retry()
        while True:
            with self._guarding.reserved(key, if_version) as (base, is_new):
                version = self._put_over(key, data, base)
            if version:
                self._tidy([] if is_new else [key])
                return version
            retry.after_conflict()

    def _put_over(self, key: str, data: bytes, base: str) -> str | None:
        """Write the parts and then the head. None if the key no longer has the version `base`."""
        start = f"{key} ".encode()
        size = self._room - len(start)
        group = f"{_hash(base)}{os.urandom(8).hex()}".encode()
        head = _Head(group, -(-len(data) // size), len(data))
        names, fields = head.names(key), _FIELDS.pack(*head)
        parts = {name: start + data[n * size : (n + 1) * size] for n, name in enumerate(names)}
        with before_sending():
            self.inner.put_many(parts, ANY)
        try:
            named = _MAGIC + fields + xxh32_digest(fields) + data[:_START_BYTES]
            return self.inner.put(key, named, base)
        except ConflictError:
            self.inner.discard(names)
            return None

    def _tidy(self, keys: Iterable[str]) -> None:
        """Remove the parts that these keys had. What a failure leaves, a sweep collects."""
        with suppress(BackendError, CorruptDataError):
            for space, group in groupby(sorted(keys), lambda key: key.partition("/")[0]):
                wanted = {_prefix(key): key for key in group}
                start = next(iter(wanted)) if len(wanted) == 1 else _prefix(f"{space}/")
                for prefix, names in self._listed(start):
                    if prefix in wanted:
                        self._collect(wanted[prefix], names, ends_writes=False)

    def _sweep(self, start: str) -> None:
        for prefix, names in self._listed(start):
            # Under a head that cannot be read, there is no telling which parts are in use.
            with suppress(CorruptDataError):
                part = next(filter(None, map(self.inner.get, names)), None)
                key = part.data.partition(b" ")[0].decode("latin-1") if part else ""
                if _prefix(key) == prefix:
                    self._collect(key, names, ends_writes=True)

    def _listed(self, start: str) -> list[tuple[str, list[str]]]:
        groups = groupby(scan_all(self.inner, start), lambda name: name[:_KEY_END])
        return [(prefix, list(names)) for prefix, names in groups]

    def _collect(self, key: str, listed: list[str], *, ends_writes: bool) -> None:
        """Discard unused parts. With `ends_writes`, fail a write under way and take its parts."""
        for _ in Retry():
            item = self._raw.get(key)
            head = _head(item.data) if item and item.data != BLANK else None
            garbage = set(listed).difference(head.names(key) if head else ())
            if item:
                base = _prefix(key) + _hash(item.version)
                pending = {name for name in garbage if name.startswith(base)}
                try:
                    if not ends_writes:
                        garbage -= pending
                    elif item.data == BLANK:
                        self.inner.delete(key, item.version)
                    elif pending:
                        self.inner.put(key, item.data, item.version)
                except ConflictError:
                    continue
            self.inner.discard(sorted(garbage))
            return


def _hash(text: str) -> str:
    return xxh3_64_hexdigest(text.encode())


def _prefix(place: str) -> str:
    """Return how the names of parts start, for a key or for a space with its slash."""
    return _PARTS + digest(place)


def _head(data: bytes) -> _Head | None:
    if not data.startswith(_MAGIC):
        return None
    fields = data[len(_MAGIC) : _HEAD_BYTES - 4]
    if xxh32_digest(fields) != data[_HEAD_BYTES - 4 : _HEAD_BYTES]:
        raise CorruptDataError("its list of parts fails its checksum")
    return _Head(*_FIELDS.unpack(fields))
