"""The native route of one encoding, and what that route shares with the walk."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import ormsgpack
from ormsgpack import Ext, Fragment, packb

from statekeep._codec.classes import Classes
from statekeep._codec.interrupts import is_native, raise_if_interrupt, try_from_entry
from statekeep._codec.kinds import KIND, SERIALIZED
from statekeep._codec.lenient import Converter
from statekeep._codec.shapes import MODEL, mark_unchecked
from statekeep._codec.sizes import ITEM_WEIGHT, SAFE_WEIGHT, NotNativeError, measure, weigh
from statekeep._codec.standard import Form, UnstorableError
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
CALL_WEIGHT = 8 * ITEM_WEIGHT


class NeedsFormat2Error(UnstorableError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} needs format 2, and this store is in format 1. Run `statekeep upgrade`"
        )


class Packing:
    # How many parts the converter has replaced so far.
    conversions = 0
    _depth = 0
    _weight = 0
    _failure: BaseException | None = None
    _format_2: bool | None = None
    # What `measure` returned, once the value proved heavy.
    _is_clear: bool | None = None

    def __init__(
        self,
        classes: Classes,
        is_format_2: Callable[[], bool],
        whole: Any,
        what: str,
        convert: Converter | None,
    ) -> None:
        self.classes = classes
        self.what = what
        self._ask_format = is_format_2
        self._whole = whole
        self._convert = convert

    def weigh(self, scale: Callable[[list[Any]], int | None], items: list[Any]) -> None:
        """Make sure that packing these items is safe."""
        if not self._is_clear:
            weight = scale(items)
            self._weight += CALL_WEIGHT + (SAFE_WEIGHT if weight is None else weight)
            if self._weight > SAFE_WEIGHT:
                self.add_weight(0)
                if weight is None and not self._is_clear:
                    raise NotNativeError

    def pack(self, value: Any, *, is_weighed: bool = False) -> bytes:
        """Raise `UnstorableError` if it takes the walk."""
        if not is_weighed:
            self.weigh(weigh, [value])
        self._depth += 1
        try:
            return packb(value, self._hook if self._depth <= _NATIVE_LEVELS else None, _EXACT)
        except TypeError as error:
            if not is_native(error):
                raise
        finally:
            self._depth -= 1
        failure, self._failure = self._failure, None
        raise failure or NotNativeError

    def add_weight(self, weight: int) -> None:
        self._weight += weight
        if self._weight > SAFE_WEIGHT and self._is_clear is None:
            self._is_clear = measure(self._whole, self.what, self._parts_of)

    def is_format_2(self) -> bool:
        if self._format_2 is None:
            self._format_2 = bool(self._ask_format())
        return self._format_2

    def form(self, cls: type) -> Form:
        form = self.classes.form(cls)
        if form.code == KIND and not self.is_format_2():
            raise NeedsFormat2Error(f"a {cls.__module__}.{cls.__qualname__}")
        return form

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
        if (validation := form.validation) is None:
            return flat, True, []
        fits = validation.fit(flat[1])
        names = validation.own_fields and validation.unstorable(flat[1], self.classes.knows)
        if names and self.is_format_2():
            serialized = validation.serialize(value, names, self.classes.knows)
            flat[1] = flat[1] | serialized
            return flat, fits, list(serialized)
        return flat, fits, []

    @try_from_entry
    def _hook(self, value: Any) -> Ext | Fragment:
        try:
            try:
                form = self.form(type(value))
            except UnstorableError:
                if (stand_in := self.stand_in(value)) is NotImplemented:
                    raise
                return fragment(self.pack(stand_in))
            flat, fits, serialized = self.flatten(form, value)
            if form.validation is None:
                return Ext(form.code, self.pack(flat))
            before = self.conversions
            if form.code == MODEL and not flat[3] and not flat[4]:
                # The names weigh too little to count.
                self.weigh(weigh, list(flat[1].values()))
                data = self.pack(flat, is_weighed=True)
            else:
                data = self.pack(flat)
            return extension(form, data, fits and before == self.conversions, serialized)
        except BaseException as error:
            super().__setattr__("_failure", error)  # see `try_from_entry`
            raise

    def _parts_of(self, value: Any) -> Iterable[Any]:
        try:
            form = self.form(type(value))
            flat = self.flatten(form, value)[0]
        except UnstorableError:
            stand_in = self.stand_in(value)
            return [] if stand_in is NotImplemented else [stand_in]
        # In a run, the models of one class share their name and the list of fields that were set.
        return [flat[1], *flat[3:]] if form.code == MODEL else [flat]


def pack_plain(value: Any) -> bytes | None:
    """The bytes of a value that needs no extension and is not heavy, as most values are."""
    try:
        weight = weigh([value], only_plain=True)
        return None if weight is None or weight > SAFE_WEIGHT else packb(value, None, _EXACT)
    except TypeError as error:
        if is_native(error):
            return None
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
