"""A state's long lists, such as its messages. Each is packed in batches, and models as a run.

A call for each model costs more than packing it does. A run is one extension that holds
a table of the kinds of model in it, then four cells for each model: its kind's tag, its fields,
its extra fields and its private attributes. A tag is a hash, so it stays as the list changes.

A signed tag covers the types of the class's fields too. If today's class gives the same tag,
those types have not changed, and the models load with no check.
"""

import os
import struct
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from gc import get_referents
from operator import attrgetter, countOf, is_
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
from statekeep._codec.unknown import table

_SHORTEST = 8
# Runs are looked for only in the small dicts and instances near the top, so looking costs little.
_LEVELS = 3
_WIDEST = 64
CELLS = 4
# Short batches reuse one small buffer, where a large one would be grown and mapped afresh.
_BATCH = 64 * CELLS
_BATCH_WEIGHT = 64_000
_LONG = 64
# MessagePack's headers: an extension's marker, length and code; an array's marker and length.
_EXTENSION, _ARRAY = struct.Struct(">BIB"), struct.Struct(">BI")
_EXT_32, _ARRAY_16, _ARRAY_32 = 0xC9, 0xDC, 0xDD

_Chunks = list[bytes | memoryview]
_STATE = "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__", "__dict__"


class Kind(NamedTuple):
    """A class as it was when its instances were stored, and which fields they were given."""

    name: str
    fields: list[str]
    takes_extra: bool
    given: list[str]


class _NoRunError(Exception):
    """These models are stored one by one."""


class RunWriter:
    """Packs a value with each run as a random mark, then puts the runs in, to copy them once."""

    def __init__(self, packing: Packing) -> None:
        self._packing = packing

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
                if len(item) >= _SHORTEST and isinstance(item[0], BaseModel):
                    with suppress(_NoRunError):
                        chunks = self._run(item)
                elif len(item) >= _LONG and not is_inside:
                    # A copy, since the header must hold if another thread adds to the list.
                    chunks = self._long_list(item.copy())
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
            form = packing.classes.form(type(value))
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
        packing, models = self._packing, models.copy()
        classes = list(map(type, models))
        try:
            found = {cls: packing.classes.model_shape(cls) for cls in set(classes)}
        except UnstorableError:
            raise _NoRunError from None
        for shape in found.values():
            if not shape.suits_a_run(models, packing.classes.knows):
                raise _NoRunError
        return self._packed(_cells(models, classes, found))

    def _packed(self, cells: list[Any]) -> _Chunks:
        # The values of all the dicts of fields, in one call. Their names weigh too little to count.
        contents = get_referents(*cells[2::CELLS])
        contents += filter(None, cells[3::CELLS])
        contents += filter(None, cells[4::CELLS])
        is_plain = self._packing.weigh(weigh_many, contents)
        header = _ARRAY.pack(_ARRAY_32, len(cells))
        return _extension(RUN, [header, *self._batches(cells, _BATCH, is_plain)])

    def _long_list(self, items: list[Any]) -> _Chunks:
        """The bytes that one call would give."""
        packing, count = self._packing, len(items)
        before = packing.weight
        is_plain = packing.weigh(weigh_many, items)
        size = max(_LONG // 2, count * _BATCH_WEIGHT // (packing.weight - before + 1))
        short = count < 2**16
        header = bytes([_ARRAY_16 if short else _ARRAY_32]) + count.to_bytes(2 if short else 4)
        return [header, *self._batches(items, min(size, 2**16 - 1), is_plain)]

    def _batches(self, items: list[Any], size: int, is_plain: bool) -> _Chunks:
        pack = self._packing.pack_weighed
        batches = [pack(items[at : at + size], is_plain) for at in range(0, len(items), size)]
        return [memoryview(batch)[3 if batch[0] == _ARRAY_16 else 1 :] for batch in batches]


def _filled(rest: bytes, marks: dict[bytes, _Chunks]) -> _Chunks:
    chunks: _Chunks = []
    for mark, content in marks.items():
        before, _, rest = rest.partition(mark)
        chunks += before, *content
    return [*chunks, rest]


def _extension(code: int, chunks: _Chunks) -> _Chunks:
    return [_EXTENSION.pack(_EXT_32, sum(map(len, chunks)), code), *chunks]


def _cells(models: list[Any], classes: list[type], found: dict[type, ModelShape]) -> list[Any]:
    extras, givens, privates, fields = _states(models, classes)
    if table.is_used and countOf(map(type, givens), set) != len(givens):
        raise _NoRunError  # some have unknown fields, which a run has no place for
    widths = {cls: len(shape.names) for cls, shape in found.items()}
    if list(map(len, fields)) != list(map(widths.__getitem__, classes)):
        try:
            fields = [found[type(model)].fields(model) for model in models]
        except UnstorableError:
            raise _NoRunError from None
    # Most often the models of a class were all given the same fields, and the class can be the key.
    keys: list[Any] = classes
    examples = dict(zip(keys, givens, strict=True))
    if list(map(examples.__getitem__, keys)) == givens:
        distinct = {cls: (cls, frozenset(given)) for cls, given in examples.items()}
    else:
        keys = list(zip(classes, map(frozenset, givens), strict=True))
        distinct = {key: key for key in set(keys)}
    tags: dict[Any, int] = {}
    kinds: dict[int, Kind] = {}
    for key, (cls, given) in distinct.items():
        tags[key], kind = _tagged(found[cls], given)
        if kinds.setdefault(tags[key], kind) != kind:
            raise _NoRunError
    cells: list[Any] = [None] * (1 + CELLS * len(models))
    cells[0] = [[tag, *kind] for tag, kind in sorted(kinds.items())]
    for at, column in enumerate([map(tags.__getitem__, keys), fields, extras, privates], 1):
        cells[at::CELLS] = column
    return cells


def _states(models: list[Any], classes: list[type]) -> list[list[Any]]:
    """A column for each name in `_STATE`."""
    # The collector lists a model's state and then its class, in a quarter of the time that
    # lookups take. A root model, or one with slots of its own, has other parts.
    parts, step = get_referents(*models), len(_STATE) + 1
    if (
        len(parts) == step * len(models)
        and all(map(is_, parts, attrgetter(*_STATE)(models[0])))
        and all(map(is_, parts[step - 1 :: step], classes))
    ):
        return [parts[at::step] for at in range(len(_STATE))]
    return [list(map(attrgetter(name), models)) for name in _STATE]


def _all_fit(found: dict[Any, Any], keys: list[Any], fields: list[dict[str, Any]]) -> bool:
    """Whether each model's fields have the types of the shape that its key stands for."""
    groups: dict[Any, list[dict[str, Any]]] = {key: [] for key in found}
    deque(map(list.append, map(groups.__getitem__, keys), fields), maxlen=0)
    return all(found[key].validation.types.all_fit(group) for key, group in groups.items())


@lru_cache(maxsize=256)
def _tagged(shape: ModelShape, given: frozenset[str]) -> tuple[int, Kind]:
    kind = Kind(shape.name, list(shape.names), shape.takes_extra, sorted(given))
    return crc32(packb([*kind, shape.signature])) & 0x7F7F7F7F, kind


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
        is_as_stored = _all_fit(found, tags, fields)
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
        isinstance(each, ModelShape) and _tagged(each, frozenset(kind.given))[0] == tag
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
