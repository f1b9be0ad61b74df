"""The fields that a class keeps out of its dumps, with pydantic's `exclude` or `exclude_if`."""

import dataclasses
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic.fields import FieldInfo


def field_infos(cls: Any) -> Mapping[str, FieldInfo]:
    """What pydantic knows of a model's or a dataclass's fields. A plain one may use `Field` too."""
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


def marked_fields(cls: Any) -> dict[str, FieldInfo]:
    """The fields that a dump leaves out, always or for some values."""
    return {
        name: info for name, info in field_infos(cls).items() if info.exclude or info.exclude_if
    }


def is_excluded(info: FieldInfo, value: Any) -> bool:
    return bool(info.exclude or (info.exclude_if and info.exclude_if(value)))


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
    """A field's annotation, which `from __future__ import annotations` leaves as text."""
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
