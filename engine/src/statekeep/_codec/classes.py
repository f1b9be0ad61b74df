"""How each class is stored, and how to rebuild what was stored under a class's name."""

import dataclasses
import enum
import sys
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, cast

from pydantic import BaseModel

from statekeep._codec.registry import Registry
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
from statekeep._codec.standard import FORMS, Form, UnstorableError
from statekeep._errors import ConfigError, EncodingError, WrongTypeError
from statekeep._limits import check_many

if TYPE_CHECKING:
    from statekeep._codec.models import ModelShape

NATIVE = frozenset({type(None), bool, int, float, str, bytes, list, dict})
# A program may make a class for each request, and these tables must not keep them all.
_MOST_CLASSES = 2000


class Classes:
    """The classes that one Keep can store and load, under one set of rules."""

    def __init__(self, registry: Registry, rules: Rules) -> None:
        self.registry = registry
        self.rules = rules
        # How each class is stored if it has no encode function.
        self._shapes: dict[type, Shape | None] = {}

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
            if encode is None and self._default_shape(cls) is None:
                ObjectShape(cls, self.rules)
        except UnstorableError as error:
            raise ConfigError(f"Cannot register the class: {error}.") from None
        self.registry.add(cls, check_many(aliases, "aliases"), encode, decode)

    def form(self, cls: type) -> Form:
        """Return the form of `cls`, or raise `UnstorableError`."""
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

    def model_shape(self, cls: type) -> "ModelShape":
        if issubclass(cls, BaseModel) and self.form(cls).code == MODEL:
            return cast("ModelShape", self._default_shape(cls))
        raise UnstorableError("it is not a pydantic model that is stored by its fields")

    def find(self, code: int, name: str, *, or_none: bool = False) -> Shape | None:
        """Return the shape that builds what was stored under a class's name."""
        named, others = self.registry.candidates(name)
        is_only = len(named) == 1 and not others
        if is_only and (shape := self._loading_shape(named[0])) and shape.accepts(code):
            return shape
        shapes: dict[Shape, bool] = {}
        for cls in (*named, *others):
            if shape := self._loading_shape(cls):
                shapes.setdefault(shape, cls in named)
        accepting = {shape: is_named for shape, is_named in shapes.items() if shape.accepts(code)}
        if accepting:
            return next(iter(accepting)) if len(accepting) == 1 else _SameNameShapes(accepting)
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
        from statekeep._codec.kinds import kind_form  # noqa: PLC0415

        if form := kind_form(cls):
            return form
        raise UnstorableError(
            f"a {readable(class_name(cls))} cannot be stored exactly. Convert it, or "
            "give its class to register() with encode= and decode="
        )

    def _loading_shape(self, cls: type) -> Shape | None:
        entry = self.registry.registered.get(cls)
        if entry and entry.decode:
            return CustomShape(cls, entry.encode, entry.decode)
        try:
            return self._shapes.get(cls) or self._by_fields(cls)
        except UnstorableError:
            return None

    def _by_fields(self, cls: type) -> Shape | None:
        shape = self._default_shape(cls)
        if shape is None and cls in self.registry.registered:
            shape = self._shapes[cls] = ObjectShape(cls, self.rules)
        return shape

    def _default_shape(self, cls: type) -> Shape | None:
        if len(known := self._shapes) > _MOST_CLASSES:
            known = self._shapes = {}
        if cls not in known:
            shape = _shape_class(cls)
            known[cls] = shape(cls, self.rules) if shape else None
        return known[cls]


def _shape_class(cls: type) -> type[Shape] | None:
    """Return the type of shape for a class that needs no registration."""
    if issubclass(cls, enum.Enum):
        return EnumShape
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return NamedTupleShape
    if (is_model := issubclass(cls, BaseModel)) or dataclasses.is_dataclass(cls):
        from statekeep._codec.models import DataclassShape, ModelShape  # noqa: PLC0415

        return ModelShape if is_model else DataclassShape
    if (legacy := sys.modules.get("pydantic.v1.main")) and issubclass(cls, legacy.BaseModel):
        from statekeep._codec.legacy_models import LegacyModelShape  # noqa: PLC0415

        return LegacyModelShape
    return None


class _SameNameShapes(Shape):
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

    def report_unknown(self, names: list[str]) -> None:
        for shape in self._shapes:
            shape.report_unknown(names)

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        return self._best(parts, check and not serialized).build(parts, check, serialized)

    def _best(self, parts: list[Any], must_fit: bool) -> Shape:
        def rank(shape: Shape) -> tuple[bool, ...]:
            takes, fits, is_same = shape.suits(parts)
            return takes, fits or not must_fit, self._shapes[shape], is_same, fits

        return max(self._shapes, key=rank)
