"""Values to bytes.

Nearly every value takes one native call. Whatever that call cannot do exactly goes to a
walk in Python, which gives the same bytes and knows where in the value it is.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import ormsgpack
from ormsgpack import Ext, Fragment, packb

from statekeep._codec.classes import Classes
from statekeep._codec.lenient import Converter, Lenient
from statekeep._codec.runs import pack_with_runs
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
# How far down a walk tries the native route again, so that one odd value does not slow the rest.
_RETRY_DEPTH = 3

_STRICT = Lenient(None)

_Hook = Callable[[Any], Ext | Fragment]


class Encoder:
    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._hook = lru_cache(maxsize=8)(partial(_nested_hooks, classes))

    def encode(self, value: Any, what: str = "value", *, runs: bool = False) -> bytes:
        """`runs` is quicker for a large value, and slower for a small one."""
        lenient = _STRICT
        if type(value) is Lenient:
            lenient, value = value, value.value
        convert = lenient.convert
        hook = self._hook(convert)
        try:
            data = _pack_runs(self._classes, hook, value) if runs else _pack(hook, value)
        except TypeError:
            native = partial(_pack_runs, self._classes, hook) if runs else partial(_pack, hook)
            data = _Walk(self._classes, what, lenient, native).encode(value)
        if len(data) > MAX_VALUE_BYTES:
            raise LimitError(
                f"The {what} takes {len(data):,} bytes; the limit is {MAX_VALUE_BYTES:,}."
            )
        return data


def _pack(hook: _Hook | None, value: Any) -> bytes:
    data = packb(value, hook, _EXACT)
    if 0xC4 in data or 0xC5 in data or 0xC6 in data:
        _refuse_buffers(value)
    return data


def _pack_runs(classes: Classes, hook: _Hook | None, value: Any) -> bytes:
    return pack_with_runs(value, classes, partial(_pack, hook))


def _nested_hooks(classes: Classes, convert: Converter | None) -> _Hook | None:
    hook = None
    for _ in range(_NATIVE_LEVELS):
        hook = _extension_hook(classes, convert, hook)
    return hook


def _extension_hook(classes: Classes, convert: Converter | None, inner: _Hook | None) -> _Hook:
    forms = classes.forms

    def hook(value: Any) -> Ext | Fragment:
        try:
            code, flatten, _ = forms.get(type(value)) or classes.form(type(value))
        except UnstorableError:
            if convert is None or (stand_in := convert(value)) is NotImplemented:
                raise
            return Fragment(_pack(inner, stand_in))
        return Ext(code, _pack(inner, flatten(value)))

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

    def __init__(
        self, classes: Classes, what: str, lenient: Lenient, native: Callable[[Any], bytes]
    ) -> None:
        self._classes = classes
        self._what = what
        self._lenient = lenient
        self._convert = lenient.convert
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
                f"The {self._what} is nested deeper than {MAX_DEPTH} levels."
            ) from None

    def _prepare(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if value is None or kind in (bool, float, bytes) or _is_text(value):
            return value
        if kind is int and -(2**63) <= value < 2**64:
            return value
        if 0 < depth <= _RETRY_DEPTH and kind is list:
            with suppress(TypeError, ValueError):
                return Fragment(self._native(value))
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
            form = self._classes.form(kind)
            flat = _flatten(form, value)
            trail.append(_Inside(form))
            # Users count an instance and its fields as one level.
            result = Ext(form.code, packb(self._prepare(flat, depth - form.parts)))
            trail.pop()
            return result
        except UnstorableError:
            if self._convert is None or kind is list or kind is dict:
                raise
            if (stand_in := self._convert(value)) is NotImplemented:
                raise
            del trail[here:]
            return self._prepare(stand_in, depth)
        finally:
            self._open.remove(id(value))

    def _path(self) -> str:
        path, trail, within = self._what, self._trail, list(self._lenient.within)
        if self._lenient.name is not None and trail[: len(within)] == within:
            path, trail = self._lenient.name, trail[len(within) :]
        steps = iter(trail)
        attribute = False
        for step in steps:
            if isinstance(step, _Inside):
                attribute = step.form.code >= ENUM
                if step.form.parts:
                    next(steps, None)
            elif not path and isinstance(step, str):
                path, attribute = step, False
            else:
                path += f".{step}" if attribute and isinstance(step, str) else f"[{step!r:.80}]"
                attribute = False
        return path or self._what


class _Inside:
    """Marks the place in a trail where a value gave way to its flat form."""

    def __init__(self, form: Form) -> None:
        self.form = form


def _container(kind: type, pairs: list[list[Any]]) -> Any:
    if kind is list:
        return [item for _, item in pairs]
    if all(type(key) is str for key, _ in pairs):
        return dict(pairs)
    return Ext(PAIRS, packb(pairs))


def _flatten(form: Form, value: Any) -> Any:
    try:
        return form.flatten(value)
    except (UnstorableError, RecursionError):
        raise
    except Exception as error:
        raise UnstorableError(f"encoding a {type(value).__name__} failed: {error!r}") from error
