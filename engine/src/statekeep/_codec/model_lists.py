"""Fast packing of the long lists in a state, such as its messages.

Calling back into Python for each model costs more than packing it. So a list of models is one
extension: a table of layouts, then four cells for each model, which are its layout's tag, its
fields, its extra fields and its private attributes.

A tag is a hash of the layout and of the fields' types, so it stays the same as the list changes.
If today's class gives the same tag, its types are unchanged and the models load with no check.
"""

import os
import struct
from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache
from gc import get_referents
from operator import attrgetter, call, countOf, is_
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from ormsgpack import Ext, packb
from pydantic import BaseModel

from statekeep._codec import shapes
from statekeep._codec.classes import NATIVE
from statekeep._codec.packing import Packer
from statekeep._codec.shapes import DATACLASS, MODEL, Shape
from statekeep._codec.sizes import estimate_many
from statekeep._codec.standard import MODEL_LIST, UnstorableError, newer
from statekeep._codec.unknown import table

if TYPE_CHECKING:
    from statekeep._codec.models import ModelShape

# Shorter lists of models, and of anything else, are packed like any other value.
_SHORTEST, _LONG = 8, 64
# Lists are looked for only in the small dicts and instances near the top, so looking costs little.
_LEVELS = 3
_WIDEST = 64
CELLS = 4
_SCALARS = frozenset(NATIVE) - {dict, list}
# Short batches reuse one small buffer, where a large one would be grown and mapped afresh.
_BATCH = 64 * CELLS
_BATCH_SIZE = 64_000
# MessagePack's headers: an extension's marker, length and code; an array's marker and length.
_EXTENSION, _ARRAY = struct.Struct(">BIB"), struct.Struct(">BI")
_EXT_32, _ARRAY_16, _ARRAY_32 = 0xC9, 0xDC, 0xDD
# Begins each placeholder. It is never stored, so no value can hold it.
_NONCE = os.urandom(16)

_Chunks = list[bytes | memoryview]
_STATE = "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__", "__dict__"


class Layout(NamedTuple):
    """A class as it was when its instances were stored, and which fields they were given."""

    name: str
    fields: list[str]
    takes_extra: bool
    given: list[str]


