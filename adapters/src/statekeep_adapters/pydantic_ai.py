"""pydantic-ai's conversation store.

A conversation's entries, of all its branches, are a thread's messages. Its record is the
thread's state, and saving that is what commits a write.

The work is sync, so that cancelling a task cannot stop it between two writes.
"""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import statekeep
from statekeep.adapter import ErasureGuard, Report, Retry, reporting, twin
from statekeep_adapters._callers import callers
from statekeep_adapters._catalog import EVERY_THREAD, Label, Labels, as_owner, ensure_owners
from statekeep_adapters._ids import as_id, as_name
from statekeep_adapters._reading import or_plain, skipping_unreadable
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters._setup import by_name, needs_extra
from statekeep_adapters._stand_ins import StandIns, as_json
from statekeep_adapters._values import ModelKeepOwner

with needs_extra("pydantic-ai"):
    from pydantic_ai.conversation import Conversation
    from pydantic_ai.conversation_store import (
        ConversationConflict,
        ConversationEntry,
        ConversationRecord,
        ConversationStore,
    )
    from pydantic_ai.messages import ModelMessage

if TYPE_CHECKING:
    from pydantic_ai.conversation_store import ConversationDetails

__all__ = ["StatekeepConversationStore"]

# The framework asks for an entry without saying whose it is, but just after reading that record.
_last_read: ContextVar[str | None] = ContextVar("last_read", default=None)
# `save`, `branch` and the others read records too, in the middle of a run.
_is_loading: ContextVar[bool] = ContextVar("is_loading", default=False)
_CALLS_TOOLS = ("pydantic_ai.toolsets.", "pydantic_ai._function_schema")
_DELETED = "deleted"
# What only `write_details` changes. The first releases have neither.
_DETAILS = {"title", "metadata"} & ConversationRecord.__dataclass_fields__.keys()
# How far the catalog's time of a thread may be behind its last write.
_CATALOG_LAG_SECONDS = 1
_storable = StandIns(as_json, ("pydantic_ai.",))


