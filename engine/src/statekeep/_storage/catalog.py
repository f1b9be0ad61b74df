"""Keeping a thread's record correct.

Where the store can commit, the record is written in one step with the thread's log or info.
Otherwise, and for every removal, the write is announced first. That adds a pending
write to the record, and `end` removes only that one. A listing checks a record with pending writes
against the thread itself, so a crash neither hides a thread nor shows one that is gone.
Each change of a record is conditional, and whoever loses a race reads again.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from statekeep._errors import (
    BackendError,
    ConflictError,
    CorruptDataError,
    ErasedError,
    LockedError,
    NewerDataError,
    StaleError,
)
from statekeep._runtime import clock
from statekeep._storage import expiries, pending_writes
from statekeep._storage.cached_record import CachedRecord, for_new_thread
from statekeep._storage.guards import UNGUARDED, Guards
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import NEVER, Row, Rows, seal_row
from statekeep._storage.spaces import LOGS, THREADS
from statekeep._storage.statuses import Report, with_report
from statekeep._storage.thread_extras import remove_declared
from statekeep._storage.thread_info import owners_in
from statekeep._storage.thread_records import (
    INDEXING,
    REVOKED,
    ThreadRecord,
)
from statekeep_core import Append, Put
from statekeep_core._retry import without_pauses

T = TypeVar("T")

#: A record's time is at most this many microseconds behind its thread's last write.
TIME_RESOLUTION = 1_000_000
# Each update rewrites the whole record, so larger info is not copied into it.
_LARGEST_INFO = 4096


class Times(NamedTuple):
    """When a thread was created, and last written to. 0 means unknown."""

    created: int = 0
    active: int = 0

    @staticmethod
    def now() -> "Times":
        return Times(moment := clock.now(), moment)


#: For a write that is not activity.
NO_TIMES = Times()


def info_times(updated_at: object) -> Times:
    """Return the creation time that the `updated_at` in a thread's info implies."""
    if isinstance(updated_at, datetime) and updated_at.utcoffset() is not None:
        return Times(created=max(1, clock.from_datetime(updated_at, "updated_at")))
    return NO_TIMES


