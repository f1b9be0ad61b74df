"""The careful route of one encoding, in Python. It says where in the value a refusal is."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ormsgpack import Ext, packb

from statekeep._codec.lenient import Lenient
from statekeep._codec.packing import CALL_WEIGHT, Packing, extension, fragment
from statekeep._codec.shapes import ENUM
from statekeep._codec.sizes import ITEM_WEIGHT
from statekeep._codec.standard import KIND, PAIRS, Form, UnstorableError
from statekeep._codec.unknown import Packed
from statekeep._errors import EncodingError, LimitError
from statekeep._limits import MAX_DEPTH

# How far down a walk tries the native route again, so that one odd value does not slow the rest.
_RETRY_DEPTH = 3


class Walk:
    def __init__(self, packing: Packing, lenient: Lenient, native: Callable[[Any], bytes]) -> None:
        self._packing = packing
        self._lenient = lenient
        self._native = native
        self._open: set[int] = set()
        # A refusal leaves these as they were, and so they say where it happened.
        self._trail: list[Any] = []

    def encode(self, value: Any) -> bytes:
        try:
            return packb(self._prepare(value, 0))
        except UnstorableError as error:
            raise EncodingError(f"Cannot store {self._path()}: {error}.") from error.__cause__
        except RecursionError:
            raise LimitError(
                f"The {self._packing.what} is nested deeper than {MAX_DEPTH} levels."
            ) from None

    def _prepare(self, value: Any, depth: int) -> Any:
        kind, packing = type(value), self._packing
        if kind is str or kind is bytes:
            packing.add_weight(ITEM_WEIGHT + len(value))
            if kind is bytes or _is_text(value):
                return value
        elif value is None or kind in (bool, float) or (kind is int and -(2**63) <= value < 2**64):
            return value
        elif kind is Packed:
            return fragment(value.data)
        packing.add_weight(CALL_WEIGHT + (ITEM_WEIGHT * len(value) if kind in (list, dict) else 0))
        if 0 < depth <= _RETRY_DEPTH and kind is list:
            with suppress(UnstorableError, RecursionError):
                return fragment(self._native(value))
        if id(value) in self._open:
            raise UnstorableError("it contains itself")
        # A leaf such as a datetime takes a few levels of its own.
        if depth > MAX_DEPTH + 4 or len(self._open) > 3 * (MAX_DEPTH + 4):
            raise RecursionError
        self._open.add(id(value))
        trail = self._trail
        here = len(trail)
        try:
            if kind is list or kind is dict:
                pairs = []
                for key, item in enumerate(value) if kind is list else value.items():
                    trail.append(key)
                    pairs.append([self._prepare(key, depth + 1), self._prepare(item, depth + 1)])
                    trail.pop()
                return _container(kind, pairs)
            form = packing.classes.form(kind)
            flat, fits, serialized = packing.flatten(form, value)
            trail.append(form)
            before = packing.conversions
            # Users count an instance and its fields as one level.
            data = packb(self._prepare(flat, depth - form.parts))
            trail.pop()
            return extension(form, data, fits and before == packing.conversions, serialized)
        except UnstorableError:
            if kind in (list, dict) or (stand_in := packing.stand_in(value)) is NotImplemented:
                raise
            del trail[here:]
            return self._prepare(stand_in, depth)
        finally:
            self._open.remove(id(value))

    def _path(self) -> str:
        path, trail, within = self._packing.what, self._trail, list(self._lenient.within)
        if self._lenient.name is not None and trail[: len(within)] == within:
            path, trail = self._lenient.name, trail[len(within) :]
        steps = iter(trail)
        attribute = False
        for step in steps:
            if isinstance(step, Form):
                if step.code == KIND:
                    # The parts of a frame or an array have no path that a user would know.
                    break
                attribute = step.code >= ENUM
                if step.parts:
                    next(steps, None)
            elif not path and isinstance(step, str):
                path, attribute = step, False
            else:
                path += f".{step}" if attribute and isinstance(step, str) else f"[{step!r:.80}]"
                attribute = False
        return path or self._packing.what


def _is_text(value: str) -> bool:
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeEncodeError:
        return False


def _container(kind: type, pairs: list[list[Any]]) -> Any:
    if kind is list:
        return [item for _, item in pairs]
    if all(type(key) is str for key, _ in pairs):
        return dict(pairs)
    return Ext(PAIRS, packb(pairs))
