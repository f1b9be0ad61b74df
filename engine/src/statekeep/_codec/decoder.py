"""Bytes to values."""

import sys
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import islice, repeat
from operator import length_hint
from typing import Any

from ormsgpack import Ext, packb, unpackb

from statekeep._codec.classes import Classes
from statekeep._codec.interrupts import is_native, raise_if_interrupt
from statekeep._codec.model_lists import CELLS, layouts_in, unpack_models
from statekeep._codec.shapes import (
    ARRAY_16,
    CUSTOM,
    DATACLASS,
    ENUM,
    MODEL,
    NAMED_TUPLE,
    OBJECT,
    PlainShape,
    Shape,
    UnknownFieldsError,
    is_blank,
)
from statekeep._codec.standard import (
    BUILDERS,
    FROZENSET,
    KIND,
    MODEL_LIST,
    PAIRS,
    SERIALIZED,
    SET,
    WIDTHS,
    newer,
)
from statekeep._codec.unknown import Packed, UnknownFields, remember
from statekeep._errors import EncodingError, NewerDataError, PluginError
from statekeep._limits import MAX_DEPTH

_BATCH = 32
_MANY = sys.maxsize
_DEEPEST = 2 * MAX_DEPTH + 20
# The codes that this release knows, and the most parts that each holds, if it has a fixed number.
_WIDTHS: dict[int, int | None] = {
    **dict.fromkeys([*BUILDERS, MODEL_LIST]),
    **WIDTHS,
    ENUM: 3,
    NAMED_TUPLE: 2,
    DATACLASS: 3,
    MODEL: 5,
    OBJECT: 2,
    CUSTOM: 2,
    KIND: 2,
}
_WITH_FIELDS = NAMED_TUPLE, DATACLASS, MODEL, MODEL_LIST, KIND


class UnreadableError(NewerDataError):
    """The bytes cannot be decoded. If they passed a checksum, a newer release wrote them."""

    def __init__(self, problem: str = "a stored value has a form that this release does not know"):
        super().__init__(problem)


class _Placeholders(repeat):  # type: ignore[type-arg]
    """An `ext_hook` that gives `slice(code, data)` for each extension, and counts them.

    It runs no Python code, since ormsgpack discards whatever a hook raises, an interrupt included.
    Each call takes the function to call from the `repeat`, which so counts down.
    """

    __slots__ = ()
    __call__: Any = property(next)


def decode(
    data: bytes, classes: Classes | None, *, or_plain: bool = False, sets_aside: bool = False
) -> Any:
    """Rebuild a value. With no `classes`, instances become plain data.

    With `or_plain`, so do the instances whose class cannot be found. `sets_aside` is for a second,
    slower try, which keeps the stored fields that today's classes lack.
    """
    try:
        hook = _Placeholders(slice, _MANY)
        value = unpackb(data, ext_hook=hook)
        if count := _MANY - length_hint(hook):
            return _Decoder(classes, or_plain, sets_aside).filled(value, count, 0)
        return value
    except (NewerDataError, PluginError, MemoryError, RecursionError):
        raise
    except UnknownFieldsError:
        if sets_aside:
            raise
        return decode(data, classes, or_plain=or_plain, sets_aside=True)
    except Exception as error:
        failure = error
    raise_if_interrupt(failure, lambda: _Decoder(classes, or_plain, sets_aside).read(data, 0))
    if isinstance(failure, EncodingError):
        # A field that a later release of the program added may hold a class that it added too.
        if classes and classes.rules.drop_unknown_fields and not sets_aside:
            return decode(data, classes, or_plain=or_plain, sets_aside=True)
        raise failure
    if classes is None:
        raise UnreadableError from failure
    # A raw read runs none of the program's code. If it passes, that code is what failed.
    decode(data, None)
    raise EncodingError(f"The stored value's classes failed to load it: {failure!r}") from failure


def decode_each(items: Iterable[bytes], classes: Classes | None) -> list[Any]:
    """Decode many values. Each batch is joined into one MessagePack list, to save calls."""
    values, pending = [], iter(items)
    while batch := list(islice(pending, _BATCH)):
        values += decode(b"".join([bytes([ARRAY_16]), len(batch).to_bytes(2), *batch]), classes)
    return values


@lru_cache(maxsize=256)
def _find_kind(name: str) -> tuple[Any, str]:
    """Return a stored kind, or None if its plugin is missing, and the library it needs, if any."""
    from statekeep._codec import kinds, standard_kinds  # noqa: PLC0415

    if name in standard_kinds.STANDARD_KINDS:
        return standard_kinds.STANDARD_KINDS[name], ""
    package, dot, _ = name.partition(".")
    known = kinds.plugin_kinds(package)
    if name not in known and (known or not dot or package in sys.stdlib_module_names):
        raise newer(f"a {name!r:.80}")
    return known.get(name), package


def _not_loadable(name: str, package: str, has_plugin: bool) -> EncodingError:
    if has_plugin:
        return EncodingError(
            f"The stored value holds a {name}. Import {package} before loading it, "
            f"open the store with imports=[{package!r}], or read with raw=True."
        )
    plugin = "statekeep-arrays" if package in ("numpy", "pandas") else "the plugin that stored it"
    return EncodingError(
        f"The stored value holds a {name!r:.80}, and no installed plugin reads that. "
        f"Install {plugin}, or read with raw=True."
    )


