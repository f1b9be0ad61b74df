"""The operations on a conversation's branches.

A message follows whichever ended the live branch when it was added. A switch record moves that
end, and names the position of the record that added the new one. So a reader of the live branch
goes backward as in any log, and at a switch carries on from that position.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from statekeep._errors import ConfigError, ConflictError, CorruptDataError, NotFoundError
from statekeep._messages.log import (
    ADD,
    DELETE,
    REPLACE,
    SWITCH,
    Limit,
    MessageLog,
    StoredMessage,
    parse_record,
    record,
)
from statekeep._messages.outline import Outline, target_of
from statekeep._messages.tree import (
    TOP,
    Id,
    Node,
    Tree,
    alternatives,
    descendants,
    switch_record,
)
from statekeep._runtime.ids import expand_id, shrink_id
from statekeep._storage.journal import Body
from statekeep._storage.rows import check_condition
from statekeep_core import ANY, Expected

# So many records from the end are searched for a parent, before the whole log is.
_NEAR = 128
# A switch repeats at most so many replacements. With more, the log is written afresh.
_MOST_REPEATED = 16


class _End(NamedTuple):
    """Where the live branch is to end."""

    place: int
    depth: int
    #: Its messages that were replaced after `place`, which a reader would skip. None if the log
    #: must be written afresh instead.
    replaced: Sequence[StoredMessage] | None = ()
    is_present_end: bool = False


class Changes(NamedTuple):
    """Records that are yet to be stored, and the counts that they leave."""

    bodies: list[Body]
    live: int
    others: int | None
    must_rewrite: bool = False


class Branches:
    """Run each operation through the log's `read` or `write`."""

    def __init__(self, log: MessageLog) -> None:
        self._log = log
        self._journal = log.journal

    def backward(self, stop: int, expected: int) -> Iterator[tuple[int, Body]]:
        """As `Journal.backward`, without the records that switches skip."""
        while stop:
            records, stop = self._journal.backward(stop, expected), 0
            for position, body in records:
                if parse_record(body)[0] == SWITCH:
                    stop = target_of(position, body) + 1
                    break
                yield position, body

    def between(self, after: str | None, through: str | None) -> list[StoredMessage]:
        """The path to `through`, or else the live branch, from the message that follows `after`."""
        newest_first: Iterable[StoredMessage]
        if through is None:
            newest_first = self._log.newest_first(8)
        else:
            newest_first = self._lines(self._outline().path(self._place(through)))[::-1]
        found: list[StoredMessage] = []
        for line in newest_first:
            if line.id == after:
                return found[::-1]
            found.append(line)
        if after is not None:
            branch = "the live branch" if through is None else f"the way to {through!r}"
            raise NotFoundError(f"{self._log.subject} has no message {after!r} on {branch}.")
        return found[::-1]

    def siblings(self, ids: Sequence[str]) -> dict[str, list[str]]:
        if not self._log.has_branched():
            return {each: [each] for each in ids if self._log.find(each, len(ids))}
        parents = self._outline().parents()
        asked = {each: parents[name] for each in ids if (name := shrink_id(each)) in parents}
        wanted, children = set(asked.values()), defaultdict[Id | None, list[str]](list)
        for name, parent in parents.items():
            if parent in wanted:
                children[parent].append(expand_id(name))
        return {each: children[parent].copy() for each, parent in asked.items()}

    def abandoned(self) -> list[Node]:
        if not self._log.count_others():
            return []
        outline = self._outline()
        live, parents = set(outline.path()), outline.parents()
        lines = self._lines([name for name in parents if name not in live])
        return [Node(line, parents[line.stored_id]) for line in lines]

    def removed(self) -> list[tuple[StoredMessage, str | None]]:
        """Those that a limit dropped, then the kept ones with the message each stands before."""
        if self._log.count() == self._journal.length:
            return []
        outline = self._outline()
        kept = sorted(outline.kept.values(), key=lambda each: outline.places.get(each[1], TOP))
        return [
            *((self._line_at(place), None) for place in outline.dropped.values()),
            *((self._line_at(place), expand_id(before)) for place, before in kept),
        ]

    def is_removed(self, name: Id) -> bool:
        if self._log.count() == self._journal.length:
            return False
        return name in (outline := self._outline()).dropped or name in outline.kept

    def forget(self, message_id: str) -> bool:
        """Delete a removed message. Return whether it was kept, and not just still stored."""
        log, name = self._log, shrink_id(message_id)
        if not self.is_removed(name):
            return False
        was_kept = name in self._outline().kept
        log.commit([log.deletion(name)], log.count(), log.others)
        return was_kept

    def is_live(self, name: Id) -> bool:
        return name in self._outline().path()

    def oldest(self) -> list[StoredMessage]:
        return self._lines(list(islice(self._outline().places, 1)))

    def tree(self) -> Tree:
        if self._log.is_chain():
            return Tree.chain(self._log.lines())
        outline, kept = self._outline(), defaultdict[Id, list[StoredMessage]](list)
        for place, before in outline.kept.values():
            kept[before].append(self._line_at(place))
        parents, path = outline.parents(), outline.path()
        nodes = {
            name: Node(line._replace(kept=tuple(kept[name])) if name in kept else line, parent)
            for (name, parent), line in zip(parents.items(), self._lines([*parents]), strict=True)
        }
        return Tree(nodes, path[-1] if path else None)

    def tree_after(self, changes: Sequence[Body]) -> Tree:
        stored = (body for _, body in self._journal.forward(0, self._journal.length))
        return MessageLog.draft([*stored, *changes]).branches.tree()

    def checked_lines(self) -> list[StoredMessage]:
        """The messages of every branch, if reading from the end finds the same live ones."""
        tree = self.tree()
        if tree.live() != [line.stored_id for line in self._log.lines()]:
            raise CorruptDataError("its branches do not add up")
        return [each for line, _ in tree.nodes.values() for each in (*line.kept, line)]

    def switch(self, message_id: str, if_version: Expected) -> None:
        log = self._log
        check_condition(log.subject, log.public_version(), if_version)
        if log.has_branched():
            self._place(message_id)
            newest = descendants(self._outline().parents(), shrink_id(message_id))[-1]
            log.commit(*self._moving_to(self._end_at(newest)))
        elif not log.find(message_id):
            raise self._missing(message_id)

    def replace(
        self,
        ids: Sequence[str],
        new: Sequence[StoredMessage],
        keep: bool,
        limit: Limit,
        if_version: Expected,
    ) -> None:
        """Remove the messages with these ids, and put `new` where the first of them was."""
        if keep and not new:
            raise ConfigError("keep=True needs a new message, before which the old ones are kept.")
        log, names = self._log, list(map(shrink_id, ids))
        check_condition(log.subject, log.public_version(), if_version)
        tree = self.tree()
        if new or any(name in tree.nodes or self.is_removed(name) for name in names):
            log.rewrite(tree.replacing(names, new, keep).within(limit).log())

    def make_way(
        self,
        lines: Sequence[StoredMessage],
        added: Sequence[StoredMessage],
        parent: Expected,
        limit: Limit,
    ) -> Changes:
        """What must come before `added`, which are those of `lines` that are not stored yet."""
        log, end = self._log, None
        changes = Changes([], log.count(), log.others)
        if parent is not ANY:
            end = self._end_at(self._past_known(parent, lines, added))
            # A call that is repeated must not undo what has happened since.
            if added or not lines:
                changes = self._moving_to(end)
        bodies, live, others, must_rewrite = changes
        count = len(limit.admit(added, live))
        if others and count and limit.most and live + count > limit.most:
            # Then the oldest messages of all are again those that the limit drops.
            outline = self._outline()
            dropped = outline.path(end and end.place)[: live + count - limit.most]
            for name in alternatives(outline.parents(), dropped):
                others -= 1
                bodies.append(record(DELETE, live, StoredMessage(name, 0, b"", b""), others))
        return Changes(bodies, live, others, must_rewrite)

    def _past_known(
        self, parent: str | None, lines: Sequence[StoredMessage], added: Sequence[StoredMessage]
    ) -> Id | None:
        """What new messages follow: `parent`, or the last of the stored ones that lead `lines`."""
        above = None if parent is None else shrink_id(parent)
        if len(added) == len(lines):
            return above
        parents = self._outline().parents()
        if parent is not None:
            self._place(parent)
        for line in lines:
            if parents.get(line.stored_id, above) != above:
                raise ConflictError(
                    f"{self._log.subject} has the message {line.id!r} after another parent. "
                    "Give the message of a new branch a new id."
                )
            above = line.stored_id
        return lines[-len(added) - 1].stored_id

    def _moving_to(self, end: _End) -> Changes:
        live, others = self._log.count(), self._log.others
        if end.is_present_end:
            return Changes([], live, others)
        others = live + (others or 0) - end.depth
        repeated = (record(REPLACE, end.depth, line, others) for line in end.replaced or ())
        bodies = [switch_record(end.place, end.depth, others), *repeated]
        return Changes(bodies, end.depth, others, must_rewrite=end.replaced is None)

    def _end_at(self, name: Id | None) -> _End:
        if name is None:
            return _End(TOP, 0, is_present_end=not self._log.count())
        return self._end_nearby(name) or self._end_anywhere(name)

    def _end_nearby(self, name: Id) -> _End | None:
        """Most branches start at one of the live branch's last messages, so try those alone."""
        live = depth = self._log.count()
        # By id, what a message was last replaced by, or None if it was deleted.
        later: dict[Id, StoredMessage | None] = {}
        for position, body in islice(self.backward(self._journal.length, 8), _NEAR):
            kind, _, line = parse_record(body)
            if kind != ADD:
                if kind == DELETE or line.stored_id not in later:
                    later[line.stored_id] = None if kind == DELETE else line
            elif newest := later.pop(line.stored_id, line):
                if line.stored_id == name and depth > 0 and not later:
                    return _End(position, depth, [] if newest is line else [newest], depth == live)
                depth -= 1
        return None

    def _end_anywhere(self, name: Id) -> _End:
        outline, place = self._outline(), self._place(expand_id(name))
        trail = list(outline.trail(place))
        changed = [each for at, each in trail if outline.changes.get(at, TOP) > place]
        kept = [each for each in changed if each is not None]
        # A deletion cannot be repeated, since its id may have been used again.
        replaced = self._lines(kept) if len(kept) == len(changed) <= _MOST_REPEATED else None
        depth = sum(each is not None for _, each in trail)
        return _End(place, depth, replaced, outline.path()[-1:] == [name])

    def _outline(self) -> Outline:
        outline = self._log.outline = self._log.outline or Outline()
        outline.catch_up(self._journal)
        return outline

    def _place(self, message_id: str) -> int:
        if (place := self._outline().places.get(shrink_id(message_id))) is None:
            raise self._missing(message_id)
        return place

    def _missing(self, message_id: str) -> NotFoundError:
        return NotFoundError(f"{self._log.subject} has no message {message_id!r}.")

    def _lines(self, names: Sequence[Id]) -> list[StoredMessage]:
        places = self._outline().places
        return [self._line_at(places[name]) for name in names]

    def _line_at(self, place: int) -> StoredMessage:
        assert self._log.outline
        position = self._log.outline.changes.get(place, place)
        # A record that the cache has let go of is read with those that follow it.
        [(_, body)] = islice(self._journal.forward(position, self._journal.length), 1)
        return parse_record(body)[2]
