"""All of a conversation's messages in memory, for changes that write its log afresh."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from statekeep._errors import CorruptDataError
from statekeep._messages.log import ADD, SWITCH, Limit, StoredMessage, record
from statekeep._storage.headers import optional_fields, with_optional_fields
from statekeep._storage.journal import Body

K = TypeVar("K")
Id = str | bytes

#: In place of a position, for the parent of a first message.
TOP = -1


class Node(NamedTuple):
    line: StoredMessage
    parent: Id | None


@dataclass
class Tree:
    #: In the order in which they were added, so a parent comes before its children.
    nodes: dict[Id, Node] = field(default_factory=dict)
    #: The end of the live branch.
    last: Id | None = None

    @classmethod
    def chain(cls, lines: Iterable[StoredMessage]) -> "Tree":
        tree = cls()
        tree.extend(lines)
        return tree

    def extend(self, lines: Iterable[StoredMessage]) -> None:
        for line in lines:
            if line.stored_id in self.nodes:
                raise CorruptDataError(f"it holds the message {line.id!r} twice")
            self.nodes[line.stored_id], self.last = Node(line, self.last), line.stored_id

    def live(self) -> list[Id]:
        path, name = [], self.last
        while name is not None:
            path.append(name)
            name = self.nodes[name].parent
        return path[::-1]

    def log(self) -> list[Body]:
        """The shortest log that keeps the order. With one branch, it has no trace of others."""
        bodies = self._kept_records()
        # By id: the position of its record, and how many messages its branch has up to it.
        places: dict[Id | None, tuple[int, int]] = {None: (TOP, 0)}
        last: Id | None = None
        others = None
        steps: list[tuple[StoredMessage | None, Id | None]] = [*self.nodes.values()]
        for line, parent in [*steps, (None, self.last)]:
            position, depth = places[parent]
            if parent != last:
                others = len(places) - 1 - depth
                bodies.append(switch_record(position, depth, others))
            if line:
                places[last := line.stored_id] = len(bodies), depth + 1
                bodies.append(record(ADD, depth + 1, line, others))
        return bodies

    def without(self, doomed: Collection[Id]) -> "Tree":
        """The children of a message that goes pass to its parent. What it kept goes too."""
        rest, heirs = Tree(), dict[Id | None, Id | None]()
        for name, (line, parent) in self.nodes.items():
            if name in doomed:
                heirs[name] = heirs.get(parent, parent)
            else:
                rest.nodes[name] = Node(line, heirs.get(parent, parent))
        rest.last = heirs.get(self.last, self.last)
        return rest

    def replacing(self, ids: Sequence[Id], new: Sequence[StoredMessage], keep: bool) -> "Tree":
        """Without these ids, and with `new` where the first of them was, or else at the end."""
        first, doomed = next(filter(self.nodes.__contains__, ids), None), set(ids)
        old = (node.line for name, node in self.nodes.items() if keep and name in doomed)
        kept = tuple(each for line in old for each in (*line.kept, line._replace(kept=())))
        grown = Tree()
        for name, (line, parent) in self.nodes.items():
            grown.last = parent
            if name == first and new:
                # With that time, a run that had loaded the old ones does not take them for erased.
                grown.extend([new[0]._replace(created=line.created, kept=kept), *new[1:]])
            left = tuple(each for each in line.kept if keep or each.stored_id not in doomed)
            grown.extend([line._replace(kept=left) if line.kept else line])
        grown.last = self.last
        if first is None:
            grown.extend(new)
        return grown.without(doomed)

    def within(self, limit: Limit) -> "Tree":
        path = self.live()
        dropped = path[: len(path) - len(limit.admit([self.nodes[n].line for n in path], 0))]
        parents = {name: node.parent for name, node in self.nodes.items()}
        return self.without({*dropped, *alternatives(parents, dropped)})

    def followed_by(self, later: "Tree") -> "Tree":
        """With `later` at the end of the live branch. An id that both have keeps its place."""
        joined, new = Tree(dict(self.nodes)), later.without(self.nodes)
        for name, (line, parent) in new.nodes.items():
            joined.nodes[name] = Node(line, self.last if parent is None else parent)
        for name in self.nodes.keys() & later.nodes.keys():
            joined.nodes[name] = Node(later.nodes[name].line, self.nodes[name].parent)
        joined.last = self.last if new.last is None else new.last
        return joined

    def _kept_records(self) -> list[Body]:
        """They come first and count as none, so a reader of the live branch never gets to them."""
        kept = [(line, name) for name, node in self.nodes.items() for line in node.line.kept]
        bodies = []
        for line, name in kept:
            header, payload = record(ADD, 0, line, None)
            fields = {"before": name, "kept": len(kept)}
            bodies.append(Body(with_optional_fields(header, fields), payload))
        return bodies


def kept_before(body: Body) -> Id | None:
    """For the record of a message that a summary replaced, the message that it stands before."""
    return optional_fields(body.header).get("before")


def switch_record(position: int, live: int, others: int) -> Body:
    return record(SWITCH, live, StoredMessage("", 0, b"", b""), others, to=position)


def descendants(parents: Mapping[K, K | None], ancestor: K) -> list[K]:
    """`ancestor` and all that follow it on any branch, oldest first."""
    found = {ancestor: None}
    for name, parent in parents.items():
        if parent in found:
            found[name] = None
    return list(found)


def alternatives(parents: Mapping[K, K | None], dropped: Sequence[K]) -> list[K]:
    """The branches that leave the live one before the last of `dropped`, its oldest messages."""
    if not dropped:
        return []
    kept = {*dropped, *descendants(parents, dropped[-1])}
    return [name for name in parents if name not in kept]
