"""Which namespaces are valid, and which items or namespaces a search or a listing gives."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    SearchOp,
)

from statekeep import ConfigError

Test = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def check_labels(op: Op) -> None:
    """`batch` gets unchecked labels, and one with a period would name another namespace."""
    labels: list[object] = []
    if isinstance(op, GetOp | PutOp):
        labels += op.namespace
    elif isinstance(op, SearchOp):
        labels += op.namespace_prefix
    elif isinstance(op, ListNamespacesOp):
        labels += (label for condition in op.match_conditions or () for label in condition.path)
    for label in labels:
        if not isinstance(label, str) or not label or "." in label or "\0" in label:
            raise InvalidNamespaceError(
                f"Invalid namespace label {label!r}. A label is a string that is not empty "
                "and has no period or NUL."
            )


def compile_filter(wanted: Any) -> Test:
    """A test of values. Compiling first refuses a bad filter even if the store is empty."""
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


def _comparison(name: str, operand: Any) -> Test:
    if name in ("$eq", "$ne"):
        return lambda value: bool(value == operand) == (name == "$eq")
    if name not in _ORDERINGS:
        raise ConfigError(
            f"Unsupported operator: {name}. The filter takes $eq, $ne, {', '.join(_ORDERINGS)}."
        )

    def test(value: Any) -> bool:
        try:
            # The stock stores read "10" as a number when the other side is one.
            if isinstance(value, str) != isinstance(operand, str):
                return bool(_ORDERINGS[name](float(value), float(operand)))
            return bool(_ORDERINGS[name](value, operand))
        except (TypeError, ValueError):
            return False

    return test


def meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    if condition.match_type not in ("prefix", "suffix"):
        raise ConfigError(f"Unsupported match type: {condition.match_type}.")
    step = 1 if condition.match_type == "prefix" else -1
    pairs = zip(condition.path[::step], namespace[::step], strict=False)
    return len(namespace) >= len(condition.path) and all(a in ("*", b) for a, b in pairs)
