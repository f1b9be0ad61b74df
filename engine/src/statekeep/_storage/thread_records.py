"""The thread catalog as it is stored: a record for each thread, and entries that sort them.

A record is at `cards<namespace>/<thread digest>`. An entry is a key of the form
`recent<namespace>/<owner digest><inverted time><thread digest><nonce>`, so a scan gives threads
newest first. Each record has one entry under `ALL`, and one under its owner.

A record that has its namespace's `path` also has entries in the store-wide index, whose names are
`<group><inverted time><thread digest><namespace digest><nonce>`. A group is `ALL`, an owner or a
status. Threads at the root are there only by status, since their own entries serve for the rest.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from statekeep._errors import BackendError, ConflictError, CorruptDataError, NewerDataError
from statekeep._runtime import clock
from statekeep._storage.checksum import seal, seed_of, unseal
from statekeep._storage.headers import optional_fields, pack_header, parse_header
from statekeep._storage.namespace import Namespace
from statekeep._storage.secret import hashing_secret
from statekeep._storage.spaces import RECENT, THREAD_RECORDS, WIDE
from statekeep_core import Append, Item, Put, StoreBackend, scan_all

ALL = "0" * 32
#: Stands for the root's digest, which is empty, in the store-wide index.
ROOT = "0" * 40
#: The marker's detail which says that every new record must be in the store-wide index.
INDEXING = "indexing"
BATCH = 500
_END_OF_TIME = 16**14 - 1
_FIELDS = (str, int, int, (bytes, type(None)), list, list, list)
_OUTCOMES = (None, "finished", "waiting", "failed", "cancelled")
_UNKNOWN = "its record in the catalog has an unknown form"
# Only an entry's key matters, but an empty value would look like damage.
ENTRY = b"1"


class Lease(NamedTuple):
    """Who holds a thread's lock. Times are in microseconds."""

    #: A random id, which is new each time that the lock is taken.
    holder: str
    #: How long each renewal lasts.
    ttl: int = 0
    #: By the holder's clock.
    until: int = 0
    #: Counts renewals, so that others see them whatever the clocks say.
    beat: int = 0

    @property
    def is_live(self) -> bool:
        """Whether it has yet to run out, by this machine's clock."""
        return self.until > clock.now()


#: Nobody holds the lock, but a write of its last holder may still be on its way.
REVOKED = Lease("")


class ThreadRecord(NamedTuple):
    """What a listing shows of a thread, copied from its logs and its info."""

    thread_id: str
    #: 0 if there is no thread, and the record only holds its lock. It then has no entries.
    created: int
    #: 0 while the thread has only its info.
    active: int = 0
    #: The encoded info: empty if there is none, or None if it has to be read from its own row.
    info: bytes | None = b""
    #: At most one, unless the owner is being changed.
    owners: Sequence[str] = ()
    #: One for each write that may be making or removing the thread, or changing its info.
    pending: Sequence[str] = ()
    #: The names of its entries.
    entries: Sequence[str] = ()
    version: str | None = None
    lease: Lease | None = None
    #: How its last run ended, or what an adapter has reported of the present one.
    status: str | None = None
    #: The lock's holder, from when a run says that it is running until it says how it ended.
    run: str = ""
    #: Its namespace, if it is in the store-wide index.
    path: tuple[str, ...] | None = None
    #: The names of its entries there.
    wide: Sequence[str] = ()

    @property
    def is_lock_only(self) -> bool:
        return not self.created

    @property
    def is_running(self) -> bool:
        return self.lease is not None and self.lease.is_live

    @property
    def shown_status(self) -> str | None:
        return "running" if self.is_running else "crashed" if self.run else self.status

    @property
    def time(self) -> int:
        return self.active or self.created

    @property
    def position(self) -> str:
        return position(self.time) + digest(self.thread_id)


def position(time: int) -> str:
    """Text that sorts later times first."""
    return f"{_END_OF_TIME - max(0, min(time, _END_OF_TIME)):014x}"