class ModelListPacker(Packer):
    """Packs each long list apart, and the rest with a random placeholder where the list goes.

    The pieces are joined at the end, so a list's bytes are copied only once.
    """

    def pack_whole(self, value: Any) -> bytes:
        apart: dict[bytes, _Chunks] = {}
        rest = self.pack(self._with_placeholders({0: value}, apart, 0, False)[0])
        return b"".join(_filled(rest, apart)) if apart else rest

    def _with_placeholders(
        self, fields: dict[Any, Any], apart: dict[bytes, _Chunks], level: int, in_instance: bool
    ) -> dict[Any, Any]:
        """Return a copy of `fields`. `apart` gets the bytes that each placeholder stands for."""
        fields = fields.copy()
        for key, item in fields.items():
            cls, chunks = type(item), None
            if cls is dict:
                is_near = level < _LEVELS and len(item) <= _WIDEST
                if is_near and not _SCALARS.issuperset(map(type, [*item.values()])):
                    fields[key] = self._with_placeholders(item, apart, level + 1, in_instance)
            elif cls is list:
                # The lists are copied, in case another thread adds to one meanwhile.
                if len(item) >= _SHORTEST and isinstance(item[0], BaseModel):
                    chunks = self._model_list(item.copy())
                elif len(item) >= _LONG and not in_instance:
                    chunks = self._long_list(item.copy())
            elif cls not in NATIVE and level < _LEVELS:
                chunks = self._instance(item, level)
            if chunks:
                fields[key] = placeholder = Ext(MODEL_LIST, _NONCE + len(apart).to_bytes(4))
                apart[packb(placeholder)] = chunks
        return fields

    def _instance(self, value: Any, level: int) -> _Chunks | None:
        """Pack a model or a dataclass, if it holds a long list of models."""
        if not isinstance(value, BaseModel) and not hasattr(type(value), "__dataclass_fields__"):
            return None
        try:
            form = self.classes.form(type(value))
            if form.code not in (MODEL, DATACLASS):
                return None
            flat, fits, serialized = self.flatten(form, value)
        except UnstorableError:
            return None
        if serialized or len(flat[1]) > _WIDEST:
            return None
        apart: dict[bytes, _Chunks] = {}
        before = self.conversions
        flat[1] = self._with_placeholders(flat[1], apart, level + 1, True)
        if not apart:
            return None
        rest = self.pack(flat)
        if form.validation and not (fits and before == self.conversions):
            rest = shapes.flag_mistyped(rest)
        return _extension(form.code, _filled(rest, apart))

    def _model_list(self, models: list[Any]) -> _Chunks | None:
        """Pack models as one extension, or return None if they must be packed one by one."""
        classes = list(map(type, models))
        try:
            found = {cls: self.classes.model_shape(cls) for cls in set(classes)}
            if not all(s.stores_as_is(models, self.classes.knows) for s in found.values()):
                return None
            cells = _cells(models, classes, found)
        except UnstorableError:
            return None
        # The values of all the dicts of fields, in one call. Their names are too short to count.
        contents = get_referents(*cells[2::CELLS])
        contents += filter(None, cells[3::CELLS])
        contents += filter(None, cells[4::CELLS])
        header = _ARRAY.pack(_ARRAY_32, len(cells))
        return _extension(
            MODEL_LIST, [header, *self._batches(cells, _BATCH, self._check(contents))]
        )

    def _long_list(self, items: list[Any]) -> _Chunks:
        """Pack any other list in batches. The bytes are those that one call would give."""
        count, before = len(items), self.total
        is_plain = self._check(items)
        size = max(_LONG // 2, count * _BATCH_SIZE // (self.total - before + 1))
        short = count < 2**16
        header = bytes([_ARRAY_16 if short else _ARRAY_32]) + count.to_bytes(2 if short else 4)
        return [header, *self._batches(items, min(size, 2**16 - 1), is_plain)]

    def _check(self, items: list[Any]) -> bool:
        """Make sure that these items are not too large. Return True if they need no extension."""
        return not self._is_safe and self.add_estimate(*estimate_many(items))

    def _batches(self, items: list[Any], size: int, is_plain: bool) -> _Chunks:
        pack = self.pack_estimated
        batches = [pack(items[at : at + size], is_plain) for at in range(0, len(items), size)]
        return [memoryview(batch)[3 if batch[0] == _ARRAY_16 else 1 :] for batch in batches]


def _filled(rest: bytes, apart: dict[bytes, _Chunks]) -> _Chunks:
    chunks: _Chunks = []
    for placeholder, content in apart.items():
        before, _, rest = rest.partition(placeholder)
        chunks += before, *content
    return [*chunks, rest]


def _extension(code: int, chunks: _Chunks) -> _Chunks:
    return [_EXTENSION.pack(_EXT_32, sum(map(len, chunks)), code), *chunks]


def _cells(models: list[Any], classes: list[type], found: "dict[type, ModelShape]") -> list[Any]:
    """Return the table of layouts, followed by four cells for each model."""
    extras, givens, privates, fields = _states(models, classes)
    if table.is_used and countOf(map(type, givens), set) != len(givens):
        raise UnstorableError("a model list has no place for unknown fields")
    widths = {cls: len(shape.names) for cls, shape in found.items()}
    if list(map(len, fields)) != list(map(widths.__getitem__, classes)):
        fields = [found[type(model)].fields(model) for model in models]
    # Most often the models of a class were all given the same fields, and the class can be the key.
    keys: list[Any] = classes
    examples = dict(zip(keys, givens, strict=True))
    if list(map(examples.__getitem__, keys)) == givens:
        distinct = {cls: (cls, frozenset(given)) for cls, given in examples.items()}
    else:
        keys = list(zip(classes, map(frozenset, givens), strict=True))
        distinct = {key: key for key in set(keys)}
    tags: dict[Any, int] = {}
    layouts: dict[int, Layout] = {}
    for key, (cls, given) in distinct.items():
        tags[key], layout = _tagged(found[cls], given)
        if layouts.setdefault(tags[key], layout) != layout:
            raise UnstorableError("two layouts have the same tag")
    cells: list[Any] = [None] * (1 + CELLS * len(models))
    cells[0] = [[tag, *layout] for tag, layout in sorted(layouts.items())]
    for at, column in enumerate([map(tags.__getitem__, keys), fields, extras, privates], 1):
        cells[at::CELLS] = column
    return cells


def _states(models: list[Any], classes: list[type]) -> list[list[Any]]:
    """Return a list of the models' values for each attribute in `_STATE`."""
    # `get_referents` gives those attributes and then the class, four times faster than getattr.
    # It gives others for a root model or one with its own slots, so the result is checked.
    parts, step = get_referents(*models), len(_STATE) + 1
    if (
        len(parts) == step * len(models)
        and all(map(is_, parts, attrgetter(*_STATE)(models[0])))
        and all(map(is_, parts[step - 1 :: step], classes))
    ):
        return [parts[at::step] for at in range(len(_STATE))]
    return [list(map(attrgetter(name), models)) for name in _STATE]


@lru_cache(maxsize=256)
def _tagged(shape: "ModelShape", given: frozenset[str]) -> tuple[int, Layout]:
    layout = Layout(shape.name, list(shape.names), shape.takes_extra, sorted(given))
    return crc32(packb([*layout, shape.signature])) & 0x7F7F7F7F, layout


def layouts_in(cells: list[Any]) -> dict[int, Layout]:
    if any(len(row) > 1 + len(Layout._fields) for row in cells[0]):
        raise newer("a list of models in a new form")
    return {tag: Layout(*layout) for tag, *layout in cells[0]}


def unpack_models(cells: list[Any], find: Callable[[str], Shape]) -> list[Any]:
    """Build the models of a model list. `find` returns the shape for a class's name."""
    layouts = layouts_in(cells)
    found: dict[int, Any] = {tag: find(layout.name) for tag, layout in layouts.items()}
    # The tags of classes whose types have changed. Those of format 1 do not cover the types.
    to_check = {tag for tag, layout in layouts.items() if not _has_tag(found[tag], layout, tag)}
    tags, fields, extras, privates = (cells[at::CELLS] for at in range(1, 1 + CELLS))
    if len(tags) != len(privates):
        raise ValueError
    is_as_stored = all(_is_as_stored(found[tag], layout) for tag, layout in layouts.items())
    if is_as_stored and to_check:
        fit = {tag: shape.validation.fit for tag, shape in found.items()}
        is_as_stored = all(map(call, map(fit.__getitem__, tags), fields))
    if not is_as_stored:
        return [
            found[tag].build([layouts[tag].name, own, layouts[tag].given, *rest], tag in to_check)
            for tag, own, *rest in zip(tags, fields, extras, privates, strict=True)
        ]
    classes = {tag: shape.cls for tag, shape in found.items()}
    givens = {tag: set(layout.given) for tag, layout in layouts.items()}
    models: list[Any] = list(map(object.__new__, map(classes.__getitem__, tags)))
    _fill(shapes.FIELDS, models, fields)
    _fill(shapes.GIVEN, models, map(set.copy, map(givens.__getitem__, tags)))
    _fill(shapes.EXTRA, models, extras)
    _fill(shapes.PRIVATE, models, privates)
    return models


def _has_tag(shape: Shape, layout: Layout, tag: int) -> bool:
    given = frozenset(layout.given)
    return any(s.code == MODEL and _tagged(s, given)[0] == tag for s in shape.candidates())


def _is_as_stored(shape: Any, layout: Layout) -> bool:
    """Whether today's class has just the fields that were stored."""
    return (
        shape.code == MODEL
        and not shape.private
        and (list(shape.names), shape.takes_extra) == (layout.fields, layout.takes_extra)
    )


def _fill(slot: Any, models: list[Any], values: Iterable[Any]) -> None:
    deque(map(slot.__set__, models, values), maxlen=0)
