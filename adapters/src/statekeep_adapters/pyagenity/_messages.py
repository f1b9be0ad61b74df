"""A thread's messages are its conversation."""

from typing import Any

from statekeep.adapter import twin
from statekeep_adapters._values import lenient
from statekeep_adapters.pyagenity._framework import Config, Message
from statekeep_adapters.pyagenity._threads import Threads, mentions, thread_of


class Messages(Threads):
    def put_messages(
        self, config: Config, messages: list[Message], metadata: dict[str, Any] | None = None
    ) -> bool:
        # A graph delivers a message more than once.
        ids = [str(message.message_id) for message in messages]
        conversation = self.keep.conversation(self._claim(config))
        conversation.add_messages(map(lenient, messages), ids=ids, metadata=metadata)
        return True

    def get_message(self, config: Config, message_id: str | int) -> Message:
        conversation = self.keep.conversation(thread_of(config))
        message: Message | None = conversation.get_message(str(message_id))
        if message is None or not self._allows(config):
            raise _no_message(config, message_id)
        return message

    def list_messages(
        self,
        config: Config,
        search: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
    ) -> list[Message]:
        if not self._allows(config):
            return []
        conversation = self.keep.conversation(thread_of(config))
        if not search:
            return conversation.list_messages(offset=offset or 0, limit=limit or None)
        found = [message for message in conversation if mentions([message.content], search)]
        return found[offset:][: limit or None]

    def delete_message(self, config: Config, message_id: str | int) -> bool:
        conversation = self.keep.conversation(thread_of(config))
        if not (self._allows(config) and conversation.delete_message(str(message_id))):
            raise _no_message(config, message_id)
        return True

    aput_messages = twin(put_messages)
    aget_message = twin(get_message)
    alist_messages = twin(list_messages)
    adelete_message = twin(delete_message)


def _no_message(config: Config, message_id: str | int) -> IndexError:
    return IndexError(f"Thread {thread_of(config)!r} has no message {message_id!r}.")
