"""LlamaIndex's chat store: a key is a thread, whose conversation holds the messages as JSON."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from statekeep import ConflictError, Conversation, ErasedError, Keep, MessageEntry
from statekeep.adapter import Report, Retry, conversation_versions, reporting
from statekeep_adapters._callers import callers
from statekeep_adapters._ids import as_id, as_name
from statekeep_adapters._recent import Recent
from statekeep_adapters._runs import Runs, losing_a_race
from statekeep_adapters._setup import KeepOwner, Where, needs_extra

with needs_extra("llamaindex"):
    from llama_index.core.llms import ChatMessage
    from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
    from llama_index_instrumentation.dispatcher import active_instrument_tags
    from pydantic import ConfigDict, Field

__all__ = ["StatekeepChatStore"]

T = TypeVar("T")
_Status = MessageStatus | None
_ACTIVE = MessageStatus.ACTIVE

# The metadata of an archived message. An active one needs none.
_ARCHIVED = {"status": "archived"}
# Of one that was the oldest active message, so that a search for the active ones can stop at it.
_ARCHIVED_IN_ORDER = {**_ARCHIVED, "none_active_before": True}
# How many new messages a read allows for, beyond those that the last one needed.
_MARGIN = 8


class StatekeepChatStore(KeepOwner, AsyncDBChatStore):
    """The messages of `Memory`, active and archived. `where` is a `Keep` or a URI."""

    model_config = ConfigDict(arbitrary_types_allowed=True)
    keep: Keep = Field(default=None, exclude=True)  # type: ignore[assignment]

    def __init__(self, where: Where = None) -> None:
        super().__init__(where)
        self._tails = Recent[int]()

    async def get_messages(
        self,
        key: str,
        status: _Status = _ACTIVE,
        limit: int | None = None,
        offset: int | None = None,
    ) -> list[ChatMessage]:
        start, most = max(offset or 0, 0), None if limit is None or limit < 0 else limit

        def read(chat: Conversation) -> list[Any]:
            if status is None:
                return chat.list_messages(offset=start, limit=most)
            return [entry.message for entry in self._select(chat, status)[start:][:most]]

        return list(map(ChatMessage.model_validate, await self._read(key, read)))

    async def count_messages(self, key: str, status: _Status = _ACTIVE) -> int:
        if status is None:
            return await self._chat(key).acount()
        return len(await self._queued(key, self._select, self._chat(key), status))

    async def add_message(
        self, key: str, message: ChatMessage, status: MessageStatus = _ACTIVE
    ) -> None:
        await self.add_messages(key, [message], status)

    async def add_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = _ACTIVE
    ) -> None:
        """Append all of `messages` or none."""
        values, note = _values(messages), None if MessageStatus(status) is _ACTIVE else _ARCHIVED
        with reporting(report := _report(values)):
            await self._run(key, lambda chat: chat.add_messages(values, metadata=note))
        if report == "finished":
            self._runs.mark(key, None, None)

    async def set_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = _ACTIVE
    ) -> None:
        """Replace all of a key's messages. If the new ones are active, that is one write."""
        values, is_active = _values(messages), MessageStatus(status) is _ACTIVE

        def replace(chat: Conversation, version: str | None) -> None:
            old = [entry.id for entry in chat.entries(raw=True)]
            chat.replace_messages(old, values if is_active else [], if_version=version)
            if not is_active:
                chat.add_messages(values, metadata=_ARCHIVED)

        with reporting(_report(values)):
            await self._change(key, replace)

    async def delete_message(self, key: str, idx: int) -> ChatMessage | None:
        """Remove and return the message at `idx`, counting a key's messages from 1."""
        found = await self._delete(
            key, lambda chat: chat.entries(offset=idx - 1, limit=1) if idx > 0 else []
        )
        return next(iter(_messages(found)), None)

    async def delete_messages(self, key: str, status: _Status = None) -> None:
        if status is None:
            await self._chat(key).aclear()
            self._runs.mark(key, _run_id(), None)
        else:
            await self._delete(key, partial(self._select, status=status))

    async def delete_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        return _messages(await self._delete(key, partial(self._oldest, n=n)))

    async def archive_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        def archive(chat: Conversation, version: str | None) -> list[MessageEntry]:
            if found := self._oldest(chat, n):
                chat.add_messages(
                    [entry.message for entry in found],
                    ids=[entry.id for entry in found],
                    metadata=[entry.metadata | _ARCHIVED_IN_ORDER for entry in found],
                    if_version=version,
                )
            return found

        return _messages(await self._change(key, archive))

    async def get_keys(self) -> list[str]:
        names = await self._data.checkpointer.alist_threads()
        versions = await self._queued(None, conversation_versions, self._data, names)
        return [as_id(name) for name in names if versions[name] is not None]

    async def copy_from(self, source: AsyncDBChatStore) -> int:
        """Copy another store's messages with their statuses, and return how many that added.

        Calling it again adds only what is new. Different messages here raise `ConflictError`.
        """
        count = 0
        for key in await source.get_keys():
            values = _values(await source.get_messages(key, status=None))
            active = _values(await source.get_messages(key, status=_ACTIVE))
            count += await self._queued(key, _copy, self._chat(key), values, active)
        return count

    @classmethod
    def class_name(cls) -> str:
        return "StatekeepChatStore"

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        copy = self.__copy__()
        copy._opened = False
        return copy

    def _chat(self, key: str) -> Conversation:
        return self._data.conversation(as_name(key))

    def _select(self, chat: Conversation, status: MessageStatus) -> list[MessageEntry]:
        if MessageStatus(status) is not _ACTIVE:
            return [entry for entry in chat.entries() if _is_archived(entry)]
        last = self._tails.get(chat.thread_id, 64)
        while True:
            found = chat.entries(last=last)
            ends = (at for at, e in enumerate(found) if e.metadata.get("none_active_before"))
            if (end := max(ends, default=-1)) >= 0 or len(found) < last:
                self._tails.note(chat.thread_id, len(found) - end + _MARGIN)
                return [entry for entry in found[end + 1 :] if not _is_archived(entry)]
            last *= 4

    def _oldest(self, chat: Conversation, n: int) -> list[MessageEntry]:
        return self._select(chat, _ACTIVE)[: None if n < 0 else n]

    async def _delete(
        self, key: str, choose: Callable[[Conversation], list[MessageEntry]]
    ) -> list[MessageEntry]:
        def delete(chat: Conversation, version: str | None) -> list[MessageEntry]:
            if found := choose(chat):
                chat.replace_messages([entry.id for entry in found], [], if_version=version)
            return found

        return await self._change(key, delete)

    async def _change(self, key: str, change: Callable[[Conversation, str | None], T]) -> T:
        """Run `change`, which reads and then writes on condition of the version, until it lands."""

        def attempt(chat: Conversation) -> T:
            for _ in Retry():
                with losing_a_race():
                    return change(chat, chat.version())
            raise AssertionError("Retry raises at its deadline.")

        return await self._run(key, attempt)

    async def _read(self, key: str, read: Callable[[Conversation], T]) -> T:
        """Outside a workflow a read begins a run, unless `Memory` makes it as part of a put."""
        if _run_id() is None:
            frames = callers("llama_index.core.memory")
            if any(frame.f_code.co_name == "_manage_queue" for frame in frames):
                return await self._queued(key, read, self._chat(key))
            self._runs.mark(key, None, None)
        return await self._run(key, read, begin=Runs.load)

    async def _run(self, key: str, call: Callable[[Conversation], T], begin: Any = Runs.start) -> T:
        """Make a call as part of its run, which is the workflow's or else lasts until a reply."""
        runs, run_id, work = self._runs, _run_id(), partial(call, self._chat(key))
        result: T
        if (guard := runs.marked(key, [run_id])) is None:
            result, guard = await self._queued(key, begin, runs, key, work)
            runs.mark(key, run_id, guard)
            return result
        try:
            return await self._queued(key, guard.call, work)
        except ErasedError:
            if run_id is None:  # the error ends this run, and nothing else would
                runs.mark(key, None, None)
            raise


