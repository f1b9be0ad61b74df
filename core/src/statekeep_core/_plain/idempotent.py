"""Writing exactly once to a store that only moves bytes.

Each value starts with the ids of the last few writes to its key. A write id is a hash of the
version that the write replaced, and a random number. So after a lost reply, or a conflict that a
client library's own retry caused, one read tells whether the write landed.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from xxhash import xxh32_digest

from statekeep_core import ANY, Anything, Excerpt, Expected, Item, Limits, StoreBackend, new_version
from statekeep_core._errors import BackendError, ConflictError, CorruptDataError
from statekeep_core._layers import StoreLayer
from statekeep_core._parallel import in_parallel
from statekeep_core._plain.retrying import Retrying
from statekeep_core._retry import Retry

_MAGIC = b"\xf5stamps\x00\x9e\x01"
_HASH_BYTES, _ID_BYTES, _MOST_IDS = 4, 12, 8
#: The most that write ids add to a value.
OVERHEAD = len(_MAGIC) + 1 + _ID_BYTES * _MOST_IDS
# Values here have no write ids, since any release must be able to read the format marker. Two
# writers of equal bytes here want the same thing, so comparing the bytes is enough.
_META = "meta/"
#: This and a hex digit is a space for the bodies of parts. They are found without listing it.
BODIES = "parts0"
_REMEMBERED_KEYS, _REMEMBERED_BYTES = 4096, 16
_LOST = "A reply was lost, and the store does not show why."


class UndecidedError(BackendError):
    """The store answers again, but does not show whether a write landed."""


class IdempotentStore(Retrying[StoreBackend], StoreLayer):
    def __init__(self, inner: StoreBackend) -> None:
        # A backend may use the name `limits` for something of its own.
        super().__init__(inner, inner.limits if isinstance(inner.limits, Limits) else Limits())
        #: The keys with a create that may still be on its way to the store.
        self.unanswered: set[str] = set()
        self._seen: dict[str, tuple[Item, list[bytes]]] = {}

    def last_seen(self, key: str) -> Item | None:
        """The version that was last read or written here, with the first bytes of its data."""
        return self._seen.get(key, (None,))[0]

    def get(self, key: str) -> Item | None:
        return self._without_ids(key, self._forward(self.inner.get, key))

    def get_start(self, key: str) -> Item | None:
        """As `get`, but the data may be cut short."""
        if not self._overrides("peek_many"):
            return self.get(key)
        [found] = self.peek_many([key], _REMEMBERED_BYTES)
        return found and (Item(found.data, found.version) if found.version else self.get(key))

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        return list(map(self._without_ids, keys, self._stored(keys)))

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        if not self._overrides("peek_many"):
            return super().peek_many(keys, width)

        def cut(key: str, found: Excerpt | None) -> Excerpt | None:
            item = self._without_ids(key, found and Item(found.data, found.version))
            if not (found and item):
                return None
            size = found.size - len(found.data) + len(item.data)
            return Excerpt(item.data[:width], size, item.version)

        peek, batches = self.inner.peek_many, self.batches(keys)
        starts = (start for b in batches for start in self._forward(peek, b, width + OVERHEAD))
        return list(map(cut, keys, starts))

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        spaces = None if "/" in prefix else self._forward(self.inner.spaces)
        if spaces is None:
            return super().scan(prefix, after, limit)
        keys: list[str] = []
        for space in sorted({f"{space}/" for space in spaces if space.startswith(prefix)}):
            if len(keys) < limit and space + "~" > after and not space.startswith(BODIES):
                keys += super().scan(space, after, limit - len(keys))
        return keys

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        return self._write(key, self._with_ids(key, data, if_version), if_version)

    def put_many(self, items: Mapping[str, bytes], if_version: Anything | None) -> None:
        for keys in self.batches(list(items)):
            bodies = {key: self._with_ids(key, items[key], if_version) for key in keys}
            if self._overrides("put_many"):
                self._put_batch(bodies, if_version)
            else:
                list(in_parallel(partial(self._put_of_batch, if_version), bodies.items()))

    def delete(self, key: str, if_version: Expected) -> bool:
        retry, is_unclear = Retry(self.limits.patience), False
        self._seen.pop(key, None)
        while True:
            try:
                existed = self._once(self.inner.delete, key, if_version)
                return existed or (is_unclear and if_version is ANY)
            except ConflictError:
                # Our earlier try or another writer deleted it, and nothing shows which.
                if is_unclear and if_version is not None:
                    raise UndecidedError(_LOST, outcome_unknown=True) from None
                raise
            except BackendError as error:
                is_unclear = error.outcome_unknown = is_unclear or error.outcome_unknown
                retry.after_failure(error)

    def discard(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._seen.pop(key, None)
        for batch in self.batches(keys):
            self._forward(self.inner.discard, batch)

    def batches(self, keys: Sequence[str], default: int = 0) -> Iterator[Sequence[str]]:
        size = self.limits.max_batch or default or len(keys) or 1
        return (keys[start : start + size] for start in range(0, len(keys), size))

    def _overrides(self, method: str) -> bool:
        return getattr(type(self.inner), method) is not getattr(StoreBackend, method)

    def _stored(self, keys: Sequence[str]) -> list[Item | None]:
        return [item for b in self.batches(keys) for item in self._forward(self.inner.get_many, b)]

    def _without_ids(self, key: str, item: Item | None) -> Item | None:
        """Return an item without its write ids, and remember it for `last_seen`."""
        if item is None:
            self._seen.pop(key, None)
            return None
        write_ids, data = _parse(item.data)
        if len(self._seen) >= _REMEMBERED_KEYS:
            self._seen.clear()
        if item.version:  # an excerpt may have none
            self._seen[key] = Item(data[:_REMEMBERED_BYTES], item.version), write_ids
        return Item(data, item.version)

    def _with_ids(self, key: str, data: bytes, if_version: Expected) -> bytes:
        if key.startswith(_META):
            return data
        seen, older = self._seen.get(key, (None, []))
        write_ids = [_hash(if_version) + os.urandom(_ID_BYTES - _HASH_BYTES)]
        write_ids += older[: _MOST_IDS - 1] if seen and seen.version == if_version else []
        return b"".join([_MAGIC, bytes([len(write_ids)]), *write_ids, data])

    def _write(self, key: str, body: bytes, if_version: Expected) -> str:
        retry, is_unclear = Retry(self.limits.patience), False
        try:
            while True:
                try:
                    version = self._once(self.inner.put, key, body, if_version)
                except ConflictError:
                    if landed := self._landed(key, body, if_version, is_unclear):
                        return landed
                    raise
                except BackendError as error:
                    is_unclear = error.outcome_unknown = is_unclear or error.outcome_unknown
                    retry.after_failure(error)
                    # A write that names a version is safe to repeat. For any other, read first.
                    if is_unclear and not isinstance(if_version, str):
                        if landed := self._landed(key, body, if_version, is_unclear):
                            return landed
                        if if_version is None:
                            raise ConflictError("Another writer created the key first.") from None
                else:
                    self._without_ids(key, Item(body[: OVERHEAD + _REMEMBERED_BYTES], version))
                    return version
        except (BackendError, ConflictError):
            if is_unclear and if_version is None:
                self.unanswered.add(key)
            raise

    def _landed(self, key: str, body: bytes, if_version: Expected, is_unclear: bool) -> str | None:
        """Return the write's version if it landed, and None if not. Raise if that is unknown."""
        item = None
        try:
            with suppress(CorruptDataError):
                item = self._forward(self.inner.get, key)
        except BackendError as error:
            error.outcome_unknown = True
            raise
        self._without_ids(key, item)
        if item and item.data == body:
            return item.version
        own = _parse(body[:OVERHEAD])[0][:1]
        write_ids = _parse(item.data[:OVERHEAD])[0] if item else []
        if own and own[0] in write_ids:
            return new_version()  # it has been replaced since, so any stale version will do
        has_lost = _hash(if_version) in (each[:_HASH_BYTES] for each in write_ids)
        if is_unclear and if_version is not ANY and not has_lost:
            raise UndecidedError(_LOST, outcome_unknown=True)
        return None

    def _put_of_batch(self, if_version: Anything | None, item: tuple[str, bytes]) -> None:
        """Write one key of a batch. Such keys are new, so one that is absent was not written."""
        try:
            self._write(*item, if_version)
        except UndecidedError:
            self._write(*item, if_version)

    def _put_batch(self, bodies: dict[str, bytes], if_version: Anything | None) -> None:
        """Send a batch. If it fails, write the keys that it missed one by one."""
        try:
            self._once(self.inner.put_many, bodies, if_version)
            return
        except ConflictError:
            is_unanswered = False
        except BackendError as error:
            is_unanswered = error.outcome_unknown
            if not error.retryable:
                self.unanswered.update(bodies if is_unanswered else ())
                raise
        left = dict(bodies)
        try:
            for key, item in zip(bodies, self._stored(list(bodies)), strict=True):
                if item and item.data == left[key]:
                    del left[key]
            for pair in left.items():
                self._put_of_batch(if_version, pair)
        except BackendError as error:
            error.outcome_unknown = True
            raise
        finally:
            self.unanswered.update(left if is_unanswered else ())


def _hash(if_version: Expected) -> bytes:
    return xxh32_digest(ascii(if_version).encode())


def _parse(stored: bytes) -> tuple[list[bytes], bytes]:
    """Return a value's write ids, newest first, and its data."""
    start = len(_MAGIC) + 1
    if len(stored) < start or not stored.startswith(_MAGIC):
        return [], stored
    end = start + _ID_BYTES * stored[start - 1]
    return [stored[at : at + _ID_BYTES] for at in range(start, end, _ID_BYTES)], stored[end:]