class StatekeepConversationStore(ModelKeepOwner, ConversationStore):
    """A fork copies the entries that it keeps, so `delete` erases a conversation's messages."""

    async def load(
        self, conversation_id: str, *, limit: int | None = None, scope: str | None = None
    ) -> Conversation | None:
        """Load a conversation. That begins a run, unless a tool of another run does it."""
        token = _is_loading.set(not any(callers(*_CALLS_TOOLS)))
        try:
            return await super().load(conversation_id, limit=limit, scope=scope)
        finally:
            _is_loading.reset(token)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        _last_read.set(name := as_name(conversation_id))
        if not _is_loading.get():
            return (await self._queued(name, self._latest, name))[0]
        _is_loading.set(False)
        record, _ = await self._begin_run(name, partial(self._latest, name))
        # A first save has no revision to compare, so it needs the guard in whichever task it is.
        self._runs.mark(name, None, None if record else self._runs.guard(name))
        return record

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> list[ConversationRecord]:
        threads, owner = self._data.checkpointer, as_owner(scope)
        found: dict[str, ConversationRecord | None] = {}

        async def newest(names: list[str]) -> list[ConversationRecord]:
            names = [name for name in names if name not in found]
            read = await asyncio.gather(*(self._queued(name, self._listed, name) for name in names))
            found.update(zip(names, read, strict=True))
            records = [r for r in found.values() if r and scope in (None, r.scope)]
            return sorted(records, key=lambda record: record.updated_at, reverse=True)[:limit]

        if limit == 0:
            return []
        if not (owner or limit):
            return await newest(await threads.alist_threads())
        if owner:
            await self.keep.arun(ensure_owners, self._data, "pydantic-ai", self._labels.settle)
        size = limit + 1 if limit else EVERY_THREAD
        while True:
            # From the top each time, since a cursor would pass over a thread that has just moved.
            page = await threads.arecent_threads(owner or statekeep.ANY, limit=size, raw=True)
            records = await newest([thread.thread_id for thread in page.threads])
            if page.cursor is None or (
                len(records) == limit
                and records[-1].updated_at.timestamp()
                >= page.threads[-1].active_at.timestamp() + _CATALOG_LAG_SECONDS
            ):
                return records
            size *= 2

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    def _write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        name = as_name(record.conversation_id)
        is_first = self._runs.marked(name, [expected_revision])
        run = self._runs.guard(name) if is_first else ErasureGuard()
        commit = partial(self._commit, name, record, new_entries, expected_revision)
        # Its own read is what it builds on, since the revision covers the time before that.
        try:
            run.call(lambda: ErasureGuard().call(commit))
        except statekeep.ErasedError as error:
            raise ConversationConflict(record.conversation_id) from error
        self._runs.mark(name, None, None)

    def _commit(
        self,
        name: str,
        record: ConversationRecord,
        new_entries: Sequence[ConversationEntry],
        expected_revision: str | None,
    ) -> None:
        stored, latest = self._expect(name, expected_revision)
        base = new_entries[0].parent_id if new_entries else record.head_id
        inherited = [] if stored and stored.head_id == base else self._inherited(name, base)
        conversation = self._data.conversation(name)
        if entries := [*inherited, *new_entries]:
            conversation.add_messages(
                [_storable(entry.message, "message") for entry in entries],
                ids=[entry.id for entry in entries],
                metadata=[{"parent_id": entry.parent_id} for entry in entries],
            )
        labels = self._labels
        early: list[str] = []
        if record.scope != (stored.scope if stored else None):
            # First, so that no crash can hide a conversation from its scope's listing.
            early = labels.put(name, _label(record))
        try:
            for _ in Retry():
                if stored:
                    record = replace(record, **{key: getattr(stored, key) for key in _DETAILS})
                has_moved = not stored or stored.head_id != record.head_id
                with reporting(_status(new_entries)) if has_moved else nullcontext():
                    if self._swap(name, record, latest):
                        break
                stored, latest = self._expect(name, expected_revision)
        except (ConversationConflict, statekeep.EncodingError):
            for entry in new_entries:
                conversation.delete_message(entry.id)
            if early:
                labels.settle(name, clear=early)
            raise
        if labels.put(name, _label(record)):
            labels.settle(name)

    def _write_details(
        self,
        conversation_id: str,
        details: "ConversationDetails",
        *,
        expected_revision: str,
        expected: "ConversationDetails | None" = None,
    ) -> ConversationRecord:
        name, retry = as_name(conversation_id), Retry()
        while True:
            stored, latest = self._expect(name, expected_revision)
            if not stored or any(getattr(stored, k) != v for k, v in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            record = replace(stored, **details)
            if self._swap(name, record, latest):
                if "title" in details:
                    self._labels.settle(name, clear=["name"])
                return record
            retry.after_conflict()

    def _delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        # Not delete_thread, which would also remove a conversation made anew in the meantime.
        name = as_name(conversation_id)
        checkpointer, conversation = self._data.checkpointer, self._data.conversation(name)
        retry = Retry()
        while True:
            version = conversation.version()
            entries = conversation.entries(raw=True)
            history = checkpointer.history(name)
            _, latest = self._expect(name, expected_revision)
            is_current = history and history[0].id == latest
            if is_current and (marker := self._swap(name, _DELETED, latest)):
                break
            retry.after_conflict()
        try:
            conversation.clear(if_version=version)
        except statekeep.ConflictError:
            for entry in entries:
                conversation.delete_message(entry.id)
        checkpointer.delete_checkpoints(name, [c.id for c in [marker, *history]])
        self._labels.settle(name, clear=["name", "owner"])

    def _read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        if head_id is None or limit == 0:
            return []
        if (likely := _last_read.get()) and (line := self._line(likely, head_id, limit)):
            return line
        for name in self._data.checkpointer.list_threads():
            entries = []
            with skipping_unreadable(name):
                entries = self._data.conversation(name).entries(raw=True)
            is_here = any(e.id == head_id and "parent_id" in e.metadata for e in entries)
            if is_here and (line := self._line(name, head_id, limit)):
                return line
        raise statekeep.NotFoundError(f"No conversation has the entry {head_id!r}.")

    write_record = twin(_write_record, queue=lambda _, record: record.conversation_id)
    write_details = twin(_write_details, queue=by_name)
    delete_record = twin(_delete_record, queue=by_name)
    read_history = twin(_read_history, queue=lambda _, head_id: _last_read.get() or head_id)

    @property
    def _labels(self) -> Labels:
        def stored(name: str) -> Label | None:
            record, _ = self._latest(name)
            return _label(record) if record else None

        return Labels(self._data, stored)

    def _line(self, name: str, head_id: str, limit: int | None) -> list[ConversationEntry]:
        """The history up to an entry, or nothing if this thread does not hold it."""
        # Unless the conversation has branched, the newest messages are the ones wanted.
        for last in dict.fromkeys([limit, None]):
            stored = or_plain(
                partial(self._data.conversation(name).entries, last=last), ModelMessage
            )
            entries = {entry.id: entry for entry in stored}
            line: list[ConversationEntry] = []
            wanted = head_id
            while entry := entries.pop(wanted, None):
                wanted = entry.metadata["parent_id"]
                line.append(ConversationEntry(id=entry.id, parent_id=wanted, message=entry.message))
                if wanted is None or len(line) == limit:
                    return line[::-1]
        return []

    def _inherited(self, name: str, base: str | None) -> list[ConversationEntry]:
        """The history that a conversation builds on, if it is another's."""
        if base is None or self._data.conversation(name).get_message(base, raw=True):
            return []
        try:
            return self._read_history(base)
        except statekeep.NotFoundError:
            raise ConversationConflict(as_id(name)) from None

    def _latest(self, name: str) -> tuple[ConversationRecord | None, str | None]:
        """The record, and the id of the thread's latest checkpoint."""
        if (saved := self._data.checkpointer.load_checkpoint(name)) is None:
            return None, None
        if not isinstance(saved.state, ConversationRecord):
            return None, saved.checkpoint.id
        # The thread may have been copied under another id.
        return replace(saved.state, conversation_id=as_id(name)), saved.checkpoint.id

    def _listed(self, name: str) -> ConversationRecord | None:
        with skipping_unreadable(name):
            return self._latest(name)[0]
        return None

    def _expect(
        self, name: str, revision: str | None
    ) -> tuple[ConversationRecord | None, str | None]:
        record, latest = self._latest(name)
        if (record.revision if record else None) != revision:
            raise ConversationConflict(as_id(name))
        return record, latest

    def _swap(self, name: str, state: object, latest: str | None) -> statekeep.Checkpoint | None:
        with losing_a_race():
            return self._data.checkpointer.save_state(
                name, _storable(state, "record"), if_latest=latest
            )
        return None


def _status(entries: Sequence[ConversationEntry]) -> Report:
    """How the run that added these has ended."""
    if entries and getattr(entries[-1].message, "state", "complete") != "complete":
        return None  # an error and a cancellation leave the same
    answered: set[str | None] = set()
    for message in (entry.message for entry in reversed(entries)):
        parts: Sequence[Any] = message.parts
        if message.kind == "response":
            calls = {part.tool_call_id for part in parts if part.part_kind == "tool-call"}
            return "waiting" if calls - answered else "finished"
        if not all(part.part_kind == "tool-return" for part in parts):
            break  # the model has yet to reply
        answered.update(part.tool_call_id for part in parts)
    return None


def _label(record: ConversationRecord) -> Label:
    return Label(name=getattr(record, "title", None), owner=record.scope)
