"""One thread's record: reading it, remembering it, and storing it on condition of its version."""

from collections.abc import Callable
from contextlib import suppress

from statekeep._errors import BackendError, ConflictError, CorruptDataError
from statekeep._runtime import clock
from statekeep._storage.held_locks import HeldLock
from statekeep._storage.namespace import Namespace
from statekeep._storage.thread_records import Lease, ThreadRecord, ThreadRecords, digest
from statekeep_core import ANY
from statekeep_core._retry import without_pauses


class CachedRecord:
    """For changes to the record alone. One that goes with a write needs a `RecordUpdater`."""

    def __init__(self, namespace: Namespace, thread_id: str) -> None:
        self._namespace = namespace
        self._engine = namespace.engine
        self._thread_id = thread_id
        self._records = ThreadRecords(namespace)
        self._digest = digest(thread_id)
        self.key = self._records.key(self._digest)
        self.was_damaged = False

    def read(self) -> ThreadRecord | None:
        """Read the record from the backend. A damaged one is removed, to be rebuilt."""
        try:
            record = self._records.get(self._digest)
        except CorruptDataError:
            self._engine.store.delete(self.key, ANY)
            self.was_damaged, record = True, None
        return self._remember(record)

    def cached(self) -> ThreadRecord | None:
        """Return the record as this Keep last saw it."""
        record: ThreadRecord | None = self._engine.cache.get().get(self.key)
        return record

    def put_lease(self, record: ThreadRecord | None, lease: Lease | None) -> None:
        """Change only the lock on `record`. Raises `ConflictError` if the record has changed."""
        record = (record or ThreadRecord(self._thread_id, 0))._replace(lease=lease)
        if record.is_lock_only:
            self._delete(record)
        else:
            self._put(record)

    def change(
        self, change: Callable[[ThreadRecord], ThreadRecord], held_lock: HeldLock | None = None
    ) -> ThreadRecord | None:
        """Store what `change` makes of the record, if there is one. It starts from the cache."""
        record = self.cached()
        if not record or change(record) == record or (held_lock and not held_lock.owns(record)):
            record = self.read()
        retry = without_pauses()
        while True:
            if held_lock:
                held_lock.check_open()
                held_lock.check(record)
            with suppress(ConflictError):
                return self._put(new) if record and (new := change(record)) != record else record
            retry.after_conflict()
            record = self.read()

    def _put(
        self, record: ThreadRecord, *, renew_entries: bool = False, may_fail: bool = False
    ) -> ThreadRecord:
        """Store the record. Pass `may_fail` if a pending write keeps listings right anyway."""
        try:
            record = self._records.put(record, renew_entries=renew_entries)
        except BackendError as error:
            self._remember(None)
            if may_fail:
                return record
            if error.outcome_unknown and error.retryable:
                # Stored or not, reading the record again shows what is left to do.
                raise ConflictError("The outcome of a write to the catalog is unknown.") from error
            error.outcome_unknown = False  # this is about the catalog, not the caller's write
            raise
        self._remember(record)
        return record

    def _delete(self, record: ThreadRecord) -> None:
        if record.lease and record.lease.holder:
            self._put(for_new_thread(record)._replace(created=0, owners=(), pending=()))
        else:
            self._remember(None)
            self._records.delete(record)

    def _remember(self, record: ThreadRecord | None) -> ThreadRecord | None:
        cache = self._engine.cache.get()
        if record is None:
            cache.drop(self.key)
        else:
            names = sum(map(len, (record.thread_id, *record.owners, *(record.path or ()))))
            size = 1250 + len(record.info or b"") + 200 * len(record.wide) + 4 * names
            cache.put(self.key, record, size)
        return record


def for_new_thread(record: ThreadRecord) -> ThreadRecord:
    """Clear the record of a thread that is gone, for a new thread with the same id."""
    run = record.run if record.lease and record.lease.holder == record.run else ""
    return record._replace(created=clock.now(), active=0, info=b"", status=None, run=run)
