"""A state's long lists of models, such as its messages.

A call for each model costs more than packing it does. A run is one extension that holds
a table of the kinds of model in it, then four cells for each model: its kind's tag, its fields,
its extra fields and its private attributes. A tag is a hash, so it stays as the list changes.

A signed tag covers the types of the class's fields too. If today's class gives the same tag,
those types have not changed, and the models load with no check.
"""

import os
import struct
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from gc import get_referents
from operator import call
from typing import Any, NamedTuple
from zlib import crc32

from ormsgpack import Ext, packb
from pydantic import BaseModel

from statekeep._codec import shapes
from statekeep._codec.models import ModelShape
from statekeep._codec.packing import Packing
from statekeep._codec.shapes import DATACLASS, MODEL, Shape
from statekeep._codec.sizes import weigh_many
from statekeep._codec.standard import RUN, UnstorableError, newer

_SHORTEST = 8
# Runs are looked for only in the small dicts and instances near the top, so looking costs little.
_LEVELS = 3
_WIDEST = 64
CELLS = 4
# Short batches reuse one small buffer, where a large one would be grown and mapped afresh.
_BATCH = 64 * CELLS
# MessagePack's headers: an extension's marker, length and code; an array's marker and length.
_EXTENSION, _ARRAY = struct.Struct(">BIB"), struct.Struct(">BI")
_EXT_32, _ARRAY_16, _ARRAY_32 = 0xC9, 0xDC, 0xDD

_Chunks = list[bytes | memoryview]
# The fields that a model was given, its tag, and how many fields its class has.
_Seen = tuple[object, int, int]


class Kind(NamedTuple):
    """A class as it was when its instances were stored, and which fields they were given."""

    name: str
    fields: list[str]
    takes_extra: bool
    given: list[str]


class _NoRunError(Exception):
    """These models are stored one by one."""


class RunWriter:
    """Packs a value with each run as a random mark, then puts the runs in, to copy them once.

    `is_quick` says whether to sign every tag and to look for runs inside instances. Every release
    reads the result, but a format-1 store is given the bytes that it has always had.
    """

    def __init__(self, packing: Packing, is_quick: Callable[[], bool]) -> None:
        self._packing = packing
        self._is_quick = is_quick

    def pack(self, value: Any) -> bytes:
        marks: dict[bytes, _Chunks] = {}
        rest = self._packing.pack(self._marked({0: value}, marks, 0, False)[0])
        return b"".join(_filled(rest, marks)) if marks else rest

    def _marked(
        self, fields: dict[Any, Any], marks: dict[bytes, _Chunks], level: int, is_inside: bool
    ) -> dict[Any, Any]:
        fields = fields.copy()
        for key, item in fields.items():
            kind, chunks = type(item), None
            if kind is dict:
                if level < _LEVELS and len(item) <= _WIDEST:
                    fields[key] = self._marked(item, marks, level + 1, is_inside)
            elif kind is list:
                is_long = len(item) >= _SHORTEST and isinstance(item[0], BaseModel)
                if is_long and (not is_inside or self._is_quick()):
                    with suppress(_NoRunError):
                        chunks = self._run(item)
            elif kind is not str and kind is not int and item is not None and level < _LEVELS:
                chunks = self._instance(item, level)
            if chunks:
                fields[key] = mark = Ext(RUN, os.urandom(16))
                marks[packb(mark)] = chunks
        return fields

    def _instance(self, value: Any, level: int) -> _Chunks | None:
        """A model or a dataclass, packed, if it holds a run."""
        packing = self._packing
        if not isinstance(value, BaseModel) and not hasattr(type(value), "__dataclass_fields__"):
            return None
        try:
            form = packing.form(type(value))
            if form.code not in (MODEL, DATACLASS):
                return None
            flat, fits, serialized = packing.flatten(form, value)
        except UnstorableError:
            return None
        if serialized or len(flat[1]) > _WIDEST:
            return None
        marks: dict[bytes, _Chunks] = {}
        before = packing.conversions
        flat[1] = self._marked(flat[1], marks, level + 1, True)
        if not marks:
            return None
        rest = packing.pack(flat)
        if form.validation and not (fits and before == packing.conversions):
            rest = shapes.mark_unchecked(rest)
        return _extension(form.code, _filled(rest, marks))

    def _run(self, models: list[Any]) -> _Chunks:
        packing = self._packing
        try:
            found = {cls: packing.classes.model_shape(cls) for cls in set(map(type, models))}
        except UnstorableError:
            raise _NoRunError from None
        for shape in found.values():
            if not shape.suits_a_run(models, packing.classes.knows):
                raise _NoRunError
        if not self._is_quick():
            cells, before = _cells(models, found, is_signed=False), packing.conversions
            fit = {cls: shape.validation.fit for cls, shape in found.items()}
            if all(map(call, map(fit.__getitem__, map(type, models)), cells[2::CELLS])):
                chunks = self._packed(cells)
                if before == packing.conversions:
                    return chunks
        return self._packed(_cells(models, found, is_signed=True))

    def _packed(self, cells: list[Any]) -> _Chunks:
        # The values of all the dicts of fields, in one call. Their names weigh too little to count.
        contents = get_referents(*cells[2::CELLS])
        contents += filter(None, cells[3::CELLS])
        contents += filter(None, cells[4::CELLS])
        self._packing.weigh(weigh_many, contents)
        chunks: _Chunks = [_ARRAY.pack(_ARRAY_32, len(cells))]
        for first in range(0, len(cells), _BATCH):
            batch = self._packing.pack(cells[first : first + _BATCH], is_weighed=True)
            chunks.append(memoryview(batch)[3 if batch[0] == _ARRAY_16 else 1 :])
        return _extension(RUN, chunks)


