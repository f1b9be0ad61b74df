"""A type such as `list[Order] | None` as plain data: the answer that a paused workflow expects."""

import operator
import sys
from functools import reduce
from types import GenericAlias, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

_CONSTANTS = {"None": NoneType, "...": Ellipsis}


def describe(annotation: Any) -> list[Any]:
    for name, constant in _CONSTANTS.items():
        if annotation is constant:
            return [name]
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return ["Literal", *arguments]
    if origin in (Union, UnionType):
        return ["Union", *map(describe, arguments)]
    cls = origin or annotation
    if not isinstance(cls, type) or imported(name := f"{cls.__module__}:{cls.__qualname__}") != cls:
        raise TypeError(f"{annotation!r} is not a class that another process can find by name")
    return [name, *map(describe, arguments)]


def resolve(description: list[Any]) -> Any:
    name, *arguments = description
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if name == "Literal":
        return Literal[tuple(arguments)]
    members = tuple(map(resolve, arguments))
    if name == "Union":
        return reduce(operator.or_, members)
    if (cls := imported(name)) is None:
        raise LookupError(f"this program has no class {name}. Import its module")
    return GenericAlias(cls, members) if members else cls


def imported(name: str) -> type | None:
    """Stored data must cause no import, so this looks only at what is there."""
    module, _, path = name.partition(":")
    found = reduce(
        lambda holder, part: getattr(holder, "__dict__", {}).get(part),
        path.split("."),
        sys.modules.get(module),
    )
    return found if isinstance(found, type) else None
