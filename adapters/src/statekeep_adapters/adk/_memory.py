"""ADK's memory service interface."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from google.adk.events import Event
from google.adk.memory import BaseMemoryService
from google.adk.memory.base_memory_service import SearchMemoryResponse
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.sessions import Session

import statekeep
from statekeep.adapter import begin_run
from statekeep_adapters._ids import as_name
from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.adk._memory_user import UserMemories

T = TypeVar("T")


class StatekeepMemoryService(ModelKeepOwner, BaseMemoryService):
    """For `Runner(memory_service=...)`. It needs the extra `search`.

    `embed` is as for `Keep.memories`, and a search gives up to `limit` memories. A session's
    memories are removed with it, unless `outlive_sessions` is set.
    """

    def __init__(
        self,
        where: Where = None,
        *,
        embed: Any = None,
        limit: int = 10,
        outlive_sessions: bool = False,
    ) -> None:
        super().__init__(where)
        self._embed, self._limit, self._outlive_sessions = embed, limit, outlive_sessions
        try:
            self.keep.memories(embed).get_many([])
        except (statekeep.ConfigError, statekeep.PluginError):
            self._close()
            raise

    async def add_session_to_memory(self, session: Session) -> None:
        """It replaces what was added of this session. Only what is new is embedded."""
        events = list(session.events)
        await self._run(
            session.app_name,
            session.user_id,
            lambda user: user.add_events(session.id, events, None, is_whole=True),
        )

    async def add_events_to_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        events: Sequence[Event],
        session_id: str | None = None,
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        """They follow what was added of this session. Only what is new is embedded."""
        events = list(events)
        await self._run(
            app_name,
            user_id,
            lambda user: user.add_events(
                session_id or None, events, custom_metadata, is_whole=False
            ),
        )

    async def add_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        memories: Sequence[MemoryEntry],
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        await self._run(app_name, user_id, lambda user: user.add_entries(memories, custom_metadata))

    async def search_memory(
        self, *, app_name: str, user_id: str, query: str
    ) -> SearchMemoryResponse:
        found = await self._run(app_name, user_id, lambda user: user.search(query, self._limit))
        return SearchMemoryResponse(memories=found)

    async def delete_memory(
        self, *, app_name: str, user_id: str, memory_id: str | None = None
    ) -> None:
        """Delete the memory with this id, for good. Without an id it does nothing."""
        if memory_id:
            await self._run(app_name, user_id, lambda user: user.delete(memory_id))

    async def close(self) -> None:  # type: ignore[override]
        """A coroutine, as on the session service."""
        await self.aclose()

    async def _run(self, app_name: str, user_id: str, call: Callable[[UserMemories], T]) -> T:
        """Make the call as one run, so that it stores nothing once the user has been erased."""
        keep = self._data.namespace(as_name(app_name)).namespace(as_name(user_id))
        memories = keep.memories(self._embed, collection="adk")
        user = UserMemories(memories, self._outlive_sessions)
        return await memories.arun(lambda: begin_run(keep).call(call, user))
