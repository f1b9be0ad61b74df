"""One task in storage: a thread in its owner's namespace.

Each save is a checkpoint with its event attached, so the two are stored together or not at all.
A log wakes the task's followers. It holds only numbers, and only a follower creates it.

All of this is sync, so that cancelling a call cannot stop it between two writes.
"""

import zlib
from contextlib import suppress
from typing import Any

from a2a.server.cluster import (
    ConcurrentTaskModificationError,
    StoredTask,
    TaskVersion,
    VersionedEvent,
)
from a2a.server.events import Event
from a2a.types import StreamResponse, Task, TaskState
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.proto_utils import to_stream_response

import statekeep
from statekeep.adapter import Report, Retry, comparable, reporting
from statekeep.plugin import Host, Logs
from statekeep_adapters._ids import as_name
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters.a2a._plain import fill, to_plain
from statekeep_adapters.a2a._summaries import Summary, put_summary

LOG = "saves"
_REPORTS: dict[int, Report] = {
    TaskState.TASK_STATE_INPUT_REQUIRED: "waiting",
    TaskState.TASK_STATE_AUTH_REQUIRED: "waiting",
    TaskState.TASK_STATE_COMPLETED: "finished",
    TaskState.TASK_STATE_FAILED: "failed",
    TaskState.TASK_STATE_REJECTED: "failed",
    TaskState.TASK_STATE_CANCELED: "cancelled",
}
# What a checkpoint holds: `a2a_task`, the `number` of this save, and that of the `first`.
# A task's numbers start at the time, so one that takes a deleted task's id repeats none.
State = dict[str, Any]


