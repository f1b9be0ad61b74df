"""The records and the error that callers get."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from statekeep import StatekeepError

Status = Literal["running", "finished", "waiting", "failed", "cancelled", "crashed"]


class RunCancelledError(StatekeepError):
    """The run was stopped by `cancel`, or by a later run with `if_running="cancel"`."""

    def __init__(self, message: str = "The run was cancelled.") -> None:
        super().__init__(message)


class RunEvent(BaseModel):
    """One event of a run."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    #: Give this to `follow(after=)` to go on from here. It can be the id of a server-sent event.
    cursor: str
    run_id: str
    kind: Literal["start", "data", "end"]
    #: The run's metadata, a value that it emitted, or its `{"status": ..., "reason": ...}`.
    data: Any


class RunInfo(BaseModel):
    """What is known of a run without its events."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    status: Status
    started_at: datetime
    ended_at: datetime | None
    #: The class and message of the error that left its block.
    error: str | None
    #: What it gave to `pause`.
    reason: Any
    metadata: dict[Any, Any]
