"""Microsoft Agent Framework's design of a message store, over a Conversation."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import statekeep


class ChatMessageStoreProtocol(Protocol):
    """What an `AgentThread` needs of its message store."""

    async def list_messages(self) -> list[Any]: ...

    async def add_messages(self, messages: Sequence[Any]) -> None: ...

    async def serialize(self) -> dict[str, Any]: ...

    async def update_from_state(self, serialized_store_state: Any, /) -> None: ...


class ChatMessageStore:
    """The messages of `conversation`, or without one, of a conversation in private memory.

    `message_type` is for messages that are not storable as they are, but have `to_dict` and
    `from_dict`, as Agent Framework's do.
    """

    def __init__(
        self, conversation: statekeep.Conversation | None = None, *, message_type: Any = None
    ) -> None:
        if not isinstance(conversation, statekeep.Conversation | None):
            raise statekeep.ConfigError("ChatMessageStore takes keep.conversation(thread_id).")
        self.conversation = conversation or statekeep.open("memory://").conversation("messages")
        self._message_type = message_type

    async def list_messages(self) -> list[Any]:
        messages = await self.conversation.alist_messages()
        return list(map(self._message_type.from_dict, messages)) if self._message_type else messages

    async def add_messages(self, messages: Sequence[Any]) -> None:
        if self._message_type:
            messages = [message.to_dict() for message in messages]
        await self.conversation.aadd_messages(messages)

    async def serialize(self, **_: Any) -> dict[str, Any]:
        return {"type": "chat_message_store_state", **await self.conversation.aserialize()}

    async def update_from_state(self, serialized_store_state: Mapping[str, Any], **_: Any) -> None:
        """Replace the messages. A state that has none changes nothing."""
        if serialized_store_state and serialized_store_state.get("messages") != []:
            await self.conversation.aupdate_from_state(serialized_store_state)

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
