"""The messages of one thread."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict, TypeVar, Unpack, get_args, overload

from statekeep._errors import ConfigError
from statekeep._limits import check_counts, check_id, check_many
from statekeep._messages.log import Limit, MessageLog, StoredMessage
from statekeep._messages.readers import readers
from statekeep._records import MessageEntry
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._runtime.ids import expand_id, new_ids, stored_id
from statekeep._runtime.twins import Twins
from statekeep._runtime.watching import watch
from statekeep._storage.catalog import Times
from statekeep._storage.compression import compress, decompress
from statekeep._storage.namespace import Namespace
from statekeep._storage.removal import remove_parts
from statekeep._storage.spaces import MESSAGES
from statekeep_core import ANY, Expected

T = TypeVar("T")
Unanswered = Literal["keep", "drop", "fail"]
_Metadata = Mapping[str, Any] | None
_queued = Twins(lambda conversation, _: (MESSAGES, conversation.thread_id))


class _Which(TypedDict, total=False):
    last: int | None
    search: str | None
    offset: int
    limit: int | None


class Conversation:
    """Messages in order, each any storable value. Get one from `Keep.conversation`."""

    def __init__(
        self,
        namespace: Namespace,
        thread_id: str,
        message_limit: int | None,
        override_old_messages: bool,
    ) -> None:
        check_counts(1, message_limit=message_limit)
        namespace.key(MESSAGES, thread_id)  # refuses a bad id now, and not at the first call
        self._naming = Naming(namespace.subject(MESSAGES, thread_id))
        self._namespace = namespace
        self._codec = namespace.codec
        self._thread_id = thread_id
        self.message_limit = message_limit
        self.override_old_messages = override_old_messages
        watch(self, "conversation")

    @property
    def thread_id(self) -> str:
        """The id of the thread that these messages belong to."""
        return self._thread_id

    def add_messages(
        self,
        messages: Iterable[Any],
        *,
        ids: Iterable[str | None] | None = None,
        metadata: _Metadata | Iterable[_Metadata] = None,
        if_version: Expected = ANY,
    ) -> list[str]:
        """Append all of `messages` or none, and return their ids.

        A message whose id is known replaces the one with that id, in its place.
        `metadata` is one dict for all the messages, or a list with one for each. Where it is
        None, a replaced message keeps the metadata that it has; `{}` clears it.

        Raises:
            ConflictError: `if_version` is not the stored version.
            EncodingError: A value cannot be stored exactly.
            LimitError: A message is too large, or the conversation is at its `message_limit`.
        """
        values = check_many(messages, "messages")
        count = len(values)
        given = [None] * count if ids is None else _one_each(ids, count, "ids")
        if metadata is None or isinstance(metadata, Mapping):
            notes = [self._note(metadata)] * count
        else:
            notes = list(map(self._note, _one_each(metadata, count, "metadata")))
        keys = new_ids(count) if ids is None else list(map(stored_id, given))
        noted = {key: note for key, note in zip(keys, notes, strict=True) if note is not None}
        now, lines = clock.now(), {}
        for number, (key, value) in enumerate(zip(keys, values, strict=True)):
            payload = compress(self._codec.encode(value, f"messages[{number}]"))
            lines[key] = StoredMessage(key, now, noted.get(key, b""), payload)
        log, limit, bare = self._log(), self._limit(), lines.keys() - noted
        log.write(log.add, list(lines.values()), limit, if_version, not any(given), bare)
        return list(map(expand_id, keys))

    @overload
    def list_messages(self, *, as_type: type[T], **which: Unpack[_Which]) -> list[T]: ...
    @overload
    def list_messages(
        self, *, as_type: Any = None, raw: bool = False, **which: Unpack[_Which]
    ) -> list[Any]: ...
    def list_messages(
        self,
        *,
        last: int | None = None,
        search: str | None = None,
        offset: int = 0,
        limit: int | None = None,
        as_type: Any = None,
        raw: bool = False,
    ) -> list[Any]:
        """Messages, oldest first: those that match `search`, the `last` of them, then a page.

        Raises:
            EncodingError: A stored class is missing or has changed, or `as_type` does not fit.
        """
        payloads: Sequence[bytes | memoryview]
        if search:
            payloads = [line.payload for line in self._select(last, search, offset, limit)]
        else:
            payloads = self._page(MessageLog.payloads, last, offset, limit)
        with self._naming:
            return self._codec.decode_each(map(decompress, payloads), as_type, raw)

    @overload
    def entries(self, *, as_type: type[T], **which: Unpack[_Which]) -> list[MessageEntry[T]]: ...
    @overload
    def entries(
        self, *, as_type: Any = None, raw: bool = False, **which: Unpack[_Which]
    ) -> list[MessageEntry]: ...
    def entries(
        self,
        *,
        last: int | None = None,
        search: str | None = None,
        offset: int = 0,
        limit: int | None = None,
        as_type: Any = None,
        raw: bool = False,
    ) -> list[MessageEntry]:
        """As `list_messages`, with each message's id, time and metadata."""
        lines = self._select(last, search, offset, limit)
        with self._naming:
            return [
                MessageEntry(
                    id=line.id,
                    message=self._message(line, as_type, raw),
                    created_at=clock.to_datetime(line.created),
                    metadata=self._codec.decode_metadata(line.metadata, raw),
                )
                for line in lines
            ]

    @overload
    def window(
        self,
        last: int,
        keep_system: bool = False,
        unanswered: Unanswered = "keep",
        *,
        as_type: type[T],
    ) -> list[T]: ...
    @overload
    def window(
        self,
        last: int,
        keep_system: bool = False,
        unanswered: Unanswered = "keep",
        *,
        as_type: Any = None,
        raw: bool = False,
    ) -> list[Any]: ...
    def window(
        self,
        last: int,
        keep_system: bool = False,
        unanswered: Unanswered = "keep",
        *,
        as_type: Any = None,
        raw: bool = False,
    ) -> list[Any]:
        """At most the `last` messages, cut so that nothing lacks what its provider needs with it.

        `keep_system` adds, in front, the system messages that the conversation begins with.
        A call that has no result is kept, or with `unanswered="drop"` left out, or with "fail"
        answered with an error. What is stored does not change.
        """
        if unanswered not in get_args(Unanswered):
            raise ConfigError(f"unanswered must be 'keep', 'drop' or 'fail', not {unanswered!r}.")
        lines = self._window(last)
        if keep_system:
            ids = {line.stored_id for line in lines}
            lines = [*(line for line in self._system() if line.stored_id not in ids), *lines]
        messages = self._messages(lines, as_type, raw)
        if unanswered == "keep":
            return messages
        return readers.mended(self._messages(lines), messages, unanswered == "fail", self._instance)

    @overload
    def get_message(self, id: str, *, as_type: type[T]) -> T | None: ...
    @overload
    def get_message(self, id: str, *, as_type: Any = None, raw: bool = False) -> Any: ...
    def get_message(self, id: str, *, as_type: Any = None, raw: bool = False) -> Any:
        """The message with this id, or None."""
        log = self._log()
        line = log.read(log.find, check_id(id, "message id"), tail=4)
        with self._naming:
            return self._message(line, as_type, raw) if line else None

    def delete_message(self, id: str) -> bool:
        """Remove the message with this id, and say whether it was there."""
        log = self._log()
        return log.write(log.delete, check_id(id, "message id"))

    def replace_messages(
        self, ids: Iterable[str], messages: Iterable[Any], *, if_version: Expected = ANY
    ) -> list[str]:
        """Swap the messages with these `ids` for `messages` in one step, and return the new ids.

        This is for a summary. The new messages take the place of the first of `ids` that is here,
        or else go at the end. Nothing of the old ones stays stored.

        Raises:
            ConflictError: `if_version` is not the stored version.
            EncodingError: A value cannot be stored exactly.
            LimitError: A message is too large, or there would be more than `message_limit`.
        """
        old = [check_id(each, "message id") for each in check_many(ids, "ids")]
        lines = self._new_lines(check_many(messages, "messages"))
        log = self._log()
        log.write(log.replace, old, lines, self._limit(), if_version)
        return [line.id for line in lines]

    @overload
    def pop(self, *, as_type: type[T]) -> T | None: ...
    @overload
    def pop(self, *, as_type: Any = None, raw: bool = False) -> Any: ...
    def pop(self, *, as_type: Any = None, raw: bool = False) -> Any:
        """Remove and return the newest message, or return None if there are none.

        Raises:
            EncodingError: A stored class is missing or has changed, or `as_type` does not fit.
        """
        log, fairness = self._log(), self._namespace.engine.fairness

        def attempt() -> Any:
            for line in log.read(log.lines, -1, tail=4):
                # Decoded first, so that a message that cannot be returned is not lost.
                with self._naming:
                    message = self._message(line, as_type, raw)
                log.write_once(log.pop, line)
                return message
            return None

        message = fairness.contend(log.journal.key, attempt)
        fairness.wrote(log.journal.key)
        return message

    def clear(self, *, if_version: Expected = ANY) -> None:
        """Remove every message.

        Raises:
            ConflictError: `if_version` is not the stored version.
        """
        if if_version is ANY:
            # Without reading it, so that a damaged conversation can be cleared.
            remove_parts(self._namespace, self._thread_id, [MESSAGES], Times.now())
        else:
            log = self._log()
            log.write(log.clear, if_version, fresh=True)

    def version(self) -> str | None:
        """For `if_version`. It is None while there are no messages."""
        log = self._log()
        return log.read(log.public_version)

    def count(self) -> int:
        """How many messages there are."""
        log = self._log()
        return log.read(log.count)

    def serialize(self) -> dict[str, Any]:
        """The messages as JSON-safe data, from which `update_from_state` restores them exactly."""
        from statekeep._messages import json_state  # noqa: PLC0415 (few programs serialize)

        with self._naming:
            return json_state.to_state(self._select(None, None, 0, None))

    def update_from_state(self, state: Mapping[str, Any], *, merge: bool = False) -> None:
        """Replace the messages, in one step, by those that `serialize` gave.

        With `merge`, add them under their ids instead, keeping the other messages.

        Raises:
            ConfigError: `state` is not what `serialize` gives.
        """
        from statekeep._messages import json_state  # noqa: PLC0415 (few programs serialize)

        lines = json_state.from_state(state, self._codec)
        log, limit = self._log(), self._limit()
        if merge:
            log.write(log.add, lines, limit, ANY, False, json_state.without_metadata(state))
        else:
            log.write(log.replace_all, limit.admit(lines, 0))

    aadd_messages = _queued.twin(add_messages)
    alist_messages = _queued.twin(list_messages)
    aentries = _queued.twin(entries)
    awindow = _queued.twin(window)
    aget_message = _queued.twin(get_message)
    adelete_message = _queued.twin(delete_message)
    areplace_messages = _queued.twin(replace_messages)
    apop = _queued.twin(pop)
    aclear = _queued.twin(clear)
    aversion = _queued.twin(version)
    acount = _queued.twin(count)
    aserialize = _queued.twin(serialize)
    aupdate_from_state = _queued.twin(update_from_state)

    def __len__(self) -> int:
        return self.count()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.list_messages())

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Conversation({self._namespace}, thread_id={self.thread_id!r})"

    def _log(self) -> MessageLog:
        return MessageLog.of(self._namespace, self._thread_id)

    def _note(self, metadata: _Metadata) -> bytes | None:
        return None if metadata is None else self._codec.encode_metadata(metadata)

    def _limit(self) -> Limit:
        return Limit(self.message_limit, self.override_old_messages)

    def _message(self, line: StoredMessage, as_type: Any, raw: bool) -> Any:
        return self._codec.decode(decompress(line.payload), as_type, raw)

    def _messages(
        self, lines: Sequence[StoredMessage], cls: Any = None, raw: bool = True
    ) -> list[Any]:
        with self._naming:
            return self._codec.decode_each((decompress(line.payload) for line in lines), cls, raw)

    def _new_lines(
        self, values: list[Any], times: Sequence[datetime | None] | None = None
    ) -> list[StoredMessage]:
        now, lines = clock.now(), []
        for number, key in enumerate(new_ids(len(values))):
            time = clock.from_datetime(t, "A time") if times and (t := times[number]) else now
            payload = compress(self._codec.encode(values[number], f"messages[{number}]"))
            lines.append(StoredMessage(key, time, b"", payload))
        return lines

    def _instance(self, plain: Any, cls: type) -> Any:
        return self._codec.decode(self._codec.encode(plain, "answer"), cls, False)

    def _window(self, last: int) -> Sequence[StoredMessage]:
        wanted = last
        while True:
            lines = self._select(wanted, None, 0, None)
            start = readers.window_start(self._messages(lines), last, 0 < wanted <= len(lines))
            if start is not None:
                return lines[start:]
            wanted += 4 + 4 * (wanted - last)

    def _system(self) -> list[StoredMessage]:
        count = 2
        while True:
            lines = self._select(None, None, 0, count)
            if (found := readers.count_system(self._messages(lines))) < count:
                return list(lines[:found])
            count *= 4

    def _page(self, read: Callable[..., T], last: int | None, offset: int, limit: int | None) -> T:
        check_counts(last=last, offset=offset, limit=limit)
        log = self._log()
        return log.read(read, log, last, offset, limit, tail=min(last or 1, 1000))

    def _select(
        self, last: int | None, search: str | None, offset: int, limit: int | None
    ) -> Sequence[StoredMessage]:
        if not search:
            return self._page(MessageLog.page, last, offset, limit)
        check_counts(last=last, offset=offset, limit=limit)
        log = self._log()
        matches = readers.matcher(search)
        lines = log.read(log.lines)
        with self._naming:
            found = [line for line in lines if matches(self._message(line, None, True))]
        return found[0 if last is None else max(0, len(found) - last) :][offset:][:limit]


def _one_each(items: Iterable[Any], count: int, what: str) -> list[Any]:
    listed = check_many(items, what)
    if len(listed) != count:
        raise ConfigError(f"There are {count} messages but {len(listed)} {what}.")
    return listed
