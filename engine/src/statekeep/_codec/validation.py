"""What a class says about its fields: their types, and which have validators or serializers."""

import dataclasses
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from pydantic import BaseModel

from statekeep._codec.annotations import FieldTypes, annotation_parts
from statekeep._codec.interrupts import or_none

# Says whether the codec can store a class.
Knows = Callable[[type], bool]
_CONTAINERS = (list, tuple, set, frozenset, deque)
# Metadata that takes part in pydantic's schema, and yet leaves a field's values of its type.
_HARMLESS = {"BeforeValidator", "PlainSerializer", "WrapSerializer", "SerializeAsAny"}


class Validation:
    """For a pydantic model or dataclass."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.is_root = getattr(cls, "__pydantic_root_model__", False)
        fields, decorators = cls.__pydantic_fields__, cls.__pydantic_decorators__
        self.types = FieldTypes({name: field.annotation for name, field in fields.items()})
        self.fit = self.types.fit
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
        serialized = {name for d in decorators.field_serializers.values() for name in d.info.fields}
        if config.get("json_encoders"):
            serialized.add("*")
        validators = *decorators.field_validators.values(), *decorators.validators.values()
        validated = {name for d in validators if d.info.mode != "before" for name in d.info.fields}
        # The fields that may have a serializer, and those whose validator may return any type.
        self.custom_fields: list[str] = []
        self.untyped: set[str] = set()
        for name, field in fields.items():
            hooks = list(filter(_is_hook, (*field.metadata, *annotation_parts(field.annotation))))
            if hooks or serialized & {name, "*"}:
                self.custom_fields.append(name)
            metadata = {type(part).__name__ for part in hooks if not isinstance(part, type)}
            if metadata - _HARMLESS or validated & {name, "*"}:
                self.untyped.add(name)

    def validated(self, fields: dict[str, Any]) -> Any:
        data = fields["root"] if self.is_root else dict(fields)
        return self.cls.__pydantic_validator__.validate_python(data, by_alias=False, by_name=True)

    def unstorable(self, fields: dict[str, Any], knows: Knows) -> list[str]:
        """Return the fields that only their serializer could store."""
        return [name for name in self.custom_fields if not is_storable(fields.get(name), knows)]


class PostInit(Validation):
    """For a plain dataclass, whose only validation is `__post_init__`."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self._arguments = [field.name for field in dataclasses.fields(cls) if field.init]
        written = {field.name: field.type for field in dataclasses.fields(cls)}
        hints = or_none(partial(get_type_hints, cls)) or written
        self.types = FieldTypes({name: hints[name] for name in self._arguments})
        self.fit = self.types.fit
        self.custom_fields = []
        # Nothing holds a dataclass to its annotations.
        self.untyped = set(self._arguments)

    def validated(self, fields: dict[str, Any]) -> Any:
        return self.cls(**{name: fields[name] for name in self._arguments})


def _is_hook(part: Any) -> bool:
    """Whether this part of an annotation tells pydantic how to treat its values."""
    if isinstance(part, type):
        return not issubclass(part, BaseModel) and hasattr(part, "__get_pydantic_core_schema__")
    return hasattr(type(part), "__get_pydantic_core_schema__") or (
        type(part).__name__ == "GetPydanticSchema"
    )


def is_storable(value: Any, knows: Knows) -> bool:
    """Whether the codec has a form for the value, and for the items of its containers."""
    pending, seen = [value], set()
    for item in pending:
        if type(item) is dict or type(item) in _CONTAINERS:
            if id(item) not in seen:
                seen.add(id(item))
                pending += [*item, *item.values()] if type(item) is dict else item
        elif not knows(type(item)):
            return False
    return True
