"""The keys that list namespaces, and how writers and an erase keep them correct.

Data in a namespace that is not listed would be hidden from copies and erases. So an erase unlists a
namespace and then looks for data once more, and a writer checks the listing after its write. Either
the erase sees the write, or the writer sees that it has to list the namespace again.

A writer saves that read with a lease: it puts its id in the listing, and then trusts each read of
it for `LEASE_SECONDS`. An erase first closes the listing to leases, and waits for those of other
processes to run out. The namespace is still listed meanwhile, so a crash there hides nothing.
"""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from statekeep._errors import BackendError, ConflictError, CorruptDataError, ErasedError
from statekeep._storage.checksum import seal, seed_of, unseal
from statekeep_core import ANY, Item, PerProcess, Retry, StoreBackend, in_parallel

LEASE_SECONDS = 1.0
# For clocks that run at different rates.
_WAIT_FACTOR = 1.1
_REMEMBERED = 10_000

# A listing with no lease. Any content would do, but none at all would look like damage.
_PLAIN = b"1"
# The others are a checksum and then one of these, or the id of the one process that has leases.
_SHARED = b"*"
_CLOSED = b"-"


class _Process:
    def __init__(self) -> None:
        self.id = os.urandom(8)
        #: Replacing it ends every lease of this process, so an erase need not wait for those.
        self.epoch = object()


_process = PerProcess(_Process)


class ListingRead(NamedTuple):
    """When a writer began to read a namespace's listings, and whether it may trust them."""

    epoch: object
    monotonic: float
    # The monotonic clock stops while a machine is suspended.
    wall: float
    is_leased: bool = False

    @staticmethod
    def now(*, is_leased: bool = False) -> "ListingRead":
        return ListingRead(_process.get().epoch, time.monotonic(), time.time(), is_leased)

    @property
    def is_recent(self) -> bool:
        return (
            time.monotonic() - self.monotonic < LEASE_SECONDS
            and abs(time.time() - self.wall) < LEASE_SECONDS
            and self.epoch is _process.get().epoch
        )


class Closed(NamedTuple):
    """A listing that an erase is about to remove."""

    version: str
    #: Whether another process may have a lease on it, which has to run out.
    is_leased: bool = False
    #: A full store refuses to close a listing, so its leases are waited for once it is removed.
    is_still_open: bool = False


