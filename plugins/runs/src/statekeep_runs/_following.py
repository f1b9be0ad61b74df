"""Reading a thread's events from a cursor, and waiting for more."""

import re
import threading
import weakref
from collections.abc import Generator, Iterator
from typing import Any

from statekeep import BackendError, ConfigError
from statekeep.plugin import Host
from statekeep_runs._ledger import POLL_SECONDS, Ledger, Record, end_event
from statekeep_runs._records import RunEvent
from statekeep_runs._steps import Wait

# A run's id, its number, and a position in its log.
_CURSOR = re.compile(r"([0-9a-f]{32})\.([0-9]{1,15})\.([0-9]{1,15})")
_PAGE = 500


class _CrashCheck:
    """Lets all of a Keep's followers of one run share one look at its lease."""

    def __init__(self) -> None:
        self._looking = threading.Lock()
        self._due = 0
        #: The run's end event, if this Keep is not allowed to store it.
        self.unstored_end: list[Any] | None = None

    def run_if_due(self, ledger: Ledger, run: Record) -> float:
        """Give the run its end event if it cannot. Return the seconds until the next check."""
        with self._looking:
            if Host.now() >= self._due:
                if lease := ledger.lease_of(run):
                    self._due = lease.until
                else:
                    run = ledger.find(ledger.read(), run.number, run.id)
                    if run.status != "running":
                        self._end(ledger, run)
                    self._due = Host.now() + int(POLL_SECONDS * 1e6)
            return max(0.01, (self._due - Host.now()) / 1e6)

    def _end(self, ledger: Ledger, run: Record) -> None:
        try:
            ledger.end_events(run)
        except BackendError as error:
            if error.retryable:
                raise
            self.unstored_end = end_event(run)


class _CrashChecks(weakref.WeakValueDictionary[str, _CrashCheck]):
    pass


def follow(
    ledger: Ledger, after: str | None, across_runs: bool, raw: bool
) -> Iterator[list[RunEvent] | Wait]:
    if after is None:
        run = ledger.read().last
        if run and ledger.logs.length(run.id):
            yield from _events(ledger, run, 0, raw)
    else:
        if not (isinstance(after, str) and (cursor := _CURSOR.fullmatch(after))):
            raise ConfigError(f"after must be the cursor of an event, or None, not {after!r:.80}.")
        run, position = ledger.find(ledger.read(), int(cursor[2]), cursor[1]), int(cursor[3])
        if not (seen := ledger.logs.read(run.id, position, 1)):
            raise ledger.events_gone()
        if seen[0][0] != "end":
            yield from _events(ledger, run, position + 1, raw)
    while across_runs:
        run = yield from _run_after(ledger, run)
        yield from _events(ledger, run, 0, raw)


def _run_after(ledger: Ledger, run: Record | None) -> Generator[Wait, None, Record]:
    number = run.number + 1 if run else 0
    while True:
        change, state = ledger.next_change(), ledger.peek()
        if run:
            ledger.find(state, run.number, run.id)  # a new thread with this id may be another's
        if state.last and state.last.number >= number:
            return ledger.find(state, number)
        yield change


def _events(
    ledger: Ledger, run: Record, position: int, raw: bool
) -> Iterator[list[RunEvent] | Wait]:
    checks = ledger.host.shared(_CrashChecks)
    check = checks.setdefault(ledger.rows.store_key(run.id), _CrashCheck())
    while True:
        unstored_end = check.unstored_end
        records = ledger.logs.read(run.id, position, _PAGE)
        if unstored_end and not records:
            # With the last stored position, since only that can be resumed from.
            yield [_event(ledger.host, run, position - 1, unstored_end, raw)]
            return
        yield [
            _event(ledger.host, run, at, record, raw)
            for at, record in enumerate(records, position)
            if record[0] != "alive"
        ]
        if records and records[-1][0] == "end":
            return
        length = position = position + len(records)
        while length == position and len(records) < _PAGE and not check.unstored_end:
            yield (wait := Wait(ledger.logs, run.id, position, check.run_if_due(ledger, run)))
            if not (length := wait.length):
                raise ledger.events_gone()


def _event(host: Host, run: Record, at: int, record: list[Any], raw: bool) -> RunEvent:
    data = record[1] and host.decode(record[1], "an event of a run", raw=raw)
    if record[0] == "end":
        data = {"status": record[2], "reason": data}
    return RunEvent(cursor=f"{run.id}.{run.number}.{at}", run_id=run.id, kind=record[0], data=data)
