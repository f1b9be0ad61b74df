"""A conversation as a log: a message is added, replaced or deleted by one more record.

Each record says how many messages there are after it, and they are always the newest
ones. So dropping the oldest takes no record at all, and reading stops as soon as it can.
What only branches and summaries need is in `branches`, which loads on first use.
"""

import sys
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from xxhash import xxh3_128_intdigest

from statekeep._errors import BackendError, CorruptDataError, LimitError, NewerDataError, StaleError
from statekeep._runtime.ids import expand_id, new_id, shrink_id
from statekeep._storage.catalog import NO_TIMES
from statekeep._storage.compression import decompress
from statekeep._storage.headers import optional_fields, pack_header, parse_header
from statekeep._storage.journal import Body
from statekeep._storage.key_index import IndexedLog, key_hash
from statekeep._storage.rows import check_condition
from statekeep._storage.spaces import MESSAGES
from statekeep_core import ANY, Expected

if TYPE_CHECKING:
    from statekeep._messages.branches import Branches
    from statekeep._messages.outline import Outline

ADD, REPLACE, DELETE, SWITCH = range(4)
# Added to the kind of every record from the first switch on, which earlier releases then refuse.
BRANCHED = 8
_KINDS = {ADD, REPLACE, DELETE, *range(BRANCHED, BRANCHED + SWITCH + 1)}
# Kind, messages on all branches after this record, id, time, metadata.
_HEADER = (int, int, (str, bytes), int, bytes)
_DEAD_RECORDS_ALLOWED = 64
_TAIL_BYTES = 1_000_000
_WHOLE_BYTES = 16_000_000
# Looking up one id in the key index costs about as much as reading this many records.
_RECORDS_PER_ID = 32
# More ids than this that are in the log are likely to be neighbours.
_FEW_IDS = 4

_Bytes = bytes | memoryview


class StoredMessage(NamedTuple):
    """One message, still encoded."""

    stored_id: str | bytes
    created: int
    metadata: bytes
    payload: _Bytes
    #: In a `Tree`, the removed messages that are kept in front of this one.
    kept: tuple["StoredMessage", ...] = ()

    @property
    def id(self) -> str:
        return expand_id(self.stored_id)

    def unpacked(self) -> "StoredMessage":
        return StoredMessage(self.stored_id, self.created, self.metadata, decompress(self.payload))

    def digest(self) -> int:
        return xxh3_128_intdigest(self.payload) ^ xxh3_128_intdigest(self.metadata, 1)


class _Known(NamedTuple):
    position: int
    created: int
    digest: int
    has_metadata: bool

    @classmethod
    def at(cls, position: int, line: StoredMessage) -> "_Known":
        return cls(position, line.created, line.digest(), bool(line.metadata))


class _Tail(NamedTuple):
    """The newest messages, unpacked, as they were when the log had `length` records."""

    length: int = 0
    lines: Sequence[StoredMessage] = ()
    weight: int = 0


def record(kind: int, live: int, line: StoredMessage, others: int | None, **more: int) -> Body:
    """`others` counts the messages off the `live` branch, and is None if the log has no switch."""
    if others is None:
        return Body(pack_header([kind, live, *line[:3]]), line.payload)
    fields = [kind + BRANCHED, live + others, *line[:3], {"others": others, **more}]
    return Body(pack_header(fields), line.payload)


def parse_record(body: Body) -> tuple[int, int, StoredMessage]:
    kind, count, stored_id, created, metadata = parse_header(body.header, _HEADER)
    if count < 0 or kind not in _KINDS:
        raise NewerDataError("a record is of an unknown kind")
    return kind % BRANCHED, count, StoredMessage(stored_id, created, metadata, body.payload)


def as_log(lines: Sequence[StoredMessage]) -> list[Body]:
    return [record(ADD, count, line, None) for count, line in enumerate(lines, 1)]


class Limit(NamedTuple):
    """How many messages a conversation may hold, and whether new ones push out the oldest."""

    most: int | None = None
    drops_oldest: bool = False

    def admit(self, new: Sequence[StoredMessage], count: int) -> Sequence[StoredMessage]:
        if self.most is None or not new or count + len(new) <= self.most:
            return new
        if self.drops_oldest:
            return new[-self.most :]
        raise LimitError(
            f"{len(new)} new messages after {count} would pass the conversation's limit of "
            f"{self.most}. override_old_messages=True drops the oldest instead."
        )


