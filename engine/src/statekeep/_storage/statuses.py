"""How a thread's status changes: by an adapter's report, or as a run begins and ends.

A run that is under way leaves "finished" as it is. Otherwise every turn would change the thread's
record twice.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal

from statekeep._storage.thread_records import ThreadRecord

#: What a write shows of its run. See `statekeep.adapter.reporting`.
Report = Literal["working", "started", "finished", "waiting", "failed", "cancelled"] | None

#: Gives the report that the caller's writes to a log carry. It is called under the log's lock.
current_report: ContextVar[Callable[[], Report] | None] = ContextVar(
    "statekeep_report", default=None
)


def with_report(record: ThreadRecord, report: str | None, holder: str | None) -> ThreadRecord:
    """Apply the report of a writer that has the lock as `holder`, if it has it."""
    lease = record.lease
    if record.run and not (
        lease and lease.holder == record.run and (lease.is_live or holder == record.run)
    ):
        record = record._replace(status=None, run="")  # it goes on from a run that crashed
    if report in ("working", "started"):
        report = record.status if record.status == "finished" else None
    return record if report == record.status else record._replace(status=report)


def with_run_status(record: ThreadRecord, status: str | None) -> ThreadRecord:
    """Begin a run with "running", or end it with any other status."""
    if status == "running":
        holder = (record.lease and record.lease.holder) or "-"
        return with_report(record, "working", None)._replace(run=holder)
    if status == "finished" and record.run and record.status in ("waiting", "failed"):
        status = record.status
    return record._replace(status=status, run="")
