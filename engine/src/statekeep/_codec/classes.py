"""How each class is stored, and how to rebuild what was stored under a class's name."""

import dataclasses
import enum
import sys
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from statekeep._codec.legacy_models import LegacyModelShape
from statekeep._codec.models import DataclassShape, ModelShape
from statekeep._codec.registry import Registry, imported
from statekeep._codec.rules import Rules
from statekeep._codec.shapes import (
    MODEL,
    CustomShape,
    EnumShape,
    NamedTupleShape,
    ObjectShape,
    Shape,
    class_name,
    readable,
)
from statekeep._codec.standard import FORMS, KIND, Form, UnstorableError
from statekeep._errors import ConfigError, EncodingError, WrongTypeError
from statekeep._limits import check_many

if TYPE_CHECKING:
    from statekeep._codec.kinds import Kind

NATIVE = frozenset({type(None), bool, int, float, str, bytes, list, dict})
# A program may make a class for each request, and these tables must not keep them all.
_MOST_CLASSES = 2000


class Classes:
    """The classes that one Keep can store and load, under one set of rules."""

    def __init__(self, registry: Registry, rules: Rules) -> None:
        self.registry = registry
        self.rules = rules
        self._natural: dict[type, Shape | None] = {}

    def register(
        self,
        cls: type,
        aliases: Iterable[str] = (),
        encode: Callable[[Any], Any] | None = None,
        decode: Callable[[Any], Any] | None = None,
    ) -> None:
        if not isinstance(cls, type):
            raise WrongTypeError(f"Only a class can be registered, not a {type(cls).__name__}.")
        if cls in NATIVE or cls in FORMS:
            raise ConfigError(f"{cls.__name__} is stored exactly already and cannot be registered.")
        if encode is not None and decode is None:
            raise ConfigError(f"{cls.__name__} is registered with encode= but no decode=.")
        try:
            if encode is None and self._natural_shape(cls) is None:
                ObjectShape(cls, self.rules)
        except UnstorableError as error:
            raise ConfigError(f"Cannot register the class: {error}.") from None
        self.registry.add(cls, check_many(aliases, "aliases"), encode, decode)

    def form(self, cls: type) -> Form:
        """How to store an instance of `cls`."""
        tables = self.registry.forms
        forms = tables.get(self.rules)
        if forms is None or len(forms) > _MOST_CLASSES:
            forms = tables[self.rules] = dict(FORMS)
        if (form := forms.get(cls)) is None:
            form = forms[cls] = self._form(cls)
        return form

    def knows(self, cls: type) -> bool:
        """Whether instances of `cls` can be stored."""
        try:
            return cls in NATIVE or bool(self.form(cls))
        except UnstorableError:
            return False

    def model_shape(self, cls: type) -> ModelShape:
        is_model = issubclass(cls, BaseModel) and self.form(cls).code == MODEL
        if is_model and isinstance(shape := self._natural_shape(cls), ModelShape):
            return shape
        raise UnstorableError("it is not a pydantic model that is stored by its fields")

    def find(self, code: int, name: str, *, or_none: bool = False) -> Shape | None:
        """How to rebuild what was stored under a class's name."""
        named, others = self.registry.candidates(name)
        if (
            len(named) == 1
            and not others
            and (shape := self._reader(named[0]))
            and shape.accepts(code)
        ):
            return shape
        shapes: dict[Shape, bool] = {}
        for cls in (*named, *others):
            if shape := self._reader(cls):
                shapes.setdefault(shape, cls in named)
        accepting = {shape: is_named for shape, is_named in shapes.items() if shape.accepts(code)}
        if accepting:
            return next(iter(accepting)) if len(accepting) == 1 else _Namesakes(accepting)
        if or_none:
            return None
        if shapes:
            raise next(iter(shapes)).mismatch("it was stored as another kind of class")
        package = name.partition(":")[0].partition(".")[0]
        raise EncodingError(
            f"The stored value holds a {readable(name)}, and this program has no such class. "
            f"Import its module, open the store with imports=[{package!r}], give the class in "
            f"types=, register its new name with aliases=[{readable(name)!r}], or read with "
            "raw=True."
        )

    def _form(self, cls: type) -> Form:
        entry = self.registry.registered.get(cls)
        if entry and entry.encode and entry.decode:
            shape: Shape | None = CustomShape(cls, entry.encode, entry.decode)
        else:
            shape = self._by_fields(cls)
        if shape:
            self.registry.remember(cls, shape.signature)
            return Form(shape.code, shape.flatten, True, shape.validation)
        for kind in known_kinds().values():
            if kind.holds(cls, imported):
                return Form(KIND, partial(_flatten_kind, kind), parts=True)
        raise UnstorableError(
            f"a {readable(class_name(cls))} cannot be stored exactly. Convert it, or "
            "give its class to register() with encode= and decode="
        )

    def _reader(self, cls: type) -> Shape | None:
        entry = self.registry.registered.get(cls)
        if entry and entry.decode:
            return CustomShape(cls, entry.encode, entry.decode)
        try:
            return self._natural.get(cls) or self._by_fields(cls)
        except UnstorableError:
            return None

    def _by_fields(self, cls: type) -> Shape | None:
        shape = self._natural_shape(cls)
        if shape is None and cls in self.registry.registered:
            shape = self._natural[cls] = ObjectShape(cls, self.rules)
        return shape

    def _natural_shape(self, cls: type) -> Shape | None:
        if len(known := self._natural) > _MOST_CLASSES:
            known = self._natural = {}
        if cls not in known:
            kind = _shape_class(cls)
            known[cls] = kind(cls, self.rules) if kind else None
        return known[cls]


@cache
def known_kinds() -> "dict[str, Kind]":
    """By name. Few programs store any, so they are imported when first needed."""
    from statekeep._codec import kinds, numpy_kinds, pandas_kinds  # noqa: PLC0415

    return {kind.name: kind for kind in (*kinds.KINDS, *numpy_kinds.KINDS, *pandas_kinds.KINDS)}


def _flatten_kind(kind: "Kind", value: Any) -> list[Any]:
    return [kind.name, kind.flatten(value)]


def _shape_class(cls: type) -> type[Shape] | None:
    """The shape of a class that needs no registration."""
    if issubclass(cls, enum.Enum):
        return EnumShape
    if issubclass(cls, BaseModel):
        return ModelShape
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return NamedTupleShape
    if dataclasses.is_dataclass(cls):
        return DataclassShape
    if (legacy := sys.modules.get("pydantic.v1.main")) and issubclass(cls, legacy.BaseModel):
        return LegacyModelShape
    return None


class _Namesakes(Shape):
    """Several classes of one name. Each instance becomes the one that its fields suit best."""

    def __init__(self, shapes: dict[Shape, bool]) -> None:
        first = next(iter(shapes))
        super().__init__(first.cls, first.rules)
        # For each, whether the program has imported or registered it.
        self._shapes = shapes

    def candidates(self) -> Iterable[Shape]:
        return self._shapes

    def unknown_fields(self, parts: list[Any], names: Collection[str]) -> list[str]:
        return self._best(parts, False).unknown_fields(parts, names)

    def admit_unknown(self, names: list[str]) -> None:
        for shape in self._shapes:
            shape.admit_unknown(names)

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        return self._best(parts, check and not serialized).build(parts, check, serialized)

    def _best(self, parts: list[Any], must_fit: bool) -> Shape:
        def rank(shape: Shape) -> tuple[bool, ...]:
            takes, fits, is_same = shape.suits(parts)
            return takes, fits or not must_fit, self._shapes[shape], is_same, fits

        return max(self._shapes, key=rank)
