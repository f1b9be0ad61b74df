"""Looking into plain data that may not have the shape that is expected."""

from typing import Any


def has_fields(value: Any, *names: str) -> bool:
    return isinstance(value, dict) and value.keys() >= {*names}


def as_dict(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else []
