"""A thread's messages are its conversation."""

from functools import partial
from typing import Any

from statekeep.adapter import twin
from statekeep_adapters._reading import or_plain
from statekeep_adapters.pyagenity._framework import Config, Message
from statekeep_adapters.pyagenity._graph_runs import guarded, name_for, thread_of
from statekeep_adapters.pyagenity._threads import Threads, by_thread, mentions, storable


class Messages(Threads):
    @guarded
    def put_messages(
        self, config: Config, messages: list[Message], metadata: dict[str, Any] | None = None
    ) -> bool:
        # A graph delivers a message more than once.
        ids = [name_for(message.message_id) for message in messages]
        conversation = self._data.conversation(self._claim(config))
        conversation.add_messages(
            [storable(m, "message") for m in messages], ids=ids, metadata=metadata
        )
        return True

    def get_message(self, config: Config, message_id: str | int) -> Message:
        conversation = self._data.conversation(thread_of(config))
        message: Message | None = or_plain(
            partial(conversation.get_message, name_for(message_id)), Message
        )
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
        conversation = self._data.conversation(thread_of(config))
        if not search:
            page = partial(conversation.list_messages, offset=offset or 0, limit=limit or None)
            return or_plain(page, Message)
        messages = or_plain(conversation.list_messages, Message)
        found = [message for message in messages if mentions([message.content], search)]
        return found[offset:][: limit or None]

    def delete_message(self, config: Config, message_id: str | int) -> bool:
        conversation = self._data.conversation(thread_of(config))
        delete = partial(conversation.delete_message, name_for(message_id))
        # Through a guard, or a run would take the loss of its newest message for an erasure.
        if not (self._allows(config) and self._runs.start(conversation.thread_id, delete)[0]):
            raise _no_message(config, message_id)
        return True

    aput_messages = twin(put_messages, queue=by_thread)
    aget_message = twin(get_message, queue=by_thread)
    alist_messages = twin(list_messages, queue=by_thread)
    adelete_message = twin(delete_message, queue=by_thread)


def _no_message(config: Config, message_id: str | int) -> IndexError:
    return IndexError(f"Thread {thread_of(config)!r} has no message {message_id!r}.")
