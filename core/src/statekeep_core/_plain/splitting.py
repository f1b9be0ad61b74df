"""Values of any size, on a store that limits them.

A large value's parts are written first. Then its key gets a head that names them, on condition
that the key still has the version that the parts are named after. So parts that no head names
are garbage once that version has gone, and a sweep can end it without a clock. A new key first
gets a blank, which reads as absent, so that it too has such a version.

A part is a small entry and a body. Only entries are listed, since DynamoDB bills a listing for the
data that it passes over. Bodies are spread over 16 spaces, as each space may be a partition.
"""

import os
import struct
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

from xxhash import xxh3_64_hexdigest, xxh32_digest

from statekeep_core import ANY, Anything, Excerpt, Expected, Item, Remains, check_version, scan_all
from statekeep_core._errors import BackendError, ConflictError, CorruptDataError, before_sending
from statekeep_core._layers import StoreLayer
from statekeep_core._parallel import in_parallel
from statekeep_core._plain.blanks import BLANK, digest
from statekeep_core._plain.guarding import GuardingStore
from statekeep_core._plain.idempotent import BODIES, OVERHEAD, IdempotentStore, UndecidedError
from statekeep_core._retry import Retry

# A part's name is hashes of its key's space, of its key and of the version, an id and a number.
# Its entry holds its key and a space, and then its bytes if it is too old to have a body.
_PARTS = "parts/"
_KEY_END = len(_PARTS) + 16 + 32
# A head is `BLANK`, these fields, their checksum, and the start of the value for `peek_many`. They
# are the version's hash and the id, as in its parts' names, the number of parts, and the size.
_FIELDS = struct.Struct("<32sIQ")
_HEAD_BYTES, _START_BYTES = len(BLANK) + _FIELDS.size + 4, 1024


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
            if found is None or found.data == BLANK:
                return None
            if not _names(key, found.data):
                return found._replace(data=found.data[:width])
            if width <= _START_BYTES:
                size = _FIELDS.unpack_from(found.data, len(BLANK))[2]
                return Excerpt(found.data[_HEAD_BYTES:], size, found.version)
            item = self.get(key)
            return item and Excerpt(item.data[:width], len(item.data), item.version)

        return list(map(peek, keys, self._raw.peek_many(keys, width + _HEAD_BYTES)))

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        found = self.inner.scan(prefix, after, limit)
        keys = [key for key in found if not key.startswith((_PARTS, BODIES))]
        if len(keys) < len(found) == limit:
            keys += self.inner.scan(prefix, max(found[-1], BODIES + "f/~"), limit - len(keys))
        return keys

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        if not self._fits(data):
            return self._put_in_parts(key, data, if_version)
        return self._guarding.write(key, if_version, partial(self._put_whole, key, data))

    def put_many(self, items: Mapping[str, bytes], if_version: Anything | None) -> None:
        # Without a condition, a key that cannot be created is written singly.
        harmless = (ConflictError, CorruptDataError, UndecidedError) if if_version is ANY else ()
        for keys in self._raw.batches(list(items), 100 if if_version is ANY else 0):
            new = {key: items[key] for key in keys if self._fits(items[key])}
            left = set(keys)
            with suppress(*harmless):
                if if_version is ANY:  # the read also gives the versions of those that exist
                    found = zip(new, self._raw.peek_many(list(new), len(BLANK)), strict=True)
                    new = {key: items[key] for key, item in found if not item}
                self._guarding.create_many(new)
                left -= new.keys()
            list(in_parallel(lambda key: self.put(key, items[key], if_version), sorted(left)))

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
        parts = self._parts(key, list(scan_all(self.inner, _prefix(key))))
        return Remains(b"".join([item.data if item else b"", *parts]))

    def sweep(self, places: Sequence[str] | None = None) -> Iterable[str] | None:
        starts = [_PARTS] if places is None else map(_prefix, places)
        for prefix, names in (listed for start in starts for listed in self._listed(start)):
            # Under a head that cannot be read, there is no telling which parts are in use.
            with suppress(CorruptDataError):
                entry = next(filter(None, map(self.inner.get, names)), None)
                key = entry.data.partition(b" ")[0].decode("latin-1") if entry else ""
                if _prefix(key) == prefix:
                    self._collect(key, names, ends_writes=True)
        return self.inner.sweep(places)

    def _fits(self, data: bytes) -> bool:
        return len(data) <= self._room and not data.startswith(BLANK)

    def _has_no_parts(self, key: str, version: Expected) -> bool:
        """Whether this version is known to have no parts, so replacing it leaves none behind."""
        seen = self._raw.last_seen(key)
        return not version or bool(seen and seen.version == version and self._fits(seen.data))

    def _put_whole(self, key: str, data: bytes, if_version: Expected) -> str:
        had_no_parts = self._has_no_parts(key, if_version)
        version = self._raw.put(key, data, if_version)
        if not had_no_parts:
            self._tidy([key])
        return version

    def _joined(self, key: str, item: Item | None) -> Item | None:
        while item and (names := _names(key, item.data)):
            if all(parts := self._parts(key, names)):
                return Item(b"".join(parts), item.version)
            before, item = item, self.inner.get(key)
            if item == before:
                raise CorruptDataError("one of its parts is missing")
        return item

    def _parts(self, key: str, names: list[str]) -> list[bytes]:
        """Return each part's bytes, which are empty if it is missing."""
        entries, bodies = map(self.inner.get_many, (names, list(map(_body, names))))
        pairs = zip(entries, bodies, strict=True)
        return [(body.data if body else e.data[len(key) + 1 :]) if e else b"" for e, body in pairs]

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
        room, group = self._room, f"{_hash(base)}{os.urandom(8).hex()}".encode()
        fields = _FIELDS.pack(group, -(-len(data) // room), len(data))
        head = BLANK + fields + xxh32_digest(fields) + data[:_START_BYTES]
        names = _names(key, head)
        starts = {_body(name): number * room for number, name in enumerate(names)}
        try:
            with before_sending():
                # Bodies start empty. A sweep changes the key's version before it takes any entry,
                # so one that gets past the check below removes them, and they cannot be filled.
                self.put_many(dict.fromkeys(names, f"{key} ".encode()), ANY)
                self.put_many(dict.fromkeys(starts, b""), ANY)
                check_version((item := self._raw.get_start(key)) and item.version, base)
                for bodies in self._raw.batches(list(starts)):
                    parts = (data[starts[body] : starts[body] + room] for body in bodies)
                    versions = [it.version if it else base for it in self._raw.get_many(bodies)]
                    writes = zip(bodies, parts, versions, strict=True)
                    list(in_parallel(lambda write: self.inner.put(*write), writes))
            return self.inner.put(key, head, base)
        except ConflictError:
            self._discard_parts(names)
            return None

    def _discard_parts(self, names: list[str]) -> None:
        self.inner.discard(list(map(_body, names)))
        self.inner.discard(names)

    def _tidy(self, keys: Iterable[str]) -> None:
        """Remove the parts that these keys had. What a failure leaves, a sweep collects."""
        with suppress(BackendError, CorruptDataError):
            for space, group in groupby(sorted(keys), lambda key: key.partition("/")[0]):
                wanted = {_prefix(key): key for key in group}
                start = next(iter(wanted)) if len(wanted) == 1 else _prefix(f"{space}/")
                for prefix, names in self._listed(start):
                    if prefix in wanted:
                        self._collect(wanted[prefix], names, ends_writes=False)

    def _listed(self, start: str) -> list[tuple[str, list[str]]]:
        groups = groupby(scan_all(self.inner, start), lambda name: name[:_KEY_END])
        return [(prefix, list(names)) for prefix, names in groups]

    def _collect(self, key: str, listed: list[str], *, ends_writes: bool) -> None:
        """Discard unused parts. With `ends_writes`, fail a write under way and take its parts."""
        for _ in Retry():
            item = self._raw.get(key)
            garbage = set(listed).difference(_names(key, item.data) if item else ())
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
            self._discard_parts(sorted(garbage))
            return


def _hash(text: str) -> str:
    return xxh3_64_hexdigest(text.encode())


def _prefix(place: str) -> str:
    """Return how the names of parts start, for a key or for a space with its slash."""
    return _PARTS + digest(place)


def _body(name: str) -> str:
    return f"{BODIES}{_hash(name)[0]}/{name.removeprefix(_PARTS)}"


def _names(key: str, data: bytes) -> list[str]:
    """Return the names of the parts that a head lists, or none if the data is not a head."""
    if not data.startswith(BLANK) or data == BLANK:
        return []
    fields = data[len(BLANK) : _HEAD_BYTES - 4]
    if xxh32_digest(fields) != data[_HEAD_BYTES - 4 : _HEAD_BYTES]:
        raise CorruptDataError("its list of parts fails its checksum")
    group, count, _ = _FIELDS.unpack(fields)
    return [f"{_prefix(key)}{group.decode()}{number:08x}" for number in range(count)]