def _filled(rest: bytes, marks: dict[bytes, _Chunks]) -> _Chunks:
    chunks: _Chunks = []
    for mark, content in marks.items():
        before, _, rest = rest.partition(mark)
        chunks += before, *content
    return [*chunks, rest]


def _extension(code: int, chunks: _Chunks) -> _Chunks:
    return [_EXTENSION.pack(_EXT_32, sum(map(len, chunks)), code), *chunks]


def _cells(models: list[Any], found: dict[type, ModelShape], *, is_signed: bool) -> list[Any]:
    kinds: dict[int, Kind] = {}
    # Comparing with the last model of the same class is quicker than a lookup.
    latest: defaultdict[type, _Seen] = defaultdict(lambda: ((), 0, 0))
    cells: list[Any] = [None]
    for model in models:
        given, tag, width = latest[type(model)]
        if model.__pydantic_fields_set__ != given:
            given = frozenset(model.__pydantic_fields_set__)
            tag, kind = _tagged(found[type(model)], given, is_signed)
            if kinds.setdefault(tag, kind) != kind:
                raise _NoRunError
            given, tag, width = latest[type(model)] = given, tag, len(kind.fields)
        if len(fields := model.__dict__) != width:
            try:
                fields = found[type(model)].fields(model)
            except UnstorableError:
                raise _NoRunError from None
        cells += tag, fields, model.__pydantic_extra__, model.__pydantic_private__
    cells[0] = [[tag, *kind] for tag, kind in sorted(kinds.items())]
    return cells


@lru_cache(maxsize=256)
def _tagged(shape: ModelShape, given: frozenset[str], is_signed: bool) -> tuple[int, Kind]:
    kind = Kind(shape.name, list(shape.names), shape.takes_extra, sorted(given))
    return crc32(packb([*kind, shape.signature] if is_signed else list(kind))) & 0x7F7F7F7F, kind


def kinds_in(cells: list[Any]) -> dict[int, Kind]:
    if any(len(row) > 1 + len(Kind._fields) for row in cells[0]):
        raise newer("a list of models in a new layout")
    return {tag: Kind(*kind) for tag, *kind in cells[0]}


def unpack_run(cells: list[Any], find: Callable[[str], Shape]) -> list[Any]:
    kinds = kinds_in(cells)
    found: dict[int, Any] = {tag: find(kind.name) for tag, kind in kinds.items()}
    signed = {tag: _is_signed(tag, kind, found[tag]) for tag, kind in kinds.items()}
    tags, fields, extras, privates = (cells[at::CELLS] for at in range(1, 1 + CELLS))
    if len(tags) != len(privates):
        raise ValueError
    is_as_stored = all(_is_as_stored(found[tag], kind) for tag, kind in kinds.items())
    if is_as_stored and not all(signed.values()):
        fit = {tag: shape.validation.fit for tag, shape in found.items()}
        is_as_stored = all(map(call, map(fit.__getitem__, tags), fields))
    if not is_as_stored:
        return [
            found[tag].build([kinds[tag].name, own, kinds[tag].given, *rest], not signed[tag])
            for tag, own, *rest in zip(tags, fields, extras, privates, strict=True)
        ]
    classes = {tag: shape.cls for tag, shape in found.items()}
    givens = {tag: set(kind.given) for tag, kind in kinds.items()}
    models: list[Any] = list(map(object.__new__, map(classes.__getitem__, tags)))
    _fill(shapes.FIELDS, models, fields)
    _fill(shapes.GIVEN, models, map(set.copy, map(givens.__getitem__, tags)))
    _fill(shapes.EXTRA, models, extras)
    _fill(shapes.PRIVATE, models, privates)
    return models


def _is_signed(tag: int, kind: Kind, shape: Shape) -> bool:
    return any(
        isinstance(each, ModelShape) and _tagged(each, frozenset(kind.given), True)[0] == tag
        for each in shape.candidates()
    )


def _is_as_stored(shape: Shape, kind: Kind) -> bool:
    """Whether today's class has just the fields that were stored."""
    return (
        isinstance(shape, ModelShape)
        and not shape.private
        and (list(shape.names), shape.takes_extra) == (kind.fields, kind.takes_extra)
    )


def _fill(slot: Any, models: list[Any], values: Iterable[Any]) -> None:
    deque(map(slot.__set__, models, values), maxlen=0)
