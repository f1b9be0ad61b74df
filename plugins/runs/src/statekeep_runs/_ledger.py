"""What is stored of a thread's runs, and finding out that one has crashed.

One row, the ledger, has the newest run and the runs that wait. So starting, cancelling and ending
are each one conditional write, and cannot cross. Earlier runs are in a ring of rows.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

from statekeep import BackendError, ConflictError, ErasedError, Keep, LockedError, NotFoundError
from statekeep.adapter import Retry, is_lost_race
from statekeep.plugin import Host, Lease, Logs, Owner, Row, Rows
from statekeep_runs._records import Status
from statekeep_runs._steps import Wait

T = TypeVar("T")

MOST_RECORDS = 100
#: How often to look for a change that nobody will announce.
POLL_SECONDS = 0.25
#: How often to look for a change whose announcement may have been lost.
RECHECK_SECONDS = 5.0
_RECORD_SECONDS = 90 * 24 * 3600
# Cancels of runs that have not been seen yet.
_MOST_UNKNOWN = 50
# The row of the ledger, and the log that grows whenever a waiter should read it again.
_LEDGER, _CHANGES = "ledger", "changes"
_CHANGES_SECONDS, _MOST_CHANGES = 3600, 1000


class _Stored(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class Record(_Stored):
    """A run that has started. Users' values stay encoded, so cancelling needs no user's class."""

    id: str
    #: Counts the thread's runs from 0.
    number: int
    #: The holder of the lease that it runs under.
    holder: str
    keep_events: float
    metadata: bytes
    started: int
    ended: int | None = None
    status: Status = "running"
    error: str | None = None
    reason: bytes | None = None


class State(_Stored):
    last: Record | None = None
    #: The ids of the runs that wait, in order of arrival, each with the time when its place lapses.
    queue: dict[str, int] = {}
    #: The ids of the runs that were told to stop, which need not have started.
    cancelled: list[str] = []

    @property
    def running(self) -> Record | None:
        return self.last if self.last and self.last.status == "running" else None

    @property
    def ids(self) -> list[str]:
        """The run that is running, and then those that wait."""
        return [*([self.running.id] if self.running else []), *self.queue]

    def cancel(self, ids: list[str]) -> None:
        every, known = list(dict.fromkeys(self.cancelled + ids)), set(self.ids)
        self.cancelled = [each for each in every if each in known or each in every[-_MOST_UNKNOWN:]]

    def forget(self, run_id: str) -> None:
        self.queue.pop(run_id, None)
        self.cancelled = [each for each in self.cancelled if each != run_id]


class Ledger:
    """One thread's runs. It stays with the thread that it first saw, even if the id is reused."""

    def __init__(self, keep: Keep, thread_id: str) -> None:
        self.keep = keep
        self.thread_id = thread_id
        self.host = Host(keep)
        self.rows = Rows(keep, "runs", thread_id)
        #: Each run's events are a log named by its id.
        self.logs = Logs(keep, "runevents", thread_id, watched=True)
        self._owner: Owner | None = None

    def join(self) -> None:
        """Get ready to write for a thread that may have no data yet."""
        self._pin(self._owner or self.host.owner(self.thread_id, must_exist=False))

    def peek(self) -> State:
        """Return the ledger as it is stored."""
        return self._read()[0]

    def read(self) -> State:
        """Return the ledger. If its run has lost the lock, first record that as a crash."""
        state = self.peek()
        if (run := state.running) is None:
            return state
        lease = self.host.lease(self.thread_id)
        is_its_own = lease is not None and lease.holder == run.holder
        if lease and is_its_own and lease.is_live:
            return state
        try:
            # Taking the lock fences a run that is only frozen, so that "crashed" is final.
            if is_its_own:
                self.host.outside_locks(self._take_and_release_lock)
            self.record_crash(run)
        except (LockedError, ErasedError):
            pass  # it has renewed its lease after all, or someone else has come first
        except BackendError as error:
            if error.retryable:
                raise
            run.status = "crashed"  # this caller may only read
            return state
        return self.peek()

    def lease_of(self, run: Record) -> Lease | None:
        """Return the run's lease, if it still holds the lock."""
        lease = self.host.lease(self.thread_id)
        return lease if lease and lease.holder == run.holder and lease.is_live else None

    def pause_for(self, run: Record | None) -> float:
        """Return the seconds until this run could be found to have crashed."""
        lease = run and self.lease_of(run)
        return max(POLL_SECONDS, (lease.until - Host.now()) / 1e6 if lease else 0)

    def change(self, edit: Callable[[State], T]) -> T:
        """Store what `edit` does to the ledger, and return its result. It may be called again."""
        for _ in Retry():
            state, version = self._read()
            before = state.model_dump()
            result = edit(state)
            if (after := state.model_dump()) == before:
                break
            row = Row(after, expires=0 if state.running else _expiry(state.last))
            self.join()
            with _unless_raced():
                self.rows.put_row(_LEDGER, row, version)
                break
        return result

    def change_unlocked(self, edit: Callable[[State], T]) -> T:
        """`change`, for a caller that is not the lock's holder."""
        return self.host.outside_locks(lambda: self.change(edit))

    def archive(self, run: Record) -> None:
        self.rows.put_row(_slot(run.number), Row(run.model_dump(), expires=_expiry(run)))

    def records(self, last: Record, numbers: range) -> list[Record]:
        """Return those of these runs that are still known. `last` is the newest there is."""
        rows = self.rows.get_many(_slot(number) for number in numbers if number < last.number)
        found = {row.value["number"]: Record(**row.value) for row in rows.values()}
        found[last.number] = last
        return [found[n] for n in numbers if n in found and n > last.number - MOST_RECORDS]

    def find(self, state: State, number: int, run_id: str | None = None) -> Record:
        found = self.records(state.last, range(number, number + 1)) if state.last else []
        if not found or run_id not in (None, found[0].id):
            raise self.events_gone()
        return found[0]

    def events_gone(self) -> NotFoundError:
        return NotFoundError(
            f"The thread {self.thread_id!r} has no such events: they have expired, or the thread "
            "was deleted. Load the thread, and follow it with no cursor."
        )

    def record_crash(self, run: Record) -> None:
        def edit(state: State) -> Record | None:
            if (found := state.running) and found.id == run.id:
                found.status, found.ended = "crashed", Host.now()
                return found
            return None

        if crashed := self.change_unlocked(edit):
            self.end_events(crashed)
            self.announce()

    def end_events(self, run: Record) -> None:
        """Add the end event of a run that has ended, once. The run can then add no more."""
        for _ in Retry():
            length = self.logs.length(run.id)
            last = self.logs.read(run.id, length - 1) if length else []
            if not last or last[-1][0] == "end":
                return
            with _unless_raced():
                self._append(run.id, end_event(run), run.keep_events, length)
                return

    def next_change(self) -> Wait:
        """Return a wait for the next announcement. Get it before you read the ledger."""
        return Wait(self.logs, _CHANGES, self.logs.length(_CHANGES), RECHECK_SECONDS)

    def announce(self) -> None:
        """Wake whoever waits for the ledger to change. If this fails, they only learn later."""
        with suppress(BackendError, ConflictError):
            if self._append(_CHANGES, None, _CHANGES_SECONDS, None) > _MOST_CHANGES:
                self.host.outside_locks(self.logs.delete, _CHANGES)

    def _append(self, name: str, value: object, ttl: float, length: int | None) -> int:
        return self.host.outside_locks(
            lambda: self.logs.append(name, [value], ttl=ttl, if_length=length)
        )

    def _read(self) -> tuple[State, str | None]:
        row = self.rows.get(_LEDGER)
        if row is None:
            return State(), None
        if row.owner and not self._owner:
            self._pin(row.owner)
        state, now = State(**row.value), Host.now()
        state.queue = {run_id: until for run_id, until in state.queue.items() if until > now}
        return state, row.version

    def _pin(self, owner: Owner) -> None:
        self._owner = owner
        self.rows.pinned(owner)
        self.logs.pinned(owner)

    def _take_and_release_lock(self) -> None:
        with self.keep.lock(self.thread_id):
            pass


def end_event(run: Record) -> list[object]:
    return ["end", run.reason, run.status]


@contextmanager
def _unless_raced() -> Iterator[None]:
    try:
        yield
    except ConflictError as error:
        if not is_lost_race(error):
            raise


def _slot(number: int) -> str:
    return str(number % MOST_RECORDS)


def _expiry(run: Record | None) -> int:
    return Host.expiry(max(_RECORD_SECONDS, run.keep_events if run else 0))
