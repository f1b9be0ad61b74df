"""The messages of one thread."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from statekeep._errors import ConfigError
from statekeep._limits import check_counts, check_id, check_many
from statekeep._messages import json_state
from statekeep._messages.log import Line, MessageLog
from statekeep._messages.search import matcher, page
from statekeep._messages.window import safe_start
from statekeep._records import MessageEntry
from statekeep._runtime import clock
from statekeep._runtime.twins import twin
from statekeep._storage.compression import compress, decompress
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import check_condition
from statekeep._storage.thread_log import ThreadLog
from statekeep.backend import ANY, Expected

_Metadata = Mapping[str, Any] | None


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
        self._log = ThreadLog(namespace, MessageLog, thread_id)
        self._namespace = namespace
        self._engine = namespace.engine
        self._codec = namespace.codec
        self._thread_id = thread_id
        self.message_limit = message_limit
        self.override_old_messages = override_old_messages

    @property
    def thread_id(self) -> str:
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
        `metadata` is one dict for all the messages, or a list with one for each.
        """
        values = check_many(messages, "messages")
        count = len(values)
        given = [None] * count if ids is None else _one_each(ids, count, "ids")
        if metadata is None or isinstance(metadata, Mapping):
            notes = [self._codec.encode_metadata(metadata)] * count
        else:
            notes = list(map(self._codec.encode_metadata, _one_each(metadata, count, "metadata")))
        now, names, lines = clock.now(), [], {}
        for number, (name, note, value) in enumerate(zip(given, notes, values, strict=True)):
            key = clock.stored_id(name)
            payload = compress(self._codec.encode(value, f"messages[{number}]"))
            lines[key] = Line(key, now, note, payload)
            names.append(clock.expand_id(key))
        self._add(list(lines.values()), if_version, all_new=not any(given))
        return names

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
        """Messages, oldest first: those that match `search`, the `last` of them, then a page."""
        lines = self._select(last, search, offset, limit)
        with self._log:
            return self._messages(lines, as_type, raw)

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
        with self._log:
            return [
                MessageEntry(
                    id=line.id,
                    message=self._message(line, as_type, raw),
                    created_at=clock.to_datetime(line.created),
                    metadata=self._codec.decode_metadata(line.metadata, raw),
                )
                for line in lines
            ]

    def window(self, last: int, *, as_type: Any = None, raw: bool = False) -> list[Any]:
        """At most the `last` messages, leaving out tool results whose calls were cut off."""
        lines = self._select(last, None, 0, None)
        with self._log:
            start = safe_start(self._messages(lines, None, True))
            return self._messages(lines[start:], as_type, raw)

    def get_message(self, id: str, *, as_type: Any = None, raw: bool = False) -> Any:
        """The message with this id, or None."""
        name = check_id(id, "message id")
        line = self._log.read(lambda log: log.find(name))
        with self._log:
            return self._message(line, as_type, raw) if line else None

    def delete_message(self, id: str) -> bool:
        """Remove the message with this id, and say whether it was there."""
        name = check_id(id, "message id")

        def delete(log: MessageLog) -> bool:
            if line := log.find(name):
                log.delete(line)
            return line is not None

        return self._log.write(delete)

    def pop(self, *, as_type: Any = None, raw: bool = False) -> Any:
        """Remove and return the newest message, or return None if there are none."""

        def pop(log: MessageLog) -> Any:
            for line in log.lines(-1):
                # Decoded first, so that a message that cannot be returned is not lost.
                message = self._message(line, as_type, raw)
                log.delete(line)
                return message
            return None

        with self._log:
            return self._log.read(pop)

    def clear(self, *, if_version: Expected = ANY) -> None:
        """Remove every message."""

        def clear(log: MessageLog) -> None:
            self._check_version(log, if_version)
            if log.journal.length:
                log.replace_all([])

        if if_version is ANY:
            # Without reading it, so that a damaged conversation can be cleared.
            self._log.delete()
        else:
            self._log.read(clear, tail=1)

    def version(self) -> str | None:
        """For `if_version`. It is None while there are no messages."""
        return self._log.read(lambda log: log.journal.version, tail=1)

    def count(self) -> int:
        """How many messages there are."""
        return self._log.read(MessageLog.count, tail=1)

    def serialize(self) -> dict[str, Any]:
        """The messages as JSON-safe data, from which `update_from_state` restores them exactly."""
        with self._log:
            return json_state.to_state(self._select(None, None, 0, None))

    def update_from_state(self, state: Mapping[str, Any], *, merge: bool = False) -> None:
        """Replace the messages, in one step, by those that `serialize` gave.

        With `merge`, add them under their ids instead, keeping the other messages.
        """
        lines = json_state.from_state(state, self._codec)
        if merge:
            self._add(lines, ANY, all_new=False)
            return
        limit, roll = self.message_limit, self.override_old_messages
        self._log.write(lambda log: log.replace_all(lines, limit=limit, roll=roll))

    aadd_messages = twin(add_messages)
    alist_messages = twin(list_messages)
    aentries = twin(entries)
    awindow = twin(window)
    aget_message = twin(get_message)
    adelete_message = twin(delete_message)
    apop = twin(pop)
    aclear = twin(clear)
    aversion = twin(version)
    acount = twin(count)
    aserialize = twin(serialize)
    aupdate_from_state = twin(update_from_state)

    def __len__(self) -> int:
        return self.count()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.list_messages())

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Conversation({self._namespace}, thread_id={self.thread_id!r})"

    def _add(self, lines: list[Line], if_version: Expected, *, all_new: bool) -> None:
        def add(log: MessageLog) -> None:
            self._check_version(log, if_version)
            log.add(
                lines, all_new=all_new, limit=self.message_limit, roll=self.override_old_messages
            )

        self._log.write(add, tail=1)

    def _check_version(self, log: MessageLog, if_version: Expected) -> None:
        if if_version is not ANY:
            check_condition(self._log.subject, log.journal.version, if_version)

    def _message(self, line: Line, as_type: Any, raw: bool) -> Any:
        return self._codec.decode(decompress(line.payload), as_type, raw)

    def _messages(self, lines: Sequence[Line], as_type: Any, raw: bool) -> list[Any]:
        return self._codec.decode_each((decompress(line.payload) for line in lines), as_type, raw)

    def _select(
        self, last: int | None, search: str | None, offset: int, limit: int | None
    ) -> Sequence[Line]:
        check_counts(last=last, offset=offset, limit=limit)

        def start(count: int) -> int:
            return offset + (0 if last is None else max(0, count - last))

        if search:
            matches = matcher(search)
            lines = self._log.read(MessageLog.lines)
            with self._log:
                found = [line for line in lines if matches(self._message(line, None, True))]
            return page(found, start(len(found)), limit)

        def read(log: MessageLog) -> Sequence[Line]:
            if last is not None and limit is None and not offset:
                return log.newest(last)
            first = start(log.count())
            return log.lines(first, None if limit is None else first + limit)

        return self._log.read(read, tail=min(last or 1, 1000))


def _one_each(items: Iterable[Any], count: int, what: str) -> list[Any]:
    listed = check_many(items, what)
    if len(listed) != count:
        raise ConfigError(f"There are {count} messages but {len(listed)} {what}.")
    return listed
