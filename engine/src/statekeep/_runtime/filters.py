"""The filters that `where=` takes, which are those of LangGraph's stores."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from statekeep._errors import ConfigError, LimitError
from statekeep._limits import MAX_DEPTH

_Test = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
# Raised by values that have no order or no plain answer, such as a Decimal NaN or an array.
_INCOMPARABLE = TypeError, ValueError, ArithmeticError


def compile_filter(wanted: Any) -> _Test:
    """A function that says whether a value matches the filter `wanted`.

    A dict matches a dict whose fields match, and a key may be a path such as "author.name".
    `$eq`, `$ne`, `$gt`, `$gte`, `$lt` and `$lte` compare. Anything else must be equal.
    Values that cannot be compared, such as NaN, are neither equal nor in any order.

    Raises:
        ConfigError: The filter has an unknown operator.
        LimitError: The filter is nested deeper than 200 levels.
    """
    _check_depth(wanted)
    return _compiled(wanted)


def _check_depth(wanted: Any) -> None:
    level = [wanted]
    for _ in range(MAX_DEPTH + 1):
        holders = {id(item): item for item in level if isinstance(item, Mapping | list | tuple)}
        if not holders:
            return
        level = [
            part
            for item in holders.values()
            for part in (item.values() if isinstance(item, Mapping) else item)
        ]
    raise LimitError(f"The filter is nested deeper than {MAX_DEPTH} levels.")


def _compiled(wanted: Any) -> _Test:
    if isinstance(wanted, Mapping):
        if any(str(key).startswith("$") for key in wanted):
            tests = [_comparison(name, operand) for name, operand in wanted.items()]
            return lambda value: all(test(value) for test in tests)
        fields = {key: _compiled(part) for key, part in wanted.items()}
        return lambda value: (
            isinstance(value, dict) and all(test(_field(value, k)) for k, test in fields.items())
        )
    if isinstance(wanted, list | tuple):
        each = [_compiled(part) for part in wanted]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(each)
            and all(map(operator.call, each, value))
        )
    return lambda value: _is_equal(value, wanted)


def _is_equal(value: Any, wanted: Any) -> bool:
    try:
        return bool(value == wanted)
    except _INCOMPARABLE:
        return False


def _field(value: Any, key: Any) -> Any:
    """A key as it stands, or else as a path such as "author.name"."""
    if key in value or not isinstance(key, str):
        return value.get(key)
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _comparison(name: str, operand: Any) -> _Test:
    if name in ("$eq", "$ne"):
        return lambda value: _is_equal(value, operand) == (name == "$eq")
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
        except _INCOMPARABLE:
            return False

    return test