class TaskThread:
    def __init__(self, root: statekeep.Keep, owner: str, task_id: str) -> None:
        self.keep = root.namespace(as_name(owner))
        self.owner, self.id, self.name = owner, task_id, as_name(task_id)
        self.key = repr((owner, task_id))

    @property
    def logs(self) -> Logs:
        return Logs(self.keep, "tasks", self.name, watched=True)

    def get(self) -> StoredTask | None:
        if not (saved := self._latest()):
            return None
        return StoredTask(task_in(saved.state, self.id), self._version(saved.state))

    def save(self, task: Task, event: Event | None, version: TaskVersion) -> TaskVersion:
        for _ in Retry():
            latest = self._latest()
            new = self._allowed(task, latest.state if latest else None, version)
            with losing_a_race():
                return self._write(new, new if event is task or event == task else event, latest)
            if not self._latest() and self.keep.checkpointer.history(self.name, limit=1):
                raise statekeep.ConflictError(f"The thread {self.name!r} is not an A2A task.")
        raise AssertionError

    def copy_in(self, task: Task) -> bool:
        """Store a task unless it is here already, and say whether it was written."""
        if latest := self._latest():
            if comparable(to_plain(task_in(latest.state, self.id))) == comparable(to_plain(task)):
                return False
            if not latest.checkpoint.metadata.get("copied"):
                raise statekeep.ConflictError(self.id)
        self._write(task, task, latest, copied=True)
        return True

    def delete(self) -> None:
        if self._latest():
            self.keep.checkpointer.delete_thread(self.name)
            self.logs.delete(LOG)  # it has gone already, but this wakes its followers

    def follow(self, after: int) -> tuple[list[VersionedEvent], int, int]:
        """Return the events since save `after`, the latest save's number, and the log's length.

        The length is 0 if the task has gone. It is read first, so a later save changes it.
        """
        try:
            logs = self.logs
            length = logs.length(LOG) or logs.append(LOG, [after])
        except (statekeep.NotFoundError, statekeep.ErasedError):
            return [], after, 0
        events: list[VersionedEvent] = []
        latest, oldest = 0, None
        for saved in self.keep.checkpointer.lineage(self.name, raw=True):
            if not is_task(state := saved.state) or 0 < after < state["first"]:
                break
            if oldest and state["number"] != oldest["number"] - 1:
                break
            latest, oldest = latest or state["number"], state
            if state["number"] > after and (event := self._event(saved)):
                events.append(VersionedEvent(event, self._version(state)))
            if state["number"] <= max(after + 1, state["first"]):
                return events[::-1], latest, length
        if not oldest:
            return [], after, 0
        # A prune has taken the saves before this one, so the task stands in for their events.
        whole = VersionedEvent(task_in(oldest, self.id), self._version(oldest))
        return [whole, *(e for e in events[::-1] if e.version != whole.version)], latest, length

    def _allowed(self, task: Task, state: State | None, version: TaskVersion) -> Task:
        """Return what to store over `state`, or raise if the caller may not."""
        if not version.is_missing and (not state or number_of(version) < state["first"]):
            raise statekeep.ErasedError(f"Task {self.id!r} was deleted, so nothing was written.")
        is_current = version == (self._version(state) if state else TaskVersion.MISSING)
        if task.status.state != TaskState.TASK_STATE_CANCELED:
            if is_current:
                return task
        elif state and (stored := task_in(state, self.id)).status.state not in TERMINAL_TASK_STATES:
            # A cancel needs no current version, but must not undo the saves that it has missed.
            stored.status.CopyFrom(task.status)
            return task if is_current else stored
        raise ConcurrentTaskModificationError(self.id)

    def _write(
        self, task: Task, event: Event | None, latest: statekeep.SavedState | None, **notes: bool
    ) -> TaskVersion:
        number = latest.state["number"] + 1 if latest else Host.now()
        first = latest.state["first"] if latest else number
        state = {"a2a_task": to_plain(task), "number": number, "first": first}
        # An event that is the task itself would store all of it again at each turn.
        plain = to_plain(to_stream_response(event)) if event and event is not task else {}
        summary = Summary.of(state["a2a_task"])
        is_changed = not latest or summary != Summary.of(latest.state["a2a_task"])
        if latest and is_changed:
            put_summary(self.keep, self.name, self.owner, number, None)
        with reporting(_REPORTS.get(task.status.state)):
            self.keep.checkpointer.save_state(
                self.name,
                state,
                metadata=notes,
                attachments={"event": plain} if event else None,
                if_latest=latest.checkpoint.id if latest else None,
            )
        # The task is stored, so no failure may reach the caller. Readers do without these two.
        with suppress(statekeep.StatekeepError):
            if latest and (logs := self.logs).length(LOG):
                logs.append(LOG, [number])
        with suppress(statekeep.StatekeepError):
            if is_changed:
                put_summary(self.keep, self.name, self.owner, number, summary)
        return self._version(state)

    def _latest(self) -> statekeep.SavedState | None:
        try:
            saved = self.keep.checkpointer.load_checkpoint(self.name, raw=True)
        except statekeep.LimitError:  # a client may ask for any id
            return None
        return saved if saved and is_task(saved.state) else None

    def _event(self, saved: statekeep.SavedState) -> Event | None:
        if not (plain := saved.attachments.get("event")):
            return None if plain is None else task_in(saved.state, self.id)
        event: Event = getattr(fill(StreamResponse(), plain), next(iter(plain)))
        return event

    def _version(self, state: State) -> TaskVersion:
        """With a checksum, so that a handler's copy from before a redaction counts as stale."""
        return TaskVersion(
            state["number"] << 32 | zlib.crc32(Host(self.keep).encode(state, "task"))
        )


def number_of(version: TaskVersion) -> int:
    if not isinstance(value := version._value, int):
        raise TypeError(f"{version!r} is not a version that StatekeepTaskStore gave.")
    return value >> 32


def is_task(state: Any) -> bool:
    return isinstance(state, dict) and state.keys() >= {"a2a_task", "number", "first"}


def task_in(state: State, task_id: str) -> Task:
    """Return the stored task with its thread's id, which a fork has changed."""
    task: Task = fill(Task(), {**state["a2a_task"], "id": task_id})
    return task
