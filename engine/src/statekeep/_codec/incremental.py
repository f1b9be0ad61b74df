"""Raw reads of a series of similar values, which decode only what differs from the one before.

A MessagePack value says where it ends. So if the bytes at some place start with those of the part
that was there last time, it is that part again, and a list that grew starts with its old items.
"""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ormsgpack import Ext, packb

from statekeep._codec import Codec
from statekeep._codec.decoder import decode
from statekeep._codec.model_lists import CELLS
from statekeep._codec.shapes import CUSTOM, NAMED_TUPLE, PlainShape
from statekeep._codec.standard import FORMS, MODEL_LIST

# A value of fewer bytes is decoded whole, and so is a part that is nested deeper.
_SMALL, _DEEPEST = 1024, 6
# A list of so few items may be an instance's parts, of which one can be large.
_FEW = 5
_TUPLE = FORMS[tuple].code
_BYTES, _ARRAY, _MAP, _EXTENSION = range(4)
_ARRAY_32 = b"\xdd"
# By first byte: the kind, the count of items or bytes, and the width of the count if that follows.
_HEADS = {
    **dict.fromkeys([*range(0x80), 0xC0, 0xC2, 0xC3, *range(0xE0, 0x100)], (_BYTES, 0, 0)),
    **{0x80 + n: (_MAP, n, 0) for n in range(16)},
    **{0x90 + n: (_ARRAY, n, 0) for n in range(16)},
    **{0xA0 + n: (_BYTES, n, 0) for n in range(32)},
    **{first + n: (_BYTES, 0, 2**n) for first in (0xC4, 0xD9) for n in range(3)},
    **{0xC7 + n: (_EXTENSION, 0, 2**n) for n in range(3)},
    **{0xCA + n: (_BYTES, size, 0) for n, size in enumerate([4, 8, 1, 2, 4, 8, 1, 2, 4, 8])},
    **{0xD4 + n: (_EXTENSION, 2**n, 0) for n in range(5)},
    **{0xDC + n: (_ARRAY if n < 2 else _MAP, 0, 2 + n % 2 * 2) for n in range(4)},
}


class _Part(NamedTuple):
    value: Any
    data: memoryview
    #: Of a dict, a short list or an instance. It keeps keys that have gone, since they may return.
    inner: "dict[Any, _Part] | None" = None
    #: Of a long list: its items' bytes, and where in those each item ends.
    items: memoryview = memoryview(b"")
    ends: Sequence[int] = ()


class IncrementalCodec(Codec):
    """Reads only raw. The values that it returns share parts, so they must not be changed."""

    def __init__(self) -> None:
        super().__init__()
        # By kind, so that a state is compared with a state, and an attachment with an attachment.
        self._last: dict[int, _Part] = {}

    def decode(self, data: bytes, as_type: Any = None, raw: bool = False) -> Any:
        if len(data) >= _SMALL:
            with suppress(LookupError, TypeError):  # `decode` says what is wrong
                kind = _head(data, 0)[0]
                part = self._last[kind] = _read(data, 0, self._last.get(kind), 0)
                return part.value
        return decode(data, None)


def _read(data: bytes, at: int, old: _Part | None, depth: int) -> _Part:
    if old and data.startswith(old.data, at):
        return old
    kind, count, start = _head(data, at)
    view = memoryview(data)
    if depth < _DEEPEST and (kind == _MAP or (kind == _ARRAY and count <= _FEW)):
        inner, values = dict((old and old.inner) or {}), {}
        for number in range(count):
            key = number
            if kind == _MAP:
                key = decode(data[start : (start := _skip(data, start, 1))], None)
            part = inner[key] = _read(data, start, inner.get(key), depth + 1)
            values[key], start = part.value, start + len(part.data)
        return _Part(values if kind == _MAP else list(values.values()), view[at:start], inner)
    if kind == _ARRAY:
        return _read_list(data, at, start, count, old)
    end = _skip(data, at, 1)
    code = data[start] if kind == _EXTENSION and count >= _SMALL else None
    if code == MODEL_LIST:
        _, cells, table = _head(data, start + 1)
        start = _skip(data, table, 1)
        return _read_list(data, at, start, cells // CELLS, old, data[table:start])
    if code is not None and (code == _TUPLE or NAMED_TUPLE <= code <= CUSTOM):
        parts = _read(data, start + 1, ((old and old.inner) or {}).get(Ext), depth)
        value = tuple(parts.value) if code == _TUPLE else PlainShape(code).build(parts.value)
        return _Part(value, view[at:end], {Ext: parts})
    return _Part(decode(data[at:end], None), view[at:end])


def _read_list(
    data: bytes, at: int, start: int, count: int, old: _Part | None, table: bytes = b""
) -> _Part:
    """Read `count` items from `start` on. With the `table` of a model list, they are its models."""
    values, ends = [], []
    if old and old.ends:
        items, same = old.items, len(old.ends)
        if not data.startswith(items, start):
            same = bisect_left(old.ends, True, key=lambda n: not data.startswith(items[:n], start))
        values, ends = old.value[: min(same, count)], [*old.ends[: min(same, count)]]
    width = CELLS if table else 1
    first = end = start + (ends[-1] if ends else 0)
    for _ in range(count - len(values)):
        end = _skip(data, end, width)
        ends.append(end - start)
    length = (count - len(values)) * width + bool(table)
    rest = b"".join([_ARRAY_32, length.to_bytes(4), table, data[first:end]])
    values += decode(packb(Ext(MODEL_LIST, rest)) if table else rest, None)
    return _Part(values, memoryview(data)[at:end], None, memoryview(data)[start:end], ends)


def _head(data: bytes, at: int) -> tuple[int, int, int]:
    """Return a value's kind, its count of items or bytes, and where its header ends."""
    kind, count, width = _HEADS[data[at]]
    start = at + 1 + width
    return kind, int.from_bytes(data[at + 1 : start]) if width else count, start


def _skip(data: bytes, at: int, values: int) -> int:
    """Return where that many values end."""
    while values:
        kind, count, at = _head(data, at)
        values -= 1
        if kind == _ARRAY:
            values += count
        elif kind == _MAP:
            values += 2 * count
        else:
            at += count + (kind == _EXTENSION)
    return at
