"""Loading a value without its classes, so that it can be changed and stored again with them."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ormsgpack import Ext, packb, unpackb

from statekeep._codec import PLAIN, Codec
from statekeep._codec.lenient import Lenient
from statekeep._codec.model_lists import CELLS, layouts_in
from statekeep._codec.packing import fragment
from statekeep._codec.shapes import ARRAY_16, CUSTOM, MODEL, NAMED_TUPLE, flag_mistyped
from statekeep._codec.standard import BUILDERS, FORMS, KIND, MODEL_LIST, SERIALIZED
from statekeep._codec.unknown import Packed

_CONTAINERS = {FORMS[cls].code for cls in (tuple, deque, OrderedDict, defaultdict)}


class Fields(dict[str, Any]):
    """An instance's fields. It is stored as an instance of the class that it was read from."""

    def __init__(self, code: int, parts: list[Any], wrap: Callable[[bytes], Ext]) -> None:
        super().__init__(parts[1] | ((code == MODEL and parts[3]) or {}))
        self._code, self._parts, self._wrap = code, parts, wrap

    def packed(self) -> Packed:
        parts = list(self._parts)
        extra = (self._code == MODEL and parts[3]) or {}
        parts[1] = {name: value for name, value in self.items() if name not in extra}
        if extra:
            parts[3] = {name: self[name] for name in extra if name in self}
        return Packed(packb(self._wrap(_encode(parts, "an instance"))))


class VerbatimCodec(Codec):
    """Gives instances as `Fields`, and values of other types that MessagePack lacks as `Packed`."""

    def encode(self, value: Any, what: str = "value", *, is_state: bool = False) -> bytes:
        return _encode(value, what)

    def decode(self, data: bytes, as_type: Any = None, raw: bool = False) -> Any:
        plain = PLAIN.decode(data, None, True)  # which also refuses what a newer release wrote
        return plain if raw else _opened(unpackb(data, ext_hook=slice))

    def decode_each(self, items: Iterable[bytes], as_type: Any, raw: bool) -> list[Any]:
        return [self.decode(data, as_type, raw) for data in items]


def _encode(value: Any, what: str) -> bytes:
    def convert(part: Any) -> Any:
        return part.packed() if type(part) is Fields else NotImplemented

    return PLAIN.encode(Lenient(value, convert), what)


def _opened(value: Any) -> Any:
    if type(value) is dict:
        return {key: _opened(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_opened, value))
    if type(value) is not slice:
        return value
    code, data = value.start, value.stop
    flat = unpackb(data, ext_hook=slice)
    if code in _CONTAINERS:
        return BUILDERS[code](_opened(flat))
    if code == MODEL_LIST:
        return _models(_opened(flat))
    if code == KIND and flat[0] == SERIALIZED:
        *notes, parts = flat[1]
        return Fields(notes[0], _opened(parts), partial(_serialized, notes))
    if NAMED_TUPLE <= code <= CUSTOM and type(flat[1]) is dict:
        return Fields(code, _opened(flat), partial(_instance, code, data[0] != ARRAY_16))
    return Packed(packb(Ext(code, data)))


def _models(cells: list[Any]) -> list[Fields]:
    layouts, wrap = layouts_in(cells), partial(_instance, MODEL, True)
    return [
        Fields(MODEL, [layouts[tag].name, fields, layouts[tag].given, *rest], wrap)
        for tag, fields, *rest in (cells[at : at + CELLS] for at in range(1, len(cells), CELLS))
    ]


def _instance(code: int, fits: bool, parts: bytes) -> Ext:
    return Ext(code, parts if fits else flag_mistyped(parts))


def _serialized(notes: list[Any], parts: bytes) -> Ext:
    return Ext(KIND, packb([SERIALIZED, [*notes, fragment(parts)]]))
