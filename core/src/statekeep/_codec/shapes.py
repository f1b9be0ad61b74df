"""How instances of a program's own classes are taken apart and put together again.

Each is stored as `[class name, content, ...]`. None is rebuilt through its constructor.
"""

import dataclasses
import enum
import logging
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from statekeep._codec.rules import Rules
from statekeep._codec.standard import UnstorableError
from statekeep._errors import EncodingError

M = TypeVar("M", bound=BaseModel)

ENUM, NAMED_TUPLE, DATACLASS, MODEL, OBJECT, CUSTOM = range(32, 38)
_HEAP_TYPE = 1 << 9


def class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def readable(name: str) -> str:
    return name.replace(":", ".", 1)


class Shape:
    """The way to store the instances of one class."""

    code: ClassVar[int]

    def __init__(self, cls: Any, rules: Rules) -> None:
        self.cls = cls
        self.rules = rules
        self.name = class_name(cls)

    def flatten(self, value: Any) -> list[Any]:
        raise NotImplementedError

    def build(self, parts: list[Any]) -> Any:
        raise NotImplementedError

    def accepts(self, code: int) -> bool:
        """Whether what was stored under `code` can become this class."""
        return code == self.code

    def mismatch(self, problem: str) -> EncodingError:
        return EncodingError(
            f"The stored {readable(self.name)} does not fit today's class: {problem}. Convert it "
            "with register(cls, decode=...) or as_type=, or read it with raw=True."
        )

    def refuse_unknown(self, stored: Iterable[str], fields: Iterable[str]) -> None:
        if gone := set(stored).difference(fields):
            problem = f"the class has no field {', '.join(sorted(gone))}"
            if not self.rules.drop_unknown_fields:
                raise self.mismatch(problem)
            logging.getLogger("statekeep").warning(
                "Dropped part of a stored %s: %s.", readable(self.name), problem
            )

    def missing(self, field: str) -> EncodingError:
        return self.mismatch(f"the field {field} is new and has no default")


class EnumShape(Shape):
    code = ENUM

    def flatten(self, value: Any) -> list[Any]:
        simple = type(value._value_) in (str, int, float, bool, bytes, type(None))
        return [self.name, value._value_ if simple else value._name_, value._name_]

    def build(self, parts: list[Any]) -> Any:
        _, value, member = parts
        if member in self.cls.__members__:
            return self.cls.__members__[member]
        try:
            # Combined flags have no name of their own, and a renamed member keeps its value.
            return self.cls(value)
        except ValueError:
            raise self.mismatch(f"it has no member {member}") from None


class NamedTupleShape(Shape):
    code = NAMED_TUPLE

    def flatten(self, value: Any) -> list[Any]:
        if getattr(value, "__dict__", None):
            raise UnstorableError("this named tuple has attributes beside its fields")
        return [self.name, dict(zip(self.cls._fields, value, strict=True))]

    def build(self, parts: list[Any]) -> Any:
        self.refuse_unknown(parts[1], self.cls._fields)
        known = self.cls._field_defaults | parts[1]
        try:
            return tuple.__new__(self.cls, [known[field] for field in self.cls._fields])
        except KeyError as error:
            raise self.missing(error.args[0]) from None


class ObjectShape(Shape):
    """A registered class whose state is its attributes."""

    code = OBJECT

    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        if not all(base.__flags__ & _HEAP_TYPE for base in cls.__mro__[:-1]) or (
            object.__reduce_ex__ is not cls.__reduce_ex__ or object.__reduce__ is not cls.__reduce__
        ):
            raise UnstorableError(
                f"a {readable(self.name)} has state beside its attributes; "
                "register it with encode= and decode="
            )
        members = {name: item for base in cls.__mro__[::-1] for name, item in vars(base).items()}
        self._derived = {"__orig_class__"} | {
            name for name, item in members.items() if isinstance(item, cached_property)
        }

    def attributes(self, value: Any) -> dict[str, Any]:
        state: Any = object.__getstate__(value)
        found = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}
        return {name: item for name, item in found.items() if name not in self._derived}

    def assemble(self, attributes: dict[str, Any]) -> Any:
        value = object.__new__(self.cls)
        for name, item in attributes.items():
            # Past any property or descriptor, whose setter has already run once.
            if type(getattr(self.cls, name, None)).__name__ == "member_descriptor":
                object.__setattr__(value, name, item)
            else:
                vars(value)[name] = item
        return value

    def flatten(self, value: Any) -> list[Any]:
        return [self.name, self.attributes(value)]

    def build(self, parts: list[Any]) -> Any:
        return self.assemble(parts[1])


class DataclassShape(ObjectShape):
    code = DATACLASS

    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        self._fields = {field.name: field for field in dataclasses.fields(cls)}

    def flatten(self, value: Any) -> list[Any]:
        # What __post_init__ added is kept too, since it will not run again.
        others = self.attributes(value)
        fields = {name: others.pop(name) for name in self._fields if name in others}
        return [self.name, fields, others]

    def build(self, parts: list[Any]) -> Any:
        _, fields, others = parts
        if fields.keys() != self._fields.keys():
            self.refuse_unknown(fields, self._fields)
            fields = {name: item for name, item in fields.items() if name in self._fields}
            for name in self._fields.keys() - fields.keys():
                field = self._fields[name]
                if field.default_factory is not dataclasses.MISSING:
                    fields[name] = field.default_factory()
                elif field.default is not dataclasses.MISSING:
                    fields[name] = field.default
                elif field.init:
                    raise self.missing(name)
        return self.assemble(fields | others)


