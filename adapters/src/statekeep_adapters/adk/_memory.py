"""ADK's memory service interface."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from google.adk.events import Event
from google.adk.memory import BaseMemoryService
from google.adk.memory.base_memory_service import SearchMemoryResponse
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.sessions import Session

import statekeep
from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.adk._user import storable

if TYPE_CHECKING:
    from statekeep_search import Memories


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
        await self.add_events_to_memory(
            app_name=session.app_name,
            user_id=session.user_id,
            events=session.events,
            session_id=session.id,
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
        """Events that were added before are not embedded again."""
        entries = {
            f"event/{event.id}": MemoryEntry(
                content=event.content,
                author=event.author,
                timestamp=datetime.fromtimestamp(event.timestamp).isoformat(),
            )
            for event in events
            if event.content and not event.partial
        }
        thread_id = None if self._outlive_sessions else session_id
        await self._add(app_name, user_id, entries, custom_metadata, thread_id)

    async def add_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        memories: Sequence[MemoryEntry],
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        entries = {
            getattr(each, "id", None)
            or hashlib.sha256(ascii(_text(each)).encode()).hexdigest(): each
            for each in memories
        }
        await self._add(app_name, user_id, entries, custom_metadata, None)

    async def search_memory(
        self, *, app_name: str, user_id: str, query: str
    ) -> SearchMemoryResponse:
        memories = self._memories(app_name, user_id)
        hits = await memories.asearch(query, limit=self._limit, as_type=MemoryEntry)
        return SearchMemoryResponse(memories=[hit.value for hit in hits])

    async def delete_memory(
        self, *, app_name: str, user_id: str, memory_id: str | None = None
    ) -> None:
        """Without an id, all of the user's."""
        memories = self._memories(app_name, user_id)
        await memories.adelete_many(await memories.akeys() if memory_id is None else [memory_id])

    async def close(self) -> None:  # type: ignore[override]
        """A coroutine, as on the session service."""
        await self.aclose()

    async def _add(
        self,
        app_name: str,
        user_id: str,
        entries: Mapping[str, MemoryEntry],
        metadata: Mapping[str, object] | None,
        thread_id: str | None,
    ) -> None:
        values = {}
        for key, entry in entries.items():
            fields = {
                "id": key,
                "custom_metadata": {**(metadata or {}), **getattr(entry, "custom_metadata", {})},
            }
            # Early releases have neither field.
            known = {name: v for name, v in fields.items() if name in MemoryEntry.model_fields}
            if _text(entry):
                values[key] = storable(entry.model_copy(update=known), "memory")
        texts = {key: _text(entries[key]) for key in values}
        await self._memories(app_name, user_id).aput_many(values, texts=texts, thread_id=thread_id)

    def _memories(self, app_name: str, user_id: str) -> "Memories":
        return (
            self._data.namespace(app_name)
            .namespace(user_id)
            .memories(self._embed, collection="adk")
        )


def _text(entry: MemoryEntry) -> str:
    parts = entry.content.parts or ()
    return "\n".join(part.text for part in parts if part.text and not part.thought).strip()
