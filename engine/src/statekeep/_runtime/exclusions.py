"""The fields that a class keeps out of its dumps, with pydantic's `exclude` or `exclude_if`."""

import dataclasses
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import AliasChoices
from pydantic.fields import FieldInfo


def field_infos(cls: Any) -> Mapping[str, FieldInfo]:
    """Return the `FieldInfo`s of a model or a dataclass. A plain dataclass may use `Field` too."""
    infos = dict(getattr(cls, "__pydantic_fields__", {}))
    if dataclasses.is_dataclass(cls) and "__pydantic_fields__" not in vars(cls):
        for field in dataclasses.fields(cls):
            annotation = _resolved(cls, field)
            notes = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
            if any(isinstance(note, FieldInfo) for note in (*notes, field.default)):
                infos[field.name] = (
                    FieldInfo.from_annotated_attribute(annotation, field.default)
                    if isinstance(field.default, FieldInfo)
                    else FieldInfo.from_annotation(annotation)
                )
    return infos


def excludable_fields(cls: Any) -> dict[str, FieldInfo]:
    """Return the fields that a dump leaves out, always or for some values."""
    return {
        name: info for name, info in field_infos(cls).items() if info.exclude or info.exclude_if
    }


def is_excluded(info: FieldInfo, value: Any) -> bool:
    return bool(info.exclude or (info.exclude_if and info.exclude_if(value)))


def other_names(info: FieldInfo) -> list[str]:
    """Return the aliases under which validation takes a field."""
    alias = info.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [choice for choice in choices if isinstance(choice, str)]


def declaring_class(cls: type, name: str) -> type:
    """Return the furthest base of `cls` that has this field or private attribute."""
    tables = "__private_attributes__", "__pydantic_fields__", "__dataclass_fields__"
    bases = cls.__mro__[::-1]
    return next((b for b in bases if any(name in vars(b).get(t, ()) for t in tables)), cls)


class _AnyName(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, arguments: Any) -> Any:
        return cls


class _Unknown(metaclass=_AnyName):
    """Stands for any class or module in an annotation."""


def _resolved(cls: Any, field: "dataclasses.Field[Any]") -> Any:
    """Evaluate a field's annotation, which `from __future__ import annotations` leaves as text."""
    if not isinstance(field.type, str):
        return field.type
    owner = next(
        base
        for base in cls.__mro__[::-1]
        if vars(base).get("__dataclass_fields__", {}).get(field.name) is field
    )
    names = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    alone, unknown = SimpleNamespace(__annotations__={"it": field.type}), dict[str, Any]()
    while True:
        try:
            return get_type_hints(alone, names, unknown, include_extras=True)["it"]
        except NameError as error:
            # A name that is imported only for type checkers must not hide the `Field` beside it.
            if not error.name or error.name in unknown:
                return Any
            unknown[error.name] = _Unknown
        except (TypeError, AttributeError, SyntaxError):
            return Any