def digest(name: str, secret: bytes = b"") -> str:
    data = name.encode("utf-8", "surrogatepass")
    return hashlib.blake2b(data, digest_size=16, key=secret).hexdigest()


class Entry(NamedTuple):
    name: str

    @property
    def position(self) -> str:
        return self.name[32:78]

    @property
    def thread(self) -> str:
        """The digest of its thread's id."""
        return self.name[46:78]


class ThreadRecords:
    """The records and entries of one namespace."""

    def __init__(self, namespace: Namespace) -> None:
        self._engine = namespace.engine
        self._namespace = namespace
        self._records = namespace.prefix(THREAD_RECORDS)
        self._entries = namespace.prefix(RECENT)

    def key(self, thread: str) -> str:
        return self._records + thread

    def entry_keys(self, names: Sequence[str], wide: Sequence[str] = ()) -> list[str]:
        return [self._entries + name for name in names] + [f"{WIDE}/{name}" for name in wide]

    def get(self, thread: str) -> ThreadRecord | None:
        """The record with this digest."""
        return parse_record(self.key(thread), self._engine.store.get(self.key(thread)))

    def get_many(self, threads: Sequence[str]) -> list[ThreadRecord | None]:
        keys = list(map(self.key, threads))
        return list(map(parse_record, keys, self._engine.store.get_many(keys))) if keys else []

    def each(self, threads: Iterable[str]) -> Iterator[tuple[str, ThreadRecord | Exception | None]]:
        """Each digest with its record, or with the reason why that cannot be read."""
        pending = iter(threads)
        while batch := list(islice(pending, BATCH)):
            try:
                found = self.get_many(batch)
            except (CorruptDataError, NewerDataError) as error:
                if len(batch) == 1:
                    yield batch[0], error
                    continue
                for thread in batch:
                    yield from self.each([thread])
            else:
                yield from zip(batch, found, strict=True)

    def all(self) -> Iterator[tuple[str, ThreadRecord | Exception | None]]:
        keys = scan_all(self._engine.store, self._records)
        return self.each(key[len(self._records) :] for key in keys)

    def entries(self, owner: str = "", after: str = "", page: int = 1000) -> Iterator[Entry]:
        """Newest first, those under an owner's digest whose position follows `after`."""
        prefix = self._entries + owner
        start = prefix + after.ljust(54, "f") if after else ""
        for key in scan_all(self._engine.store, prefix, start, page):
            if len(name := key[len(self._entries) :]) == 86:
                yield Entry(name)

    def put(
        self, record: ThreadRecord, *, renew_entries: bool = False, also: Put | Append | None = None
    ) -> ThreadRecord:
        """Store `record` over the version that it names, and move its entries if it has moved.

        If the store can commit, `also` is written in the same step, and gets the same version.
        """
        starts = self.entry_starts(record)
        old, new = record.entries, []
        if renew_entries or starts != [name[:78] for name in old]:
            # A name is never used twice, so a late discard cannot remove an entry that is in use.
            new = [start + os.urandom(4).hex() for start in starts]
            record = record._replace(entries=new)
        key, store = self.key(digest(record.thread_id)), self._engine.store
        # A commit has no chance to ask whether the index is wanted, but needs no request for it.
        if record.path is None and (store.can_commit or INDEXING in self._engine.marker.details):
            record = record._replace(path=self._namespace.path)
        before, wide = record.wide, self.wide_starts(record, starts)
        if before or wide:
            kept = {} if renew_entries else {name[:-8]: name for name in before}
            wide = [kept.get(start) or start + os.urandom(4).hex() for start in wide]
            record = record._replace(wide=wide)
        put = Put(key, seal(seed_of(key), _pack(record)), record.version)
        added = self.entry_keys(new, [name for name in wide if name not in before])
        removed = self.entry_keys(
            old if new or record.is_lock_only else (), [name for name in before if name not in wide]
        )
        if not (added or removed or also):
            version = store.put(*put)
        elif store.can_commit:
            puts = [put, *(Put(entry, ENTRY) for entry in added)]
            if isinstance(also, Put):
                version = store.commit([*puts, also], removed)
            else:
                version = store.commit(puts, removed, also)
        else:
            version = _put_in_steps(store, put, dict.fromkeys(added, ENTRY), removed)
        return record._replace(version=version)

    def delete(self, record: ThreadRecord) -> None:
        store = self._engine.store
        store.delete(self.key(digest(record.thread_id)), record.version)
        store.discard(self.entry_keys(record.entries, record.wide))

    def entry_starts(self, record: ThreadRecord, *, create: bool = True) -> list[str]:
        """The names that its entries should have, less their nonces."""
        if record.is_lock_only:
            return []
        owners = (self.owner_digest(owner, create=create) for owner in record.owners)
        return [start + record.position for start in (ALL, *owners)]

    def wide_starts(
        self, record: ThreadRecord, own: Sequence[str], *, create: bool = True
    ) -> list[str]:
        """The same for the store-wide index, given those in its `own` namespace."""
        if record.path is None or record.is_lock_only:
            return []
        starts = list(own) if record.path else []
        # Only the clock tells a lock that is held from one that has run out, so it has both.
        statuses = [record.status] if record.status and not record.run else []
        if record.run or (record.lease and record.lease.holder):
            statuses.append("running")
        starts += [self.status_digest(each, create=create) + own[0][32:] for each in statuses]
        return [start + (self._namespace.digest or ROOT) for start in starts]

    def status_digest(self, status: str, *, create: bool = True) -> str:
        return self.owner_digest(f"\0{status}", create=create)

    def owner_digest(self, owner: str, *, create: bool = True) -> str:
        """A layer may hide values but never keys, so under one the digest has a secret key."""
        return digest(owner, hashing_secret(self._engine, create=create))


