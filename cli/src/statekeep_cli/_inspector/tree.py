"""A value as a tree. A page holds only the top levels, and fetches a branch when it is opened."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from statekeep import NotFoundError
from statekeep.reading import is_message
from statekeep_cli._turns import gist_of
from statekeep_cli._wording import clipped, counted, legible, one_line, size

_CHILDREN = 100
_CHARACTERS = 400
_OPEN_DEPTH = 2
_OPEN_UP_TO = 12

#: From a page, the positions that lead to a node, and its first child wanted, to an address.
Addresser = Callable[[str, str, int], str]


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
    #: Where bytes that are not text can be had whole.
    download: str = ""


def branch(
    value: Any, address: Addresser, path: str = "", start: int = 0, depth: int = 1
) -> list[Node]:
    """The nodes directly inside `value`."""
    entries = _entries(value)
    if entries is None:
        return [_leaf("", value, address, path)]
    nodes = [
        _node(label, child, address, f"{path}.{position}".lstrip("."), depth)
        for position, (label, child) in enumerate(islice(entries, start, start + _CHILDREN), start)
    ]
    if (left := len(value) - start - _CHILDREN) > 0:
        nodes.append(
            Node("", "more", f"{left:,} more", source=address("branch", path, start + _CHILDREN))
        )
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
        leaf = _leaf(label, value, address, path)
        if len(leaf.text) > _CHARACTERS:
            length, source = counted(len(leaf.text), "character"), address("branch", path, 0)
            return Node(label, "branch", length, clipped(leaf.text, 90), source=source)
        return leaf
    if not value:
        return Node(label, "null", "{}" if isinstance(value, dict) else "[]")
    node = Node(label, "branch", counted(len(value), "field" if type(value) is dict else "item"))
    if isinstance(value, dict) and is_message(value):
        node.text, node.hint = gist_of(value)
    elif depth <= _OPEN_DEPTH and len(value) <= _OPEN_UP_TO:
        node.children = branch(value, address, path, 0, depth + 1)
    elif len(value) <= _OPEN_UP_TO:
        node.hint = one_line(value, 90)
    if not node.children:
        node.source = address("branch", path, 0)
    return node


def _entries(value: Any) -> Any:
    if isinstance(value, dict):
        return ((key if isinstance(key, str) else repr(key), item) for key, item in value.items())
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple | deque):
        return ((str(position), item) for position, item in enumerate(value))
    return None


def _leaf(label: str, value: Any, address: Addresser, path: str) -> Node:
    if isinstance(value := legible(value), str):
        return Node(label, "string", value)
    if isinstance(value, bytes | bytearray):
        text = f"{size(len(value))}: {value[:24].hex(' ')}{' …' if value[24:] else ''}"
        return Node(label, "other", text, download=address("whole_bytes", path, 0))
    if value is None or isinstance(value, bool):
        return Node(label, "null", one_line(value))
    return Node(label, "number" if isinstance(value, int | float) else "other", str(value))
