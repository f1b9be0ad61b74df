"""A session's history is a thread's conversation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from agent_framework import HistoryProvider, Message, included_messages

import statekeep
from statekeep.adapter import Retry
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters._setup import Where, optional
from statekeep_adapters._stand_ins import StandIns
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.agent_framework._classes import register_classes

# Releases without this rule store every message that they are given.
_new_messages: Callable[[Sequence[Message], Sequence[Message]], Sequence[Message]] = optional(
    "agent_framework._sessions:filter_new_messages", lambda _, incoming: incoming
)
# `Message.to_dict` leaves out what has no `to_dict`.
_storable = StandIns(
    lambda value: value.to_dict() if hasattr(value, "to_dict") else None, ("agent_framework.",)
)


class StatekeepHistoryProvider(ModelKeepOwner, HistoryProvider):
    """For `Agent(context_providers=[...])`. `options` are those of `HistoryProvider`."""

    def __init__(
        self,
        where: Where = None,
        *,
        source_id: str = "statekeep",
        skip_excluded: bool = False,
        store_excluded: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(where, store_excluded=store_excluded, source_id=source_id, **options)
        self.skip_excluded = skip_excluded

    async def get_messages(self, session_id: str | None, **_: Any) -> list[Message]:
        conversation = self._conversation(session_id)
        messages = await self._begin_run(conversation.thread_id, conversation.list_messages)
        return included_messages(messages) if self.skip_excluded else messages

    async def save_messages(
        self, session_id: str | None, messages: Sequence[Message], **_: Any
    ) -> None:
        conversation = self._conversation(session_id)
        name, add = conversation.thread_id, partial(_add_new, conversation, messages)
        if messages:
            # A provider that only records has loaded nothing.
            await self._queued(name, self._guarded(name, add) if self.load_messages else add)

    def _conversation(self, session_id: str | None) -> statekeep.Conversation:
        register_classes(self.keep)
        return self._data.conversation(session_id or "default")


def _add_new(conversation: statekeep.Conversation, messages: Sequence[Message]) -> None:
    for _ in Retry():
        version = conversation.version()
        # Replayed messages overlap at most this much. One more tells a tail from the whole.
        recent = conversation.list_messages(last=len(messages) + 1)
        new = [_storable(message, "message") for message in _new_messages(recent, messages)]
        with losing_a_race():
            conversation.add_messages(new, if_version=version)
            return
