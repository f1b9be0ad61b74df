"""Microsoft Agent Framework's design of a message store, over a Conversation."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import statekeep
from statekeep._limits import check_many


class ChatMessageStoreProtocol(Protocol):
    """What an `AgentThread` needs of its message store."""

    async def list_messages(self) -> list[Any]: ...

    async def add_messages(self, messages: Sequence[Any]) -> None: ...

    async def serialize(self) -> dict[str, Any]: ...

    async def update_from_state(self, serialized_store_state: Any, /) -> None: ...

    @classmethod
    async def deserialize(cls, serialized_store_state: Any, /) -> "ChatMessageStoreProtocol": ...


class ChatMessageStore:
    """The messages of `conversation`, or without one, of a conversation in private memory.

    `message_type` is for messages that are not storable as they are, but have `to_dict` and
    `from_dict`. Agent Framework's own are recognised without it.
    """

    def __init__(
        self, conversation: statekeep.Conversation | None = None, *, message_type: Any = None
    ) -> None:
        if not isinstance(conversation, statekeep.Conversation | None):
            raise statekeep.ConfigError("ChatMessageStore takes keep.conversation(thread_id).")
        self.conversation = conversation or statekeep.open("memory://").conversation("messages")
        self._message_type = message_type

    async def list_messages(self) -> list[Any]:
        return list(map(self._revive, await self.conversation.alist_messages()))

    async def add_messages(self, messages: Sequence[Any]) -> None:
        await self.conversation.aadd_messages(self._flatten(messages))

    async def serialize(self, **_: Any) -> dict[str, Any]:
        return {"type": "chat_message_store_state", **await self.conversation.aserialize()}

    async def update_from_state(
        self, serialized_store_state: Mapping[str, Any], *, merge: bool = False, **_: Any
    ) -> None:
        """Replace the messages, or with `merge` add to them. A state with none changes nothing."""
        state = serialized_store_state
        if isinstance(state, Mapping) and "messages" in state:
            state = {**state, "messages": self._flatten(state["messages"] or ())}
            if not state["messages"]:
                return
        if state:
            await self.conversation.aupdate_from_state(state, merge=merge)

    @classmethod
    async def deserialize(
        cls,
        serialized_store_state: Mapping[str, Any],
        *,
        conversation: statekeep.Conversation | None = None,
        message_type: Any = None,
        **_: Any,
    ) -> Self:
        store = cls(conversation, message_type=message_type)
        await store.update_from_state(serialized_store_state)
        return store

    def _flatten(self, messages: Sequence[Any]) -> list[Any]:
        kind = self._message_type or _framework_message() or ()
        return [m.to_dict() if isinstance(m, kind) else m for m in check_many(messages, "messages")]

    def _revive(self, stored: Any) -> Any:
        kind = self._message_type
        if not isinstance(stored, dict):
            return stored
        if (
            kind is None
            and stored.get("type") == "message"
            and type(stored.get("contents")) is list
        ):
            kind = _framework_message()
        return stored if kind is None else kind.from_dict(stored)


def _framework_message() -> Any:
    """Agent Framework's class, in a program that has imported it."""
    return getattr(sys.modules.get("agent_framework"), "Message", None)
