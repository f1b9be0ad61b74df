"""MessagePack as a tree that keeps each part's bytes, so that one part can change and no other.

It trusts no stated length, since it is also tried on bytes that may be anything.
"""

import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

_Type = Literal["str", "bin", "ext", "list", "map", "number", "other"]

# By a first byte: the type, and how many bytes state its length.
_SIZED: dict[int, tuple[_Type, int]] = {
    **{0xC4 + n: ("bin", 2**n) for n in range(3)},
    **{0xC7 + n: ("ext", 2**n) for n in range(3)},
    **{0xD9 + n: ("str", 2**n) for n in range(3)},
    **{0xDC + n: ("list", 2 * 2**n) for n in range(2)},
    **{0xDE + n: ("map", 2 * 2**n) for n in range(2)},
}
# By a first byte that implies it: the type and the length.
_FIXED: dict[int, tuple[_Type, int]] = {
    **dict.fromkeys([*range(0x80), *range(0xE0, 0x100)], ("number", 0)),
    **{0x80 + n: ("map", n) for n in range(16)},
    **{0x90 + n: ("list", n) for n in range(16)},
    **{0xA0 + n: ("str", n) for n in range(32)},
    **dict.fromkeys([0xC0, 0xC2, 0xC3], ("other", 0)),
    **{0xCA + n: ("number", struct.calcsize(f">{code}")) for n, code in enumerate("fdBHIQbhiq")},
    **{0xD4 + n: ("ext", 2**n) for n in range(5)},
}


class Node(NamedTuple):
    type: _Type
    #: All of it, as it is packed.
    data: bytes
    #: Where its content starts. The byte before that is an extension's code.
    start: int
    #: Of a list. A map has its keys and values in turn.
    items: Sequence["Node"] = ()
    #: Of a string.
    text: str = ""

    @property
    def head(self) -> bytes:
        return self.data[: self.start]

    @property
    def content(self) -> bytes:
        return self.data[self.start :]


def parse(data: bytes) -> Node | None:
    """Return the tree, or None unless `data` is exactly one value."""
    try:
        node = _parse(data, 0)
    except (LookupError, RecursionError, UnicodeError):
        return None
    return node if len(node.data) == len(data) else None


def with_content(node: Node, content: bytes) -> bytes:
    """Return bytes or an extension, packed with another content."""
    first, width = next(
        (first, width)
        for first, (kind, width) in _SIZED.items()
        if kind == node.type and len(content) < 256**width
    )
    code = node.head[-1:] if node.type == "ext" else b""
    return bytes([first]) + len(content).to_bytes(width) + code + content


def _parse(data: bytes, begin: int) -> Node:
    first, start = data[begin], begin + 1
    if first in _FIXED:
        kind, length = _FIXED[first]
    else:
        kind, width = _SIZED[first]
        length = int.from_bytes(data[start : start + width])
        start += width
    items, end = [], start
    if kind in ("list", "map"):
        for _ in range(length if kind == "list" else 2 * length):
            items.append(item := _parse(data, end))
            end += len(item.data)
    else:
        start += kind == "ext"
        end = start + length
    if end > len(data):
        raise IndexError
    text = data[start:end].decode() if kind == "str" else ""
    return Node(kind, data[begin:end], start - begin, items, text)