def _put_in_steps(store: StoreBackend, put: Put, added: dict[str, bytes], gone: list[str]) -> str:
    """Write a record and its entries in the order that makes a crash between them harmless."""
    if put.if_version is None:
        version = store.put(*put)
        try:
            store.put_many(added, None)
        except BackendError as error:
            error.outcome_unknown = True
            raise
    else:
        store.put_many(added, None)
        try:
            version = store.put(*put)
        except ConflictError:
            store.discard(list(added))
            raise
    # The write is done, and a failure here leaves no more than a crash would.
    with suppress(BackendError):
        store.discard(gone)
    return version


def _pack(record: ThreadRecord) -> bytes:
    fields = [*record[:4], list(record.owners), list(record.pending), list(record.entries)]
    optional: dict[str, object] = {}
    if record.lease:
        optional["lease"] = list(record.lease)
    if record.status or record.run:
        optional["status"] = [record.status, record.run]
    if record.path is not None:
        optional["wide"] = [list(record.path), list(record.wide)]
    return pack_header([*fields, optional] if optional else fields)


def parse_record(key: str, item: Item | None) -> ThreadRecord | None:
    if item is None:
        return None
    data = bytes(unseal(seed_of(key), item.data))
    fields = parse_header(data, _FIELDS)
    lease, outcome, run, path, wide = None, None, "", None, []
    for field in optional_fields(data).items():
        match field:
            case "wide", [list(names), list(entries)]:
                path, wide = tuple(names), entries
            case "status", [str() | None as status, str(holder)] if status in _OUTCOMES:
                outcome, run = status, holder
            case "lease", [str(holder), int(ttl), int(until), int(beat)]:
                lease = Lease(holder, ttl, until, beat)
            case "lease" | "status" | "wide", _:
                raise NewerDataError(_UNKNOWN)
    if {*map(type, (*fields[4], *fields[5], *fields[6], *(path or ()), *wide))} - {str}:
        raise NewerDataError(_UNKNOWN)
    return ThreadRecord._make((*fields, item.version, lease, outcome, run, path, wide))
