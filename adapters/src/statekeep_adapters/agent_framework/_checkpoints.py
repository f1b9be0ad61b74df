"""A workflow's checkpoints are those of the thread that has its name."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

from agent_framework import WorkflowCheckpoint, WorkflowCheckpointException

from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner, lenient
from statekeep_adapters.agent_framework._classes import register_classes


class StatekeepCheckpointStorage(ModelKeepOwner):
    """For `WorkflowBuilder(checkpoint_storage=...)`."""

    def __init__(self, where: Where = None) -> None:
        super().__init__(where)
        self._last_name: str | None = None

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        register_classes(self.keep)
        time = datetime.fromisoformat(checkpoint.timestamp)
        await self.keep.checkpointer.asave_state(
            checkpoint.workflow_name,
            lenient(checkpoint),
            checkpoint_id=checkpoint.checkpoint_id,
            parent_id=checkpoint.previous_checkpoint_id,
            created_at=time if time.tzinfo else time.replace(tzinfo=UTC),
        )
        self._last_name = checkpoint.workflow_name
        return checkpoint.checkpoint_id

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        async for name in self._names():
            if checkpoint := await self._load(name, checkpoint_id):
                return checkpoint
        raise WorkflowCheckpointException(f"No checkpoint found with ID {checkpoint_id}")

    async def delete(self, checkpoint_id: str) -> bool:
        async for name in self._names():
            if await self.keep.checkpointer.adelete_checkpoints(name, [checkpoint_id]):
                return True
        return False

    async def list_checkpoint_ids(self, *, workflow_name: str) -> list[str]:
        self._last_name = workflow_name
        history = await self.keep.checkpointer.ahistory(workflow_name)
        return [checkpoint.id for checkpoint in reversed(history)]

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        ids = await self.list_checkpoint_ids(workflow_name=workflow_name)
        register_classes(self.keep)
        return [
            saved.state
            for saved in await self.keep.checkpointer.aload_checkpoints(workflow_name, ids)
        ]

    async def get_latest(self, *, workflow_name: str) -> WorkflowCheckpoint | None:
        """By the framework's rule: the newest, and of several, one that no other follows."""
        while history := await self.keep.checkpointer.ahistory(workflow_name):
            time = max(checkpoint.created_at for checkpoint in history)
            parents = {c.id: c.parent_id for c in history if c.created_at == time}
            latest = max(parents.keys() - parents.values() or parents)
            if checkpoint := await self._load(workflow_name, latest):
                return checkpoint
        return None

    async def _load(self, name: str, checkpoint_id: str) -> WorkflowCheckpoint | None:
        register_classes(self.keep)
        checkpoint: WorkflowCheckpoint | None = await self.keep.checkpointer.aload_state(
            name, checkpoint_id=checkpoint_id
        )
        if checkpoint:
            self._last_name = name
        return checkpoint

    async def _names(self) -> AsyncIterator[str]:
        """Where to look for a checkpoint that is asked for by its id alone, the likeliest first."""
        if self._last_name:
            yield self._last_name
        for name in await self.keep.checkpointer.alist_threads():
            yield name
