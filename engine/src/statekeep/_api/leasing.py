"""Taking, renewing and releasing one lease on a thread's record.

A lease alone cannot stop a late write, since no transaction covers both the record and a log. So
whoever takes a lock that was not released changes the versions of the thread's logs. A holder
writes only from versions that it read before it last confirmed its lease.
"""

import os
import threading
import time
from contextlib import suppress
from contextvars import copy_context

from statekeep._errors import ConflictError, LockedError
from statekeep._messages.log import MessageLog
from statekeep._runtime import clock
from statekeep._runtime.twins import twin
from statekeep._runtime.watching import watch
from statekeep._states.log import StateLog
from statekeep._storage import pending_writes
from statekeep._storage.catalog import RecordUpdater
from statekeep._storage.held_locks import HeldLock
from statekeep._storage.namespace import Namespace
from statekeep._storage.run_starts import RunStart, current_starts
from statekeep._storage.spaces import LOGS, THREADS
from statekeep._storage.thread_records import REVOKED, Lease
from statekeep_core import Retry


class Leasing:
    def __init__(self, namespace: Namespace, thread_id: str, ttl: int) -> None:
        self.held_lock = HeldLock(namespace, thread_id)
        self._namespace = namespace
        self._thread_id = thread_id
        self._ttl = ttl
        # Renewals run on other OS threads, and must see the holder's clock if a test has set one.
        self._context = copy_context()
        self._updater = RecordUpdater(namespace, thread_id)
        self._process = os.getpid()
        # An async caller that is cancelled releases while its `take` may still be running.
        self._changing = threading.Lock()
        self._may_be_stored = self._is_taken = False
        self._must_fence = self._may_be_creating = False
        self._beats = self._tries = 0
        watch(self, "lock")

    @property
    def may_be_stored(self) -> bool:
        """Whether there can be anything to release, once the block has ended."""
        # In this order: a `take` that is not running by now will find that the block has ended.
        return self._changing.locked() or self._may_be_stored

    def take(self) -> None:
        """One try, which raises `LockedError` if another run holds the lock."""
        with self._changing:
            self.held_lock.check_open()
            start = self.held_lock.start = self.held_lock.start or RunStart(self._namespace.engine)
            start.call(self._take)
            self._is_taken = True

    def renew(self) -> None:
        """Raises `LockedError` if the lock is lost.

        Calls may overlap each other and the release, so that one with no reply holds up nothing.
        """
        if not (self.held_lock.has_ended or self.held_lock.is_lost):
            self._replace(self._next_lease(), is_renewal=True)

    def release(self) -> None:
        """Call this once the block has ended. A forked child leaves the lock to its parent."""
        if self._process == os.getpid() and not self.held_lock.is_lost:
            with self._changing, suppress(LockedError):
                if self._is_taken:
                    self._replace(REVOKED if self.held_lock.writes else None)
                elif self._may_be_stored and self.held_lock.owns(self._updater.read()):
                    self._replace(REVOKED if self._must_fence else None)
                self._may_be_stored = self._is_taken = False

    atake = twin(take)
    arelease = twin(release)

    def _take(self) -> None:
        known = {space: self._cached_end(space) for space in LOGS}
        self._store_lease()
        # While this waited, an erase may have come, and a new thread may have taken the id.
        fresh = self.held_lock.start if self._tries == 1 else None
        starts = current_starts(self._namespace.engine)
        self._namespace.check_runs([start for start in starts if start is not fresh])
        if self._must_fence:
            for cls in (StateLog, MessageLog):
                log = cls.of(self._namespace, self._thread_id, cached=False)
                log.write(log.fence, self.held_lock, self._may_be_creating, fresh=True)
        else:
            self.held_lock.known_ends.update(known)

    def _store_lease(self) -> None:
        record = self._updater.read()
        for _ in Retry():
            self._tries += 1
            if self.held_lock.owns(record):
                break  # the reply was lost
            record = self._updater.without_expiry(record)
            if record is None and self._updater.was_damaged:
                self._must_fence, record = True, self._updater.reconcile()
            if record and record.lease:
                if not self._has_run_out(record.lease):
                    raise LockedError(f"Another run holds the lock on {self.held_lock.subject}.")
                self._must_fence = True
                self._may_be_creating = any(
                    write[0] == pending_writes.WRITE for write in record.pending
                )
            if record is None:
                self._namespace.before_create()
            self._may_be_stored = True
            with suppress(ConflictError):
                self._updater.put_lease(record, self._next_lease())
                break
            record = self._updater.read()
        if record is None or record.is_lock_only:
            self._namespace.after_create()

    def _replace(self, lease: Lease | None, *, is_renewal: bool = False) -> None:
        if not self.held_lock.owns(record := self._updater.cached()):
            record = self._updater.read()
        for _ in Retry():
            if is_renewal and self.held_lock.has_ended:
                return
            self.held_lock.check(record)
            with suppress(ConflictError):
                self._updater.put_lease(record, lease)
                return
            record = self._updater.read()

    def _next_lease(self) -> Lease:
        self._beats += 1
        until = self._context.copy().run(clock.now) + self._ttl
        return Lease(self.held_lock.id, self._ttl, until, self._beats)

    def _has_run_out(self, lease: Lease) -> bool:
        """Whether the lease has ended by our clock, or has gone a whole ttl with no renewal."""
        cache = self._namespace.engine.cache.get()
        key = self._namespace.key(THREADS, self._thread_id)
        seen = cache.get(("lease", key))
        if seen is None or seen[0] != lease:
            cache.put(("lease", key), seen := (lease, time.monotonic()), 500 + len(key))
        return not lease.is_live or bool(time.monotonic() - seen[1] >= lease.ttl / 1e6)

    def _cached_end(self, space: str) -> tuple[object, int]:
        log = self._namespace.engine.cache.get().get(self._namespace.key(space, self._thread_id))
        return (log.journal.epoch, log.journal.length) if log else (None, 0)
