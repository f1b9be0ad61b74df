"""Agentle's design of a conversation store made of three functions."""

import asyncio
import inspect
import weakref
from collections.abc import Callable
from typing import Any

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
        self._get = get_callback
        self._add = add_callback
        self._clear = clear_callback
        self.message_limit = message_limit
        self.override_old_messages = override_old_messages
        self._locks: weakref.WeakValueDictionary[object, asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )

    async def get_conversation_history_async(self, chat_id: str) -> list[Any]:
        async with self._lock(chat_id):
            return await self._history(chat_id)

    async def get_conversation_history_length(self, chat_id: str) -> int:
        return len(await self.get_conversation_history_async(chat_id))

    async def add_message_async(self, chat_id: str, message: Any) -> None:
        async with self._lock(chat_id):
            messages = [message]
            if (limit := self.message_limit) is not None:
                history = await self._history(chat_id)
                if len(history) >= limit:
                    if not self.override_old_messages:
                        return
                    # The callbacks have no way to remove one message.
                    messages = [*history, message][-limit:]
                    await _call(self._clear, chat_id)
            for each in messages:
                await _call(self._add, chat_id, each)

    async def clear_conversation_async(self, chat_id: str) -> None:
        async with self._lock(chat_id):
            await _call(self._clear, chat_id)

    async def _history(self, chat_id: str) -> list[Any]:
        return list(await _call(self._get, chat_id) or ())

    def _lock(self, chat_id: str) -> asyncio.Lock:
        return self._locks.setdefault((asyncio.get_running_loop(), chat_id), asyncio.Lock())


async def _call(callback: Callable[..., Any], *arguments: Any) -> Any:
    result = callback(*arguments)
    return await result if inspect.isawaitable(result) else result
