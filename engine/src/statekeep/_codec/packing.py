"""Packing one value with ormsgpack, which calls back for each part that needs an extension."""

from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

import ormsgpack
from ormsgpack import Ext, Fragment, packb

from statekeep._codec.classes import Classes
from statekeep._codec.interrupts import is_native, raise_if_interrupt
from statekeep._codec.lenient import Converter
from statekeep._codec.shapes import DATACLASS, MODEL, NAMED_TUPLE, flag_mistyped
from statekeep._codec.sizes import (
    ITEM_COST,
    SAFE_ESTIMATE,
    UNCOUNTED,
    NotNativeError,
    estimate,
    measure,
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
# Instances that are nested deeper than this go to the fallback, which bounds the C stack.
_NATIVE_LEVELS = 12
_WITH_FIELDS = MODEL, DATACLASS, NAMED_TUPLE
CALL_COST = 8 * ITEM_COST


class Packer:
    """Packs one value, `whole`. It raises `UnstorableError` if that takes the fallback."""

    # How many parts the converter has replaced so far.
    conversions = 0
    # The sum of the size estimates so far.
    total = 0
    # What `measure` returned, if the total grew large enough to call it.
    _is_safe: bool | None = None

    def __init__(self, classes: Classes, whole: Any, what: str, convert: Converter | None) -> None:
        self.classes = classes
        self.what = what
        self._whole = whole
        self._convert = convert

    def add_estimate(self, size: int, is_plain: bool) -> bool:
        """Add a size estimate that was already computed to the total. Return `is_plain`."""
        self.total += CALL_COST + size
        if self.total > SAFE_ESTIMATE:
            self.add_size(0)
            if size >= UNCOUNTED and not self._is_safe:
                raise NotNativeError
        return is_plain

    def add_size(self, size: int) -> None:
        """Add to the total, and measure the whole value the first time that the total is large."""
        self.total += size
        if self.total > SAFE_ESTIMATE and self._is_safe is None:
            self._is_safe = measure(self._whole, self.what, self._parts_of)

    def pack(self, value: Any, depth: int = 0) -> bytes:
        is_plain = not self._is_safe and self.add_estimate(*estimate([value]))
        return self.pack_estimated(value, is_plain, depth)

    def pack_whole(self, value: Any) -> bytes:
        """Pack a value that is inside no extension."""
        return self.pack(value)

    def pack_estimated(self, value: Any, is_plain: bool, depth: int = 0) -> bytes:
        """Pack a value whose size has been checked."""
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
        """Yield the extension for each value that ormsgpack sends. Sending None ends it.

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
        """Return what the converter gives for a value, or `NotImplemented`."""
        stand_in = self._convert(value) if self._convert else NotImplemented
        self.conversions += stand_in is not NotImplemented
        return stand_in

    def flatten(self, form: Form, value: Any) -> tuple[Any, bool, list[str]]:
        """Return the parts, whether the fields have their types, and which were serialized."""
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
            if validation.custom_fields and validation.unstorable(flat[1], self.classes.knows):
                from statekeep._codec.conversion import serialize  # noqa: PLC0415

                dumped = serialize(validation, value, flat[1], self.classes.knows)
                flat[1], serialized = flat[1] | dumped, list(dumped)
        if table.is_used and form.code in _WITH_FIELDS and (unknown := unknown_fields_of(value)):
            flat[1] = unknown.added_to(flat[1])
            if form.code == MODEL:
                flat[2] = sorted(unknown.given.union(flat[2]))
            return flat, fits and unknown.fits, serialized + unknown.serialized
        return flat, fits, serialized

    def extension(self, value: Any, depth: int) -> Ext | Fragment:
        """Return what to pack in place of a value whose type MessagePack lacks."""
        try:
            form = self.classes.form(type(value))
        except UnstorableError:
            if type(value) is Packed:
                self.add_size(len(value.data))
                return fragment(value.data)
            if (stand_in := self.stand_in(value)) is NotImplemented:
                raise
            return fragment(self.pack(stand_in, depth))
        flat, fits, serialized = self.flatten(form, value)
        # The names of a model and of its fields are too short to count.
        is_bare_model = form.code == MODEL and not flat[3] and not flat[4]
        parts = [*flat[1].values()] if is_bare_model else [flat]
        before = self.conversions
        is_plain = not self._is_safe and self.add_estimate(*estimate(parts))
        data = pack_natively(flat) if is_plain else self.pack_estimated(flat, False, depth)
        fits = fits and before == self.conversions
        if fits and not serialized:
            return Ext(form.code, data)
        return extension(form, data, fits, serialized)

    def _parts_of(self, value: Any) -> Iterable[Any]:
        if type(value) is Packed:
            return [value.data]
        try:
            form = self.classes.form(type(value))
            flat = self.flatten(form, value)[0]
        except UnstorableError:
            stand_in = self.stand_in(value)
            return [] if stand_in is NotImplemented else [stand_in]
        # In a model list, the class name and the given fields are stored once, so leave them out.
        return [flat[1], *flat[3:]] if form.code == MODEL else [flat]


def pack_natively(value: Any, hook: Callable[[Any], Any] | None = None) -> bytes:
    try:
        return packb(value, hook, _EXACT)
    except TypeError as error:
        if is_native(error):
            raise NotNativeError from None
        raise


def fragment(data: bytes) -> Fragment:
    """Wrap packed bytes, so that they go inside another value as they are."""
    try:
        return Fragment(data)
    except ValueError as error:
        if is_native(error):
            raise NotNativeError("it is nested too deep") from None
        raise


def extension(form: Form, data: bytes, fits: bool, serialized: list[str]) -> Ext:
    """Wrap a value's packed parts in their extension."""
    if not fits and form.validation:
        data = flag_mistyped(data)
    if serialized:
        return Ext(KIND, packb([SERIALIZED, [form.code, serialized, fits, fragment(data)]]))
    return Ext(form.code, data)
