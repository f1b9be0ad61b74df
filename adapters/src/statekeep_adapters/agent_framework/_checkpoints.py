"""A workflow's checkpoints are those of the thread that has its name."""

from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from agent_framework import WorkflowCheckpoint, WorkflowCheckpointException

import statekeep
from statekeep.adapter import Report, Retry, reporting
from statekeep_adapters._reading import each_readable
from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.agent_framework._classes import as_listed, register_classes

T = TypeVar("T")


class StatekeepCheckpointStorage(ModelKeepOwner):
    """For `WorkflowBuilder(checkpoint_storage=...)`."""

    def __init__(self, where: Where = None, *, store_excluded: bool | None = None) -> None:
        super().__init__(where, store_excluded=store_excluded)
        self._last_name: str | None = None

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        register_classes(self.keep)
        time = datetime.fromisoformat(checkpoint.timestamp)
        name = checkpoint.workflow_name
        save = partial(
            self._data.checkpointer.save_state,
            name,
            statekeep.Lenient(checkpoint, as_listed, name="checkpoint"),
            checkpoint_id=checkpoint.checkpoint_id,
            parent_id=checkpoint.previous_checkpoint_id,
            # Runs of one workflow share the thread, and each must outlive a prune.
            metadata={"statekeep/keep_branch": True},
            created_at=time if time.tzinfo else time.replace(tzinfo=UTC),
        )
        guard = self._runs.marked(name, [checkpoint.previous_checkpoint_id])
        if checkpoint.previous_checkpoint_id is None and checkpoint.iteration_count:
            # This is no new run, but one whose last save failed.
            guard = self._runs.guard(name)
        with reporting(_status(checkpoint)):
            if guard:
                self._runs.mark(name, checkpoint.checkpoint_id, guard)
                await self._queued(name, guard.call, save)
            else:
                _, guard = await self._queued(name, self._runs.start, name, save)
                self._runs.mark(name, checkpoint.checkpoint_id, guard)
        self._enter(checkpoint)
        self._last_name = name
        return checkpoint.checkpoint_id

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        if not (found := await self._search(self._load, checkpoint_id)):
            raise WorkflowCheckpointException(f"No checkpoint found with ID {checkpoint_id}")
        self._enter(found)
        return found

    async def delete(self, checkpoint_id: str) -> bool:
        return bool(await self._search(self._delete, checkpoint_id))

    async def list_checkpoint_ids(self, *, workflow_name: str) -> list[str]:
        if not workflow_name:
            return []
        self._last_name = workflow_name
        history = await self._data.checkpointer.ahistory(workflow_name)
        return [checkpoint.id for checkpoint in reversed(history)]

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        ids = await self.list_checkpoint_ids(workflow_name=workflow_name)
        return await self._queued(workflow_name, self._load_each, workflow_name, ids) if ids else []

    async def get_latest(self, *, workflow_name: str) -> WorkflowCheckpoint | None:
        """By the framework's rule: the newest, and of several, one that no other follows."""
        if not workflow_name:
            return None
        if found := await self._queued(workflow_name, self._latest, workflow_name):
            self._enter(found)
        return found

    def _enter(self, checkpoint: WorkflowCheckpoint) -> None:
        """Count what the workflow's executors write from here on as part of its run."""
        name = checkpoint.workflow_name
        self._runs.enter(name, self._runs.marked(name, [checkpoint.checkpoint_id]))

    def _latest(self, name: str) -> WorkflowCheckpoint | None:
        register_classes(self.keep)
        retry = Retry()
        while history := self._data.checkpointer.history(name):
            time = max(checkpoint.created_at for checkpoint in history)
            parents = {c.id: c.parent_id for c in history if c.created_at == time}
            latest = max(parents.keys() - parents.values() or parents)
            if (state := self._read(name, latest)) is not None:
                return self._own(name, state)
            retry.after_conflict()
        return None

    def _load(self, name: str, checkpoint_id: str) -> WorkflowCheckpoint | None:
        register_classes(self.keep)
        return self._own(name, self._read(name, checkpoint_id))

    def _delete(self, name: str, checkpoint_id: str) -> bool:
        # Through a guard, or the workflow's other runs would take this for the thread's erasure.
        delete = partial(self._data.checkpointer.delete_checkpoints, name, [checkpoint_id])
        return bool(self._runs.start(name, delete)[0])

    def _read(self, name: str, checkpoint_id: str) -> object:
        read = partial(self._data.checkpointer.load_state, name, checkpoint_id=checkpoint_id)
        state, guard = self._runs.load(name, read)
        if state is not None:
            self._runs.mark(name, checkpoint_id, guard)
        return state

    def _load_each(self, name: str, ids: list[str]) -> list[WorkflowCheckpoint]:
        register_classes(self.keep)
        states = each_readable(
            lambda: [saved.state for saved in self._data.checkpointer.load_checkpoints(name, ids)],
            lambda: ids,
            lambda checkpoint_id: self._load(name, checkpoint_id),
        )
        return [state for state in states if isinstance(state, WorkflowCheckpoint)]

    def _own(self, name: str, state: object) -> WorkflowCheckpoint | None:
        if not isinstance(state, WorkflowCheckpoint):
            return None
        self._last_name = name
        return state

    async def _search(self, look: Callable[[str, str], T], checkpoint_id: str) -> T | None:
        """The first thread's answer. A damaged thread matters only if no other has one."""
        if not checkpoint_id:
            return None
        damage = None
        async for name in self._names():
            try:
                if found := await self._queued(name, look, name, checkpoint_id):
                    return found
            except (statekeep.CorruptDataError, statekeep.NewerDataError) as error:
                damage = error
        if damage:
            raise damage
        return None

    async def _names(self) -> AsyncIterator[str]:
        """Where to look for a checkpoint that is asked for by its id alone, the likeliest first."""
        if self._last_name:
            yield self._last_name
        for name in await self._data.checkpointer.alist_threads():
            yield name


def _status(checkpoint: WorkflowCheckpoint) -> Report:
    if checkpoint.pending_request_info_events:
        return "waiting"
    return "working" if any(checkpoint.messages.values()) else "finished"
