"""The native route of one encoding, and what that route shares with the walk."""

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

import ormsgpack
from ormsgpack import Ext, Fragment, packb

from statekeep._codec.classes import Classes
from statekeep._codec.interrupts import is_native, raise_if_interrupt
from statekeep._codec.lenient import Converter
from statekeep._codec.shapes import DATACLASS, MODEL, NAMED_TUPLE, mark_unchecked
from statekeep._codec.sizes import (
    ITEM_WEIGHT,
    SAFE_WEIGHT,
    UNCOUNTED,
    NotNativeError,
    measure,
    weigh,
)
from statekeep._codec.standard import KIND, SERIALIZED, Form, UnstorableError
from statekeep._codec.unknown import Packed, table, unknown_fields_of
from statekeep._errors import LimitError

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
_WITH_FIELDS = MODEL, DATACLASS, NAMED_TUPLE
CALL_WEIGHT = 8 * ITEM_WEIGHT


class Packing:
    # How many parts the converter has replaced so far.
    conversions = 0
    # Of all that has been weighed so far.
    weight = 0
    # What `measure` returned, once the value proved heavy.
    _is_clear: bool | None = None

    def __init__(self, classes: Classes, whole: Any, what: str, convert: Converter | None) -> None:
        self.classes = classes
        self.what = what
        self._whole = whole
        self._convert = convert

    def weigh(self, scale: Callable[[list[Any]], tuple[int, bool]], items: list[Any]) -> bool:
        """Make sure that packing these items is safe. Return True if they need no extension."""
        return not self._is_clear and self.admit(*scale(items))

    def admit(self, weight: int, is_plain: bool) -> bool:
        """`weigh`, given what the scale said."""
        self.weight += CALL_WEIGHT + weight
        if self.weight > SAFE_WEIGHT:
            self.add_weight(0)
            if weight >= UNCOUNTED and not self._is_clear:
                raise NotNativeError
        return is_plain

    def add_weight(self, weight: int) -> None:
        self.weight += weight
        if self.weight > SAFE_WEIGHT and self._is_clear is None:
            self._is_clear = measure(self._whole, self.what, self._parts_of)

    def pack(self, value: Any, depth: int = 0) -> bytes:
        """Raise `UnstorableError` if it takes the walk."""
        return self.pack_weighed(value, self.weigh(weigh, [value]), depth)

    def pack_weighed(self, value: Any, is_plain: bool, depth: int = 0) -> bytes:
        if is_plain or depth >= _NATIVE_LEVELS:
            return pack_natively(value)
        failures: list[BaseException] = []
        hook = self._hook(depth + 1, failures)
        try:
            next(hook)
            return pack_natively(value, hook.send)
        except NotNativeError:
            if not failures:
                raise
        finally:
            next(hook, None)
        raise failures.pop()

    def _hook(self, depth: int, failures: list[BaseException]) -> Generator[Any, Any, None]:
        """Is sent each value that needs an extension, and at last None.

        ormsgpack discards whatever a hook raises, so a hook must save its own exception. A signal
        that arrives while ormsgpack works is raised as Python code next starts. For a function
        that is before any `try`, but a generator resumes inside one.
        """
        try:
            value = yield None
            while value is not None:
                value = yield self.extension(value, depth)
        except BaseException as error:
            failures.append(error)
            raise

    def stand_in(self, value: Any) -> Any:
        """What the converter gives for a value, or `NotImplemented`."""
        stand_in = self._convert(value) if self._convert else NotImplemented
        self.conversions += stand_in is not NotImplemented
        return stand_in

    def flatten(self, form: Form, value: Any) -> tuple[Any, bool, list[str]]:
        """The flat value, whether its fields fit their types, and which of them were serialized."""
        try:
            flat = form.flatten(value)
        except (UnstorableError, RecursionError, LimitError):
            raise
        except Exception as error:
            raise_if_interrupt(error, partial(form.flatten, value))
            raise UnstorableError(f"encoding a {type(value).__name__} failed: {error!r}") from error
        fits, serialized = True, []
        if validation := form.validation:
            fits = validation.fit(flat[1])
            names = validation.own_fields and validation.unstorable(flat[1], self.classes.knows)
            if names:
                dumped = validation.serialize(value, flat[1], self.classes.knows)
                flat[1], serialized = flat[1] | dumped, list(dumped)
        if table.is_used and form.code in _WITH_FIELDS and (unknown := unknown_fields_of(value)):
            flat[1] = unknown.added_to(flat[1])
            if form.code == MODEL:
                flat[2] = sorted(unknown.given.union(flat[2]))
            return flat, fits and unknown.fits, serialized + unknown.serialized
        return flat, fits, serialized

    def extension(self, value: Any, depth: int) -> Ext | Fragment:
        """What is packed in place of a value that MessagePack lacks."""
        try:
            form = self.classes.form(type(value))
        except UnstorableError:
            if type(value) is Packed:
                self.add_weight(len(value.data))
                return fragment(value.data)
            if (stand_in := self.stand_in(value)) is NotImplemented:
                raise
            return fragment(self.pack(stand_in, depth))
        flat, fits, serialized = self.flatten(form, value)
        # The names of a model and of its fields weigh too little to count.
        is_bare_model = form.code == MODEL and not flat[3] and not flat[4]
        parts = [*flat[1].values()] if is_bare_model else [flat]
        before, is_plain = self.conversions, not self._is_clear and self.admit(*weigh(parts))
        data = pack_natively(flat) if is_plain else self.pack_weighed(flat, False, depth)
        if form.validation is None and not serialized:
            return Ext(form.code, data)
        return extension(form, data, fits and before == self.conversions, serialized)

    def _parts_of(self, value: Any) -> Iterable[Any]:
        if type(value) is Packed:
            return [value.data]
        try:
            form = self.classes.form(type(value))
            flat = self.flatten(form, value)[0]
        except UnstorableError:
            stand_in = self.stand_in(value)
            return [] if stand_in is NotImplemented else [stand_in]
        # In a run, the models of one class share their name and the list of fields that were set.
        return [flat[1], *flat[3:]] if form.code == MODEL else [flat]


def pack_natively(value: Any, hook: Callable[[Any], Any] | None = None) -> bytes:
    try:
        return packb(value, hook, _EXACT)
    except TypeError as error:
        if is_native(error):
            raise NotNativeError from None
        raise


def fragment(data: bytes) -> Fragment:
    """Packed bytes, to go inside another value as they are."""
    try:
        return Fragment(data)
    except ValueError as error:
        if is_native(error):
            raise NotNativeError("it is nested too deep") from None
        raise


def extension(form: Form, data: bytes, fits: bool, serialized: list[str]) -> Ext:
    """The extension that holds a packed flat value."""
    if not fits and form.validation:
        data = mark_unchecked(data)
    if serialized:
        return Ext(KIND, packb([SERIALIZED, [form.code, serialized, fits, fragment(data)]]))
    return Ext(form.code, data)
