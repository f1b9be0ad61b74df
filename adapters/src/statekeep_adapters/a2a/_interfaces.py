"""The SDK's `VersionedTaskStore` and `TaskEventStream`."""

import asyncio
from collections.abc import AsyncGenerator
from contextvars import ContextVar
from functools import partial

from a2a.server.cluster import (
    StoredTask,
    TaskEventStream,
    TaskVersion,
    VersionedEvent,
    VersionedTaskStore,
)
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.owner_resolver import OwnerResolver, resolve_user_scope
from a2a.server.tasks import TaskStore
from a2a.types import ListTasksRequest, ListTasksResponse, Task
from a2a.utils.errors import TaskNotFoundError

import statekeep
from statekeep.adapter import ErasureGuard
from statekeep_adapters._setup import KeepOwner, Where
from statekeep_adapters.a2a._listing import list_tasks
from statekeep_adapters.a2a._thread import LOG, TaskThread, number_of

# A writer may die between a save and waking the followers, so they also look this often.
_LOOK_SECONDS = 5
# The task and the request of the last run that began in this context, and who began it.
_began: ContextVar[tuple[str, ServerCallContext | None, object]] = ContextVar(
    "statekeep_a2a_run", default=("", None, None)
)


class _ByOwner(KeepOwner):
    def __init__(
        self, where: Where = None, *, owner_resolver: OwnerResolver = resolve_user_scope
    ) -> None:
        super().__init__(where)
        self.owner_resolver = owner_resolver

    def _thread(self, task_id: str, context: ServerCallContext) -> TaskThread:
        return TaskThread(self.keep, self.owner_resolver(context), task_id)


class StatekeepTaskStore(_ByOwner, VersionedTaskStore):
    """For `DefaultRequestHandler(task_store=...)`. Each owner's tasks are in a namespace."""

    async def save(
        self,
        task: Task,
        *,
        event: Event | None = None,
        prev: Task | None = None,
        prev_version: TaskVersion,
        context: ServerCallContext,
    ) -> TaskVersion:
        thread = self._thread(task.id, context)
        # Once there is a version, it shows by itself whether the task has been erased.
        guard = self._runs.guard(thread.key) if prev_version.is_missing else ErasureGuard()
        try:
            write = partial(guard.call, thread.save, task, event, prev_version)
            return await self._queued(thread.key, write)
        except statekeep.ErasedError as error:
            # After `ConcurrentTaskModificationError`, a handler would create the task again.
            raise TaskNotFoundError from error

    async def get(self, task_id: str, context: ServerCallContext) -> StoredTask | None:
        thread, (key, request, caller) = self._thread(task_id, context), _began.get()
        # A handler's background work reads again after a failure. That is still the same run.
        if key == thread.key and request is context and caller is not asyncio.current_task():
            return await self._queued(thread.key, thread.get)
        _began.set((thread.key, context, asyncio.current_task()))
        return await self._begin_run(thread.key, thread.get)

    async def list(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        return await self.keep.arun(list_tasks, self.keep, self.owner_resolver(context), params)

    async def delete(self, task_id: str, context: ServerCallContext) -> None:
        thread = self._thread(task_id, context)
        await self._queued(thread.key, thread.delete)
        self._runs.forget(thread.key)

    async def copy_from(
        self, source: TaskStore | VersionedTaskStore, context: ServerCallContext
    ) -> int:
        """Copy the tasks of the owner that `context` names. Return how many were written.

        Calling it again copies only what has changed. Tasks that have been saved here since, and
        differ, are left alone, and raise `ConflictError` once the rest are copied.
        """
        request, copied, diverged = ListTasksRequest(include_artifacts=True), 0, []
        while True:
            page = await source.list(request, context)
            for task in page.tasks:
                thread = self._thread(task.id, context)
                try:
                    copy = partial(ErasureGuard().call, thread.copy_in, task)
                    copied += await self._queued(thread.key, copy)
                except statekeep.ConflictError:
                    diverged.append(repr(task.id))
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
        if diverged:
            raise statekeep.ConflictError(
                f"Tasks that differ here were left alone ({len(diverged)} in all): "
                f"{', '.join(diverged[:5])}. The others are copied."
            )
        return copied


class StatekeepEventStream(_ByOwner, TaskEventStream):
    """For `DefaultRequestHandler(event_stream=...)`, with the task store's place and resolver."""

    async def publish(
        self, task_id: str, event: VersionedEvent, context: ServerCallContext | None = None
    ) -> None:
        """Do nothing: the task store has stored the event with its save."""

    async def subscribe(
        self, task_id: str, *, after: TaskVersion, context: ServerCallContext | None = None
    ) -> AsyncGenerator[VersionedEvent, None]:
        """Yield the owner's task's events since `after`, for as long as the task exists."""
        thread, number = self._thread(task_id, context or ServerCallContext()), number_of(after)
        while True:
            events, number, length = await self._queued(thread.key, thread.follow, number)
            for event in events:
                yield event
            if not length:
                return
            await thread.logs.await_past(LOG, length, _LOOK_SECONDS)

    async def destroy(self, task_id: str, context: ServerCallContext | None = None) -> None:
        """Do nothing: a follower may still be reading, and the events go with their task."""
