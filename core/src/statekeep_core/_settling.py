"""Writing exactly once to a store that only moves bytes.

In format 2, each value starts with stamps for the last few writes to its key. A stamp is a hash
of the version that a write replaced, and a random id. So after a lost reply, or a conflict that a
client library's own retry caused, one read tells whether the write landed.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from xxhash import xxh32_digest

from statekeep_core._contracts import (
    ANY,
    Anything,
    Excerpt,
    Expected,
    Item,
    Limits,
    PoolStats,
    StoreBackend,
    new_version,
)
from statekeep_core._errors import BackendError, ConflictError, CorruptDataError
from statekeep_core._parallel import in_parallel
from statekeep_core._retry import Retry
from statekeep_core._retrying import Retrying

_MAGIC = b"\xf5stamps\x00\x9e\x01"
_BASE, _STAMP, _MOST_STAMPS = 4, 12, 8
#: The most that stamps add to a value.
OVERHEAD = len(_MAGIC) + 1 + _STAMP * _MOST_STAMPS
# It is read before the format is known. Writers of equal bytes there mean the same thing.
_META = "meta/"
_REMEMBERED_KEYS, _REMEMBERED_BYTES = 4096, 16


class UndecidedError(BackendError):
    """The store answers again, but does not show whether a write landed."""


class SettlingStore(Retrying[StoreBackend], StoreBackend):
    def __init__(self, inner: StoreBackend) -> None:
        # A backend from before `Limits` may use the name for something else.
        limits = inner.limits if isinstance(inner.limits, Limits) else Limits()
        # With a size, every store gets the same wrappers, which also guard against late requests.
        most = limits.max_value_bytes or sys.maxsize
        super().__init__(inner, replace(limits, max_value_bytes=most))
        #: The keys with a create that may still be on its way to the store.
        self.unanswered: set[str] = set()
        self._seen: dict[str, tuple[Item, list[bytes]]] = {}

    def last_seen(self, key: str) -> Item | None:
        """The version that was last read or written here, with the first bytes of its data."""
        return self._seen.get(key, (None,))[0]

    def get(self, key: str) -> Item | None:
        return self._opened(key, self._again(self.inner.get, key))

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        return list(map(self._opened, keys, self._stored(keys)))

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        if not self.has_own("peek_many"):
            return super().peek_many(keys, width)

        def cut(excerpt: Excerpt) -> Excerpt:
            data = _parse(excerpt.data)[1]
            return Excerpt(data[:width], excerpt.size - len(excerpt.data) + len(data))

        peek, batches = self.inner.peek_many, self._batches(keys)
        return [e and cut(e) for b in batches for e in self._again(peek, b, width + OVERHEAD)]

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        spaces = None if "/" in prefix else self._again(self.inner.spaces)
        if spaces is None:
            return super().scan(prefix, after, limit)
        keys: list[str] = []
        for space in sorted({f"{space}/" for space in spaces if space.startswith(prefix)}):
            if len(keys) < limit and space + "~" > after:
                keys += super().scan(space, after, limit - len(keys))
        return keys

    def scan_deleted(self, prefix: str) -> list[str] | None:
        return self._again(self.inner.scan_deleted, prefix)

    def pool_stats(self) -> PoolStats | None:
        return self.inner.pool_stats()

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        body = self._stamped(key, data, if_version)
        return self._write(key, body, if_version, partial(self.inner.put, key, body, if_version))

    def put_indexed(
        self,
        key: str,
        data: bytes,
        if_version: str | None,
        add: Mapping[str, bytes],
        remove: Sequence[str],
    ) -> str:
        if not self.has_own("put_indexed"):
            return super().put_indexed(key, data, if_version, add, remove)
        body = self._stamped(key, data, if_version)
        send = partial(self.inner.put_indexed, key, body, if_version, add, remove)
        return self._write(key, body, if_version, send)

    def put_many(self, items: Mapping[str, bytes], if_version: Anything | None) -> None:
        for keys in self._batches(list(items)):
            bodies = {key: self._stamped(key, items[key], if_version) for key in keys}
            if self.has_own("put_many"):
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
                # Nothing is left to tell this delete from another's, and only one may claim it.
                if is_unclear and if_version is not None:
                    raise _unknown() from None
                raise
            except BackendError as error:
                is_unclear = error.outcome_unknown = is_unclear or error.outcome_unknown
                retry.after_failure(error)

    def discard(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._seen.pop(key, None)
        for batch in self._batches(keys):
            self._again(self.inner.discard, batch)

    def has_own(self, method: str) -> bool:
        """Whether the plugin overrides this method."""
        return getattr(type(self.inner), method) is not getattr(StoreBackend, method)

    def _stored(self, keys: Sequence[str]) -> list[Item | None]:
        return [item for b in self._batches(keys) for item in self._again(self.inner.get_many, b)]

    def _opened(self, key: str, item: Item | None) -> Item | None:
        if item is None:
            self._seen.pop(key, None)
            return None
        stamps, data = _parse(item.data)
        self._remember(key, item.version, stamps, data)
        return Item(data, item.version)

    def _remember(self, key: str, version: str, stamps: list[bytes], data: bytes) -> None:
        if len(self._seen) >= _REMEMBERED_KEYS:
            self._seen.clear()
        self._seen[key] = Item(data[:_REMEMBERED_BYTES], version), stamps

    def _stamped(self, key: str, data: bytes, if_version: Expected) -> bytes:
        if key.startswith(_META):
            return data
        seen, older = self._seen.get(key, (None, []))
        stamps = [_base(if_version) + os.urandom(_STAMP - _BASE)]
        stamps += older[: _MOST_STAMPS - 1] if seen and seen.version == if_version else []
        return b"".join([_MAGIC, bytes([len(stamps)]), *stamps, data])

    def _write(self, key: str, body: bytes, if_version: Expected, send: Callable[[], str]) -> str:
        retry, is_unclear = Retry(self.limits.patience), False
        try:
            while True:
                try:
                    version = self._once(send)
                except ConflictError:
                    if landed := self._landed(key, body, if_version, is_unclear):
                        return landed
                    raise
                except BackendError as error:
                    is_unclear = error.outcome_unknown = is_unclear or error.outcome_unknown
                    retry.after_failure(error)
                    # Only a version, which never recurs, is safe to send again without a look.
                    if is_unclear and not isinstance(if_version, str):
                        if landed := self._landed(key, body, if_version, is_unclear):
                            return landed
                        if if_version is None:
                            raise ConflictError("Another writer created the key first.") from None
                else:
                    self._remember(key, version, *_parse(body[: OVERHEAD + _REMEMBERED_BYTES]))
                    return version
        except (BackendError, ConflictError):
            if is_unclear and if_version is None:
                self.unanswered.add(key)
            raise

    def _landed(self, key: str, body: bytes, if_version: Expected, is_unclear: bool) -> str | None:
        """The write's version if it landed, and None if it did not. If that is unknown, raise."""
        item = None
        try:
            with suppress(CorruptDataError):
                item = self._again(self.inner.get, key)
        except BackendError as error:
            error.outcome_unknown = True
            raise
        self._opened(key, item)
        own = _parse(body[:OVERHEAD])[0][:1]
        if item and item.data == body and (own or key.startswith(_META)):
            return item.version
        stamps = _parse(item.data[:OVERHEAD])[0] if item else []
        if own and own[0] in stamps:
            return new_version()  # it has been replaced since, so any stale version will do
        has_lost = _base(if_version) in (stamp[:_BASE] for stamp in stamps)
        if is_unclear and if_version is not ANY and not has_lost:
            raise _unknown()
        return None

    def _put_of_batch(self, if_version: Anything | None, item: tuple[str, bytes]) -> None:
        """Write one key of a batch. Such a key is new, so it is not taken for deleted if absent."""
        key, body = item
        send = partial(self.inner.put, key, body, if_version)
        try:
            self._write(key, body, if_version, send)
        except UndecidedError:
            self._write(key, body, if_version, send)

    def _put_batch(self, bodies: dict[str, bytes], if_version: Anything | None) -> None:
        """Send a batch. If it fails, write one by one what it has not."""
        try:
            self._once(self.inner.put_many, bodies, if_version)
            return
        except ConflictError:
            has_failed = is_unanswered = False
        except BackendError as error:
            has_failed, is_unanswered = True, error.outcome_unknown
            if not error.retryable:
                self.unanswered.update(bodies if is_unanswered else ())
                raise
        left = dict(bodies)
        try:
            for key, item in zip(bodies, self._stored(list(bodies)), strict=True):
                if item and item.data == left[key] and (has_failed or item.data.startswith(_MAGIC)):
                    del left[key]
            for pair in left.items():
                self._put_of_batch(if_version, pair)
        except BackendError as error:
            error.outcome_unknown = True
            raise
        finally:
            self.unanswered.update(left if is_unanswered else ())


def _base(if_version: Expected) -> bytes:
    return xxh32_digest(ascii(if_version).encode())


def _parse(stored: bytes) -> tuple[list[bytes], bytes]:
    """A value's stamps, newest first, and its data."""
    start = len(_MAGIC) + 1
    if len(stored) < start or not stored.startswith(_MAGIC):
        return [], stored
    end = start + _STAMP * stored[start - 1]
    return [stored[at : at + _STAMP] for at in range(start, end, _STAMP)], stored[end:]


def _unknown() -> BackendError:
    message = "A reply was lost, and the store does not show why."
    return UndecidedError(message, outcome_unknown=True)
