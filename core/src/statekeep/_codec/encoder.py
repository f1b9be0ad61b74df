"""Values to bytes.

Nearly every value takes one native call. Whatever that call cannot do exactly goes to a
walk in Python, which gives the same bytes and knows where in the value it is.
"""

from collections.abc import Callable
from typing import Any

import ormsgpack
from ormsgpack import Ext, packb

from statekeep._codec.classes import Classes
from statekeep._codec.shapes import ENUM
from statekeep._codec.standard import PAIRS, Form, UnstorableError
from statekeep._errors import EncodingError, LimitError
from statekeep._limits import MAX_DEPTH, MAX_VALUE_BYTES

_EXACT = (
    ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
# Classes within classes that the native route follows. It bounds the C stack.
_NATIVE_LEVELS = 12


class Encoder:
    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        hook = None
        for _ in range(_NATIVE_LEVELS):
            hook = _extension_hook(classes, hook)
        self._hook = hook

    def encode(self, value: Any, what: str = "value") -> bytes:
        try:
            data = packb(value, self._hook, _EXACT)
            if 0xC4 in data or 0xC5 in data or 0xC6 in data:
                _refuse_buffers(value)
        except TypeError:
            data = _Walk(self._classes, what).encode(value)
        if len(data) > MAX_VALUE_BYTES:
            raise LimitError(
                f"The {what} takes {len(data):,} bytes; the limit is {MAX_VALUE_BYTES:,}."
            )
        return data


def _extension_hook(classes: Classes, inner: Callable[[Any], Ext] | None) -> Callable[[Any], Ext]:
    forms = classes.forms

    def hook(value: Any) -> Ext:
        code, flatten, _ = forms.get(type(value)) or classes.form(type(value))
        flat = flatten(value)
        data = packb(flat, inner, _EXACT)
        if 0xC4 in data or 0xC5 in data or 0xC6 in data:
            _refuse_buffers(flat)
        return Ext(code, data)

    return hook


def _refuse_buffers(value: Any) -> None:
    """ormsgpack writes a bytearray or a memoryview as bytes, and has no option against it.

    Binary data begins with one of three markers, so output without them needs no look.
    """
    pending = [value]
    for item in pending:
        kind = type(item)
        if kind is str:
            continue
        if kind is dict:
            pending += item.values()
        elif kind is list:
            pending += item
        elif kind is bytearray or kind is memoryview:
            raise TypeError


def _is_text(value: Any) -> bool:
    if type(value) is not str:
        return False
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeEncodeError:
        return False


class _Walk:
    """One careful encoding of one value."""

    def __init__(self, classes: Classes, what: str) -> None:
        self._classes = classes
        self._what = what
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
                f"The {self._what} is nested deeper than {MAX_DEPTH} levels."
            ) from None

    def _prepare(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if value is None or kind in (bool, float, bytes) or _is_text(value):
            return value
        if kind is int and -(2**63) <= value < 2**64:
            return value
        if id(value) in self._open:
            raise UnstorableError("it contains itself")
        # A leaf such as a datetime takes a few levels of its own.
        if depth > MAX_DEPTH + 4 or len(self._open) > 3 * (MAX_DEPTH + 4):
            raise RecursionError
        self._open.add(id(value))
        trail = self._trail
        result: Any
        if kind is list or kind is dict:
            pairs = []
            for key, item in enumerate(value) if kind is list else value.items():
                trail.append(key)
                pairs.append([self._prepare(key, depth + 1), self._prepare(item, depth + 1)])
                trail.pop()
            if kind is list:
                result = [item for _, item in pairs]
            elif all(type(key) is str for key, _ in pairs):
                result = dict(pairs)
            else:
                result = Ext(PAIRS, packb(pairs))
        else:
            form = self._classes.form(kind)
            flat = _flatten(form, value)
            trail.append(_Inside(form))
            # Users count an instance and its fields as one level.
            result = Ext(form.code, packb(self._prepare(flat, depth - form.parts)))
            trail.pop()
        self._open.remove(id(value))
        return result

    def _path(self) -> str:
        path = self._what
        steps = iter(self._trail)
        attribute = False
        for step in steps:
            if isinstance(step, _Inside):
                attribute = step.form.code >= ENUM
                if step.form.parts:
                    next(steps, None)
            else:
                path += f".{step}" if attribute and isinstance(step, str) else f"[{step!r:.80}]"
                attribute = False
        return path


class _Inside:
    """Marks the place in a trail where a value gave way to its flat form."""

    def __init__(self, form: Form) -> None:
        self.form = form


def _flatten(form: Form, value: Any) -> Any:
    try:
        return form.flatten(value)
    except (UnstorableError, RecursionError):
        raise
    except Exception as error:
        raise UnstorableError(f"encoding a {type(value).__name__} failed: {error!r}") from error