class Listings:
    """A `chain` is the key that lists a namespace, then its parent's, and so on to the root."""

    def __init__(self, store: StoreBackend) -> None:
        self._store = store
        # A lost update only costs a read.
        self._reads: dict[str, ListingRead] = {}

    def was_just_seen(self, chain: Sequence[str]) -> bool:
        read = self._reads.get(chain[0])
        return read is not None and read.is_recent

    def is_leased(self, chain: Sequence[str]) -> bool:
        read = self._reads.get(chain[0])
        return read is not None and read.is_leased and read.is_recent

    def ensure_listed(self, chain: Sequence[str]) -> ListingRead:
        read = ListingRead.now()
        # A batch read has no order, so it is safe only under a lease. Otherwise list the child
        # first, so that an erase of the parent that we miss is sure to see the child.
        is_leased = (self._are_leased(chain) and read.is_recent) or all(
            [*map(self._ensure_listed, chain)]
        )
        return self._remember(chain, read._replace(is_leased=is_leased))

    def lease(self, chain: Sequence[str], check: Callable[[], object]) -> ListingRead:
        """List a run's namespace, but leave no new listing if `check` raises `ErasedError`.

        The root has no listing. Its erase always waits, so the root always counts as leased.
        """
        read = ListingRead.now(is_leased=True)
        if not chain:
            return read
        if (known := self._reads.get(chain[0])) and known.is_leased and known.is_recent:
            return known
        with suppress(CorruptDataError):
            items = self._store.get_many(chain)
            if set(map(_state, chain, items)) <= {_SHARED, _process.get().id} and read.is_recent:
                return self._remember(chain, read)
            if missing := [key for key, item in zip(chain, items, strict=True) if item is None]:
                self._make(missing, check)
        return self.ensure_listed(chain)

    def close(self, keys: Iterable[str]) -> dict[str, Closed | None]:
        """End the leases on these listings. One that does not exist gives None."""
        closed = dict(in_parallel(lambda key: (key, self._close(key)), keys))
        end_leases(any(each and each.is_leased for each in closed.values()))
        return closed

    def remove(self, key: str, closed: Closed) -> None:
        """Raises `ConflictError` if the listing has changed since it was closed."""
        self._store.delete(key, closed.version)
        if closed.is_still_open:
            end_leases(of_others=True)

    def exists(self, key: str) -> bool:
        try:
            return self._store.get(key) is not None
        except CorruptDataError:
            return True

    def is_damaged(self, key: str) -> bool:
        try:
            item = self._store.get(key)
        except CorruptDataError:
            return True
        return item is not None and _state(key, item) is None

    def mend(self, key: str) -> None:
        """Write a listing over a damaged one, which any process may have leased."""
        self._store.put(key, _encode(key, _SHARED), ANY)

    def _remember(self, chain: Sequence[str], read: ListingRead) -> ListingRead:
        if len(self._reads) >= _REMEMBERED:
            self._reads.clear()
        self._reads[chain[0]] = read
        return read

    def _make(self, keys: Sequence[str], check: Callable[[], object]) -> None:
        """Make listings with no lease, so that whoever else relies on one changes its version."""
        check()
        versions = {}
        for key in keys:
            with suppress(ConflictError):
                versions[key] = self._store.put(key, _PLAIN, None)
        try:
            check()
        except ErasedError:
            for key, version in versions.items():
                with suppress(ConflictError):
                    self._store.delete(key, version)
            raise

    def _are_leased(self, chain: Sequence[str]) -> bool:
        if len(chain) < 2:
            return False
        with suppress(CorruptDataError):
            states = map(_state, chain, self._store.get_many(chain))
            return set(states) <= {_SHARED, _process.get().id}
        return False

    def _ensure_listed(self, key: str) -> bool:
        """Make sure that one listing exists, and say whether this process has a lease on it."""
        own = _process.get().id
        # After either of these errors, the listing was there at some time during this call.
        with suppress(ConflictError, CorruptDataError):
            if (item := self._store.get(key)) is None:
                self._store.put(key, _encode(key, own), None)
                return True
            state = _state(key, item)
            if state in (own, _SHARED):
                return True
            if state and (state == _PLAIN or len(state) == len(own)):
                with suppress(BackendError):  # a lease only saves reads
                    holder = own if state == _PLAIN else _SHARED
                    self._store.put(key, _encode(key, holder), item.version)
                    return True
        return False

    def _close(self, key: str) -> Closed | None:
        retry = Retry()
        while True:
            item = state = None
            with suppress(CorruptDataError):
                if (item := self._store.get(key)) is None:
                    return None
                state = _state(key, item)
            if item is None or state is None:
                self.mend(key)
            elif state in (_PLAIN, _CLOSED):
                # Another erase may have closed it only just now.
                return Closed(item.version, is_leased=state == _CLOSED)
            else:
                try:
                    version = self._store.put(key, _encode(key, _CLOSED), item.version)
                    return Closed(version, is_leased=state != _process.get().id)
                except ConflictError:
                    pass
                except BackendError as error:
                    if error.outcome_unknown:
                        raise
                    return Closed(item.version, is_still_open=True)
            retry.after_conflict()


def end_leases(of_others: bool) -> None:
    """End this process's leases at once, and with `of_others` wait for the rest to run out."""
    _process.get().epoch = object()
    if of_others:
        time.sleep(LEASE_SECONDS * _WAIT_FACTOR)


def _encode(key: str, state: bytes) -> bytes:
    return seal(seed_of(key), state)


def _state(key: str, item: Item | None) -> bytes | None:
    """None if the listing is missing or damaged."""
    with suppress(CorruptDataError):
        if item is not None:
            return _PLAIN if item.data == _PLAIN else bytes(unseal(seed_of(key), item.data))
    return None