class _Decoder:
    """Turns the placeholders in one unpacked value into what they stand for."""

    # Whether some instance was read as plain data.
    _has_plain = False

    def __init__(self, classes: Classes | None, or_plain: bool, sets_aside: bool) -> None:
        self._classes = classes
        self._or_plain = or_plain
        self._sets_aside = sets_aside
        self._shapes: dict[tuple[int, str], Shape] = {}

    def read(self, data: bytes, depth: int) -> Any:
        return self.filled(unpackb(data, ext_hook=slice), _MANY, depth)

    def filled(self, value: Any, count: int, depth: int) -> Any:
        """Replace the placeholders in `value`, of which there are at most `count`."""
        if depth > _DEEPEST:
            raise ValueError("nested too deep")
        hook, left = _Placeholders(slice, _MANY), _MANY
        holders: list[Any] = [top := [value]]
        for holder in holders:
            for key, item in enumerate(holder) if type(holder) is list else holder.items():
                cls = type(item)
                if cls is slice:
                    code, data = item.start, item.stop
                    if code not in _WIDTHS:
                        raise newer(f"the extension code {code}")
                    if self._sets_aside and code in _WITH_FIELDS:
                        holder[key] = self._with_unknown_fields(code, data, depth)
                    else:
                        flat = unpackb(data, ext_hook=hook)
                        if inner := left - length_hint(hook):
                            left -= inner
                            flat = self.filled(flat, inner, depth + 1)
                        holder[key] = self._built(code, flat, data[0] != ARRAY_16)
                    if not (count := count - 1):
                        return top[0]
                elif (cls is dict or cls is list) and item:
                    holders.append(item)
        return top[0]

    def _built(self, code: int, flat: Any, check: bool) -> Any:
        if (width := _WIDTHS[code]) and type(flat) is list and len(flat) > width:
            raise newer(f"the extension code {code} with {len(flat)} parts")
        if ENUM <= code <= CUSTOM:
            shape = self._shapes.get((code, flat[0])) or self._shape(code, flat[0])
            return shape.build(flat, check)
        if code == MODEL_LIST:
            return unpack_models(flat, partial(self._shape, MODEL))
        if code == KIND:
            return self._kind(*flat)
        try:
            return BUILDERS[code](flat)
        except TypeError as error:
            # A frozen instance that was read as a dict can no longer be a key or a member.
            if self._has_plain and code in (SET, FROZENSET, PAIRS) and is_native(error):
                return flat
            raise

    def _kind(self, name: str, parts: list[Any]) -> Any:
        if name == SERIALIZED and len(parts) <= 4:
            code, serialized, fits, flat = parts
            return self._shape(code, flat[0]).build(flat, fits, serialized)
        kind, package = _find_kind(name)
        if kind and len(parts) > kind.width:
            raise newer(f"a {name!r:.80}")
        if kind and not package:
            return kind.build(*parts)
        if kind and (library := self._classes and self._classes.registry.module(package)):
            return kind.build(library, *parts)
        if self._classes and not self._or_plain:
            raise _not_loadable(name, package, has_plugin=bool(kind))
        self._has_plain = True
        return kind.plain(*parts) if kind else {"kind": name, "parts": parts}

    def _shape(self, code: int, name: str) -> Shape:
        shape = self._classes.find(code, name, or_none=self._or_plain) if self._classes else None
        if shape is None:
            shape, self._has_plain = PlainShape(code), True
        self._shapes[code, name] = shape
        return shape

    def _with_unknown_fields(self, code: int, data: bytes, depth: int) -> Any:
        """Build an extension's instances, and have each remember the fields its class lacks."""
        flat, fits = unpackb(data, ext_hook=Ext), data[0] != ARRAY_16
        unknowns = []
        if code == MODEL_LIST:
            layouts = layouts_in(flat)
            for at in range(1, len(flat), CELLS):
                layout = layouts[flat[at]]
                parts = [layout.name, flat[at + 1], layout.given, flat[at + 2]]
                unknowns.append(self._set_aside(MODEL, parts, fits))
        elif code != KIND:
            unknowns.append(self._set_aside(code, flat, fits))
        elif flat[0] == SERIALIZED:
            inner_code, serialized, inner_fits, parts = flat[1][:4]
            unknowns.append(self._set_aside(inner_code, parts, inner_fits, serialized))
        known = self.filled(unpackb(packb(flat), ext_hook=slice), _MANY, depth + 1)
        built = self._built(code, known, fits)
        for value, unknown in zip(built if code == MODEL_LIST else [built], unknowns, strict=False):
            if unknown:
                remember(value, unknown)
        return built

    def _set_aside(
        self, code: int, parts: list[Any], fits: bool, serialized: Iterable[str] = ()
    ) -> UnknownFields | None:
        """Take the fields that today's class lacks out of a stored instance's `parts`."""
        shape = self._shapes.get((code, parts[0])) or self._shape(code, parts[0])
        fields, extra = parts[1], (parts[3] or {}) if code == MODEL else {}
        order = [*fields, *extra]
        values = {
            name: Packed(packb((fields if name in fields else extra).pop(name)))
            for name in shape.unknown_fields(parts, order)
        }
        if not values:
            return None
        given = values.keys() & parts[2] if code == MODEL else set()
        if held := [n for n in values if n in given or not is_blank(decode(values[n].data, None))]:
            shape.report_unknown(held)
        return UnknownFields(values, order, given, [n for n in serialized if n in values], fits)
