"""ADK's memory service interface."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.adk.events import Event
from google.adk.memory import BaseMemoryService
from google.adk.memory.base_memory_service import SearchMemoryResponse
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.sessions import Session

import statekeep
from statekeep_adapters._ids import as_name
from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.adk._memory_user import UserMemories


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
        user = self._user(session.app_name, session.user_id)
        await user.run(user.add_events, session.id, list(session.events), None, is_whole=True)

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
        user, events = self._user(app_name, user_id), list(events)
        await user.run(user.add_events, session_id or None, events, custom_metadata, is_whole=False)

    async def add_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        memories: Sequence[MemoryEntry],
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        user = self._user(app_name, user_id)
        await user.run(user.add_entries, memories, custom_metadata)

    async def search_memory(
        self, *, app_name: str, user_id: str, query: str
    ) -> SearchMemoryResponse:
        user = self._user(app_name, user_id)
        return SearchMemoryResponse(memories=await user.run(user.search, query, self._limit))

    async def delete_memory(
        self, *, app_name: str, user_id: str, memory_id: str | None = None
    ) -> None:
        """Delete the memory with this id, for good. Without an id it does nothing."""
        if memory_id:
            user = self._user(app_name, user_id)
            await user.run(user.delete, memory_id)

    async def close(self) -> None:  # type: ignore[override]
        """A coroutine, as on the session service."""
        await self.aclose()

    def _user(self, app_name: str, user_id: str) -> UserMemories:
        keep = self._data.namespace(as_name(app_name)).namespace(as_name(user_id))
        return UserMemories(keep.memories(self._embed, collection="adk"), self._outlive_sessions)
