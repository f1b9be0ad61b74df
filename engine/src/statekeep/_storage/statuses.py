"""How a thread's status changes: by an adapter's report, or as a run begins and ends."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal

from statekeep._storage.thread_records import ThreadRecord

#: What a write shows of its run. See `statekeep.adapter.reporting`.
Report = Literal["working", "finished", "waiting", "failed", "cancelled"] | None

#: Gives the report that the caller's writes to a log carry. It is called under the log's lock.
current_report: ContextVar[Callable[[], Report] | None] = ContextVar(
    "statekeep_report", default=None
)


class Reporting:
    """Sets `current_report` in its block. A generator would cost each write five more calls."""

    __slots__ = "_report", "_token"

    def __init__(self, report: Callable[[], Report]) -> None:
        self._report = report

    def __enter__(self) -> None:
        self._token = current_report.set(self._report)

    def __exit__(self, *_: object) -> None:
        current_report.reset(self._token)


def with_report(
    record: ThreadRecord, report: str | None, holder: str | None, *, is_rapid: bool = False
) -> ThreadRecord:
    """Apply the report of a writer that has the lock as `holder`, if it has it.

    "working" ends the last run's status. It leaves "finished" if the record already shows the new
    run, or if runs follow each other rapidly: each would otherwise change the record twice.
    """
    lease = record.lease
    if record.run and not (
        lease and lease.holder == record.run and (lease.is_live or holder == record.run)
    ):
        record = record._replace(status=None, run="")  # it goes on from a run that crashed
    if report == "working":
        report = "finished" if record.status == "finished" and (is_rapid or record.run) else None
    return record if report == record.status else record._replace(status=report)


def with_run_status(record: ThreadRecord, status: str | None) -> ThreadRecord:
    """Begin a run with "running", or end it with any other status."""
    if status == "running":
        holder = (record.lease and record.lease.holder) or "-"
        return with_report(record, "working", None, is_rapid=True)._replace(run=holder)
    if status == "finished" and record.run and record.status in ("waiting", "failed"):
        status = record.status
    return record._replace(status=status, run="")
