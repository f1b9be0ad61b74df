"""Bytes to values."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

from ormsgpack import unpackb

from statekeep._codec.collector import paused
from statekeep._codec.runs import unpack_run
from statekeep._codec.shapes import CUSTOM, ENUM, MODEL, PlainShape, Shape
from statekeep._codec.standard import BUILDERS, FROZENSET, PAIRS, RUN, SET
from statekeep._errors import CorruptDataError, EncodingError
from statekeep._limits import MAX_DEPTH

Finder = Callable[[int, str], Shape | None]

_LARGE = 32_000
_BATCH = 32
_ARRAY_16 = b"\xdc"


def decode(data: bytes, find: Finder | None) -> Any:
    """Rebuild a value. An instance for which `find` gives no shape becomes plain data."""
    reading = _Reading(find)
    try:
        if len(data) < _LARGE:
            return unpackb(data, ext_hook=reading.extension)
        with paused():
            return unpackb(data, ext_hook=reading.extension)
    except ValueError as error:
        if isinstance(reading.failure, EncodingError):
            raise reading.failure from reading.failure.__cause__
        raise CorruptDataError("a stored value is malformed") from reading.failure or error


def decode_each(items: Iterable[bytes], find: Finder | None) -> list[Any]:
    """`decode` for many values, a batch to each native call, as if they were one list."""
    values, pending = [], iter(items)
    while batch := list(islice(pending, _BATCH)):
        values += decode(b"".join([_ARRAY_16, len(batch).to_bytes(2), *batch]), find)
    return values


class _Reading:
    __slots__ = ("_builders", "_depth", "_find", "_plain", "failure")

    def __init__(self, find: Finder | None) -> None:
        self._find = find
        self._builders: dict[str, tuple[int, Callable[[list[Any]], Any]]] = {}
        self._depth = 0
        self._plain = False
        # ormsgpack replaces whatever a hook raises.
        self.failure: Exception | None = None

    def extension(self, code: int, data: bytes) -> Any:
        try:
            self._depth += 1
            if self._depth > 2 * MAX_DEPTH + 20:
                raise RecursionError
            flat = unpackb(data, ext_hook=self.extension)
            self._depth -= 1
            if code == RUN:
                return unpack_run(flat, partial(self._shape, MODEL))
            if code < ENUM:
                return self._standard(code, flat)
            known = self._builders.get(flat[0])
            if known is None or known[0] != code:
                known = self._builders[flat[0]] = code, self._shape(code, flat[0]).build
            return known[1](flat)
        except Exception as error:
            self.failure = self.failure or error
            raise

    def _standard(self, code: int, flat: Any) -> Any:
        try:
            return BUILDERS[code](flat)
        except TypeError:
            # A frozen instance that was read as a dict can no longer be a key or a member.
            if self._plain and code in (SET, FROZENSET, PAIRS):
                return flat
            raise

    def _shape(self, code: int, name: str) -> Shape:
        if not ENUM <= code <= CUSTOM:
            raise LookupError(code)
        if shape := self._find and self._find(code, name):
            return shape
        self._plain = True
        return PlainShape(code)
