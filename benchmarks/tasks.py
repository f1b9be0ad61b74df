"""A2A: saving short tasks and one that streams, then getting and listing them."""

import asyncio
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from a2a.server.cluster import TaskVersion, VersionedDatabaseTaskStore, VersionedTaskStore
from a2a.server.context import ServerCallContext
from a2a.types import (
    Artifact,
    ListTasksRequest,
    Message,
    Part,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
)
from sqlalchemy import event
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from benchmarks.measuring import Figures, atypical, expect, local_uri, texts
from statekeep_adapters.a2a import StatekeepTaskStore
from support.postgres import postgres_server

_TIMED, _PIECES = 100, 200
_CALLER = ServerCallContext()


class _Run:
    """One task, saved with the events that a request handler gives."""

    def __init__(self, store: VersionedTaskStore, number: int, question: str) -> None:
        asked = Message(message_id="m", role="ROLE_USER", parts=[Part(text=question)])
        self.task = Task(id=f"task-{number}", context_id=f"chat-{number // 5}", history=[asked])
        self._store, self._number, self._version = store, number, TaskVersion.MISSING

    async def become(self, state: Any) -> None:
        self.task.status.state = state
        self.task.status.timestamp.FromSeconds(self._number)
        update = TaskStatusUpdateEvent(task_id=self.task.id, status=self.task.status)
        await self._save(self.task if self._version.is_missing else update)

    async def write(self, text: str) -> None:
        if not self.task.artifacts:
            self.task.artifacts.add(artifact_id="reply")
        self.task.artifacts[0].parts.add(text=text)
        piece = Artifact(artifact_id="reply", parts=[Part(text=text)])
        await self._save(TaskArtifactUpdateEvent(task_id=self.task.id, artifact=piece))

    async def _save(self, update: Any) -> None:
        self._version = await self._store.save(
            self.task, event=update, prev=None, prev_version=self._version, context=_CALLER
        )


async def _use(store: VersionedTaskStore, filler: VersionedTaskStore, count: int) -> Figures:
    """`filler` stores the tasks that are not timed, in the same place. It need not sync."""
    runs = [
        _Run(filler if number < count - _TIMED else store, number, text)
        for number, text in enumerate(texts(count, 300))
    ]
    for run in runs[:-_TIMED]:
        await run.become("TASK_STATE_COMPLETED")
    await store.get(runs[0].task.id, _CALLER)  # connects
    timed, replies = runs[-_TIMED:], texts(_TIMED, 1000, seed=1)
    began = time.perf_counter()
    for run, reply in zip(timed, replies, strict=True):
        await run.become("TASK_STATE_SUBMITTED")
        await run.become("TASK_STATE_WORKING")
        await run.write(reply)
        await run.become("TASK_STATE_COMPLETED")
    whole = (time.perf_counter() - began) / _TIMED
    get, found = await atypical(lambda run: store.get(run.task.id, _CALLER), timed)
    expect([stored.task for stored in found], [run.task for run in timed])
    listing, pages = await atypical(lambda _: store.list(ListTasksRequest(), _CALLER), range(20))
    newest = [run.task for run in runs[:-51:-1]]
    expect([(list(page.tasks), page.total_size) for page in pages], [(newest, count)] * 20)
    await (long := _Run(store, count, "Write.")).become("TASK_STATE_WORKING")
    piece, _ = await atypical(long.write, texts(_PIECES, 100, seed=2))
    stored = await store.get(long.task.id, _CALLER)
    expect(stored and stored.task, long.task)
    return {"task": whole, "piece": piece, "get": get, "list": listing}


def _engine(url: str, pragma: str) -> AsyncEngine:
    engine = create_async_engine(url)
    if url.startswith("sqlite"):
        event.listen(engine.sync_engine, "connect", lambda made, _: made.cursor().execute(pragma))
    return engine


async def _use_peer(url: str, count: int) -> Figures:
    # WAL as statekeep's. SQLite's default, a rollback journal, syncs more often.
    timed, filler = _engine(url, "PRAGMA journal_mode=WAL"), _engine(url, "PRAGMA synchronous=OFF")
    try:
        async with timed.connect():
            stores = VersionedDatabaseTaskStore(timed), VersionedDatabaseTaskStore(filler)
        return await _use(*stores, count)
    finally:
        await asyncio.gather(timed.dispose(), filler.dispose())


def measure(folder: Path, store: str, count: int) -> Figures:
    with ExitStack() as stack:
        if store == "SQL store (SQLite)":
            return asyncio.run(_use_peer(f"sqlite+aiosqlite:///{folder}/peer.db", count))
        if store in ("file", "sqlite"):
            uri = local_uri(store, folder)
        else:
            uri = stack.enter_context(postgres_server()).uri
        if store == "SQL store (PostgreSQL)":
            return asyncio.run(_use_peer(uri.replace("://", "+asyncpg://", 1), count))
        unsynced = f"{uri}?sync=false" if store in ("file", "sqlite") else uri
        timed, filler = (stack.enter_context(StatekeepTaskStore(each)) for each in (uri, unsynced))
        return asyncio.run(_use(timed, filler, count))
