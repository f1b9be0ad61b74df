"""What a thread's page asks for again and again: its run's new events, and whether it changed."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from flask import g

from statekeep import CorruptDataError, Keep, NotFoundError
from statekeep.adapter import get_status
from statekeep_cli import _runs
from statekeep_cli._inspector.links import given

if TYPE_CHECKING:
    from statekeep_runs import RunEvent

# A request holds one of the server's few threads, so it waits only so long for an event.
_WAIT_SECONDS = 3.0
_GATHER_SECONDS = 0.1


def live() -> dict[str, Any]:
    """The answer's `after` is empty once there is no run to follow."""
    thread_id, after = given("thread"), given("after")
    events: list[RunEvent] = []
    if after or _has_live_run(g.keep, thread_id):
        try:
            events = asyncio.run(_next_events(g.keep, thread_id, after))
        except NotFoundError:  # they have expired, or their thread has gone
            after = ""
    if events:
        after = "" if events[-1].kind == "end" else events[-1].cursor
    return {
        "events": [
            {"kind": e.kind, "text": _runs.event_text(e), "is_piece": _runs.is_piece(e)}
            for e in events
        ],
        "after": after,
        "version": version(g.keep, thread_id, given("track")),
    }


def version(keep: Keep, thread_id: str, track: str) -> str:
    """It changes with the thread's messages, checkpoints and status, and reads no state."""
    latest = keep.view(thread_id, track or None).latest()
    last = keep.conversation(thread_id).entries(last=1, raw=True)
    return ascii(
        [latest and latest.id, [each.id for each in last], recorded_status(keep, thread_id)]
    )


def recorded_status(keep: Keep, thread_id: str) -> str | None:
    with suppress(CorruptDataError):  # of the catalog, which is no fault of the thread
        return get_status(keep, thread_id)
    return None


def _has_live_run(keep: Keep, thread_id: str) -> bool:
    run = (
        _runs.latest_run(keep, thread_id) if recorded_status(keep, thread_id) == "running" else None
    )
    return run is not None and run.status == "running"


async def _next_events(keep: Keep, thread_id: str, after: str) -> "list[RunEvent]":
    events: list[RunEvent] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(_WAIT_SECONDS) as limit:
            async for event in _runs.runs_of(keep).afollow(thread_id, after or None, raw=True):
                if not events:
                    limit.reschedule(asyncio.get_running_loop().time() + _GATHER_SECONDS)
                events.append(event)
    return events


PAGES = {"/live": live}
