"""A state's long lists of models, such as its messages.

A call for each model costs more than packing it does. A run is one extension that holds
a table of the kinds of model in it, then four cells for each model: its kind's tag, its fields,
its extra fields and its private attributes. A tag is a hash, so it stays as the list changes.
"""

import os
import struct
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple
from zlib import crc32

from ormsgpack import Ext, packb
from pydantic import BaseModel

from statekeep._codec import shapes
from statekeep._codec.classes import Classes
from statekeep._codec.shapes import ModelShape, Shape
from statekeep._codec.standard import RUN

_SHORTEST = 8
# Runs are looked for only in the small dicts near the top, so that looking costs nothing.
_LEVELS = 3
_WIDEST = 64
_CELLS = 4
# A batch that may hold binary data is looked through in Python, so batches are short.
_BATCH = 16 * _CELLS
# MessagePack's headers: an extension's marker, length and code; an array's marker and length.
_EXTENSION, _ARRAY = struct.Struct(">BIB"), struct.Struct(">BI")
_EXT_32, _ARRAY_16, _ARRAY_32 = 0xC9, 0xDC, 0xDD

_Pack = Callable[[Any], bytes]
# The fields that a model was given, its tag, and how many fields its class has.
_Seen = tuple[object, int, int]


class _Kind(NamedTuple):
    """A class as it was when its instances were stored, and which fields they were given."""

    name: str
    fields: list[str]
    takes_extra: bool
    given: list[str]


def pack_with_runs(value: Any, classes: Classes, pack: _Pack) -> bytes:
    if not classes.rules.store_excluded:
        return pack(value)
    # Each run is packed as a random mark and put in afterwards, so it is copied only once.
    runs: dict[bytes, list[Any]] = {}
    rest = pack(_marked({0: value}, classes, runs, 0)[0])
    if not runs:
        return rest
    output = BytesIO()
    for mark, cells in runs.items():
        before, _, rest = rest.partition(mark)
        output.write(before)
        _write_run(output, cells, pack)
    output.write(rest)
    return output.getvalue()


def _marked(
    fields: dict[Any, Any], classes: Classes, runs: dict[bytes, list[Any]], level: int
) -> dict[Any, Any]:
    fields = fields.copy()
    for key, item in fields.items():
        if type(item) is dict:
            if level < _LEVELS and len(item) <= _WIDEST:
                fields[key] = _marked(item, classes, runs, level + 1)
        elif type(item) is list and len(item) >= _SHORTEST and isinstance(item[0], BaseModel):
            # Whatever goes wrong, the ordinary route handles it or says where it is.
            with suppress(Exception):
                cells, mark = _cells(item, classes), Ext(RUN, os.urandom(16))
                fields[key], runs[packb(mark)] = mark, cells
    return fields


def _cells(models: list[Any], classes: Classes) -> list[Any]:
    table = _Table(classes)
    # Comparing with the last model of the same class is quicker than a lookup.
    latest: defaultdict[type, _Seen] = defaultdict(lambda: ((), 0, 0))
    cells: list[Any] = [None]
    for model in models:
        given, tag, width = latest[type(model)]
        if model.__pydantic_fields_set__ != given:
            given, tag, width = latest[type(model)] = table.look_up(model)
        if len(fields := model.__dict__) != width:
            fields = classes.model_shape(type(model)).fields(model)
        cells += tag, fields, model.__pydantic_extra__, model.__pydantic_private__
    cells[0] = [[tag, *kind] for tag, kind in sorted(table.kinds.items())]
    return cells


class _Table:
    """The kinds of model in one run, by their tags."""

    def __init__(self, classes: Classes) -> None:
        self.kinds: dict[int, _Kind] = {}
        self._classes = classes
        self._seen: dict[tuple[type, frozenset[str]], _Seen] = {}

    def look_up(self, model: Any) -> _Seen:
        key = cls, given = type(model), frozenset(model.__pydantic_fields_set__)
        if key not in self._seen:
            tag, kind = _tagged(self._classes.model_shape(cls), given)
            if self.kinds.setdefault(tag, kind) != kind:
                raise LookupError("two kinds have one tag")
            self._seen[key] = given, tag, len(kind.fields)
        return self._seen[key]


@lru_cache(maxsize=256)
def _tagged(shape: ModelShape, given: frozenset[str]) -> tuple[int, _Kind]:
    kind = _Kind(shape.name, list(shape.names), shape.takes_extra, sorted(given))
    # With no high byte, which could pass for the start of binary data.
    return crc32(packb(list(kind))) & 0x7F7F7F7F, kind


def _write_run(output: BytesIO, cells: list[Any], pack: _Pack) -> None:
    output.write(bytes(_EXTENSION.size))
    start = output.tell()
    output.write(_ARRAY.pack(_ARRAY_32, len(cells)))
    for first in range(0, len(cells), _BATCH):
        batch = pack(cells[first : first + _BATCH])
        own_header = 3 if batch[0] == _ARRAY_16 else 1
        output.write(memoryview(batch)[own_header:])
    size = output.tell() - start
    output.seek(start - _EXTENSION.size)
    output.write(_EXTENSION.pack(_EXT_32, size, RUN))
    output.seek(0, os.SEEK_END)


def unpack_run(cells: list[Any], find: Callable[[str], Shape]) -> list[Any]:
    kinds = {tag: _Kind(*kind) for tag, *kind in cells[0]}
    found = {tag: find(kind.name) for tag, kind in kinds.items()}
    tags, fields, extras, privates = (cells[at::_CELLS] for at in range(1, 1 + _CELLS))
    if not all(_fits(found[tag], kind) for tag, kind in kinds.items()):
        return [
            found[tag].build([kinds[tag].name, own, kinds[tag].given, extra, private])
            for tag, own, extra, private in zip(tags, fields, extras, privates, strict=True)
        ]
    if len(tags) != len(privates):
        raise ValueError
    classes = {tag: shape.cls for tag, shape in found.items()}
    givens = {tag: set(kind.given) for tag, kind in kinds.items()}
    models: list[Any] = list(map(object.__new__, map(classes.__getitem__, tags)))
    _fill(shapes.FIELDS, models, fields)
    _fill(shapes.GIVEN, models, map(set.copy, map(givens.__getitem__, tags)))
    _fill(shapes.EXTRA, models, extras)
    _fill(shapes.PRIVATE, models, privates)
    return models


def _fits(shape: Shape, kind: _Kind) -> bool:
    """Whether today's class takes what was stored just as it is."""
    return (
        isinstance(shape, ModelShape)
        and not shape.private
        and (list(shape.names), shape.takes_extra) == (kind.fields, kind.takes_extra)
    )


def _fill(slot: Any, models: list[Any], values: Iterable[Any]) -> None:
    deque(map(slot.__set__, models, values), maxlen=0)
