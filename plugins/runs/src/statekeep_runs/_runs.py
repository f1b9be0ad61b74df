"""`Runs`: starting, following, cancelling and listing."""

import builtins
import math
import re
import time
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from datetime import timedelta
from typing import Any, Literal

from statekeep import ConfigError, ErasedError, Keep, LockedError
from statekeep.adapter import WrongTypeError, check_counts
from statekeep.plugin import Host, twin
from statekeep_runs._following import follow
from statekeep_runs._ledger import MOST_RECORDS, POLL_SECONDS, Ledger, Record, State
from statekeep_runs._records import RunEvent, RunInfo
from statekeep_runs._run import Run, Settings
from statekeep_runs._steps import Wait, adrive, drive
from statekeep_runs._stopping import pass_on_cancel

_Duration = float | timedelta
_RUN_ID = re.compile(r"[0-9a-f]{32}")
_LONGEST_SECONDS = timedelta(days=36_500).total_seconds()


class Runs:
    """The runs on a Keep's threads. It holds nothing itself, so make one wherever you need it."""

    def __init__(self, keep: Keep) -> None:
        if not isinstance(keep, Keep):
            raise WrongTypeError(f"Runs takes a Keep, not {type(keep).__name__}.")
        self.keep = keep
        self._host = Host(keep)

    def start(
        self,
        thread_id: str,
        if_running: Literal["reject", "wait", "cancel"] = "reject",
        ttl: _Duration = 30,
        keep_events: _Duration = 3600,
        metadata: Mapping[str, Any] | None = None,
        *,
        wait: _Duration | None = None,
    ) -> Run:
        """Return a run, which holds the thread's lock for its `with` or `async with` block.

        If the thread is busy, "reject" raises `LockedError`, "wait" queues, and "cancel" first
        stops every run ahead of it. `wait` limits the time in the queue. A dead worker's run is
        "crashed" after `ttl`, and a run's events last for `keep_events` after its end.
        """
        if if_running not in ("reject", "wait", "cancel"):
            raise ConfigError(f'if_running is "reject", "wait" or "cancel", not {if_running!r}.')
        if if_running == "reject" and wait is not None:
            raise ConfigError('wait needs if_running="wait" or "cancel".')
        if not isinstance(metadata, Mapping | None):
            raise WrongTypeError(f"metadata must be a dict, not {type(metadata).__name__}.")
        settings = Settings(
            if_running,
            _seconds(ttl, "ttl"),
            _seconds(keep_events, "keep_events"),
            self._host.encode(dict(metadata or {}), "metadata"),
            0 if if_running == "reject" else _limit(wait),
        )
        return Run(self._ledger(thread_id), settings)

    def follow(
        self,
        thread_id: str,
        after: str | None = None,
        across_runs: bool = False,
        *,
        raw: bool = False,
    ) -> Generator[RunEvent, None, None]:
        """Yield the newest run's events, or those after a cursor, until that run's end event.

        With no run, or one whose events have expired, it yields nothing. With `across_runs` it
        waits for each later run, and never stops. `raw` gives plain data in place of classes.

        Raises:
            NotFoundError: The next events have expired, or the thread has been deleted.
            ConfigError: `after` is not a cursor.
        """
        for events in drive(follow(self._ledger(thread_id), after, across_runs, raw)):
            yield from events

    async def afollow(
        self,
        thread_id: str,
        after: str | None = None,
        across_runs: bool = False,
        *,
        raw: bool = False,
    ) -> AsyncGenerator[RunEvent, None]:
        """The async form of `follow`. It holds no worker while it waits."""
        steps = follow(self._ledger(thread_id), after, across_runs, raw)
        async for events in adrive(self._host.workers, steps):
            for event in events:
                yield event

    def cancel(self, thread_id: str, run_id: str | None = None, wait: _Duration | None = 0) -> bool:
        """Stop a run, in any process, and return whether there was one to stop.

        Without `run_id`, that is the running one, or else the next to start. A run that is
        named before it has started will never start. With `wait`, this returns only once the run
        has ended and released its lock. None waits without a limit.

        Raises:
            LockedError: The run has not ended within `wait`. It is still cancelled.
        """
        [found] = drive(self._cancelling(thread_id, run_id, wait))
        return found

    async def acancel(
        self, thread_id: str, run_id: str | None = None, wait: _Duration | None = 0
    ) -> bool:
        """The async form of `cancel`. It holds no worker while it waits."""
        steps = self._cancelling(thread_id, run_id, wait)
        [found] = [each async for each in adrive(self._host.workers, steps)]
        return found

    def list(self, thread_id: str, limit: int = 20, *, raw: bool = False) -> builtins.list[RunInfo]:
        """Return a thread's runs, newest first. The last 100 are kept, each for 90 days."""
        check_counts(limit=limit)
        ledger = self._ledger(thread_id)
        if (last := ledger.read().last) is None:
            return []
        numbers = range(last.number, -1, -1)[:MOST_RECORDS][:limit]
        return [self._info(record, raw) for record in ledger.records(last, numbers)]

    alist = twin(list)

    def _ledger(self, thread_id: str) -> Ledger:
        if not isinstance(thread_id, str):
            raise WrongTypeError(f"A thread id must be a str, not {type(thread_id).__name__}.")
        return Ledger(self.keep, thread_id)

    def _cancelling(
        self, thread_id: str, run_id: str | None, wait: _Duration | None
    ) -> Iterator[bool | Wait]:
        ledger, seconds = self._ledger(thread_id), _limit(wait)
        if not isinstance(run_id, str | None):
            raise WrongTypeError(f"run_id must be a str, not {type(run_id).__name__}.")
        deadline = time.monotonic() + seconds

        def cancel(state: State) -> str | None:
            chosen = next(iter(state.ids), "") if run_id is None else run_id
            if _RUN_ID.fullmatch(chosen):
                state.cancel([chosen])
            return chosen if chosen in state.ids else None

        # A late cancel must not bring an erased user back by leaving a note for its run.
        is_erased = ledger.read() == State() and self._host.is_erased()
        try:
            found = None if is_erased else ledger.change_unlocked(cancel)
        except ErasedError:
            found = None
        if found:
            pass_on_cancel(ledger, [found])
        while found and seconds:
            change, state = ledger.next_change(), ledger.read()
            run = state.last if state.last and state.last.id == found else None
            if found not in state.ids and not (run and ledger.lease_of(run)):
                break
            if (left := deadline - time.monotonic()) <= 0:
                raise LockedError(
                    f"The run on thread {thread_id!r} is cancelled, but has not ended after "
                    f"{seconds:g} s. A sync run stops only at its next emit."
                )
            pause = ledger.pause_for(run) if state.running else POLL_SECONDS
            change.timeout = min(left, pause, change.timeout)
            yield change
        yield found is not None

    def _info(self, record: Record, raw: bool) -> RunInfo:
        what = f"the run {record.id}"
        return RunInfo(
            id=record.id,
            status=record.status,
            started_at=Host.to_datetime(record.started),
            ended_at=Host.to_datetime(record.ended) if record.ended else None,
            error=record.error,
            reason=record.reason and self._host.decode(record.reason, what, raw=raw),
            metadata=self._host.decode(record.metadata, what, raw=raw),
        )


def _seconds(length: _Duration, what: str, least: float = 0.001) -> float:
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise WrongTypeError(f"{what} must be seconds or a timedelta, not {type(length).__name__}.")
    if not least <= seconds <= _LONGEST_SECONDS:
        raise ConfigError(f"{what} must be between {least} s and 100 years, not {length!r}.")
    return seconds


def _limit(wait: _Duration | None) -> float:
    return math.inf if wait is None else _seconds(wait, "wait", 0)
