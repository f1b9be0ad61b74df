"""A log as a Keep remembers it between calls, and the rules for reading and writing from that."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import islice
from typing import Any, ClassVar, Self, TypeVar, TypeVarTuple

from statekeep._codec import PLAIN
from statekeep._errors import (
    BackendError,
    ConflictError,
    ErasedError,
    LimitError,
    LockedError,
    NotFoundError,
    StaleError,
)
from statekeep._runtime import clock
from statekeep._runtime.error_context import name_subject
from statekeep._storage import redactions
from statekeep._storage.cached_record import CachedRecord
from statekeep._storage.catalog import NO_TIMES, TIME_RESOLUTION, RecordUpdater, Times
from statekeep._storage.erasure import current_guard
from statekeep._storage.guards import UNGUARDED, Guards, guards_of
from statekeep._storage.held_locks import HeldLock, held_lock_on
from statekeep._storage.journal import Body, Journal
from statekeep._storage.namespace import Namespace
from statekeep._storage.run_starts import RunStart
from statekeep._storage.statuses import current_report, with_report
from statekeep_core import Append, LogSlice

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_OVERHEAD = 4200
# An operation raises these before it changes anything, so the cache is still right.
_REFUSALS = (ConflictError, LimitError, NotFoundError)


class CachedLog:
    """A journal, and an index of as much of it as calls have needed.

    Subclasses add the index and the operations. Run each operation through `read` or `write`.
    They hold the log's lock, and start the operation again if another writer gets in between.
    None of the program's own code may run in an operation, since it could use the same log.
    """

    space: ClassVar[str]
    #: How many records from the end an operation is likely to need.
    _usual_tail: ClassVar[int] = 4

    def __init__(self, journal: Journal, namespace: Namespace | None = None, name: str = ""):
        self.journal = journal
        self.name = name
        self.subject = namespace.subject(self.space, name) if namespace else ""
        self._home = namespace.weak() if namespace else None
        self._lock = threading.Lock()
        self._is_cached = False
        self._is_sound = True
        # What the cache was last told.
        self._weight = -1
        # Until then, the thread's record is recent enough.
        self._listed_until = 0
        self._written: str | None = None
        # Whether the cached record has the status of every write to this log so far.
        self._knows_status = False
        # A second after this Keep last cleared the status "finished". It does not clear it sooner.
        self._rapid_until = 0
        self._record_key = ""
        self._epoch = journal.epoch
        self.reset()

    @classmethod
    def of(cls, namespace: Namespace, name: str, *, cached: bool = True) -> Self:
        """A thread's log. Bulk work passes `cached=False`, so that it evicts no busy thread."""
        engine, key = namespace.engine, namespace.key(cls.space, name)
        backend, cache = engine.logs, engine.cache.get()
        log: Self | None = cache.get(key) if cached else None
        if log is not None:
            return log
        new = cls(Journal(key, backend), namespace, name)
        new._is_cached = cached
        return cache.setdefault(key, new, _OVERHEAD) if cached else new

    @classmethod
    def draft(cls, bodies: Sequence[Body] = ()) -> Self:
        """A log that is only in memory. Call its operations directly."""
        journal = Journal("draft")
        if bodies:
            journal.append(bodies)
        return cls(journal)

    @property
    def namespace(self) -> Namespace:
        assert self._home is not None
        return self._home

    def read(self, operation: Callable[[*Ts], T], *arguments: *Ts, tail: int = 0) -> T:
        """Run an operation that changes nothing, on the log as the backend has it now."""
        try:
            with self._lock:
                return self._attempt(operation, arguments, True, tail)
        except StaleError:
            pass
        return self._retry(operation, arguments, tail)

    def read_from(
        self, found: LogSlice | None, operation: Callable[[*Ts], T], *arguments: *Ts
    ) -> T:
        """As `read`, but on the log as a batch has just `found` it, which saves the round trip."""
        try:
            with self._lock:
                return self._attempt(operation, arguments, True, 0, found)
        except StaleError:
            pass
        return self._retry(operation, arguments, 0)

    def write(self, operation: Callable[[*Ts], T], *arguments: *Ts, fresh: bool = False) -> T:
        """Run an operation that may change the log.

        It starts from the cache, since a conditional write only succeeds if the cache is right.
        Pass `fresh` for one that often has nothing to write, so that it reads the backend first.
        """
        version, is_done = self.journal.version, False
        try:
            with self._lock:
                result, is_done = self._attempt(operation, arguments, fresh, 0), True
        except StaleError:
            pass
        if not is_done:
            result = self._retry(operation, arguments, 0)
        if self.journal.version != version:
            self.namespace.engine.fairness.wrote(self.journal.key)
        return result

    def write_once(self, operation: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """One try from the cache, for a caller that handles `StaleError` itself."""
        with self._lock:
            return self._attempt(operation, arguments, False, 0)

    def append(self, bodies: Sequence[Body]) -> None:
        """Add records. It counts as activity in the thread catalog."""
        journal, bodies, guards = self.journal, self._as_appended(bodies), self._checked_guards()
        if guards.erasure or guards.held_lock:
            redactions.check(self, guards)
        if guards.held_lock:
            self._write_locked(guards, bodies, Times.now())
        elif not self._home or (
            journal.length
            and (now := clock.now()) < self._listed_until
            and self._leaves_status(now)
        ):
            self._knows_status &= self._written == journal.version
            journal.append(bodies)
        else:
            self._write_listed(guards, bodies, Times.now())
        self._written = journal.version

    def rewrite(self, bodies: Sequence[Body], times: Times | None = None) -> None:
        """Replace the whole log, or remove it if there are no `bodies`.

        It is activity now, unless `times` gives the original's, or is `NO_TIMES` for upkeep.
        """
        guards = self._checked_guards()
        if times is not NO_TIMES and (guards.erasure or guards.held_lock):
            redactions.check(self, guards)
        write = self._write_locked if guards.held_lock else self._write_listed
        write(guards, bodies, times or Times.now(), is_rewrite=True)

    def fence(self, held_lock: HeldLock | None, even_if_missing: bool) -> None:
        """Change the version and nothing else, so that writes which are on their way fail."""
        if self.journal.length:
            self.journal.append(self._as_appended([self._fence_record()]))
        elif even_if_missing:
            self._write_listed(Guards(held_lock), [self._fence_record()], NO_TIMES)

    def unfenced_since(self, epoch: object, length: int) -> tuple[bool, tuple[object, int]]:
        """Return whether the cached log only grew since then, with no fence, and its new end."""
        with self._lock:
            is_unfenced = self._is_sound and not self._may_be_fenced_since(epoch, length)
            return is_unfenced, (self.journal.epoch, self.journal.length)

    def guards(self) -> Guards:
        """Return what may refuse a write. Bulk work, which is uncached, uses no other's lock."""
        if self._home is None:
            return UNGUARDED
        return guards_of(self._home, self.name, only_in_context=not self._is_cached)

    def newest_id(self) -> Any:
        """Return the id of the newest checkpoint or message, or None if there is none."""
        raise NotImplementedError

    def has_id(self, last_seen_id: Any) -> bool:
        """Whether the log still has what `newest_id` named, and so was not erased since."""
        raise NotImplementedError

    def finder(self) -> Callable[[Any], bool]:
        """Return a `has_id` that reads the backend, and needs neither this lock nor the cache."""
        return partial(_has_id, type(self), self.namespace, self.name)

    def remove_version(self, version: str) -> bool:
        """Remove the log if it has this version. The caller updates the thread's record."""
        if is_same := self.journal.version == version:
            self.journal.rewrite([])
        return is_same

    def times(self) -> list[int]:
        """The times in its first and last records that have one."""
        journal = self.journal
        ends = journal.forward(0, min(journal.length, 8)), journal.backward(journal.length, 8)
        moments = ((self.time_of(*record) for record in records) for records in ends)
        return [moment for each in moments for moment in islice(filter(None, each), 1)]

    def last_time(self) -> int:
        """The time in its last record, or 0 if that has none."""
        last = self.journal.length - 1
        return self.time_of(last, self.journal.body(last)) if last >= 0 else 0

    def time_of(self, position: int, body: Body) -> int:
        """When a record was written, or 0 if it does not say."""
        raise NotImplementedError

    def put_back(self, bodies: Sequence[Body]) -> None:
        """Store a log that was removed again, before whatever has been written here since."""
        raise NotImplementedError

    def version(self) -> str | None:
        return self.journal.version

    def bodies(self) -> list[Body]:
        """The log as it should be copied."""
        return [body for _, body in self.journal.forward(0, self.journal.length)]

    def check(self, *, decode: bool = True) -> None:
        """Read every record, and raise if any is damaged or is not understood."""
        for _ in self.journal.forward(0, self.journal.length):
            pass
        for value in self.values():
            if decode:
                PLAIN.decode(value, None, True)

    def values(self) -> Iterator[bytes]:
        """Every encoded value in the log, for checking."""
        raise NotImplementedError

    def reset(self) -> None:
        """Start an empty index, because the log is new to this object or was rewritten."""
        raise NotImplementedError

    def weight(self) -> int:
        """About how many bytes of memory this holds."""
        raise NotImplementedError

    def free_memory(self, limit: int) -> None:
        """Drop what can be read again, aiming to keep no more than `limit` bytes."""
        self.journal.free_memory()

    def _as_appended(self, bodies: Sequence[Body]) -> Sequence[Body]:
        """A subclass may add to the headers of records that are about to be appended."""
        return bodies

    def _fence_record(self) -> Body:
        """Return a record that only changes the version, and that no reader shows."""
        raise NotImplementedError

    def _may_be_fence(self, body: Body) -> bool:
        raise NotImplementedError

    def _may_be_fenced_since(self, epoch: object, length: int) -> bool:
        """Whether a fence record may follow that end. It makes no request."""
        journal = self.journal
        return (epoch is not journal.epoch or not length) or any(
            not journal.has(at) or self._may_be_fence(journal.body(at))
            for at in range(length, journal.length)
        )

    def _checked_guards(self) -> Guards:
        guards = self.guards()
        if guards.erasure:
            guards.erasure._before_write(self)
            if not self.journal.length:
                guards.erasure._before_create(self.journal.key)
        # A lock fences its own thread, and a write that makes a log is checked as it does so.
        if guards.starts and not guards.held_lock and self.journal.length:
            key, epoch = self.journal.key, self.journal.epoch
            if unsure := [start for start in guards.starts if start.logs.get(key) is not epoch]:
                self.namespace.check_runs(unsure)
                self._note_in(unsure)
        return guards

    def _note_in(self, starts: Sequence[RunStart]) -> None:
        """Let these runs skip the check for an erase, for as long as this log only grows."""
        for start in starts:
            start.logs[self.journal.key] = self.journal.epoch

    def _write_locked(
        self, guards: Guards, bodies: Sequence[Body], times: Times, *, is_rewrite: bool = False
    ) -> None:
        """Call `_write_listed`, only from a version that the log had while the lock was held."""
        held_lock, journal = guards.held_lock, self.journal
        assert held_lock is not None

        def send() -> None:
            if journal.length and self._may_be_fenced_since(
                *held_lock.known_ends.get(self.space, (0, 0))
            ):
                held_lock.check(CachedRecord(self.namespace, self.name).read())
            # The thread record was just read, or no other writer has come: trust the cached one.
            self._written, self._knows_status = journal.version, True
            self._write_listed(guards, bodies, times, is_rewrite=is_rewrite)
            held_lock.known_ends[self.space] = journal.epoch, journal.length

        held_lock.write(send)

    def _write_listed(
        self, guards: Guards, bodies: Sequence[Body], times: Times, *, is_rewrite: bool = False
    ) -> None:
        """Append `bodies`, or rewrite the log as them, and keep the thread's record correct."""
        journal, report = self.journal, current_report.get() if bodies and times.active else None
        is_rapid = times.active < self._rapid_until
        updater = RecordUpdater(
            self.namespace, self.name, times, guards, report=report, is_rapid=is_rapid
        )
        self._record_key = updater.key

        def write() -> None:
            if updater.needs_commit:
                journal.append(bodies, lambda *append: updater.commit(Append(*append)))
            else:
                (journal.rewrite if is_rewrite else journal.append)(bodies)

        def write_or_end() -> None:
            try:
                write()
            except StaleError:
                updater.end()
                raise
            except BackendError as error:
                # A pending write that stays is harmless, so do not wait for a server that is down.
                if not (error.retryable or error.outcome_unknown):
                    with suppress(BackendError):
                        updater.end()
                raise

        if not bodies:
            updater.begin_removal()
            write_or_end()
            # The write is stored, and failing now would lose the message that a pop returns.
            with suppress(BackendError):
                updater.end()
        elif not journal.length:
            updater.create(write_or_end)
            updater.end_create(journal.key, partial(journal.rewrite, []))
            self._note_in(guards.starts)
            self._listed_until, self._knows_status = times.active + TIME_RESOLUTION, True
        else:
            # Any other writer to the log has probably updated the thread's record too.
            is_ours = self._written == journal.version and (self._knows_status or not report)
            active = 0
            # Ignore a failed catalog update, so that pruning works on a full disk.
            with suppress(BackendError) if is_rewrite else nullcontext():
                active = updater.touch(trust_cache=is_ours, may_defer=not is_rewrite)
            write()
            self._listed_until = active + TIME_RESOLUTION
            self._knows_status |= not is_ours or updater.needs_commit
        updater.end_report(self._is_unchanged)
        if updater.has_ended_finished:
            self._rapid_until = times.active + TIME_RESOLUTION

    def _leaves_status(self, now: int) -> bool:
        """Whether the caller's write is known, with no request, to change no status."""
        if (report := current_report.get()) is None:
            return True
        record = self.namespace.engine.cache.get().get(self._record_key)
        if not (record and self._knows_status and self._written == self.journal.version):
            return False
        return with_report(record, report(), None, is_rapid=now < self._rapid_until) is record

    def _is_unchanged(self) -> bool:
        found = self.journal.backend.read(self.journal.key, 0, 0)
        return found is not None and found.version == self.journal.version

    def _retry(self, operation: Callable[[*Ts], T], arguments: tuple[*Ts], tail: int) -> T:
        def attempt() -> T:
            with self._lock:
                return self._attempt(operation, arguments, True, tail)

        return self.namespace.engine.fairness.contend(self.journal.key, attempt)

    def _attempt(
        self,
        operation: Callable[[*Ts], T],
        arguments: tuple[*Ts],
        fresh: bool,
        tail: int,
        found: LogSlice | None = None,
    ) -> T:
        """Try an operation once, under the lock.

        If it used cached data and wrote nothing, raise `StaleError`: the cache may be stale.
        """
        journal = self.journal
        # An interrupt can stop the lines below anywhere, and leave half an update. The flag is
        # set again only where the cache is known to be whole.
        if not self._is_sound:
            journal.forget()
        self._is_sound = False
        try:
            if found:
                journal.adopt(found)
            elif fresh := fresh or not (journal.length or journal.was_missing):
                journal.refresh(tail or self._usual_tail)
            self._follow_journal()
            before, epoch, guard = journal.version, journal.epoch, current_guard.get()
            try:
                result = operation(*arguments)
            except ConflictError:
                if guard and fresh:
                    guard._is_in(self)  # so that it can tell an erasure from another run's write
                raise
            has_written = journal.version != before
            if guard:
                self._follow_journal()
                guard._saw(self, has_written=has_written)
            held_lock = self._home and held_lock_on(self._home, self.name)
            for start in (guard and guard._start, held_lock and held_lock.start):
                if start and start.loaded.get(journal.key) is not journal.epoch:
                    redactions.note(self, start, epoch, has_written)
        except (StaleError, *_REFUSALS) as error:
            self._update_cache()
            if fresh or isinstance(error, ErasedError | LockedError):
                raise
            raise StaleError from None
        except BaseException as error:
            journal.forget()
            self._update_cache()
            name_subject(self.subject, error)
            raise
        self._update_cache()
        if not fresh and journal.version == before:
            raise StaleError
        return result

    def _follow_journal(self) -> None:
        if self._epoch is not self.journal.epoch:
            self.reset()
            self._epoch = self.journal.epoch

    def _update_cache(self) -> None:
        """Tell the cache what this weighs now, and flag it as consistent."""
        self._follow_journal()
        if self._is_cached and (weight := self.weight()) != self._weight:
            cache, key = self.namespace.engine.cache.get(), self.journal.key
            if weight > cache.budget // 4:
                self.free_memory(cache.budget - _OVERHEAD - len(key))
                weight = self.weight()
            cache.put(key, self, weight + _OVERHEAD + len(key))
            self._weight = weight
        self._is_sound = True


def _has_id(cls: type[CachedLog], namespace: Namespace, name: str, last_seen_id: Any) -> bool:
    log = cls.of(namespace, name, cached=False)
    return log.read(log.has_id, last_seen_id)