# Where a model keeps its state.
FIELDS = vars(BaseModel)["__dict__"]
GIVEN = vars(BaseModel)["__pydantic_fields_set__"]
EXTRA = vars(BaseModel)["__pydantic_extra__"]
PRIVATE = vars(BaseModel)["__pydantic_private__"]
_set_fields, _set_given, _set_extra, _set_private = (
    slot.__set__ for slot in (FIELDS, GIVEN, EXTRA, PRIVATE)
)


def new_model(
    cls: type[M], fields: dict[str, Any], given: set[str], extra: Any = None, private: Any = None
) -> M:
    """As `model_construct` with every field, in a fifth of the time."""
    model = object.__new__(cls)
    _set_fields(model, fields)
    _set_given(model, given)
    _set_extra(model, extra)
    _set_private(model, private)
    return model


class ModelShape(Shape):
    code = MODEL

    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        self._fields = cls.model_fields
        self.names = self._fields.keys()
        self.private = cls.__private_attributes__
        self.takes_extra = cls.model_config.get("extra") == "allow"

    def fields(self, value: Any) -> dict[str, Any]:
        fields: dict[str, Any] = value.__dict__
        if len(fields) == len(self._fields):
            return fields
        # cached_property keeps its results among the fields.
        if unset := self.names - fields.keys():
            raise UnstorableError(f"the model has no value for {', '.join(sorted(unset))}")
        return {name: fields[name] for name in self.names}

    def flatten(self, value: Any) -> list[Any]:
        given = sorted(value.__pydantic_fields_set__)
        extra, private = value.__pydantic_extra__, value.__pydantic_private__
        fields = self.fields(value)
        if not self.rules.store_excluded:
            hidden = {name for name, field in self._fields.items() if field.exclude}
            fields = {
                name: None if name in hidden else item
                for name, item in fields.items()
                if name not in hidden or self._fields[name].is_required()
            }
            given, private = [name for name in given if name not in hidden], None
        return [self.name, fields, given, extra, private]

    def build(self, parts: list[Any]) -> Any:
        _, fields, given, extra, private = parts
        if fields.keys() != self.names or (extra is None and self.takes_extra):
            fields, extra = self._adapt(fields | (extra or {}))
        if self.private:
            private = self._private_defaults(private or {})
        return new_model(self.cls, fields, set(given), extra, private)

    def _adapt(self, stored: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
        fields: dict[str, Any] = {}
        for name, field in self._fields.items():
            if name in stored:
                fields[name] = stored.pop(name)
            elif field.is_required():
                raise self.missing(name)
            else:
                fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
        if self.takes_extra:
            return fields, stored
        self.refuse_unknown(stored, ())
        return fields, None

    def _private_defaults(self, stored: dict[str, Any]) -> dict[str, Any]:
        for name in self.private.keys() - stored.keys():
            attribute = self.private[name]
            factory = attribute.default_factory
            default = factory() if factory else attribute.get_default()
            if default is not PydanticUndefined:
                stored[name] = default
        return stored


class CustomShape(Shape):
    """A class with functions of the program's own. `decode` alone converts old instances."""

    code = CUSTOM

    def __init__(
        self, cls: Any, encode: Callable[[Any], Any] | None, decode: Callable[[Any], Any]
    ) -> None:
        super().__init__(cls, Rules())
        self._encode = encode
        self._decode = decode

    def accepts(self, code: int) -> bool:
        return True

    def flatten(self, value: Any) -> list[Any]:
        assert self._encode is not None
        return [self.name, self._encode(value)]

    def build(self, parts: list[Any]) -> Any:
        try:
            return self._decode(parts[1])
        except Exception as error:
            raise EncodingError(
                f"The decode function of {readable(self.name)} failed: {error!r}"
            ) from error


def natural_shape(cls: type, rules: Rules) -> Shape | None:
    """The shape of a class that needs no registration."""
    if issubclass(cls, enum.Enum):
        return EnumShape(cls, rules)
    if issubclass(cls, BaseModel):
        return ModelShape(cls, rules)
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return NamedTupleShape(cls, rules)
    if dataclasses.is_dataclass(cls):
        return DataclassShape(cls, rules)
    if (legacy := sys.modules.get("pydantic.v1.main")) and issubclass(cls, legacy.BaseModel):
        return ObjectShape(cls, rules)
    return None


class PlainShape(Shape):
    """What `raw=True` gives in place of an instance that was stored under `code`."""

    def __init__(self, code: int) -> None:
        super().__init__(dict, Rules())
        self._is_model = code == MODEL

    def build(self, parts: list[Any]) -> Any:
        if not self._is_model:
            return parts[1]
        fields = parts[1] | (parts[3] or {})
        return fields["root"] if fields.keys() == {"root"} else fields
