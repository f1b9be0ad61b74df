"""The messages of one thread."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from statekeep._errors import ConfigError, NotFoundError
from statekeep._limits import check_counts, check_id, check_many
from statekeep._messages.log import Limit, MessageLog, StoredMessage
from statekeep._messages.readers import readers
from statekeep._records import BranchEntry, MessageEntry, RemovedEntry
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
    after: str | None
    through: str | None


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
        parent: Expected = ANY,
        if_version: Expected = ANY,
    ) -> list[str]:
        """Append all of `messages` or none, and return their ids.

        A message whose id is known replaces the one with that id, in its place.
        `metadata` is one dict for all the messages, or a list with one for each. Where it is
        None, a replaced message keeps the metadata that it has; `{}` clears it.
        With `parent`, they start a branch after that message, or at the top for None. That
        branch is then the live one.

        Raises:
            ConflictError: `if_version` is not the stored version, or an id has another parent.
            EncodingError: A value cannot be stored exactly.
            LimitError: A message is too large, or the conversation is at its `message_limit`.
            NotFoundError: There is no message `parent`.
        """
        if parent is not ANY and parent is not None:
            check_id(parent, "parent id")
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
        log.write(log.add, list(lines.values()), limit, if_version, not any(given), bare, parent)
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
        after: str | None = None,
        through: str | None = None,
        as_type: Any = None,
        raw: bool = False,
    ) -> list[Any]:
        """Messages, oldest first: those that match `search`, the `last` of them, then a page.

        They are those of the live branch, or with `through` of the path to that message, and
        with `after` only those that follow that one.

        Raises:
            EncodingError: A stored class is missing or has changed, or `as_type` does not fit.
            NotFoundError: There is no message `through`, or `after` is not on the branch.
        """
        payloads: Sequence[bytes | memoryview]
        if search or after is not None or through is not None:
            lines = self._select(last, search, offset, limit, after, through)
            payloads = [line.payload for line in lines]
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
        after: str | None = None,
        through: str | None = None,
        as_type: Any = None,
        raw: bool = False,
    ) -> list[MessageEntry]:
        """As `list_messages`, with each message's id, time and metadata."""
        lines = self._select(last, search, offset, limit, after, through)
        return self._entries(lines, as_type, raw)

    def siblings(self, id: str) -> list[str]:
        """The ids of the messages that have this one's parent, oldest first, with its own.

        Raises:
            NotFoundError: There is no such message.
        """
        for found in self.siblings_of([id]).values():
            return found
        raise NotFoundError(f"{self._log().subject} has no message {id!r}.")

    def siblings_of(self, ids: Iterable[str]) -> dict[str, list[str]]:
        """The `siblings` of each of these messages that exists, all read together."""
        log = self._log()
        return log.read(log.branches.siblings, _message_ids(ids))

    def switch_to(self, id: str, *, if_version: Expected = ANY) -> None:
        """Make the newest branch through this message the live one.

        Raises:
            ConflictError: `if_version` is not the stored version.
            NotFoundError: There is no such message.
        """
        log = self._log()
        log.write(log.branches.switch, check_id(id, "message id"), if_version)

    def abandoned(self, *, as_type: Any = None, raw: bool = False) -> list[BranchEntry]:
        """The messages that are not on the live branch, oldest first, with their parents."""
        log = self._log()
        nodes = log.read(log.branches.abandoned)
        entries = self._entries([node.line for node in nodes], as_type, raw)
        return [
            BranchEntry(**vars(entry), parent_id=None if parent is None else expand_id(parent))
            for entry, (_, parent) in zip(entries, nodes, strict=True)
        ]

    def removed(self, *, as_type: Any = None, raw: bool = False) -> list[RemovedEntry]:
        """What `message_limit` dropped and is still stored, then what `replace_messages` kept."""
        log = self._log()
        found = log.read(log.branches.removed)
        pairs = zip(self._entries([line for line, _ in found], as_type, raw), found, strict=True)
        return [RemovedEntry(**vars(entry), before_id=before) for entry, (_, before) in pairs]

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
        from statekeep._api.window import Window  # noqa: PLC0415 (it needs the readers anyway)

        return Window(self).read(last, keep_system, unanswered, as_type, raw)

    @overload
    def get_message(self, id: str, *, as_type: type[T]) -> T | None: ...
    @overload
    def get_message(self, id: str, *, as_type: Any = None, raw: bool = False) -> Any: ...
    def get_message(self, id: str, *, as_type: Any = None, raw: bool = False) -> Any:
        """The message with this id, on any branch, or None."""
        log = self._log()
        line = log.read(log.find, check_id(id, "message id"), tail=4)
        with self._naming:
            return self._message(line, as_type, raw) if line else None

    def delete_message(self, id: str) -> bool:
        """Remove the message with this id, on any branch or kept, and say whether it was there."""
        log = self._log()
        return log.write(log.delete, check_id(id, "message id"))

    def replace_messages(
        self,
        ids: Iterable[str],
        messages: Iterable[Any],
        *,
        keep: bool = False,
        if_version: Expected = ANY,
    ) -> list[str]:
        """Swap the messages with these `ids` for `messages` in one step, and return the new ids.

        This is for a summary. The new messages take the place of the first of `ids` that is here,
        or else go at the end. Nothing of the old ones stays stored, unless `keep` leaves them
        for `removed`.

        Raises:
            ConflictError: `if_version` is not the stored version.
            EncodingError: A value cannot be stored exactly.
            LimitError: A message is too large, or there would be more than `message_limit`.
        """
        old, lines = _message_ids(ids), self._new_lines(check_many(messages, "messages"))
        log = self._log()
        log.write(log.branches.replace, old, lines, keep, self._limit(), if_version)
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
        """Remove every message, on every branch.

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
        """How many messages the live branch has."""
        log = self._log()
        return log.read(log.count)

    def serialize(self) -> dict[str, Any]:
        """The messages as JSON-safe data, from which `update_from_state` restores them exactly."""
        from statekeep._messages import json_state  # noqa: PLC0415 (few programs serialize)

        log = self._log()
        tree = log.read(log.branches.tree)
        with self._naming:
            return json_state.to_state(tree)

    def update_from_state(self, state: Mapping[str, Any], *, merge: bool = False) -> None:
        """Replace the messages, in one step, by those that `serialize` gave.

        With `merge`, add them under their ids instead, keeping the other messages.

        Raises:
            ConfigError: `state` is not what `serialize` gives.
        """
        from statekeep._messages import json_state  # noqa: PLC0415 (few programs serialize)

        json_state.load(self._log(), state, self._codec, self._limit(), merge)

    aadd_messages = _queued.twin(add_messages)
    alist_messages = _queued.twin(list_messages)
    aentries = _queued.twin(entries)
    asiblings = _queued.twin(siblings)
    asiblings_of = _queued.twin(siblings_of)
    aswitch_to = _queued.twin(switch_to)
    aabandoned = _queued.twin(abandoned)
    aremoved = _queued.twin(removed)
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

    def _entries(
        self, lines: Sequence[StoredMessage], as_type: Any, raw: bool
    ) -> list[MessageEntry]:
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

    def _new_lines(
        self, values: list[Any], times: Sequence[datetime | None] | None = None
    ) -> list[StoredMessage]:
        now, lines = clock.now(), []
        for number, key in enumerate(new_ids(len(values))):
            time = clock.from_datetime(t, "A time") if times and (t := times[number]) else now
            payload = compress(self._codec.encode(values[number], f"messages[{number}]"))
            # A copy, since zstandard's result takes as much memory as its input.
            lines.append(StoredMessage(key, time, b"", bytes(memoryview(payload))))
        return lines

    def _page(self, read: Callable[..., T], last: int | None, offset: int, limit: int | None) -> T:
        check_counts(last=last, offset=offset, limit=limit)
        log = self._log()
        return log.read(read, log, last, offset, limit, tail=min(last or 1, 1000))

    def _select(
        self, last: int | None, search: str | None, offset: int, limit: int | None, *ends: Any
    ) -> Sequence[StoredMessage]:
        """`ends` are `after` and `through`."""
        if not search and ends in ((), (None, None)):
            return self._page(MessageLog.page, last, offset, limit)
        check_counts(last=last, offset=offset, limit=limit)
        log = self._log()
        has_ends = _message_ids([end for end in ends if end is not None])
        found = log.read(log.branches.between, *ends, tail=8) if has_ends else log.read(log.lines)
        if search:
            matches = readers.matcher(search)
            with self._naming:
                found = [line for line in found if matches(self._message(line, None, True))]
        return found[0 if last is None else max(0, len(found) - last) :][offset:][:limit]


def _message_ids(ids: Iterable[str]) -> list[str]:
    return [check_id(each, "message id") for each in check_many(ids, "ids")]


def _one_each(items: Iterable[Any], count: int, what: str) -> list[Any]:
    listed = check_many(items, what)
    if len(listed) != count:
        raise ConfigError(f"There are {count} messages but {len(listed)} {what}.")
    return listed
