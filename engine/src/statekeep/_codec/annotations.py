"""Whether values have the types that a class's annotations name.

The check converts nothing and calls no validator. An annotation that it cannot judge takes any
value, and so does a constraint such as a length, since only a change of type is looked for.
"""

import typing
from collections import abc, deque
from collections.abc import Iterator
from datetime import date, datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as schemas

_ANY: Any = schemas.any_schema()
_DEEPEST = 8
_COLLECTIONS = (set, frozenset, deque, abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet)
# As for a type checker, an int passes for a float.
_NUMBERS: dict[Any, tuple[type, ...]] = {float: (float, int), complex: (complex, float, int)}
# pydantic's annotations that are classes, though their values are not instances of them.
_MARKERS = {
    **dict.fromkeys(["AwareDatetime", "NaiveDatetime", "PastDatetime", "FutureDatetime"], datetime),
    **dict.fromkeys(["PastDate", "FutureDate"], date),
    **dict.fromkeys(["Json", "ImportString", "IPvAnyAddress", "IPvAnyInterface"], object),
    "IPvAnyNetwork": object,
    "EmailStr": str,
}


class FieldTypes:
    """The annotations of a class. `fit(fields)` says whether a dict of fields matches them."""

    def __init__(self, annotations: dict[str, Any]) -> None:
        fields = {name: _schema(annotation, 0) for name, annotation in annotations.items()}
        # The same in every process, for as long as the types are.
        self.signature = repr(fields)
        checked = {
            name: schemas.typed_dict_field(schema, required=False)
            for name, schema in fields.items()
            if schema is not _ANY
        }
        self._validator = SchemaValidator(schemas.typed_dict_schema(checked))
        self.fit = self._validator.isinstance_python

    def mistyped(self, fields: dict[str, Any]) -> list[str]:
        try:
            self._validator.validate_python(fields)
        except ValidationError as error:
            return list({str(problem["loc"][0]): None for problem in error.errors()})
        return []


def annotation_parts(annotation: Any, depth: int = 0) -> Iterator[Any]:
    """Yield an annotation, and every type and piece of metadata within it."""
    annotation = _unaliased(annotation)
    yield annotation
    if depth < _DEEPEST:
        for argument in get_args(annotation):
            yield from annotation_parts(argument, depth + 1)


def _unaliased(annotation: Any) -> Any:
    if isinstance(annotation, typing.NewType):
        return _unaliased(annotation.__supertype__)
    if type(annotation).__name__ == "TypeAliasType":
        try:
            return annotation.__value__
        except NameError:
            return Any
    return annotation


def _schema(annotation: Any, depth: int) -> Any:
    annotation = NoneType if annotation is None else _unaliased(annotation)
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if depth > _DEEPEST:
        return _ANY
    if origin is Literal:
        return _instance_of(*dict.fromkeys(map(type, arguments)))
    if origin is Annotated:
        return _schema(arguments[0], depth + 1)
    inner = [_schema(argument, depth + 1) for argument in arguments]
    if origin is Union or origin is UnionType:
        return _either(inner)
    if not isinstance(origin, type):
        return _ANY
    outer = _class_schema(origin)
    if outer is _ANY or all(schema is _ANY for schema in inner):
        return outer
    if origin is list:
        return schemas.list_schema(inner[0], strict=True)
    if origin in _COLLECTIONS or (origin is tuple and arguments[-1] is ...):
        return schemas.chain_schema([outer, schemas.list_schema(inner[0])])
    if origin is tuple:
        return schemas.tuple_schema(inner, strict=True)
    if origin is dict and len(inner) == 2:
        return schemas.dict_schema(*inner, strict=True)
    if issubclass(origin, abc.Mapping) and origin.__module__.startswith("coll") and len(inner) == 2:
        return schemas.chain_schema([outer, schemas.dict_schema(*inner)])
    return outer


def _class_schema(cls: Any) -> Any:
    if cls.__module__.startswith("pydantic."):
        cls = _MARKERS.get(cls.__name__, cls)
    if cls in (Any, object, abc.Callable, abc.Iterable) or getattr(cls, "_is_protocol", False):
        return _ANY
    if issubclass(cls, dict) and hasattr(cls, "__total__"):
        return _instance_of(dict)
    # An instance of Model[T] may load as one of Model.
    cls = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
    return _instance_of(*_NUMBERS.get(cls, [cls]))


def _instance_of(*classes: type) -> Any:
    return schemas.is_instance_schema(classes[0] if len(classes) == 1 else classes, cls_repr="")


def _either(choices: list[Any]) -> Any:
    if any(choice is _ANY for choice in choices):
        return _ANY
    classes = [choice["cls"] for choice in choices if choice["type"] == "is-instance"]
    rest = [choice for choice in choices if choice["type"] != "is-instance"]
    merged = [_instance_of(*classes), *rest] if classes else rest
    return merged[0] if len(merged) == 1 else schemas.union_schema(merged, mode="left_to_right")
