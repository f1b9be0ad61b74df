"""Which class a stored name stands for. Nothing here imports anything."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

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


class Classes:
    """The classes that one Keep can store and load."""

    def __init__(self) -> None:
        self.forms: dict[type, Form] = dict(FORMS)
        self._shapes: dict[type, Shape | None] = {}
        self._registered: dict[str, Shape] = {}
        # Local classes, which only this process can name, as they were last saved.
        self._unlisted: dict[str, Shape] = {}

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
        custom = CustomShape(cls, encode, decode) if decode else None
        try:
            writer = custom if custom and encode else natural_shape(cls) or ObjectShape(cls)
        except UnstorableError as error:
            raise ConfigError(f"Cannot register the class: {error}.") from None
        self.forms[cls] = Form(writer.code, writer.flatten, parts=True)
        self._registered.update({readable(name): custom or writer for name in names})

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
                self._unlisted[shape.name] = shape
            self.forms[cls] = Form(shape.code, shape.flatten, parts=True)
        return self.forms[cls]

    def model_shape(self, cls: type) -> ModelShape:
        if self.form(cls).code == MODEL and isinstance(shape := self._shape(cls), ModelShape):
            return shape
        raise UnstorableError("it is not a pydantic model that is stored by its fields")

    def find(self, code: int, name: str) -> Shape:
        """How to rebuild what was stored under a class's name."""
        shape = self._listed(name) or self._unlisted.get(name)
        if shape is None and (cls := _imported(name)):
            with suppress(UnstorableError):
                shape = self._shape(cls)
        if shape is None:
            raise EncodingError(
                f"The stored value holds a {readable(name)}, and this program has no such class. "
                "Import its module, give it in types=, register its new name with "
                f"aliases=[{readable(name)!r}], or read with raw=True."
            )
        if not shape.accepts(code):
            raise shape.mismatch("it was stored as another kind of class")
        return shape

    def _listed(self, name: str) -> Shape | None:
        known = self._registered
        full = readable(name)
        return known.get(full) or known.get(name.partition(":")[2]) or known.get(_last(full))

    def _shape(self, cls: type) -> Shape | None:
        if cls not in self._shapes:
            self._shapes[cls] = natural_shape(cls)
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
