"""Fairness between writers, so that a slow one does not lose to a fast one for ever.

With compare-and-set alone, a prune never gets past a writer that appends without a pause. So a
writer that keeps losing stores a claim on the key. Busy writers check for a claim now and then,
and wait until it is gone. A claim that is lost, ignored or damaged costs time, never data.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from xxhash import xxh3_128_hexdigest

from statekeep._errors import BackendError, ConflictError, CorruptDataError, StaleError
from statekeep._storage.spaces import WRITE_CLAIMS
from statekeep_core import Item, Retry, StoreBackend, scan_all

T = TypeVar("T")

_CLAIMS = f"{WRITE_CLAIMS}/"
_CLAIM_AFTER_LOSSES = 4
_CLAIM_AFTER_SECONDS = 0.05
# Both must have passed, so checking for claims adds at most 3% to a writer's requests.
_CHECK_EVERY_WRITES = 32
_CHECK_EVERY_SECONDS = 0.1
_LONGEST_LEASE = 60
_BUSY_KEYS = 256


class Fairness:
    def __init__(self, store: StoreBackend) -> None:
        self._store = store
        # By key: writes since the last check, and its time. A lost update only delays a check.
        self._busy: dict[str, tuple[int, float]] = {}

    def contend(self, key: str, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it does not raise `StaleError`."""
        began = tried = time.monotonic()
        retry, claim, losses = Retry(), None, 0
        try:
            while True:
                try:
                    return attempt()
                except StaleError:
                    now = time.monotonic()
                retry.after_conflict(hurry=claim is not None and claim.is_held)
                losses += 1
                if losses >= _CLAIM_AFTER_LOSSES and now - began >= _CLAIM_AFTER_SECONDS:
                    claim = claim or _Claim(self._store, key)
                    claim.acquire(now - tried)
                tried = time.monotonic()
        finally:
            if claim:
                claim.release()

    def wrote(self, key: str) -> None:
        """Count a write, and wait here if it is time to check and somebody has a claim."""
        busy = self._busy
        writes, since = busy.get(key) or (0, time.monotonic())
        if not writes and len(busy) >= _BUSY_KEYS:
            busy.clear()
        busy[key] = writes + 1, since
        if writes >= _CHECK_EVERY_WRITES and time.monotonic() - since >= _CHECK_EVERY_SECONDS:
            with suppress(BackendError):
                # After a wait, the next write checks again: others may be in line.
                if not _Claim(self._store, key).wait():
                    busy.pop(key, None)

    def sweep(self) -> None:
        """Remove the claims of writers that died. A live one claims again."""
        keys = scan_all(self._store, _CLAIMS)
        if claims := [key for key in keys if len(key) == len(_CLAIMS) + 32]:
            self._store.discard(claims)


class _Claim:
    """Stored as one byte, the lease in seconds, and then a random name for its holder."""

    def __init__(self, store: StoreBackend, key: str) -> None:
        self._store = store
        self._key = _CLAIMS + xxh3_128_hexdigest(key.encode())
        self._holder = os.urandom(8)
        self._version: str | None = None
        self._renew_at = 0.0

    @property
    def is_held(self) -> bool:
        return self._version is not None

    def acquire(self, cost: float) -> None:
        """Make or renew the claim, for tries that take `cost` seconds, or wait for another's."""
        if self.is_held and time.monotonic() + cost < self._renew_at:
            return
        lease = min(2 + int(6 * cost), _LONGEST_LEASE)
        version, self._version = self._version, None
        with suppress(BackendError):
            try:
                self._version = self._store.put(self._key, bytes([lease]) + self._holder, version)
                self._renew_at = time.monotonic() + lease / 3
            except (ConflictError, CorruptDataError):
                self.wait()

    def release(self) -> None:
        if self.is_held:
            with suppress(BackendError):
                self._store.discard([self._key])

    def wait(self) -> bool:
        """Wait until the present holder is done or falls silent. Say whether there was one."""
        first = current = self._read()
        began = heard = time.monotonic()
        while first and current and current.data[1:] == first.data[1:]:
            if time.monotonic() - heard > min(max(current.data[:1], default=0), _LONGEST_LEASE):
                self._store.discard([self._key])
                break
            time.sleep(min(0.002 + (time.monotonic() - began) / 4, 0.25))
            before, current = current, self._read()
            if current != before:
                heard = time.monotonic()
        return first is not None

    def _read(self) -> Item | None:
        try:
            return self._store.get(self._key)
        except CorruptDataError:
            self._store.discard([self._key])
            return None
