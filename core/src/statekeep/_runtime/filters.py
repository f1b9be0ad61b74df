"""The filters that `where=` takes, which are those of LangGraph's stores."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from statekeep._errors import ConfigError

_Test = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def compile_filter(wanted: Any) -> _Test:
    """A function that says whether a value matches the filter `wanted`.

    A dict matches a dict whose fields match, and a key may be a path such as "author.name".
    `$eq`, `$ne`, `$gt`, `$gte`, `$lt` and `$lte` compare. Anything else must be equal.

    Raises:
        ConfigError: The filter has an unknown operator.
    """
    if isinstance(wanted, Mapping):
        if any(str(key).startswith("$") for key in wanted):
            tests = [_comparison(name, operand) for name, operand in wanted.items()]
            return lambda value: all(test(value) for test in tests)
        fields = {key: compile_filter(part) for key, part in wanted.items()}
        return lambda value: (
            isinstance(value, dict) and all(test(_field(value, k)) for k, test in fields.items())
        )
    if isinstance(wanted, list | tuple):
        each = [compile_filter(part) for part in wanted]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(each)
            and all(map(operator.call, each, value))
        )
    return lambda value: bool(value == wanted)


def _field(value: Any, key: Any) -> Any:
    """A key as it stands, or else as a path such as "author.name"."""
    if key in value or not isinstance(key, str):
        return value.get(key)
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _comparison(name: str, operand: Any) -> _Test:
    if name in ("$eq", "$ne"):
        return lambda value: bool(value == operand) == (name == "$eq")
    if name not in _ORDERINGS:
        raise ConfigError(
            f"Unsupported operator: {name}. The filter takes $eq, $ne, {', '.join(_ORDERINGS)}."
        )

    def test(value: Any) -> bool:
        try:
            # LangGraph's stores read "10" as a number when the other side is one.
            if isinstance(value, str) != isinstance(operand, str):
                return bool(_ORDERINGS[name](float(value), float(operand)))
            return bool(_ORDERINGS[name](value, operand))
        except (TypeError, ValueError):
            return False

    return test
