"""What a listing filters and sorts by, copied to each thread's info.

A save that changes a summary blanks it first and writes it afterwards. A listing reads the task
itself where it finds a blank, so a crash or a race can make it slower but never wrong.
"""

from typing import Any, NamedTuple

import statekeep
from statekeep.adapter import Retry, metadata_by_thread
from statekeep_adapters._catalog import as_owner
from statekeep_adapters._runs import losing_a_race

_KEY = "statekeep/a2a"


class Summary(NamedTuple):
    context_id: str
    state: str | int
    #: The status's timestamp, in nanoseconds.
    time: int | None

    @classmethod
    def of(cls, task: dict[str, Any]) -> "Summary":
        status = task.get("status", {})
        at = status.get("timestamp")
        time = None if at is None else at.get("seconds", 0) * 10**9 + at.get("nanos", 0)
        return cls(task.get("context_id", ""), status.get("state", 0), time)


def put_summary(
    keep: statekeep.Keep, name: str, owner: str, number: int, summary: Summary | None
) -> None:
    """Store the summary of save `number`, or a blank before that save. A later one stays."""
    for _ in Retry():
        info = keep.checkpointer.get_thread(name)
        info = info or statekeep.ThreadInfo(thread_id=name, owner=as_owner(owner))
        old_number, old = _noted(name, info.metadata.get(_KEY))
        if (old_number, bool(old)) >= (number, bool(summary)):
            return
        info.metadata[_KEY] = [name, number, *(summary or ())]
        with losing_a_race():
            keep.checkpointer.put_thread(info, if_version=info.version)
            return


def summaries(keep: statekeep.Keep) -> dict[str, Summary | None]:
    """Return each thread's summary by its id, or None if the thread must be read."""
    return {name: _noted(name, noted)[1] for name, noted in metadata_by_thread(keep, _KEY).items()}


def _noted(name: str, noted: Any) -> tuple[int, Summary | None]:
    # A fork may have been given its source's info.
    if not noted or noted[0] != name:
        return 0, None
    return noted[1], Summary(*noted[2:]) if noted[2:] else None
