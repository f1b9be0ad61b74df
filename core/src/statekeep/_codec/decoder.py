"""Bytes to values."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any

from ormsgpack import Ext, packb, unpackb

from statekeep._codec.classes import KINDS, Classes
from statekeep._codec.interrupts import is_native, raise_if_interrupt, try_from_entry
from statekeep._codec.kinds import KIND, SERIALIZED
from statekeep._codec.runs import CELLS, kinds_in, unpack_run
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
)
from statekeep._codec.standard import BUILDERS, FROZENSET, PAIRS, RUN, SET, WIDTHS, newer
from statekeep._errors import CorruptDataError, EncodingError, NewerDataError
from statekeep._limits import MAX_DEPTH

_BATCH = 32
# The codes that this release knows, and the most parts that each holds, if it has a fixed number.
_WIDTHS: dict[int, int | None] = {
    **dict.fromkeys([*BUILDERS, RUN]),
    **WIDTHS,
    ENUM: 3,
    NAMED_TUPLE: 2,
    DATACLASS: 3,
    MODEL: 5,
    OBJECT: 2,
    CUSTOM: 2,
    KIND: 2,
}
# Every value that needs format 2 has these bytes: the code, then the header of a list of two.
_KIND_START = bytes([KIND, 0x92])


def decode(data: bytes, classes: Classes | None, *, or_plain: bool = False) -> Any:
    """Rebuild a value. With no `classes`, instances become plain data.

    With `or_plain`, so do the instances whose class cannot be found.
    """
    try:
        return _Reading(classes, or_plain).read(data)
    except (NewerDataError, MemoryError, RecursionError):
        raise
    except Exception as error:
        failure = error
    raise_if_interrupt(failure, lambda: _Reading(classes, or_plain).read(data))
    if isinstance(failure, EncodingError):
        raise failure
    if classes is None:
        raise CorruptDataError("a stored value is malformed") from failure
    # A raw read runs none of the program's code. If it passes, that code is what failed.
    decode(data, None)
    raise EncodingError(f"The stored value's classes failed to load it: {failure!r}") from failure


def decode_each(items: Iterable[bytes], classes: Classes | None) -> list[Any]:
    """`decode` for many values, a batch to each native call, as if they were one list."""
    values, pending = [], iter(items)
    while batch := list(islice(pending, _BATCH)):
        values += decode(b"".join([bytes([ARRAY_16]), len(batch).to_bytes(2), *batch]), classes)
    return values


def needs_format_2(data: bytes) -> bool:
    """Whether an encoded value holds something that only a format-2 store may hold."""
    if _KIND_START not in data:
        return False
    search = _Search(None, False)
    try:
        search.read(data)
    except ValueError as error:
        raise_if_interrupt(error, partial(_Search(None, False).read, data))
        raise CorruptDataError("a stored value is malformed") from error
    return search.is_found


class _Reading:
    _depth = 0
    _failure: BaseException | None = None
    _has_plain = False

    def __init__(self, classes: Classes | None, or_plain: bool) -> None:
        self._classes = classes
        self._or_plain = or_plain
        self._shapes: dict[tuple[int, str], Shape] = {}

    def read(self, data: bytes) -> Any:
        try:
            return unpackb(data, ext_hook=self._extension)
        except ValueError as error:
            failure = self._behind(error)
        raise failure

    def _behind(self, error: ValueError) -> BaseException:
        """ormsgpack raises a ValueError in place of whatever the hook raised."""
        failure, self._failure = self._failure, None
        return failure if failure and is_native(error) else error

    @try_from_entry
    def _extension(self, code: int, data: bytes) -> Any:
        try:
            if code not in _WIDTHS:
                raise newer(f"the extension code {code}")
            depth = self._depth
            if depth > 2 * MAX_DEPTH + 20:
                raise ValueError("nested too deep")
            self._depth = depth + 1
            # Not through `read`, which would double the stack that a deep value takes.
            try:
                flat = unpackb(data, ext_hook=self._extension)
            except ValueError as error:
                self._depth = depth + 1
                flat = self._without_unknown_fields(code, data, self._behind(error))
            self._depth = depth
            if (width := _WIDTHS[code]) and type(flat) is list and len(flat) > width:
                raise newer(f"the extension code {code} with {len(flat)} parts")
            if ENUM <= code <= CUSTOM:
                shape = self._shapes.get((code, flat[0])) or self._shape(code, flat[0])
                return shape.build(flat, data[0] != ARRAY_16)
            if code == RUN:
                return unpack_run(flat, partial(self._shape, MODEL))
            return self._kind(*flat) if code == KIND else self._standard(code, flat)
        except BaseException as error:
            super().__setattr__("_failure", error)  # see `try_from_entry`
            raise

    def _standard(self, code: int, flat: Any) -> Any:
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
        kind = KINDS.get(name)
        if kind is None or len(parts) > kind.width:
            raise newer(f"a {name!r:.80}")
        if kind.library is None:
            return kind.build(*parts)
        library = self._classes and self._classes.registry.module(kind.library)
        if library:
            return kind.build(library, *parts)
        if self._classes and not self._or_plain:
            raise EncodingError(
                f"The stored value holds a {name}. Import {kind.library} before loading it, "
                f"open the store with imports=[{kind.library!r}], or read with raw=True."
            )
        self._has_plain = True
        return kind.plain(*parts)

    def _shape(self, code: int, name: str) -> Shape:
        shape = self._classes.find(code, name, or_none=self._or_plain) if self._classes else None
        if shape is None:
            shape, self._has_plain = PlainShape(code), True
        self._shapes[code, name] = shape
        return shape

    def _without_unknown_fields(self, code: int, data: bytes, failure: BaseException) -> Any:
        """Read an instance again without the fields that would be dropped.

        A field that a later release of the program added may hold a class that it added too.
        """
        may_drop = self._classes and self._classes.rules.drop_unknown_fields
        if not may_drop or not isinstance(failure, EncodingError):
            raise failure
        flat = unpackb(data, ext_hook=Ext)
        before = packb(flat)
        if code == RUN:
            kinds = kinds_in(flat)
            for at in range(1, len(flat), CELLS):
                kind = kinds[flat[at]]
                self._shape(MODEL, kind.name).drop_unknown(flat[at + 1], kind.given)
        elif code in (NAMED_TUPLE, DATACLASS, MODEL):
            self._shape(code, flat[0]).drop_unknown(flat[1], flat[2] if code == MODEL else ())
        elif code == KIND and flat[0] == SERIALIZED:
            code, _, _, inner = flat[1]
            self._shape(code, inner[0]).drop_unknown(inner[1], inner[2] if code == MODEL else ())
        if (after := packb(flat)) == before:
            raise failure
        return self.read(after)


class _Search(_Reading):
    """Looks through the extensions for one of format 2, and builds nothing."""

    is_found = False

    @try_from_entry
    def _extension(self, code: int, data: bytes) -> Any:
        try:
            self.is_found |= code >= KIND
            if not self.is_found and _KIND_START in data:
                self.read(data)
        except BaseException as error:
            super().__setattr__("_failure", error)  # see `try_from_entry`
            raise
