"""A value as a tree. A page holds only the top levels, and fetches a branch when it is opened."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from statekeep import NotFoundError
from statekeep_cli._chat import as_turn, is_message
from statekeep_cli._wording import clipped, counted, one_line, size

_CHILDREN = 100
_CHARACTERS = 400
_OPEN_DEPTH = 2
_OPEN_UP_TO = 12

#: From the positions that lead to a node, and its first child wanted, to an address.
Addresser = Callable[[str, int], str]


@dataclass
class Node:
    label: str
    #: A class of the style sheet.
    kind: str
    text: str
    hint: str = ""
    children: list["Node"] = field(default_factory=list)
    #: Where the children, or the rest of the text, come from.
    source: str = ""


def branch(
    value: Any, address: Addresser, path: str = "", start: int = 0, depth: int = 1
) -> list[Node]:
    """The nodes directly inside `value`."""
    entries = _entries(value)
    if entries is None:
        return [Node("", *_leaf(value))]
    nodes = [
        _node(label, child, address, f"{path}.{position}".lstrip("."), depth)
        for position, (label, child) in enumerate(islice(entries, start, start + _CHILDREN), start)
    ]
    if (left := len(value) - start - _CHILDREN) > 0:
        nodes.append(Node("", "more", f"{left:,} more", source=address(path, start + _CHILDREN)))
    return nodes or [Node("", "null", "empty")]


def descend(value: Any, path: str) -> Any:
    for position in filter(None, path.split(".")):
        try:
            _, value = next(islice(_entries(value) or (), int(position), None))
        except (StopIteration, ValueError):
            raise NotFoundError("The value has changed. Load the page again.") from None
    return value


def _node(label: str, value: Any, address: Addresser, path: str, depth: int) -> Node:
    if _entries(value) is None:
        kind, text = _leaf(value)
        if len(text) > _CHARACTERS:
            length = counted(len(text), "character")
            return Node(label, "branch", length, clipped(text, 90), source=address(path, 0))
        return Node(label, kind, text)
    if not value:
        return Node(label, "null", "{}" if isinstance(value, dict) else "[]")
    node = Node(label, "branch", counted(len(value), "field" if type(value) is dict else "item"))
    if isinstance(value, dict) and is_message(value):
        turn = as_turn(0, value)
        node.text, node.hint = turn.role, turn.summary
    elif depth <= _OPEN_DEPTH and len(value) <= _OPEN_UP_TO:
        node.children = branch(value, address, path, 0, depth + 1)
    elif len(value) <= _OPEN_UP_TO:
        node.hint = one_line(value, 90)
    if not node.children:
        node.source = address(path, 0)
    return node


def _entries(value: Any) -> Any:
    if isinstance(value, dict):
        return ((key if isinstance(key, str) else repr(key), item) for key, item in value.items())
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple | deque):
        return ((str(position), item) for position, item in enumerate(value))
    return None


def _leaf(value: Any) -> tuple[str, str]:
    if isinstance(value, str):
        return "string", value
    if isinstance(value, bytes | bytearray):
        return "other", f"{size(len(value))}: {value[:24].hex(' ')}{' …' if value[24:] else ''}"
    if value is None or isinstance(value, bool):
        return "null", one_line(value)
    return "number" if isinstance(value, int | float) else "other", str(value)
