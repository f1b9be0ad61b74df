"""The OpenAI Agents SDK's session: its items are the messages of a Conversation."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from statekeep import ConflictError, Conversation, CorruptDataError, Lenient, NewerDataError
from statekeep.adapter import Report, Retry, reporting
from statekeep_adapters._builtins import as_builtin
from statekeep_adapters._callers import callers
from statekeep_adapters._ids import as_name
from statekeep_adapters._runs import losing_a_race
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
# The runner's other reads, and those of its tools, are in the middle of a run.
_BEGINS_A_RUN = {"prepare_input_with_session", "_prepare_input_with_session"}
_COMPACTION = "agents.memory.openai_responses_compaction_session"
_READS_TO_COMPACT = "_ensure_compaction_candidates"
_READS_TO_ROLL_BACK = "_get_all_underlying_session_items"
_Snapshot = optional("agents.memory.session:_CompactionSnapshot", lambda *_: None)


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
        self._open_conversation = self._data.conversation(self._name)  # refuses a bad id now
        self._opened_for = self.keep, session_id
        self._has_read = False
        #: Once a compaction session has read the history, the ids of the items that it knows.
        self._known: list[str] | None = None

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The newest `limit` items, oldest first."""
        if limit is None and self.session_settings is not None:
            limit = _as_settings(self.session_settings).limit
        # Behind a wrapper, this is how the runner learns that a tool's call may be cut off.
        if window := getattr(self, "_take_history_window", lambda: None)():
            window.limit = limit
        last = None if limit is None or limit < 0 else limit
        runner: set[str] = set()
        compaction: set[str] = set()
        for frame in callers("agents.run", "agents.tool", _COMPACTION):
            is_compaction = frame.f_globals["__name__"] == _COMPACTION
            (compaction if is_compaction else runner).add(frame.f_code.co_name)
        reader = self._read_to_compact if _READS_TO_COMPACT in compaction else self._read
        read = partial(reader, last)
        is_mid_run = (runner and not runner & _BEGINS_A_RUN) or _READS_TO_ROLL_BACK in compaction
        # A run that resumes from a saved state may not have read the session in this process.
        if is_mid_run and self._has_read:
            return await self._queued(self._name, self._guarded(self._name, read))
        self._has_read = True
        return await self._begin_run(self._name, read)

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append all of `items` or none. If cancelled, it first waits for the outcome."""
        add = self._guarded(self._name, self._conversation.add_messages, _storable(items))
        with reporting(_status(items)):
            ids = await self._settled(add)
        if self._known is not None:
            self._known += ids

    async def pop_item(self) -> TResponseInputItem | None:
        pop = self._guarded(self._name, self._conversation.pop)
        with reporting(None):  # the item may be the one that showed the status
            item: TResponseInputItem | None = await self._settled(pop)
        return item

    async def clear_session(self) -> None:
        guard = self._runs.guard(self._name)

        def clear() -> None:
            with suppress(CorruptDataError, NewerDataError):
                guard.call(self._conversation.count)
            self._conversation.clear()

        await self._settled(clear)
        self._known = self._known and []
        # Compaction may clear a session and add what it had loaded, which may have been erased.
        if not guard.is_erased:
            self._runs.forget(self._name)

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
            self._runs.forget(self._name)
            await self._conversation.aadd_messages(_storable(new), if_version=version)
        return len(new)

    async def _get_compaction_snapshot(
        self, limit: int, *, prune_prefix: Callable[[TResponseInputItem], bool] | None = None
    ) -> Any:
        """The SDK's hook for automatic compaction: the newest items, and a way to replace them."""
        if self._is_overridden():
            return None
        conversation, guard = self._conversation, self._runs.guard(self._name)
        read = partial(guard.call, conversation.entries, last=limit + 1)
        found = await self._queued(self._name, read)
        newest = found[max(0, len(found) - limit) :]

        def swap(old: list[str], output: list[TResponseInputItem]) -> bool:
            for _ in Retry() if old else ():
                version = conversation.version()
                entries = conversation.entries(last=None if prune_prefix else len(old))
                if [entry.id for entry in entries[-len(old) :]] != old:
                    break
                earlier = entries[: -len(old)]
                expired = takewhile(lambda e: prune_prefix and prune_prefix(e.message), earlier)
                with losing_a_race():
                    ids = [*old, *(entry.id for entry in expired)]
                    # A wrapper whose items expire must not find them kept for good.
                    keep = bool(output) and not prune_prefix
                    conversation.replace_messages(
                        ids, _storable(output), keep=keep, if_version=version
                    )
                    return True
            return False

        async def replace_suffix(start: int, output: list[TResponseInputItem]) -> bool:
            old = [entry.id for entry in newest[start:]]
            return bool(await self._settled(partial(guard.call, swap, old, output)))

        return _Snapshot([entry.message for entry in newest], len(found) <= limit, replace_suffix)

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """The SDK's hook for manual compaction. What others have added meanwhile stays."""
        if self._is_overridden():
            return False
        conversation, known, guard = self._conversation, self._known, self._runs.guard(self._name)

        def swap() -> list[str]:
            ids = [entry.id for entry in conversation.entries(raw=True)]
            seen = set(ids if known is None else known)
            guard.check()
            if not seen.issubset(ids):
                raise ConflictError(
                    "Items that this summary covers have been removed from the session "
                    f"{self.session_id!r}, so it was not stored. Run the compaction again."
                )
            # As in the SDK's sessions, the items before a limited read go too.
            first = next((at for at, each in enumerate(ids) if each in seen), 0)
            old = [each for at, each in enumerate(ids) if at < first or each in seen]
            return conversation.replace_messages(old, _storable(items), keep=bool(items))

        self._known = await self._settled(partial(guard.call, swap))
        return True

    @property
    def _name(self) -> str:
        return as_name(self.session_id)

    @property
    def _conversation(self) -> Conversation:
        # A program may replace `keep` or `session_id`.
        if self._opened_for != (key := (self.keep, self.session_id)):
            self._open_conversation, self._opened_for = self._data.conversation(self._name), key
        return self._open_conversation

    def _read(self, last: int | None) -> list[TResponseInputItem]:
        return self._conversation.list_messages(last=last)

    def _read_to_compact(self, last: int | None) -> list[TResponseInputItem]:
        entries = self._conversation.entries(last=last)
        self._known = [entry.id for entry in entries]
        return [entry.message for entry in entries]

    def _is_overridden(self) -> bool:
        """Whether a subclass may transform or index the items, which the hooks would bypass."""
        return any(
            getattr(type(self), name) is not getattr(StatekeepSession, name)
            for name in ("get_items", "add_items", "clear_session")
        )

    async def _settled(self, write: Callable[[], Any]) -> Any:
        """Finish `write` even if cancelled. Only then is it worth a task of its own."""
        pending, running = [write], threading.Lock()

        def once() -> Any:
            with running:
                return pending.pop()() if pending else None

        try:
            return await self._queued(self._name, once)
        except asyncio.CancelledError:
            # As in the SDK's sessions, the cancellation is raised whatever the outcome.
            outcome = asyncio.gather(self._queued(self._name, once), return_exceptions=True)
            while not outcome.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(outcome)
            raise


def _status(items: Any) -> Report:
    """What a batch of items shows of its run. The runner adds a tool's call with its output."""
    unanswered: set[object] = set()
    last: dict[str, Any] = {}
    for item in items if isinstance(items, list | tuple) else ():
        last = item if isinstance(item, dict) else {}
        kind = str(last.get("type"))
        if kind == "mcp_approval_request":
            unanswered.add(str(last.get("id")))
        elif kind.endswith("_call") and "call_id" in last:
            unanswered.add(str(last["call_id"]))
        elif unanswered:
            unanswered.discard(str(last.get("call_id") or last.get("approval_request_id")))
    if unanswered:
        return "waiting"
    if last.get("role") == "assistant":
        return "finished"
    # A resumed run adds only the outputs of the calls that were decided, and others may still wait.
    for frame in callers("agents.run") if "call_id" in last else ():
        step = getattr(frame.f_locals.get("turn_result"), "next_step", None)
        if type(step).__name__ == "NextStepInterruption":
            return "waiting"
    return "working"


def _storable(items: list[TResponseInputItem]) -> Any:
    if not isinstance(items, list | tuple):
        return items  # for add_messages to judge
    return [Lenient(item, as_builtin) for item in items if item is not None]
