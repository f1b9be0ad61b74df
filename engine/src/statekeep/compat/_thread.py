"""Microsoft Agent Framework's design of a thread."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from statekeep._errors import StatekeepError
from statekeep.compat._message_store import ChatMessageStore, ChatMessageStoreProtocol


class AgentThreadException(StatekeepError):  # noqa: N818 (the design's own name)
    """A thread was asked to break one of its rules."""


def _both() -> AgentThreadException:
    return AgentThreadException(
        "A thread has a service_thread_id or a message_store, never both, "
        "and cannot switch from one to the other."
    )


class AgentThread:
    """A conversation whose history is kept either by the model's service or by a store."""

    def __init__(
        self,
        *,
        service_thread_id: str | None = None,
        message_store: ChatMessageStoreProtocol | None = None,
        context_provider: Any = None,
    ) -> None:
        self._service_thread_id = service_thread_id
        self._message_store: ChatMessageStoreProtocol | None = None
        self.message_store = message_store
        self.context_provider = context_provider

    @property
    def is_initialized(self) -> bool:
        return self._service_thread_id is not None or self._message_store is not None

    @property
    def service_thread_id(self) -> str | None:
        return self._service_thread_id

    @service_thread_id.setter
    def service_thread_id(self, value: str | None) -> None:
        if value is not None:
            if self._message_store is not None:
                raise _both()
            self._service_thread_id = value

    @property
    def message_store(self) -> ChatMessageStoreProtocol | None:
        return self._message_store

    @message_store.setter
    def message_store(self, value: ChatMessageStoreProtocol | None) -> None:
        if value is not None:
            if self._service_thread_id is not None:
                raise _both()
            self._message_store = value

    async def on_new_messages(self, new_messages: Any) -> None:
        """Store one message or several. A service keeps its own, so there it does nothing."""
        if self._service_thread_id is None:
            several = isinstance(new_messages, Sequence) and not isinstance(
                new_messages, str | bytes
            )
            if self._message_store is None:
                self._message_store = ChatMessageStore()
            await self._message_store.add_messages(new_messages if several else [new_messages])

    async def serialize(self, **options: Any) -> dict[str, Any]:
        store = self._message_store
        return {
            "type": "agent_thread_state",
            "service_thread_id": self._service_thread_id,
            "chat_message_store_state": None if store is None else await store.serialize(**options),
        }

    @classmethod
    async def deserialize(
        cls,
        serialized_thread_state: Mapping[str, Any],
        *,
        message_store: ChatMessageStoreProtocol | None = None,
        **options: Any,
    ) -> Self:
        """A thread from `serialize`. `message_store` takes its messages, if it has any."""
        has_messages = _read(serialized_thread_state)[1] is not None
        thread = cls(message_store=message_store if has_messages else None)
        await thread.update_from_thread_state(serialized_thread_state, **options)
        return thread

    async def update_from_thread_state(
        self, serialized_thread_state: Mapping[str, Any], **options: Any
    ) -> None:
        """Take the state's service id, or add its messages to those that the thread has."""
        self.service_thread_id, messages = _read(serialized_thread_state)
        if messages is None:
            return
        if self._service_thread_id is not None:
            raise _both()
        store = ChatMessageStore() if self._message_store is None else self._message_store
        try:
            if isinstance(store, ChatMessageStore):
                # A durable store may hold these already, and newer ones beside them.
                await store.update_from_state(messages, merge=True)
            elif "messages" in messages and await store.list_messages():
                # Its update_from_state would replace what it holds, and only it can read its state.
                restored = await store.deserialize(messages, **options)
                await store.add_messages(await restored.list_messages())
            else:
                await store.update_from_state(messages, **options)
        except Exception as error:
            raise AgentThreadException(
                f"The thread's messages were not restored: {error}"
            ) from error
        self._message_store = store


def _read(state: Mapping[str, Any]) -> tuple[str | None, Any]:
    if not isinstance(state, Mapping):
        raise AgentThreadException(f"A thread's state is a dict, not a {type(state).__name__}.")
    service, messages = state.get("service_thread_id"), state.get("chat_message_store_state")
    if not isinstance(service, str | None):
        raise AgentThreadException(
            f"A service_thread_id is a string, not {type(service).__name__}."
        )
    if service is not None and messages is not None:
        raise _both()
    return service, messages
