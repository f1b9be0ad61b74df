"""How instances of a program's own classes are taken apart and put together again.

Each is stored as `[class name, content, ...]`. None is rebuilt through its constructor, unless
the class has changed or a part of the instance was left out.
"""

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterable, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from pydantic import BaseModel

from statekeep._codec.rules import Rules
from statekeep._codec.standard import UnstorableError
from statekeep._errors import EncodingError

if TYPE_CHECKING:
    from statekeep._codec.validation import Validation

M = TypeVar("M", bound=BaseModel)

ENUM, NAMED_TUPLE, DATACLASS, MODEL, OBJECT, CUSTOM = range(32, 38)
ARRAY_16 = 0xDC
_HEAP_TYPE = 1 << 9
_SIZED = (str, bytes, list, tuple, set, frozenset, deque, dict)
_logger = logging.getLogger("statekeep")


class UnknownFieldsError(EncodingError):
    """A stored instance has fields that its class lacks, which the decoder must set aside first."""


def class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def readable(name: str) -> str:
    return name.replace(":", ".", 1)


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, _SIZED) and not value)


def flag_mistyped(data: bytes) -> bytes:
    """Flag a packed instance whose fields did not have their annotated types when it was saved.

    It must load as it was, and not be taken for an instance of a class that has changed. The flag
    is the long form of the list's header, which means the same to every other reader.
    """
    return bytes([ARRAY_16, 0, data[0] & 0x0F]) + data[1:]