def _run_id() -> str | None:
    return active_instrument_tags.get().get("llamaindex.run_id")


def _values(messages: Sequence[ChatMessage]) -> list[dict[str, Any]]:
    return [message.model_dump(mode="json") for message in messages]


def _messages(entries: Sequence[MessageEntry]) -> list[ChatMessage]:
    return [ChatMessage.model_validate(entry.message) for entry in entries]


def _is_archived(entry: MessageEntry) -> bool:
    return entry.metadata.get("status") == "archived"


def _report(values: list[dict[str, Any]]) -> Report:
    last = values[-1] if values else {}
    if last.get("role") != "assistant" or last["additional_kwargs"].get("tool_calls"):
        return "working"
    return "working" if any(b["block_type"] == "tool_call" for b in last["blocks"]) else "finished"


def _copy(chat: Conversation, values: list[Any], active: list[Any]) -> int:
    """Add the messages that are new, and archive those that the source has archived since."""
    version, here = chat.version(), chat.entries()
    if [entry.message for entry in here[: len(values)]] != values[: len(here)]:
        raise ConflictError(f"The key {as_id(chat.thread_id)!r} already has other messages.")
    changes: list[tuple[Any, str | None, Any]] = []
    for at, value in reversed(list(enumerate(values))):
        note = _ARCHIVED if active else _ARCHIVED_IN_ORDER
        if active and active[-1] == value:
            note, active = {}, active[:-1]
        if at >= len(here):
            changes.append((value, None, note))
        elif note and not _is_archived(here[at]):
            changes.append((value, here[at].id, here[at].metadata | note))
    if active:
        raise ConflictError(f"The key {as_id(chat.thread_id)!r} changed as it was read. Try again.")
    if changes:
        messages, ids, notes = zip(*reversed(changes), strict=True)
        chat.add_messages(messages, ids=ids, metadata=notes, if_version=version)
    return max(0, len(values) - len(here))