class MessageLog(IndexedLog):
    space = MESSAGES
    _usual_tail = 1

    @staticmethod
    def hash_of(header: bytes) -> int:
        """Replacements have a key of their own, so that they hide no message's first record."""
        kind, _, stored_id, _, _ = parse_header(header, _HEADER)
        return key_hash(stored_id, kind % BRANCHED == REPLACE)

    def reset(self) -> None:
        super().reset()
        self._index: OrderedDict[str | bytes, _Known] = OrderedDict()
        self._indexed = 0
        self._longest_id = 0
        self._count = 0, 0
        #: As in `record`. It is up to date after a call of `count`.
        self.others: int | None = None
        self.outline: Outline | None = None
        # The log's length after this Keep last added a message, and that message's id and time.
        self._last_added: tuple[int, str | bytes, int] = -1, "", 0
        self._tail = _Tail()
        self._whole: list[bytes] = []
        self._whole_weight = 0

    def weight(self) -> int:
        known = (350 + self._longest_id) * len(self._index)
        known += self.outline.weight if self.outline else 0
        unpacked = self._tail.weight + self._whole_weight
        return self.journal.weight + self.keys.weight + unpacked + known

    def free_memory(self, limit: int) -> None:
        super().free_memory(limit)
        if self.weight() > limit // 2:
            self._whole, self._whole_weight = [], 0

    @property
    def branches(self) -> "Branches":
        from statekeep._messages.branches import Branches  # noqa: PLC0415 (few programs branch)

        return Branches(self)

    def count(self) -> int:
        """How many messages the live branch has."""
        length = self.journal.length
        if self._count[0] != length:
            count = parse_record(last := self.journal.body(length - 1))[1]
            is_branched = last.header[1] >= BRANCHED  # the byte that holds the kind
            others = optional_fields(last.header).get("others", -1) if is_branched else None
            if not 0 <= (others or 0) <= count <= length:
                raise CorruptDataError("it holds fewer messages than it says")
            self._count, self.others = (length, count - (others or 0)), others
        return self._count[1]

    def count_others(self) -> int:
        self.count()
        return self.others or 0

    def has_branched(self) -> bool:
        self.count()
        return self.others is not None

    def count_kept(self) -> int:
        """How many records at the start hold messages that a summary replaced."""
        if self.count() == self.journal.length:
            return 0
        return int(optional_fields(self.journal.body(0).header).get("kept", 0))

    def is_chain(self) -> bool:
        """Whether the live branch is all that a copy needs."""
        return not (self.has_branched() or self.count_kept())

    def public_version(self) -> str | None:
        """None while there are no messages, though a fence may have made the log."""
        return self.journal.version if self.count() or self.others else None

    def lines(self, start: int = 0, stop: int | None = None) -> list[StoredMessage]:
        """`messages[start:stop]`."""
        count = self.count()
        wanted = range(count)[start:stop]
        if count == self.journal.length:
            return [
                parse_record(body)[2] for _, body in self.journal.forward(wanted.start, wanted.stop)
            ]
        needed = count - wanted.start if wanted else 0
        return list(islice(self.newest_first(needed), needed))[::-1][: len(wanted)]

    def newest(self, last: int) -> Sequence[StoredMessage]:
        """The `last` messages, unpacked. Agents ask for these each turn, so they are kept."""
        wanted, length = min(last, self.count()), self.journal.length
        known, lines, _ = self._tail
        if (known, len(lines)) == (length, wanted):
            return lines
        if len(lines) >= wanted - (length - known) > 0:
            later = [parse_record(body) for _, body in self.journal.forward(known, length)]
            only_added = all(kind == ADD for kind, _, _ in later)
            lines = [*lines, *(line.unpacked() for _, _, line in later)] if only_added else ()
        else:
            lines = ()
        lines = lines[-wanted:] or [line.unpacked() for line in self.lines(self.count() - wanted)]
        weight = sum(400 + len(ln.stored_id) + len(ln.metadata) + len(ln.payload) for ln in lines)
        self._tail = _Tail(length, lines, weight) if weight <= _TAIL_BYTES else _Tail()
        return lines

    def find(self, message_id: str, among: int = 1) -> StoredMessage | None:
        known = self._look_up(shrink_id(message_id), among)
        return parse_record(self.journal.body(known.position))[2] if known else None

    def lines_since(self, since: list[object] | None) -> tuple[list[StoredMessage], bool, object]:
        """What was added after `since`, or else all; whether it is all; and the next `since`."""
        journal = self.journal

        def position_at(length: int) -> list[object]:
            # A record's frame has random write ids, so no other log has the same bytes there.
            return [length, bytes(journal._content(length - 1)[:16]) if length else b""]

        position, known = position_at(journal.length), since[0] if since else None
        if isinstance(known, int) and known <= journal.length and position_at(known) == since:
            kinds = [parse_record(body)[0] for _, body in journal.forward(known, journal.length)]
            if all(kind == ADD for kind in kinds):
                return self.lines(-len(kinds)) if kinds else [], False, position
        return self.lines(), True, position

    def page(self, last: int | None, offset: int, limit: int | None) -> Sequence[StoredMessage]:
        """The `last` messages, or all of them, and of those one page."""
        if last is not None and limit is None and not offset:
            return self.newest(last)
        first = offset + (0 if last is None else max(0, self.count() - last))
        return self.lines(first, None if limit is None else first + limit)

    def payloads(self, last: int | None, offset: int, limit: int | None) -> Sequence[_Bytes]:
        """Those of `page`. Many agents read all of them each turn, so they are kept unpacked."""
        journal, is_whole = self.journal, last is None and limit is None and not offset
        if not is_whole or self.count() != journal.length or journal.size > _WHOLE_BYTES:
            return [line.payload for line in self.page(last, offset, limit)]
        # Every record adds a message, so no header has anything to say.
        new = list(map(decompress, journal.payloads(len(self._whole), journal.length)))
        self._whole += new
        self._whole_weight += sum(map(len, new)) + 50 * len(new)
        return self._whole.copy()

    def add(
        self,
        lines: Sequence[StoredMessage],
        limit: Limit,
        if_version: Expected,
        all_new: bool,
        keep_metadata: Collection[str | bytes] = (),
        parent: Expected = ANY,
    ) -> None:
        """Append messages, or replace those whose ids are here. `all_new` says that none is.

        A message that is replaced keeps its time, and its metadata if its id is in `keep_metadata`.
        """
        check_condition(self.subject, self.public_version(), if_version)
        count = self.count()
        replaced, added = [], []
        for line in lines:
            if all_new or (known := self._look_up(line.stored_id, len(lines))) is None:
                added.append(line)
                continue
            new = line._replace(created=known.created)
            if known.has_metadata and line.stored_id in keep_metadata:
                old = parse_record(self.journal.body(known.position))[2]
                new = new._replace(metadata=old.metadata)
            if known.digest != new.digest():
                replaced.append(new)
        changes: list[Body] = []
        others, must_rewrite = self.others, False
        if parent is not ANY or others:
            changes, count, others, must_rewrite = self.branches.make_way(
                lines, added, parent, limit
            )
        for line in replaced:
            changes.append(record(REPLACE, count, line, others))
        for line in limit.admit(added, count):
            count = count + 1 if limit.most is None else min(count + 1, limit.most)
            changes.append(record(ADD, count, line, others))
        self.commit(changes, count, others, must_rewrite)
        if added:
            self._last_added = self.journal.length, added[-1].stored_id, added[-1].created

    def delete(self, message_id: str) -> bool:
        if line := self.find(message_id):
            self._delete(line, not self.has_branched() or self.branches.is_live(line.stored_id))
        return line is not None or (self._indexed > 0 and self.branches.forget(message_id))

    def pop(self, line: StoredMessage) -> None:
        """Delete the newest message, which the caller has read as `line`."""
        if self.lines(-1) != [line]:
            raise StaleError
        self._delete(line, True)

    def clear(self, if_version: Expected) -> None:
        check_condition(self.subject, self.public_version(), if_version)
        if self.journal.length:
            self.rewrite([])

    def replace_all(self, lines: Sequence[StoredMessage]) -> None:
        self.rewrite(as_log(lines))

    def compact(self) -> None:
        """Remove the records of messages that were deleted, replaced or dropped."""
        length = self.journal.length
        if self.count() != length and len(bodies := self.bodies()) < length:
            self.rewrite(bodies, NO_TIMES)

    def time_of(self, position: int, body: Body) -> int:
        kind, _, line = parse_record(body)
        return line.created if kind == ADD else 0

    def newest_id(self) -> tuple[str, int] | None:
        length, stored_id, created = self._last_added
        if length == self.journal.length:
            return expand_id(stored_id), created
        return next(((line.id, line.created) for line in self.lines(-1) or self._oldest()), None)

    def has_id(self, last_seen_id: tuple[str, int]) -> bool:
        """If another run has only popped that message, older ones are left."""
        message_id, created = last_seen_id
        return bool(self.find(message_id)) or any(m.created <= created for m in self._oldest())

    def put_back(self, bodies: Sequence[Body]) -> None:
        earlier = MessageLog.draft(bodies).branches.tree()
        self.rewrite(earlier.followed_by(self.branches.tree()).log(), NO_TIMES)

    def bodies(self) -> list[Body]:
        return as_log(self.lines()) if self.is_chain() else self.branches.tree().log()

    def values(self) -> Iterator[bytes]:
        for line in self.lines() if self.is_chain() else self.branches.checked_lines():
            yield decompress(line.payload)
            if line.metadata:
                yield line.metadata

    def commit(
        self, changes: list[Body], count: int, others: int | None, must_rewrite: bool = False
    ) -> None:
        """Store records that leave these counts."""
        if not changes:
            return
        # Each message off the live branch may need two switches, which are not dead records.
        length, allowed = self.journal.length + len(changes), 2 * count + 4 * (others or 0)
        must_rewrite = must_rewrite or self.wants_rewrite
        excess = length - allowed - _DEAD_RECORDS_ALLOWED
        if allowed and not must_rewrite and (excess <= 0 or excess <= self.count_kept()):
            self.append(changes)
            self._count, self.others = (length, count), others
        else:
            self._rewrite_with(changes, count, others)

    def newest_first(self, expected: int, pending: Sequence[Body] = ()) -> Iterator[StoredMessage]:
        """The live messages. A log with no branches may be read as if `pending` were appended."""
        left = parse_record(pending[-1])[1] if pending else self.count()
        backward = self.journal.backward if self.others is None else self.branches.backward
        stored = (body for _, body in backward(self.journal.length, max(expected, 8)))
        later: dict[str | bytes, tuple[int, StoredMessage]] = {}
        for bodies in (reversed(pending), stored):
            while left and (body := next(bodies, None)):
                kind, _, line = parse_record(body)
                if kind != ADD:
                    # Past a deletion, its id is that of an earlier message.
                    if kind == DELETE or line.stored_id not in later:
                        later[line.stored_id] = kind, line
                    continue
                kind, line = later.pop(line.stored_id, (kind, line))
                if kind != DELETE:
                    left -= 1
                    yield line
        if left:
            raise CorruptDataError("it holds fewer messages than it says")

    def _fence_record(self) -> Body:
        """The deletion of a message that never was."""
        return self.deletion(new_id())

    def _may_be_fence(self, body: Body) -> bool:
        return parse_record(body)[0] == DELETE

    def deletion(self, stored_id: str | bytes) -> Body:
        return record(DELETE, self.count(), StoredMessage(stored_id, 0, b"", b""), self.others)

    def _delete(self, line: StoredMessage, is_live: bool) -> None:
        count, others = self.count() - is_live, self.others and self.others - (not is_live)
        changes = [record(DELETE, count, StoredMessage(line.stored_id, 0, b"", b""), others)]
        try:
            self.commit(changes, count, others)
        except BackendError as error:
            if error.retryable or error.outcome_unknown:
                raise
            # A full server refuses one more record, but takes a rewrite that leaves less.
            self._rewrite_with(changes, count, others)

    def _rewrite_with(self, changes: list[Body], count: int, others: int | None) -> None:
        if others is None and not (count and self.count_kept()):
            self.replace_all(list(self.newest_first(count, changes))[::-1])
        else:
            self.rewrite(self.branches.tree_after(changes).log())

    def _oldest(self) -> list[StoredMessage]:
        return self.branches.oldest() if self.has_branched() else self.lines(0, 1)

    def _look_up(self, stored_id: str | bytes, among: int) -> _Known | None:
        """One `among` so many ids. Where the key index leaves a doubt, the whole log decides."""
        journal = self.journal
        is_many = among * _RECORDS_PER_ID > journal.length
        if self._indexed or is_many:
            return self._known().get(stored_id)
        if (first := self.keys.newest(key_hash(stored_id))) is None:
            return None
        if among > _FEW_IDS and not journal.has(first):
            near = first - first % _RECORDS_PER_ID
            journal.fetch(near, min(near + _RECORDS_PER_ID, journal.length))
        kind, _, added = parse_record(journal.body(first))
        if (kind, added.stored_id) == (DELETE, stored_id):
            return None
        last = self.keys.newest(key_hash(stored_id, True), after=first) or first
        line = parse_record(journal.body(last))[2]
        may_be_dropped = journal.length - first > self.count() + (self.others or 0)
        if added.stored_id == line.stored_id == stored_id and not may_be_dropped:
            return _Known.at(last, line)
        return self._known().get(stored_id)

    def _known(self) -> "OrderedDict[str | bytes, _Known]":
        index = self._index
        for position, body in self.journal.forward(self._indexed, self.journal.length):
            kind, count, line = parse_record(body)
            if kind == DELETE:
                index.pop(line.stored_id, None)
            elif kind != SWITCH:
                index[line.stored_id] = _Known.at(position, line)
                self._longest_id = max(self._longest_id, sys.getsizeof(line.stored_id))
            while len(index) > count:
                index.popitem(last=False)
            self._indexed = position + 1
        return index
