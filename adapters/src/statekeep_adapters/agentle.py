"""Agentle's conversation store. A chat is a thread's conversation."""

import copy
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeAlias

import statekeep
from statekeep_adapters._callers import callers
from statekeep_adapters._ids import as_name
from statekeep_adapters._reading import or_plain
from statekeep_adapters._runs import Runs
from statekeep_adapters._setup import Where, needs_extra
from statekeep_adapters._stand_ins import StandIns, as_json_or_text
from statekeep_adapters._values import ModelKeepOwner

with needs_extra("agentle", python=(3, 13)):
    from agentle.agents.conversations.conversation_store import ConversationStore
    from agentle.generations.models.messages.assistant_message import AssistantMessage
    from agentle.generations.models.messages.developer_message import DeveloperMessage
    from agentle.generations.models.messages.generated_assistant_message import (
        GeneratedAssistantMessage,
    )
    from agentle.generations.models.messages.user_message import UserMessage

__all__ = ["StatekeepConversationStore"]

_Message: TypeAlias = DeveloperMessage | UserMessage | AssistantMessage
_TOOLS = "agentle.generations.tools."
_storable = StandIns(as_json_or_text, ("agentle.",))


class StatekeepConversationStore(ModelKeepOwner, ConversationStore):
    """At `message_limit`, `override_old_messages` drops the oldest message, or else the new one."""

    def __init__(
        self,
        where: Where = None,
        message_limit: int | None = None,
        override_old_messages: bool | None = None,
        *,
        store_excluded: bool | None = None,
    ) -> None:
        super().__init__(
            where,
            store_excluded=store_excluded,
            message_limit=message_limit,
            override_old_messages=override_old_messages,
        )

    async def get_conversation_history_async(self, chat_id: str) -> list[_Message]:
        read = partial(or_plain, self._conversation(chat_id).list_messages, _Message)
        name, caller = as_name(chat_id), next(callers("agentle.agents.agent", _TOOLS), None)
        if caller and caller.f_globals["__name__"].startswith(_TOOLS):
            # A tool's read is part of the run that called the tool.
            return await self._queued(name, self._guarded(name, read))
        return await self._begin_run(name, read)

    async def get_conversation_history_length(self, chat_id: str) -> int:
        return await self._conversation(chat_id).acount()

    async def add_message_async(
        self, chat_id: str, message: "_Message | GeneratedAssistantMessage[Any]"
    ) -> None:
        limit = None if self.override_old_messages else self.message_limit
        if limit is not None and limit < 1:
            return
        # The agent pins this on a reply, outside its fields, for stores to keep.
        summary = getattr(message, "tool_calls_summary", None)
        if isinstance(message, GeneratedAssistantMessage):
            message = message.to_assistant_message()
        name, conversation = as_name(chat_id), self._conversation(chat_id)
        metadata: Any = _storable({"tool_calls_summary": summary}, "") if summary else None
        add = partial(conversation.add_messages, metadata=[metadata])
        try:
            await self._queued(name, self._guarded(name, add, [_storable(message, "message")]))
        except statekeep.LimitError:
            if limit is None or await conversation.acount() < limit:
                raise

    async def clear_conversation_async(self, chat_id: str) -> None:
        await self._conversation(chat_id).aclear()
        self._runs.forget(as_name(chat_id))

    async def close(self) -> None:  # type: ignore[override]
        """A coroutine, as on Agentle's database stores."""
        await self.aclose()

    def __getstate__(self) -> dict[str, Any]:
        # Agent.serialize pickles its store. This is how to reconnect, without data or secrets.
        return vars(self) | {"keep": self.keep.to_dict(), "_adapted": None, "_runs_on": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        keep = self._open(statekeep.Keep.recreate(state["keep"]))
        vars(self).update(state, keep=keep, _opened=True, _runs_on=(keep, Runs(keep)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # It reconnects, as a pickled store does, unless that needs memory or a secret of this one.
        with suppress(statekeep.StatekeepError):
            return copy.copy(self)
        return super().__deepcopy__(memo)

    def _conversation(self, chat_id: str) -> statekeep.Conversation:
        limit = self.message_limit
        return self._data.conversation(
            as_name(chat_id),
            # When it overrides old messages, Agentle keeps the newest under any limit.
            message_limit=None if limit is None else max(limit, 1),
            override_old_messages=bool(self.override_old_messages),
        )
