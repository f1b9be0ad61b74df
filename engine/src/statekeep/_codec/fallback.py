"""Packing in Python, for what ormsgpack cannot pack exactly, such as a dict with int keys.

It gives the same bytes. It also tracks its path in the value, so that a refusal can say where.
"""

from contextlib import suppress
from typing import Any

from ormsgpack import Ext, packb

from statekeep._codec.lenient import Lenient
from statekeep._codec.packing import CALL_COST, Packer, extension, fragment
from statekeep._codec.shapes import ENUM
from statekeep._codec.sizes import ITEM_COST
from statekeep._codec.standard import KIND, PAIRS, Form, UnstorableError
from statekeep._codec.unknown import Packed
from statekeep._errors import EncodingError, LimitError
from statekeep._limits import MAX_DEPTH

# Lists down to this depth get another native try, so that one odd value does not slow the rest.
_RETRY_DEPTH = 3


class Fallback:
    def __init__(self, packer: Packer, lenient: Lenient) -> None:
        self._packer = packer
        self._lenient = lenient
        # The ids of the containers that are being packed, to find one that contains itself.
        self._open: set[int] = set()
        # The keys that lead to the current part, and a form where the path enters an extension.
        self._steps: list[Any] = []

    def encode(self, value: Any) -> bytes:
        try:
            return packb(self._prepare(value, 0))
        except UnstorableError as error:
            raise EncodingError(f"Cannot store {self._path()}: {error}.") from error.__cause__
        except RecursionError:
            raise LimitError(
                f"The {self._packer.what} is nested deeper than {MAX_DEPTH} levels."
            ) from None

    def _prepare(self, value: Any, depth: int) -> Any:
        cls, packer = type(value), self._packer
        if cls is str or cls is bytes:
            packer.add_size(ITEM_COST + len(value))
            if cls is bytes or _is_text(value):
                return value
        elif value is None or cls in (bool, float) or (cls is int and -(2**63) <= value < 2**64):
            return value
        elif cls is Packed:
            return fragment(value.data)
        packer.add_size(CALL_COST + (ITEM_COST * len(value) if cls in (list, dict) else 0))
        if 0 < depth <= _RETRY_DEPTH and cls is list:
            with suppress(UnstorableError, RecursionError):
                return fragment(packer.pack_whole(value))
        if id(value) in self._open:
            raise UnstorableError("it contains itself")
        # A leaf such as a datetime takes a few levels of its own.
        if depth > MAX_DEPTH + 4 or len(self._open) > 3 * (MAX_DEPTH + 4):
            raise RecursionError
        self._open.add(id(value))
        steps = self._steps
        here = len(steps)
        try:
            if cls is list or cls is dict:
                pairs = []
                for key, item in enumerate(value) if cls is list else value.items():
                    steps.append(key)
                    pairs.append([self._prepare(key, depth + 1), self._prepare(item, depth + 1)])
                    steps.pop()
                return _container(cls, pairs)
            form = packer.classes.form(cls)
            flat, fits, serialized = packer.flatten(form, value)
            steps.append(form)
            before = packer.conversions
            # Users count an instance and its fields as one level.
            data = packb(self._prepare(flat, depth - form.has_parts))
            steps.pop()
            return extension(form, data, fits and before == packer.conversions, serialized)
        except UnstorableError:
            if cls in (list, dict) or (stand_in := packer.stand_in(value)) is NotImplemented:
                raise
            del steps[here:]
            return self._prepare(stand_in, depth)
        finally:
            self._open.remove(id(value))

    def _path(self) -> str:
        path, steps, within = self._packer.what, self._steps, list(self._lenient.within)
        if self._lenient.name is not None and steps[: len(within)] == within:
            path, steps = self._lenient.name, steps[len(within) :]
        rest = iter(steps)
        attribute = False
        for step in rest:
            if isinstance(step, Form):
                if step.code == KIND:
                    # The parts of a frame or an array have no path that a user would know.
                    break
                attribute = step.code >= ENUM
                if step.has_parts:
                    next(rest, None)
            elif not path and isinstance(step, str):
                path, attribute = step, False
            else:
                path += f".{step}" if attribute and isinstance(step, str) else f"[{step!r:.80}]"
                attribute = False
        return path or self._packer.what


def _is_text(value: str) -> bool:
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeEncodeError:
        return False


def _container(cls: type, pairs: list[list[Any]]) -> Any:
    if cls is list:
        return [item for _, item in pairs]
    if all(type(key) is str for key, _ in pairs):
        return dict(pairs)
    return Ext(PAIRS, packb(pairs))
