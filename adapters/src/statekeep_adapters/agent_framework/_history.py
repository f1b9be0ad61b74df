"""A session's history is a thread's conversation."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agent_framework import HistoryProvider, Message, included_messages
from agent_framework._sessions import filter_new_messages

import statekeep
from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner, lenient
from statekeep_adapters.agent_framework._classes import register_classes


class StatekeepHistoryProvider(ModelKeepOwner, HistoryProvider):
    """For `Agent(context_providers=[...])`. `options` are those of `HistoryProvider`."""

    def __init__(
        self,
        where: Where = None,
        *,
        source_id: str = "statekeep",
        skip_excluded: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(where, source_id=source_id, **options)
        self.skip_excluded = skip_excluded

    async def get_messages(self, session_id: str | None, **_: Any) -> list[Message]:
        messages = await self._conversation(session_id).alist_messages()
        return included_messages(messages) if self.skip_excluded else messages

    async def save_messages(
        self, session_id: str | None, messages: Sequence[Message], **_: Any
    ) -> None:
        conversation = self._conversation(session_id)
        while messages:
            version = await conversation.aversion()
            # Replayed messages overlap at most this much. One more tells a tail from the whole.
            recent = await conversation.alist_messages(last=len(messages) + 1)
            with suppress(statekeep.ConflictError):
                await conversation.aadd_messages(
                    map(lenient, filter_new_messages(recent, messages)), if_version=version
                )
                return

    def _conversation(self, session_id: str | None) -> statekeep.Conversation:
        register_classes(self.keep)
        return self.keep.conversation(session_id or "default")
