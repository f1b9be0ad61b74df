"""The OpenAI Agents SDK's session: its items are the messages of a Conversation."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from statekeep import ConflictError, Lenient
from statekeep_adapters._builtins import as_builtin
from statekeep_adapters._setup import KeepOwner, Where, needs_extra

with needs_extra("openai-agents"):
    from agents import TResponseInputItem
    from agents.memory import (
        Session,
        SessionABC,
        SessionSettings,
        await_session_mutation,
        coerce_session_settings,
        resolve_session_limit,
    )

__all__ = ["StatekeepSession"]

# With no limit, a session applies that of its settings. This one fits any server's integers.
_EVERYTHING = 2**31 - 1


class StatekeepSession(KeepOwner, SessionABC):
    """The history of one conversation. `where` is a `Keep` or a URI."""

    def __init__(
        self,
        session_id: str,
        where: Where = None,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings = coerce_session_settings(session_settings or SessionSettings())
        super().__init__(where)
        self._conversation = self.keep.conversation(session_id)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The newest `limit` items, oldest first."""
        limit = resolve_session_limit(limit, self.session_settings)
        # Behind a wrapper, this is how the runner learns that a tool's call may be cut off.
        if window := self._take_history_window():
            window.limit = limit
        last = None if limit is None or limit < 0 else limit
        return await self._conversation.alist_messages(last=last)

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append all of `items` or none. If cancelled, it first waits for the outcome."""
        await self._settled(partial(self._conversation.add_messages, _storable(items)))

    async def pop_item(self) -> TResponseInputItem | None:
        item: TResponseInputItem | None = await self._settled(self._conversation.pop)
        return item

    async def clear_session(self) -> None:
        await self._settled(self._conversation.clear)

    async def copy_from(self, source: Session) -> int:
        """Copy another session's whole history, and return how many items that added.

        Calling it again adds only what is new. Different items here raise `ConflictError`.
        """
        items = await source.get_items(_EVERYTHING)
        version = await self._conversation.aversion()
        present = await self._conversation.alist_messages()
        if present[: len(items)] != items[: len(present)]:
            raise ConflictError(f"The session {self.session_id!r} already has other items.")
        new = items[len(present) :]
        if new:
            await self._conversation.aadd_messages(_storable(new), if_version=version)
        return len(new)

    async def _settled(self, write: Callable[[], Any]) -> Any:
        """Finish `write` even if cancelled. Only then is the SDK's shield worth its task."""
        pending, running = [write], threading.Lock()

        def once() -> Any:
            with running:
                return pending.pop()() if pending else None

        try:
            return await self.keep.arun(once)
        except asyncio.CancelledError:
            # As in the SDK's sessions, the cancellation is raised whatever the outcome.
            with suppress(Exception):
                await await_session_mutation(self.keep.arun(once))
            raise


def _storable(items: list[TResponseInputItem]) -> Any:
    if not isinstance(items, list | tuple):
        return items  # for add_messages to judge
    return [Lenient(item, as_builtin) for item in items]