class Shape:
    """The way to store the instances of one class."""

    # The extension code, or 0 for a shape that only loads.
    code: ClassVar[int] = 0

    def __init__(self, cls: Any, rules: Rules) -> None:
        self.cls = cls
        self.rules = rules
        self.name = class_name(cls)

    @cached_property
    def validation(self) -> "Validation | None":
        return None

    @cached_property
    def signature(self) -> str:
        """Text that tells this class from another of the same name."""
        return ""

    def flatten(self, value: Any) -> list[Any]:
        raise NotImplementedError

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        """Rebuild an instance from its stored parts.

        With `check`, fields whose type has changed are converted. The fields in `serialized`
        hold what their serializer returned, and are always converted.
        """
        raise NotImplementedError

    def accepts(self, code: int) -> bool:
        """Whether what was stored under `code` can become this class."""
        return code == self.code

    def candidates(self) -> Iterable["Shape"]:
        """Return the shapes that this one may build with."""
        return [self]

    def suits(self, parts: list[Any]) -> tuple[bool, bool, bool]:
        """Return whether the parts can load, have the right types, and are the same fields."""
        return True, True, True

    def unknown_fields(self, parts: list[Any], names: Collection[str]) -> list[str]:
        """Return those of a stored instance's `names` that today's class has no room for."""
        return []

    def report_unknown(self, names: list[str]) -> None:
        """Raise or log, as the rules say, for unknown fields that are not empty."""

    def mismatch(self, problem: str) -> EncodingError:
        return EncodingError(
            f"The stored {readable(self.name)} does not fit today's class: {problem}. Convert it "
            "with register(cls, decode=...) or as_type=, or read it with raw=True."
        )

    def calling(self, what: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the class's own code, and name it as `what` if it fails."""
        try:
            return function(*arguments)
        except Exception as error:
            raise self.failed(what, error) from error

    def failed(self, what: str, error: Exception) -> EncodingError:
        return EncodingError(f"The {what} of {readable(self.name)} failed: {error!r}")


class FieldsShape(Shape):
    """A class with named fields, which may have changed since an instance was stored."""

    names: Set[str]
    required: Set[str]
    takes_extra = False

    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        self._warnings: set[str] = set()

    @cached_property
    def signature(self) -> str:
        return self.validation.types.signature if self.validation else repr(list(self.names))

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            _logger.warning("%s", message)
            self._warnings.add(message)

    def suits(self, parts: list[Any]) -> tuple[bool, bool, bool]:
        stored = parts[1]
        lost = [name for name in stored.keys() - self.names if not is_blank(stored[name])]
        takes = stored.keys() >= self.required and (self.takes_extra or not lost)
        fits = self.validation is None or self.validation.fit(stored)
        return takes, fits, stored.keys() == self.names

    def unknown_fields(self, parts: list[Any], names: Collection[str]) -> list[str]:
        return [] if self.takes_extra else [name for name in names if name not in self.names]

    def report_unknown(self, names: list[str]) -> None:
        problem = f"the class has no field {', '.join(sorted(names))}"
        if not self.rules.drop_unknown_fields:
            raise self.mismatch(problem)
        self.warn(f"Part of a stored {readable(self.name)} is kept but not loaded: {problem}.")

    def drop_unknown(self, stored: dict[str, Any], given: Collection[str]) -> None:
        """Remove the unknown fields that were never set and hold nothing. Raise for any other."""
        for name in stored.keys() - self.names:
            if name not in given and is_blank(stored[name]):
                del stored[name]
            elif not self.takes_extra:
                raise UnknownFieldsError(*self.mismatch(f"the class has no field {name}").args)

    def missing(self, field: str) -> EncodingError:
        return self.mismatch(f"the field {field} is new and has no default")


class EnumShape(Shape):
    code = ENUM

    @cached_property
    def signature(self) -> str:
        return repr(list(self.cls.__members__))

    def suits(self, parts: list[Any]) -> tuple[bool, bool, bool]:
        return parts[2] in self.cls.__members__, True, True

    def flatten(self, value: Any) -> list[Any]:
        simple = type(value._value_) in (str, int, float, bool, bytes, type(None))
        return [self.name, value._value_ if simple else value._name_, value._name_]

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        _, value, member = parts
        if member in self.cls.__members__:
            return self.cls.__members__[member]
        try:
            # Combined flags have no name of their own, and a renamed member keeps its value.
            return self.cls(value)
        except ValueError as error:
            raise self.mismatch(f"it has no member {member}") from error


class NamedTupleShape(FieldsShape):
    code = NAMED_TUPLE

    def __init__(self, cls: Any, rules: Rules) -> None:
        super().__init__(cls, rules)
        self.names = dict.fromkeys(cls._fields).keys()
        self.required = self.names - cls._field_defaults.keys()

    def flatten(self, value: Any) -> list[Any]:
        if getattr(value, "__dict__", None):
            raise UnstorableError("this named tuple has attributes beside its fields")
        return [self.name, dict(zip(self.cls._fields, value, strict=True))]

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        if parts[1].keys() != self.names:
            self.drop_unknown(parts[1], parts[1])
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

    def assemble(self, attributes: dict[str, Any], into: Any = None) -> Any:
        value = object.__new__(self.cls) if into is None else into
        for name, item in attributes.items():
            # Bypass any property or descriptor, whose setter has already run once.
            if type(getattr(self.cls, name, None)).__name__ == "member_descriptor":
                object.__setattr__(value, name, item)
            else:
                vars(value)[name] = item
        return value

    def flatten(self, value: Any) -> list[Any]:
        return [self.name, self.attributes(value)]

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        return self.assemble(parts[1])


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
    """Do what `model_construct` does with every field, in a fifth of the time."""
    model = object.__new__(cls)
    _set_fields(model, fields)
    _set_given(model, given)
    _set_extra(model, extra)
    _set_private(model, private)
    return model


class CustomShape(Shape):
    """A class registered with `decode` and perhaps `encode`. `decode` also gets older instances."""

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

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        return self.calling("decode function", self._decode, parts[1])


class PlainShape(Shape):
    """What `raw=True` gives in place of an instance that was stored under `code`."""

    def __init__(self, code: int) -> None:
        super().__init__(dict, Rules())
        self._is_model = code == MODEL

    def build(self, parts: list[Any], check: bool = True, serialized: Collection[str] = ()) -> Any:
        if not self._is_model:
            return parts[1]
        fields = parts[1] | (parts[3] or {})
        return fields["root"] if fields.keys() == {"root"} else fields
