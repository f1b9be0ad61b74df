"""The branches of a chat that is kept in a state, from how its list changed at each checkpoint.

A message that left the list was edited away if it was at the end, or if another took its place.
Otherwise it was removed, as trimming and summaries do, and is still part of its branch.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import takewhile
from operator import attrgetter, eq
from typing import Any, NamedTuple

from statekeep import Checkpoint
from statekeep.adapter import comparable, remembered
from statekeep_readers._formats.messages import own_id, parse
from statekeep_readers._records import Stored
from statekeep_readers._transcript import with_ids


class Listing(NamedTuple):
    """The messages that a checkpoint has."""

    checkpoint: Checkpoint
    messages: list[Any]
    #: The id of the checkpoint that it follows, if that came earlier.
    parent_id: str | None
    #: The program changed the state by hand, so even a change to every message may be an edit.
    is_by_hand: bool = False
    #: It holds the input of the next turn, so no branch ends here.
    is_input: bool = False


class Cut(NamedTuple):
    """Where the state is for a fork that ends with some message."""

    #: The fork has this checkpoint's first messages, which are `kept`.
    holder: Checkpoint
    kept: Sequence[Any]
    #: And the rest of this one's state.
    state: Checkpoint
    #: The two agree, so the work that was due at `state` is due in the fork.
    is_exact: bool
    #: Later messages that `state` has seen, which happens only if no earlier state is stored.
    later: Sequence[Any] = ()


@dataclass(eq=False, slots=True)
class _Node:
    """One version of a message."""

    value: Any
    #: What it shares with its siblings: the message before it, or None at the top.
    parent: object
    serial: int
    #: Its own id, or else its content.
    key: str | bytes


@dataclass(eq=False, slots=True)
class _Change:
    """How a checkpoint's list differs from its parent's."""

    checkpoint: Checkpoint
    parent: "_Change | None"
    depth: int
    is_input: bool
    #: The two lists have this many messages in common, and then these ends.
    same: int = 0
    old_end: Sequence[_Node] = ()
    new_end: Sequence[_Node] = ()
    last: _Node | None = None
    added: set[_Node] = field(default_factory=set)
    edited: set[_Node] = field(default_factory=set)


class MessageTree:
    """`listings` are oldest first, and the last is the live one."""

    def __init__(self, listings: Iterable[Listing]) -> None:
        self._nodes: dict[object, _Node] = {}
        self._changes: dict[str | None, _Change] = {}
        self._live: list[_Node] = []
        self._values: list[Any] = []
        self._latest: _Change | None = None
        for checkpoint, messages, parent_id, is_by_hand, is_input in listings:
            parent = self._changes.get(parent_id)
            if parent is not self._latest:
                self._live = self._list_at(parent)
                self._values = list(map(attrgetter("value"), self._live))
            change = _Change(checkpoint, parent, _depth(parent) + 1, is_input)
            self._apply(change, messages, is_by_hand)
            self._changes[checkpoint.id] = self._latest = change

    def __contains__(self, message_id: str) -> bool:
        return message_id in self._by_name

    def siblings(self, message_id: str) -> list[str]:
        return [self._names[node] for node in self._children[self._by_name[message_id].parent]]

    def abandoned(self, message_id: str | None = None) -> list[Stored]:
        """The messages that are not on the live branch, or on the branch through that message."""
        end = self._having(self._by_name[message_id])[-1] if message_id else self._latest
        kept = set(_branch(end))
        return [self._stored(node) for node in self._nodes.values() if node not in kept]

    def parents(self) -> dict[str, str | None]:
        names = self._names
        return {names[n]: names[n.parent] if isinstance(n.parent, _Node) else None for n in names}

    def removed(self) -> Iterator[tuple[list[Stored], Any]]:
        """Yield each run of removed messages, and the live one that follows it, or else None."""
        live, run = dict(zip(self._live, self._values, strict=True)), list[Stored]()
        for node in _branch(self._latest):
            if node in live:
                yield run, live[node]
                run = []
            else:
                run.append(self._stored(node))
        yield run, None

    def tip(self, message_id: str) -> Checkpoint:
        """The end of the newest branch through a message."""
        through = self._having(self._by_name[message_id], with_removed=True)
        ends = [each for each in through if not each.is_input or each is self._latest] or through
        return max(reversed(ends), key=lambda end: end.last.serial if end.last else -1).checkpoint

    def cut(self, message_id: str) -> Cut:
        node = self._by_name[message_id]
        # The newest, so that no message comes back that was since changed or deleted in its place.
        holder = self._having(node)[-1]
        nodes = self._list_at(holder)
        kept, line = nodes[: nodes.index(node) + 1], _lineage(holder)
        start = max(at for at, change in enumerate(line) if node in change.added)
        state = line[start]
        if state.last is node:
            # What a turn does after its last message belongs to it. After any other, it is later.
            rest = list(takewhile(_is_quiet, line[start + 1 :]))
            following = line[start + 1 + len(rest) :]
            if rest and (not following or following[0].is_input):
                state = rest[-1]
        elif state.parent:
            state = state.parent
        then = self._list_at(state)
        later = [each.value for each in then[then.index(node) + 1 :]] if node in then else []
        values = [each.value for each in kept]
        return Cut(holder.checkpoint, values, state.checkpoint, then == kept, later)

    def _having(self, node: _Node, *, with_removed: bool = False) -> list[_Change]:
        """The checkpoints that have a message, oldest first."""
        found: dict[_Change | None, _Change] = {}
        for change in self._changes.values():
            is_gone = node in (change.edited if with_removed else change.old_end)
            if node in change.new_end or (change.parent in found and not is_gone):
                found[change] = change
        return list(found.values())

    def _list_at(self, change: _Change | None) -> list[_Node]:
        """Go from the live list back to where the two branches part, and then along the other."""
        nodes, here, ahead = self._live.copy(), self._latest, []
        while here is not change:
            if here and here.depth >= _depth(change):
                nodes[here.same :], here = here.old_end, here.parent
            elif change:
                ahead.append(change)
                change = change.parent
        for step in reversed(ahead):
            nodes[step.same :] = step.new_end
        return nodes

    def _apply(self, change: _Change, new: list[Any], is_by_hand: bool) -> None:
        """Note how a checkpoint's messages differ from the live ones, and make them live."""
        nodes, old = self._live, self._values
        same = len(old) if new[: len(old)] == old else sum(takewhile(bool, map(eq, old, new)))
        change.same, change.old_end = same, nodes[same:]
        del nodes[same:]
        for is_kept, gone, come, is_last in _differences(change.old_end, new[same:]):
            if is_kept:
                for node, value in zip(gone, come, strict=True):
                    # One that keeps its id and says something else is a new version.
                    nodes.append(node if value == node.value else self._node(value, node.parent))
                    change.edited.update({node} - {nodes[-1]})
                continue
            parent: object = nodes[-1] if nodes else None
            if gone and _is_edit(nodes, gone, come, is_last, is_by_hand):
                change.edited.update(gone)
                parent = gone[0].parent
            elif gone or not is_last:
                # A summary is no alternative to anything.
                parent = gone[-1] if is_last and not _is_system(come[:1]) else object()
            for value in come:
                nodes.append(parent := self._node(value, parent))
        change.new_end, change.last = nodes[same:], nodes[-1] if nodes else None
        change.added = {*change.new_end}.difference(change.old_end)
        self._values = new

    def _node(self, value: Any, parent: object) -> _Node:
        key = key_of(value)
        identity = (key, repr(parse(value).groups)) if isinstance(key, str) else (key, parent)
        return self._nodes.setdefault(identity, _Node(value, parent, len(self._nodes), key))

    def _stored(self, node: _Node) -> Stored:
        return Stored(node.value, self._names[node])

    @remembered
    def _children(self) -> dict[object, list[_Node]]:
        children: dict[object, list[_Node]] = {}
        for node in self._nodes.values():
            children.setdefault(node.parent, []).append(node)
        return children

    @remembered
    def _numbered(self) -> dict[_Node, tuple[str, int]]:
        """Each message's id, and which it is of those that have that id."""
        times: Counter[str] = Counter()
        found = {}
        for node in self._nodes.values():
            name = str(with_ids([Stored(node.value)])[0].id)
            times[name] += 1
            found[node] = name, times[name]
        return found

    @remembered
    def _names(self) -> dict[_Node, str]:
        """Live messages have the transcript's ids. Others are numbered if they would share one."""
        shared = {name for name, number in self._numbered.values() if number > 1}
        names = {n: f"{id}~{at}" if id in shared else id for n, (id, at) in self._numbered.items()}
        live = with_ids(map(Stored, self._values))
        return names | {node: str(each.id) for node, each in zip(self._live, live, strict=True)}

    @remembered
    def _by_name(self) -> dict[str, _Node]:
        numbered = {f"{name}~{number}": node for node, (name, number) in self._numbered.items()}
        newest = {name: node for node, (name, _) in self._numbered.items()}
        return numbered | newest | {name: node for node, name in self._names.items()}


