"""Keys that a `TypedDict` excludes. Its values are plain dicts, so only annotations show them."""

from collections import deque
from collections.abc import Collection
from itertools import chain, repeat
from typing import Any, get_origin, get_type_hints

from pydantic.fields import FieldInfo

from statekeep._codec.annotations import annotation_parts


def excluded_keys(annotation: Any) -> set[str]:
    """Return the keys that any `TypedDict` within an annotation marks as excluded."""
    keys, pending, seen = set(), [annotation], set()
    for each in pending:
        for part in annotation_parts(each):
            cls = get_origin(part) or part
            if isinstance(cls, type) and hasattr(cls, "__required_keys__") and cls not in seen:
                seen.add(cls)
                hints = _hints(cls)
                pending += hints.values()
                keys |= {key for key, hint in hints.items() if _excludes(hint)}
    return keys


def without_keys(value: Any, dumped: Any, keys: Collection[str], removed: dict[str, Any]) -> Any:
    """Return `value` less those of `keys` that pydantic's dump of it lacks. `removed` gets them."""
    if type(value) is dict:
        kept = dumped if type(dumped) is dict else {}
        gone = {key: item for key, item in value.items() if key in keys and key not in kept}
        removed |= gone
        return {
            key: without_keys(item, kept.get(key), keys, removed)
            for key, item in value.items()
            if key not in gone
        }
    if type(value) not in (list, tuple, deque):
        return value
    others = chain(dumped if isinstance(dumped, list | tuple | deque) else (), repeat(None))
    items = [without_keys(item, next(others), keys, removed) for item in value]
    return deque(items, value.maxlen) if type(value) is deque else type(value)(items)


def _hints(cls: type) -> dict[str, Any]:
    try:
        return get_type_hints(cls, include_extras=True)
    except NameError:
        return cls.__annotations__


def _excludes(hint: Any) -> bool:
    parts = annotation_parts(hint)
    return any(isinstance(p, FieldInfo) and (p.exclude or p.exclude_if) for p in parts)
