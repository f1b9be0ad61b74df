"""Which class a stored name stands for. Nothing here imports anything."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from statekeep._codec.rules import Rules
from statekeep._codec.shapes import (
    MODEL,
    CustomShape,
    ModelShape,
    ObjectShape,
    Shape,
    class_name,
    natural_shape,
    readable,
)
from statekeep._codec.standard import FORMS, Form, UnstorableError
from statekeep._errors import ConfigError, EncodingError, WrongTypeError
from statekeep._limits import check_many

NATIVE = frozenset({type(None), bool, int, float, str, bytes, list, dict})


class Registry:
    """What the program has said about its classes. Every view of a Keep shares it."""

    def __init__(self, imports: Iterable[str] = ()) -> None:
        self.imports = tuple(imports)
        self.named: dict[str, type] = {}
        self.functions: dict[type, tuple[Any, Any]] = {}
        # Local classes, which only this process can name, as they were last saved.
        self.unlisted: dict[str, type] = {}
        self._tables: dict[Rules, Classes] = {}

    def classes(self, rules: Rules) -> "Classes":
        return self._tables.setdefault(rules, Classes(self, rules))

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
        names = [class_name(cls), *check_many(aliases, "aliases")]
        try:
            if encode is None and natural_shape(cls, Rules()) is None:
                ObjectShape(cls, Rules())
        except UnstorableError as error:
            raise ConfigError(f"Cannot register the class: {error}.") from None
        self.functions[cls] = encode, decode
        self.named.update({readable(name): cls for name in names})
        for table in list(self._tables.values()):
            table.forms.pop(cls, None)
            table._shapes.pop(cls, None)


class Classes:
    """The classes that one Keep can store and load, under one set of rules."""

    def __init__(self, registry: Registry, rules: Rules) -> None:
        self.registry = registry
        self.rules = rules
        self.register = registry.register
        self.forms: dict[type, Form] = dict(FORMS)
        self._shapes: dict[type, Shape | None] = {}

    def form(self, cls: type) -> Form:
        """How to store an instance of `cls`."""
        if cls not in self.forms:
            shape = self._shape(cls)
            if shape is None:
                raise UnstorableError(
                    f"a {readable(class_name(cls))} cannot be stored exactly. Convert it, or "
                    "give its class to register() with encode= and decode="
                )
            if _imported(shape.name) is not cls:
                self.registry.unlisted[shape.name] = cls
            self.forms[cls] = Form(shape.code, shape.flatten, parts=True)
        return self.forms[cls]

    def model_shape(self, cls: type) -> ModelShape:
        if self.form(cls).code == MODEL and isinstance(shape := self._shape(cls), ModelShape):
            return shape
        raise UnstorableError("it is not a pydantic model that is stored by its fields")

    def find(self, code: int, name: str) -> Shape:
        """How to rebuild what was stored under a class's name."""
        shape: Shape | None = None
        if cls := self._listed(name) or self.registry.unlisted.get(name) or _imported(name):
            encode, decode = self.registry.functions.get(cls, (None, None))
            with suppress(UnstorableError):
                shape = CustomShape(cls, encode, decode) if decode else self._shape(cls)
        if shape is None:
            raise EncodingError(
                f"The stored value holds a {readable(name)}, and this program has no such class. "
                "Import its module, give it in types=, register its new name with "
                f"aliases=[{readable(name)!r}], or read with raw=True."
            )
        if not shape.accepts(code):
            raise shape.mismatch("it was stored as another kind of class")
        return shape

    def _listed(self, name: str) -> type | None:
        known = self.registry.named
        full = readable(name)
        return known.get(full) or known.get(name.partition(":")[2]) or known.get(_last(full))

    def _shape(self, cls: type) -> Shape | None:
        if cls not in self._shapes:
            encode, decode = self.registry.functions.get(cls, (None, None))
            shape = CustomShape(cls, encode, decode) if encode else natural_shape(cls, self.rules)
            if shape is None and cls in self.registry.functions:
                shape = ObjectShape(cls, self.rules)
            self._shapes[cls] = shape
        return self._shapes[cls]


def _last(name: str) -> str:
    return name if "[" in name else name.rpartition(".")[2]


def _imported(name: str) -> type | None:
    module, _, qualified = name.partition(":")
    path, generic, _ = qualified.partition("[")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        # Not getattr, which lets a lazy module import something.
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        return None
    if generic:
        # pydantic makes a subclass for each Model[T] in use. Until then, Model stands in.
        made: list[type] = type.__subclasses__(found)
        return next((cls for cls in made if class_name(cls) == name), found)
    return found