class RecordUpdater(CachedRecord):
    """Keeps one thread's record correct around one write, whose `times` it copies there.

    With `ends_lock`, a removal takes the thread's lock from its holder. `report` gives the status
    that the write shows, and `is_rapid` is as in `with_report`.
    """

    def __init__(
        self,
        namespace: Namespace,
        thread_id: str,
        times: Times = NO_TIMES,
        guards: Guards = UNGUARDED,
        *,
        ends_lock: bool = False,
        report: Callable[[], Report] | None = None,
        is_rapid: bool = False,
    ) -> None:
        super().__init__(namespace, thread_id)
        self._is_rapid, self.has_ended_finished = is_rapid, False
        self._has_report, self._report = report is not None, report() if report else None
        self._held_lock, self._erasure = guards.held_lock, guards.erasure
        self._ends_lock = ends_lock
        self._times = times
        self._own_write = ""
        self._is_removal = False
        self.is_announced = False
        # What `create` or `begin_removal` stored, if the record was known to be correct until then.
        self._begun: ThreadRecord | None = None
        # What `commit` is to store with the caller's write.
        self._deferred: ThreadRecord | None = None
        # The record that `commit` found, where `create` had assumed that there is none.
        self._overlooked: ThreadRecord | None = None

    def end_report(self, is_last_write: Callable[[], bool]) -> None:
        """Store the status after the write, unless it was committed with it or is the same.

        Before the write, the status of a run that is then refused could replace the winner's.
        """
        if not self._has_report or self._deferred:
            return
        # The write is stored, so its caller must not see a failure. The next report mends it.
        with suppress(BackendError, ConflictError, CorruptDataError, NewerDataError):
            record = self.cached() or self.read()
            for _ in without_pauses():
                if not record or record.is_lock_only or self._with_report(record) == record:
                    return
                with suppress(ConflictError):
                    self._put(self._with_report(record))
                    return
                record = self.read()
                if not is_last_write():
                    return

    @property
    def needs_commit(self) -> bool:
        """Whether `touch` or `create` left the record for `commit`, through which to write."""
        return self._deferred is not None

    def commit(self, write: Put | Append) -> str:
        """Store `write` and the record, both or neither, and return their version."""
        assert self._deferred is not None
        try:
            stored = self._records.put(self._deferred, also=write)
        except ConflictError:
            # It may be the record that has changed, so the next try needs it.
            record = self.read() or (self.reconcile() if self.was_damaged else None)
            self._overlooked = record if self._deferred.version is None else None
            raise
        except BackendError:
            self._remember(None)
            raise
        self._remember(stored)
        return str(stored.version)

    def touch(self, *, trust_cache: bool, may_defer: bool) -> int:
        """Update the time of last activity, before a write to an existing log. Return it."""
        record = self.without_expiry((self.cached() if trust_cache else None) or self.read())
        retry = without_pauses()
        while record and not (record.is_lock_only or pending_writes.any_dead(record.pending)):
            is_recent = record.active + TIME_RESOLUTION > self._times.active
            new = self._with_report(record)
            if may_defer and self._engine.can_commit and (new != record or not is_recent):
                self._deferred = self._with_times(new)
                return self._deferred.active
            if is_recent:
                return record.active
            if self._report == "working" and record.status == "finished":
                record = new  # free, since the record is moving anyway
            try:
                return self._put(self._with_times(record)).active
            except ConflictError:
                retry.after_conflict()
                record = self.without_expiry(self.read())
        self.reconcile()
        return self._times.active

    def create(self, write: Callable[[], T], info: bytes | None = None) -> T:
        """Begin and make a write that may create a log, or that stores this `info`."""
        self._begin(info)
        try:
            return write()
        except StaleError:
            if not self._overlooked:
                raise
        self._begin(info)
        return write()

    def _begin(self, info: bytes | None) -> None:
        self._deferred = None
        # An erase ends every lock, so under a lock the namespace is known to be listed.
        if not (held_lock := self._held_lock):
            self._namespace.before_create()
        record = self._overlooked or self.cached()
        if held_lock and not held_lock.owns(record):
            record = self.read()
        for _ in without_pauses():
            if held_lock:
                held_lock.check(record)
            record = self.without_expiry(record)
            is_in_doubt = self.was_damaged or (record and record.pending)
            if self._engine.can_commit and not is_in_doubt:
                record = self._with_report(self._with_times(record))
                self._deferred = record if info is None else _with_info(record, info)
                return
            if record and record.pending and not self.refreshed(record):
                record = for_new_thread(record)
            with suppress(ConflictError):
                self._announce(record, pending_writes.WRITE, owners_in(info or b""))
                return
            record = self.read()

    def without_expiry(self, record: ThreadRecord | None) -> ThreadRecord | None:
        """Stop or finish each expiry that is pending in `record`, and return the new record."""
        if not (record and any(write[0] == pending_writes.EXPIRY for write in record.pending)):
            return record
        record = self.read()  # a cached expiry may be over, and the id in use again
        for write in record.pending if record else ():
            if write[0] == pending_writes.EXPIRY:
                expiries.stop_or_finish(self._namespace, self._thread_id, write)
                expiry = RecordUpdater(self._namespace, self._thread_id)
                expiry._own_write = write
                expiry.reconcile(has_written=True)
        return self.read()

    def begin_removal(self) -> bool:
        """Announce a write that may remove the thread. Return False if it does not exist."""
        for _ in without_pauses():
            if not (record := self.read()) and not self.refreshed(self._with_times(None)):
                return False
            if self._try_announce_removal(record, pending_writes.REMOVAL):
                break
        return True

    def begin_expiry(self, record: ThreadRecord, write: str) -> bool:
        """Announce the removal of an idle thread. Return False if `record` has since changed.

        It ends a lock that has run out, but not one that is taken later.
        """
        self._own_write = write
        record = record._replace(lease=record.lease and REVOKED)
        return self._try_announce_removal(record, pending_writes.EXPIRY)

    def end(self, *, exists: bool | None = None, info: bytes | None = None) -> None:
        """Finish the announced write. Passing its outcome saves reading the thread."""
        if self._deferred:
            return
        if (record := self._begun) and exists is not None:
            with suppress(ConflictError):
                if not exists:
                    self._remove(record)
                    return
                record = record if info is None else _with_info(record, info)
                self._put(self._with_report(record)._replace(pending=[]), may_fail=True)
                return
        self.reconcile(has_written=True)

    def end_create(self, key: str, undo: Callable[[], object], info: bytes | None = None) -> None:
        """Finish an announced write that stored `key`, or undo it if a guard now refuses it.

        A create has no version to compare, so the lock and erasure are checked again afterwards.
        `undo` must raise `StaleError` if the key has changed since the write.
        """
        try:
            try:
                self._confirm(key, info)
            except (ErasedError, LockedError):
                try:
                    if self._deferred:
                        self.begin_removal()
                    undo()
                except StaleError:
                    return  # the write came in time, and a later run or an erase has replaced it
                finally:
                    self.reconcile(has_written=True)
                raise
        except BackendError as error:
            error.outcome_unknown = True  # the write is stored, so a blind retry would repeat it
            raise

    def put_info(self, data: bytes, row: Row | None) -> str:
        """Write the thread's info over `row`, or raise `StaleError`. Return its version."""
        key = self._namespace.key(THREADS, self._thread_id)
        if self._held_lock:
            self._held_lock.check_open()
        if row:
            self._erasure = None  # the row's version shows that it has not been erased
        elif self._erasure:
            self._erasure._before_create()
        put = Put(key, seal_row(key, data, NEVER), row.version if row else None)

        def write() -> str:
            try:
                return self.commit(put) if self._deferred else self._engine.store.put(*put)
            except ConflictError:
                self.end()
                raise StaleError from None

        version = self.create(write, data)
        self.end_create(key, partial(self._undo_info, key, version, is_new=not row), info=data)
        return version

    def reconcile(
        self, *, has_written: bool = False, renew: bool = False, erase: bool = False
    ) -> ThreadRecord | None:
        """Make the record agree with the thread, and return it if the thread exists.

        `renew` stores its entries again. With `erase`, the record of a thread that is gone is
        removed even if it has pending writes.
        """
        retry, record = without_pauses(), self.read()
        while True:
            try:
                for write in record.pending if record else ():
                    if write[0] == pending_writes.EXPIRY and not pending_writes.live([write]):
                        expiries.stop_or_finish(self._namespace, self._thread_id, write)
                actual = self.refreshed(self._with_times(record))
                if record is None or (actual and record.is_lock_only):
                    if actual is None:
                        return None
                    # Announce, then check again: a removal may be finishing meanwhile.
                    record = self._announce(actual, pending_writes.WRITE)
                    continue
                others = self._other_writes(record)
                may_be_created = not erase and pending_writes.has(others, pending_writes.WRITE)
                if actual is None and not may_be_created:
                    # An expiry that has died leaves only this record to lead to the thread's rows.
                    if pending_writes.has(others, pending_writes.EXPIRY):
                        remove_declared(self._namespace, self._thread_id)
                    self._remove(record)
                    return None
                new = (actual or for_new_thread(record))._replace(pending=others)
                if others:
                    new = _with_owners(new, record.owners)
                renew |= bool(record.pending) and self._own_write not in record.pending
                # After a write it is stored even if it is the same, so that whoever read the
                # thread before that write has to read it again.
                if has_written or renew or new != record:
                    is_covered = self._own_write in record.pending or self._is_removal
                    new = self._put(new, renew_entries=renew, may_fail=has_written and is_covered)
                return new if actual else None
            except ConflictError:
                retry.after_conflict()
                record = self.read()

    def refreshed(self, record: ThreadRecord) -> ThreadRecord | None:
        """Return `record` with the thread's present info, or None if the thread is gone."""
        try:
            row = Rows(self._namespace, THREADS).get(self._thread_id)
            record = _with_info(record, row.data if row else b"")
        except (CorruptDataError, NewerDataError):
            record = record._replace(info=None)
        return record if record.info != b"" or any(map(self._has_log, LOGS)) else None

    def _other_writes(self, record: ThreadRecord) -> list[str]:
        return pending_writes.live(write for write in record.pending if write != self._own_write)

    def _confirm(self, key: str, info: bytes | None) -> None:
        if self._erasure:
            self._erasure._before_create(key)
        if not self._held_lock:
            self._namespace.after_create()
        self.end(exists=True, info=info)
        # `end` has just stored or read the record.
        if self._held_lock and not self._held_lock.owns(self.cached()):
            self._held_lock.check(self.read())

    def _with_times(self, record: ThreadRecord | None) -> ThreadRecord:
        record, times = record or ThreadRecord(self._thread_id, 0), self._times
        created = record.created or clock.now()
        created = min(created, times.created or created)
        return record._replace(created=created, active=max(record.active, times.active))

    def _with_report(self, record: ThreadRecord) -> ThreadRecord:
        if not self._has_report:
            return record
        holder = self._held_lock.id if self._held_lock else None
        new = with_report(record, self._report, holder, is_rapid=self._is_rapid)
        self.has_ended_finished |= record.status == "finished" and new.status is None
        return new

    def _has_log(self, space: str) -> bool:
        try:
            key = self._namespace.key(space, self._thread_id)
            return self._engine.logs.read(key, 0, 0) is not None
        except (CorruptDataError, NewerDataError):
            return True

    def _announce(
        self, record: ThreadRecord | None, kind: str, owners: Sequence[str] = ()
    ) -> ThreadRecord:
        self._own_write = self._own_write or pending_writes.new(kind)
        may_be_new = not record or record.is_lock_only or not record.version or record.pending
        record = _with_owners(self._with_times(record), owners)
        others = self._other_writes(record)
        # With a pending write it may lack its entries, if the writer that created it has died.
        stored = self._put(
            record._replace(pending=[*others, self._own_write]), renew_entries=bool(record.pending)
        )
        self.is_announced = True
        # After the put: either this sees that the index is wanted, or its builder sees the record.
        if may_be_new and stored.path is None and INDEXING in self._engine.marker.refresh()[0]:
            stored = self._put(stored._replace(path=self._namespace.path))
        self._begun = None if record.pending or self.was_damaged else stored
        return stored

    def _try_announce_removal(self, record: ThreadRecord | None, kind: str) -> bool:
        self._is_removal = True
        if record and record.lease and self._ends_lock:
            record = record._replace(lease=REVOKED)
        if record and self._times.active:
            record = record._replace(status=None)  # the log that showed it is being cleared
        try:
            self._announce(record, kind)
        except ConflictError:
            return False
        except BackendError:
            pass  # a full disk or server must still be able to delete
        return True

    def _remove(self, record: ThreadRecord) -> None:
        """Remove the record of a thread that is gone."""
        self._delete(record._replace(lease=None) if self._ends_lock else record)

    def _undo_info(self, key: str, version: str, *, is_new: bool) -> None:
        with suppress(ConflictError):
            if is_new and self._engine.store.delete(key, version):
                return
        raise StaleError


def _with_info(record: ThreadRecord, info: bytes) -> ThreadRecord:
    copied = info if len(info) <= _LARGEST_INFO else None
    return record._replace(info=copied, owners=owners_in(info))


def _with_owners(record: ThreadRecord, owners: Sequence[str]) -> ThreadRecord:
    return record._replace(owners=sorted({*record.owners, *owners}))
