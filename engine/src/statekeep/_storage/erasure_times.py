"""When each namespace was last erased, so that runs which began earlier can be refused.

A time here is in microseconds, but each erase takes one above that of the erase before. So a run
that read the latest time when it began can tell a later erase, whatever the clocks say.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from statekeep._errors import ConflictError, CorruptDataError
from statekeep._runtime import clock
from statekeep._storage.checksum import seal, seed_of, unseal
from statekeep_core import ANY, Expected, Retry, StoreBackend, scan_all

_LATEST = "meta/erased"
#: A sweep forgets an erase after this many microseconds, by when no run from before it is left.
_KEPT = 30 * 24 * 3600 * 1_000_000


class ErasureTimes:
    """A `chain` is the key that lists a namespace, then its parent's. The root's is empty."""

    def __init__(self, store: StoreBackend) -> None:
        self._store = store
        self._highest_seen = 0

    def latest(self) -> int:
        """Read the time of the store's latest erase, which is 0 if there has been none."""
        time, version = self._read(_LATEST)
        return self.now() if version is ANY else time

    def now(self) -> int:
        """Return a time that follows every erase so far, if the clocks agree. It reads nothing."""
        return max(clock.now(), self._highest_seen)

    def last_of(self, chain: Sequence[str]) -> int:
        """Read when this namespace, or one above it, was last erased."""
        keys = [_key(listing) for listing in (*chain, "")]
        try:
            found = zip(keys, self._store.get_many(keys), strict=True)
            time = max(_decode(key, item.data) if item else 0 for key, item in found)
        except CorruptDataError:
            time = max(self._read(key)[0] for key in keys)
        self._highest_seen = max(self._highest_seen, time)
        return time

    def record(self, chain: Sequence[str]) -> None:
        """Note that this namespace has just been erased."""
        time = self._advance(_LATEST, self.now() + 1)
        self._advance(_key(chain[0] if chain else ""), time, exactly=True)
        self._highest_seen = max(self._highest_seen, time)

    def sweep(self) -> None:
        for key in scan_all(self._store, _LATEST, _LATEST):
            time, version = self._read(key)
            with suppress(ConflictError):
                if version is not None and time + _KEPT < clock.now():
                    self._store.delete(key, version)

    def _advance(self, key: str, time: int, *, exactly: bool = False) -> int:
        """Store `time`, unless a later one is there. Without `exactly`, go one past that one."""
        retry = Retry()
        while True:
            stored, version = self._read(key)
            new = max(time, stored if exactly else stored + 1)
            try:
                self._store.put(key, seal(seed_of(key), new.to_bytes(8, "little")), version)
            except ConflictError:
                retry.after_conflict()
            else:
                return new

    def _read(self, key: str) -> tuple[int, Expected]:
        """Return a time and its version. Damage gives 0 and `ANY`, and must not stop every run."""
        try:
            item = self._store.get(key)
            return (_decode(key, item.data), item.version) if item else (0, None)
        except CorruptDataError:
            return 0, ANY


def _key(listing: str) -> str:
    # Too short to give the name away. A collision only refuses a run that overlaps the erase.
    return _LATEST + hashlib.blake2b(listing.encode(), digest_size=4).hexdigest()


def _decode(key: str, data: bytes) -> int:
    return int.from_bytes(unseal(seed_of(key), data), "little")
