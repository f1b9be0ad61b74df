"""What the extra `runs` adds, if it is installed."""

from contextlib import suppress
from typing import TYPE_CHECKING

from statekeep import Keep, PluginError
from statekeep.reading import RunStatus
from statekeep_cli._wording import UNCUT, one_line

if TYPE_CHECKING:
    from statekeep_runs import RunEvent, RunInfo, Runs

WITH_A_REASON = "failed", "waiting"


def runs_of(keep: Keep) -> "Runs":
    try:
        from statekeep_runs import Runs  # noqa: PLC0415 (it needs the extra)
    except ImportError as error:
        raise PluginError(
            "Following and cancelling runs needs statekeep[runs]: in statekeep's checkout, "
            f'run pip install ".[runs]". ({error})'
        ) from error
    return Runs(keep)


def latest_run(keep: Keep, thread_id: str) -> "RunInfo | None":
    with suppress(PluginError):
        return next(iter(runs_of(keep).list(thread_id, limit=1, raw=True)), None)
    return None


def explained(keep: Keep, thread_id: str, status: RunStatus | None) -> RunStatus | None:
    """Add the error or the reason that only the run's own record has."""
    if status and status.state in WITH_A_REASON and not status.reason:
        run = latest_run(keep, thread_id)
        if run and run.status == status.state and (why := run.error or run.reason):
            return status.model_copy(update={"reason" if isinstance(why, str) else "detail": why})
    return status


def is_piece(event: "RunEvent") -> bool:
    """Emitted strings are pieces of one text. Anything else takes a line of its own."""
    return event.kind == "data" and isinstance(event.data, str)


def event_text(event: "RunEvent") -> str:
    if event.kind == "data":
        return event.data if is_piece(event) else f"{one_line(event.data, UNCUT)}\n"
    if event.kind == "start":
        about = f": {one_line(event.data, UNCUT)}" if event.data else "."
        return f"Run {event.run_id} started{about}"
    if (reason := event.data.get("reason")) and not isinstance(reason, str):
        reason = one_line(reason, UNCUT)
    return f"{event.data['status'].capitalize()}{f': {reason}' if reason else '.'}"