def _differences(
    old: list[_Node], new: list[Any]
) -> Iterator[tuple[bool, list[_Node], list[Any], bool]]:
    """Yield stretches in order: whether it is kept, its old and new messages, and if it is last."""
    if not old:
        yield False, [], new, True
        return
    matcher = SequenceMatcher(None, [node.key for node in old], list(map(key_of, new)), False)
    at = to = 0
    for start, target, size in matcher.get_matching_blocks():
        # After an edit, a reply without an id may by chance be the same as before.
        if size == 1 and isinstance(old[start].key, bytes) and start > at and target > to:
            continue
        if start > at or target > to:
            yield False, old[at:start], new[to:target], not size
        at, to = start + size, target + size
        if size:
            yield True, old[start:at], new[target:to], False


def _is_edit(
    kept: list[_Node], gone: list[_Node], come: list[Any], is_last: bool, is_by_hand: bool
) -> bool:
    has_same_role = bool(come) and _role(gone[0].value) == _role(come[0])
    if not is_last:
        return has_same_role and len(gone) == len(come) == 1
    if _is_system(come[:1]) and not has_same_role:
        return False
    is_everything = _is_system(node.value for node in kept) or not kept
    return (is_by_hand and (has_same_role or not come)) or not is_everything


def _is_system(messages: Iterable[Any]) -> bool:
    """Whether there are some, and all are instructions."""
    roles = map(_role, messages)
    return next(roles, None) == "system" and all(role == "system" for role in roles)


def _role(value: Any) -> str | None:
    return next((role for role, _ in parse(value).groups), None)


def key_of(value: Any) -> str | bytes:
    return own_id(value) or comparable(value)


def _is_quiet(change: _Change) -> bool:
    return not (change.is_input or change.old_end or change.new_end)


def _depth(change: _Change | None) -> int:
    return change.depth if change else 0


def _lineage(change: _Change | None) -> list[_Change]:
    line = []
    while change:
        line.append(change)
        change = change.parent
    return line[::-1]


def _branch(end: _Change | None) -> list[_Node]:
    """A checkpoint's messages, with those that were removed in their places."""
    nodes: dict[_Node, None] = {}
    for change in _lineage(end):
        for node in change.edited | change.added:
            nodes.pop(node, None)
        new: list[_Node] = []
        for node in change.new_end:
            if node not in nodes:
                new.append(node)
            elif new:
                moved = []
                while node in nodes:
                    moved.append(nodes.popitem()[0])
                nodes.update(dict.fromkeys([*new, *reversed(moved)]))
                new = []
        nodes.update(dict.fromkeys(new))
    return list(nodes)
