"""Agentle's design of a conversation store made of three functions."""

import asyncio
import inspect
import weakref
from collections.abc import Callable
from typing import Any

from statekeep._errors import WrongTypeError
from statekeep._limits import check_counts


class CallbackConversationStore:
    """Conversations kept by the caller's own functions, each of them sync or async.

    At `message_limit`, `override_old_messages` drops the oldest message. Without it the new
    message is dropped, as in Agentle.
    """

    def __init__(
        self,
        get_callback: Callable[[str], Any],
        add_callback: Callable[[str, Any], Any],
        clear_callback: Callable[[str], Any],
        message_limit: int | None = None,
        override_old_messages: bool | None = None,
    ) -> None:
        check_counts(1, message_limit=message_limit)
        callbacks = {"get": get_callback, "add": add_callback, "clear": clear_callback}
        for name, callback in callbacks.items():
            if not callable(callback):
                raise WrongTypeError(f"{name}_callback must be a function.")
        self._get = get_callback
        self._add = add_callback
        self._clear = clear_callback
        self.message_limit = message_limit
        self.override_old_messages = override_old_messages
        self._locks = weakref.WeakValueDictionary[object, asyncio.Lock]()

    async def get_conversation_history_async(self, chat_id: str) -> list[Any]:
        async with self._lock(chat_id):
            return await self._history(chat_id)

    async def get_conversation_history_length(self, chat_id: str) -> int:
        return len(await self.get_conversation_history_async(chat_id))

    async def add_message_async(self, chat_id: str, message: Any) -> None:
        async with self._lock(chat_id):
            limit = self.message_limit
            history = [] if limit is None else await self._history(chat_id)
            if limit is None or len(history) < limit:
                await _call(self._add, chat_id, message)
            elif self.override_old_messages:
                # The callbacks have no way to remove one message.
                await _call(self._clear, chat_id)
                try:
                    await self._add_all(chat_id, [*history, message][-limit:])
                except BaseException:
                    # Refused or cancelled, and this is now the only copy of the history.
                    await _call(self._clear, chat_id)
                    await self._add_all(chat_id, history)
                    raise

    async def clear_conversation_async(self, chat_id: str) -> None:
        async with self._lock(chat_id):
            await _call(self._clear, chat_id)

    async def _add_all(self, chat_id: str, messages: list[Any]) -> None:
        for message in messages:
            await _call(self._add, chat_id, message)

    async def _history(self, chat_id: str) -> list[Any]:
        return list(await _call(self._get, chat_id) or ())

    def _lock(self, chat_id: str) -> asyncio.Lock:
        return self._locks.setdefault((asyncio.get_running_loop(), chat_id), asyncio.Lock())


async def _call(callback: Callable[..., Any], *arguments: Any) -> Any:
    result = callback(*arguments)
    return await result if inspect.isawaitable(result) else result
