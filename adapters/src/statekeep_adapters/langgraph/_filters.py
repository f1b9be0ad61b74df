"""Which namespaces are valid, and which items or namespaces a search or a listing gives."""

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


def meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    if condition.match_type not in ("prefix", "suffix"):
        raise ConfigError(f"Unsupported match type: {condition.match_type}.")
    step = 1 if condition.match_type == "prefix" else -1
    pairs = zip(condition.path[::step], namespace[::step], strict=False)
    return len(namespace) >= len(condition.path) and all(a in ("*", b) for a, b in pairs)
