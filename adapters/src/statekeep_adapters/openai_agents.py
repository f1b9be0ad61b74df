"""The OpenAI Agents SDK's session: its items are the messages of a Conversation."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from statekeep import ConflictError, CorruptDataError, Lenient, NewerDataError
from statekeep_adapters._builtins import as_builtin
from statekeep_adapters._setup import KeepOwner, Where, needs_extra, optional

with needs_extra("openai-agents"):
    from agents import TResponseInputItem
    from agents.memory import Session

if TYPE_CHECKING:
    from agents.memory import SessionABC, SessionSettings
else:

    @dataclass
    class _Settings:
        """For releases that have no settings of their own."""

        limit: int | None = None

    SessionABC = optional("agents.memory:SessionABC", object)
    SessionSettings = optional("agents.memory:SessionSettings", _Settings)

_as_settings: Callable[[Any], SessionSettings] = optional(
    "agents.memory:coerce_session_settings",
    lambda given: SessionSettings(**given) if isinstance(given, dict) else given,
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
        store_excluded: bool | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings = _as_settings(session_settings or SessionSettings())
        super().__init__(where, store_excluded=store_excluded)
        self._conversation = self._data.conversation(session_id)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The newest `limit` items, oldest first."""
        if limit is None and self.session_settings is not None:
            limit = _as_settings(self.session_settings).limit
        # Behind a wrapper, this is how the runner learns that a tool's call may be cut off.
        if window := getattr(self, "_take_history_window", lambda: None)():
            window.limit = limit
        last = None if limit is None or limit < 0 else limit
        read = partial(self._conversation.list_messages, last=last)
        return await self._begin_run(self.session_id, read)

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append all of `items` or none. If cancelled, it first waits for the outcome."""
        add = self._guarded(self.session_id, self._conversation.add_messages, _storable(items))
        await self._settled(add)

    async def pop_item(self) -> TResponseInputItem | None:
        pop = self._guarded(self.session_id, self._conversation.pop)
        item: TResponseInputItem | None = await self._settled(pop)
        return item

    async def clear_session(self) -> None:
        guard = self._runs.guard(self.session_id)

        def clear() -> None:
            with suppress(CorruptDataError, NewerDataError):
                guard.call(self._conversation.count)
            self._conversation.clear()

        await self._settled(clear)
        # Compaction clears a session and adds what it had loaded, which may have been erased.
        if not guard.is_erased:
            self._runs.forget(self.session_id)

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
            self._runs.forget(self.session_id)
            await self._conversation.aadd_messages(_storable(new), if_version=version)
        return len(new)

    async def _settled(self, write: Callable[[], Any]) -> Any:
        """Finish `write` even if cancelled. Only then is it worth a task of its own."""
        pending, running = [write], threading.Lock()

        def once() -> Any:
            with running:
                return pending.pop()() if pending else None

        try:
            return await self._queued(self.session_id, once)
        except asyncio.CancelledError:
            # As in the SDK's sessions, the cancellation is raised whatever the outcome.
            outcome = asyncio.gather(self._queued(self.session_id, once), return_exceptions=True)
            while not outcome.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(outcome)
            raise


def _storable(items: list[TResponseInputItem]) -> Any:
    if not isinstance(items, list | tuple):
        return items  # for add_messages to judge
    return [Lenient(item, as_builtin) for item in items]
