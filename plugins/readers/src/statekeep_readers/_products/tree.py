"""A product's chat with all its branches, and the pieces that its messages are made of."""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from statekeep_readers._chat import Chat

Record = dict[str, Any]
# As seconds, this is in the year 5138. As milliseconds, it is in 1973.
_MILLISECONDS_FROM = 1e11


class Node(NamedTuple):
    parent: str | None
    #: None for a node that only links others.
    message: Record | None
    time: datetime | None = None


@dataclass
class Tree:
    #: The product's id for the chat, if it gives one.
    id: str | None
    title: str | None = None
    metadata: Record = field(default_factory=dict)
    #: By message id, which is the same in every export of the chat.
    nodes: dict[str, Node] = field(default_factory=dict)
    #: The end of the live branch.
    leaf: str | None = None
    #: How many of its records are not messages, and are not kept.
    skipped: int = 0
    formerly: Chat | None = None

    def append(self, name: str, message: Record, time: Any = None) -> None:
        """Add a message to the live branch, or update the one that has this id."""
        if name in self.nodes:
            self.nodes[name] = Node(self.nodes[name].parent, message, as_time(time))
        else:
            self.nodes[name], self.leaf = Node(self.leaf, message, as_time(time)), name

    def newest_leaf(self) -> str | None:
        """Return the end of the branch that was written to last."""
        parents = {node.parent for node in self.nodes.values()}
        ends = [name for name in self.nodes if name not in parents] or list(self.nodes)
        times = {name: time.timestamp() for name in ends if (time := self.nodes[name].time)}
        return max(reversed(ends), key=lambda name: times.get(name, 0), default=None)

    def ancestry(self) -> Iterator[str]:
        """Yield the ids of the live branch, newest first."""
        return self._upward(self.leaf, ())

    def as_chat(self, prefix: str, where: str) -> Chat:
        ids = [name for name in self.ancestry() if self.nodes[name].message][::-1]
        said = self._messages(ids)
        return Chat(
            [said[name].message for name in ids],
            thread_id=f"{prefix}-{self.id}" if self.id else None,
            title=self.title if type(self.title) is str and self.title else None,
            times=[said[name].time for name in ids],
            metadata=self.metadata,
            where=where,
            ids=ids,
            left_out=+Counter(other_records=self.skipped),
            grows=True,
            formerly=self.formerly,
            branches=[(name, *node) for name, node in said.items()] if said.keys() - ids else None,
        )

    def _upward(self, name: str | None, known: Container[str | None]) -> Iterator[str]:
        """Yield this id and its ancestors', up to one that is `known`."""
        seen = set()
        while name is not None and name in self.nodes and name not in known:
            if name in seen:
                raise ValueError(f"the message {name!r} is its own ancestor")
            seen.add(name)
            yield name
            name = self.nodes[name].parent

    def _messages(self, live: list[str]) -> dict[str, Node]:
        """The nodes that have messages, linked to one another: oldest first, parents always."""
        # A message with no time takes that of its neighbour, and not that of the import.
        first = next(filter(None, (self.nodes[name].time for name in [*live, *self.nodes])), None)
        said: dict[str, Node] = {}
        # For each node, the nearest message at or above it.
        nearest: dict[str | None, str | None] = {}
        # For each message, the latest time on its way, since a clock may have gone back.
        order: dict[str | None, float] = {}
        for end in self.nodes:
            for name in reversed(list(self._upward(end, nearest))):
                above, message, time = self.nodes[name]
                nearest[name] = parent = nearest.get(above)
                if message:
                    time = time or (first if parent is None else said[parent].time)
                    said[name], nearest[name] = Node(parent, message, time), name
                    order[name] = max(time.timestamp() if time else 0, order.get(parent, 0))
        return {name: said[name] for name in sorted(said, key=order.__getitem__)}


def as_time(value: Any) -> datetime | None:
    """Read ISO 8601 text, or seconds or milliseconds since 1970. The default zone is UTC."""
    if not value:
        return None
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            time = datetime.fromisoformat(value.strip())
            return time if time.tzinfo else time.replace(tzinfo=UTC)
        number = float(value)
        return datetime.fromtimestamp(number / (1000 if number > _MILLISECONDS_FROM else 1), UTC)
    except (ValueError, TypeError, OverflowError, OSError):
        raise ValueError(f"{value!r} is not a time, such as 2025-01-02T03:04:05Z") from None


def without(record: Record, *keys: str) -> Record:
    return {key: value for key, value in record.items() if key not in keys}


def message(role: Any, content: Any, rest: Record) -> Record:
    """Return a message whose `metadata` keeps the product's other fields."""
    if type(role) is not str:
        raise ValueError(f"{role!r} is not a role")
    return {"role": role, "content": content, "metadata": rest}


def text(value: Any) -> list[Record]:
    return [{"type": "text", "text": value}] if value else []


def thinking(*texts: str | None) -> Record:
    return {"type": "thinking", "thinking": "\n\n".join(filter(None, texts))}


def file(url: str, name: str | None = None) -> Record:
    return {"type": "file", "url": url, **({"name": name} if name else {})}


def tool_use(call_id: str, name: str, arguments: Any) -> Record:
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def tool_result(call_id: str, content: Any, is_error: bool = False) -> Record:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}
