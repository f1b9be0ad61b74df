"""The two uses of a class's own validation: a field whose type changed, and one with a serializer.

Either way, only those fields are taken from the validated instance. The rest stay as stored,
so that no validator is applied to them twice.
"""

import dataclasses
from collections import deque
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, get_type_hints

from pydantic import BaseModel, ValidationError

from statekeep._codec.annotations import FieldTypes, mentioned
from statekeep._codec.interrupts import raise_if_interrupt

_Knows = Callable[[type], bool]
_CONTAINERS = (list, tuple, set, frozenset, deque)
# Metadata that takes part in pydantic's schema, and yet leaves a field's values of its type.
_HARMLESS = {"BeforeValidator", "PlainSerializer", "WrapSerializer", "SerializeAsAny"}


class Validation:
    """For a pydantic model or dataclass."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls
        self._is_root = getattr(cls, "__pydantic_root_model__", False)
        fields, decorators = cls.__pydantic_fields__, cls.__pydantic_decorators__
        self.types = FieldTypes({name: field.annotation for name, field in fields.items()})
        self.fit = self.types.fit
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
        serialized = {name for d in decorators.field_serializers.values() for name in d.info.fields}
        if config.get("json_encoders"):
            serialized.add("*")
        replaced = {
            name
            for decorator in (
                *decorators.field_validators.values(),
                *decorators.validators.values(),
            )
            if decorator.info.mode != "before"
            for name in decorator.info.fields
        }
        # The fields that may have a serializer, and those whose validator may return any type.
        self.own_fields: list[str] = []
        self._untyped: set[str] = set()
        for name, field in fields.items():
            hooks = [
                part for part in (*field.metadata, *mentioned(field.annotation)) if _hooks(part)
            ]
            if hooks or serialized & {name, "*"}:
                self.own_fields.append(name)
            metadata = {type(part).__name__ for part in hooks if not isinstance(part, type)}
            if metadata - _HARMLESS or replaced & {name, "*"}:
                self._untyped.add(name)

    def validated(self, fields: dict[str, Any]) -> Any:
        data = fields["root"] if self._is_root else dict(fields)
        return self._cls.__pydantic_validator__.validate_python(data, by_alias=False, by_name=True)

    def convert(self, fields: dict[str, Any], names: list[str], serialized: Collection[str]) -> Any:
        """Validate the named fields, in place.

        An unchanged class can hold a value of another type too. Where that is likely, a failure is
        returned and the value is left. Otherwise the failure is raised.
        """
        attempt = partial(self._attempt, fields, names)
        try:
            valid = attempt()
        except Exception as error:
            raise_if_interrupt(error, attempt)
            if serialized or not all(self._is_excused(n, fields[n], error) for n in names):
                raise
            return error
        changed = {name: getattr(valid, name) for name in names}
        # A validator that does not return the annotated type gave the stored value already.
        unfit = set(self.types.misfits(changed)).difference(serialized)
        fields.update({name: item for name, item in changed.items() if name not in unfit})
        return None

    def _attempt(self, fields: dict[str, Any], names: list[str]) -> Any:
        try:
            return self.validated(fields)
        except ValidationError:
            # One model does not validate as another, but its fields may.
            return self.validated(fields | {name: _plain(fields[name]) for name in names})

    def _is_excused(self, name: str, value: Any, error: Exception) -> bool:
        if value is None or name in self._untyped:
            return True
        # A class that pydantic cannot build was not storable either, so this stood in for it.
        problems = error.errors() if isinstance(error, ValidationError) else []
        return any(p["type"] == "is_instance_of" and p["loc"][:1] == (name,) for p in problems)

    def unstorable(self, fields: dict[str, Any], knows: _Knows) -> list[str]:
        """The fields that only their serializer could store."""
        return [name for name in self.own_fields if not _is_known(fields.get(name), knows)]

    def serialize(self, value: Any, fields: dict[str, Any], knows: _Knows) -> dict[str, Any]:
        """What the serializers give for the unstorable among the `fields` that are to be stored,
        or nothing if it would not load the same."""
        for mode in ("python", "json"):
            attempt = partial(self._round_trip, value, fields, knows, mode)
            try:
                if dumped := attempt():
                    return dumped
            except Exception as error:
                raise_if_interrupt(error, attempt)
        return {}

    def _round_trip(
        self, value: Any, fields: dict[str, Any], knows: _Knows, mode: str
    ) -> dict[str, Any]:
        names = self.unstorable(fields, knows)
        dumped = self._dump(value, names, mode)
        if not _is_known(dumped, knows):
            return {}
        again = self.validated(fields | dumped)
        is_same = all(_is_same(getattr(again, name), fields[name]) for name in names)
        return dumped if is_same and self._dump(again, names, mode) == dumped else {}

    def _dump(self, value: Any, names: list[str], mode: str) -> dict[str, Any]:
        dump = partial(self._cls.__pydantic_serializer__.to_python, value, mode=mode)
        if self._is_root:
            return {"root": dump(round_trip=True, warnings=False)}
        dumped = dump(include=set(names), by_alias=False, round_trip=True, warnings=False)
        return {name: dumped[name] for name in names}


class PostInit(Validation):
    """For a plain dataclass, whose only validation is `__post_init__`."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls
        self._arguments = [field.name for field in dataclasses.fields(cls) if field.init]
        try:
            hints = get_type_hints(cls)
        except Exception as error:
            raise_if_interrupt(error, partial(get_type_hints, cls))
            hints = {field.name: field.type for field in dataclasses.fields(cls)}
        self.types = FieldTypes({name: hints[name] for name in self._arguments})
        self.fit = self.types.fit
        self.own_fields = []
        # Nothing holds a dataclass to its annotations.
        self._untyped = set(self._arguments)

    def validated(self, fields: dict[str, Any]) -> Any:
        return self._cls(**{name: fields[name] for name in self._arguments})


def describe(error: ValidationError) -> str:
    """The first problems, without the values, which may be secret."""
    return "; ".join(
        f"{'.'.join(map(str, item['loc'])) or 'value'}: {item['msg']}"
        for item in error.errors(include_input=False)[:5]
    )


def _hooks(part: Any) -> bool:
    """Whether this part of an annotation tells pydantic how to treat its values."""
    if isinstance(part, type):
        return not issubclass(part, BaseModel) and hasattr(part, "__get_pydantic_core_schema__")
    return hasattr(type(part), "__get_pydantic_core_schema__") or (
        type(part).__name__ == "GetPydanticSchema"
    )


def _is_known(value: Any, knows: _Knows) -> bool:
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


def _is_same(loaded: Any, saved: Any) -> bool:
    if type(loaded) is not type(saved):
        return False
    if type(saved) is dict:
        return _is_same(list(loaded.items()), list(saved.items()))
    if type(saved) in (list, tuple, deque):
        return len(loaded) == len(saved) and all(map(_is_same, loaded, saved))
    # Without an `==` that answers, the caller's comparison of the serialized forms has to do.
    kind: Any = type(saved)
    is_equal = kind.__eq__ is object.__eq__ or loaded == saved
    return is_equal is not False


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _plain(vars(value)["root"] if value.__pydantic_root_model__ else dict(value))
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value
