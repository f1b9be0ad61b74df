"""What differs between two states."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import InvalidOperation
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple


class Change(NamedTuple):
    kind: Literal["added", "removed", "changed"]
    path: str
    before: Any = None
    after: Any = None


def changes(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    if type(before) is not type(after):
        yield Change("changed", path or "state", before, after)
    elif isinstance(before, dict):
        for key, value in before.items():
            if key in after:
                yield from changes(value, after[key], _child(path, key))
            else:
                yield Change("removed", _child(path, key), before=value)
        for key, value in after.items():
            if key not in before:
                yield Change("added", _child(path, key), after=value)
    elif isinstance(before, list | tuple | deque):
        yield from _in_sequence(list(before), list(after), path)
    elif _differ(before, after):
        yield Change("changed", path or "state", before, after)


def _differ(before: Any, after: Any) -> bool:
    # NaN does not equal itself, and a Decimal's signalling NaN raises if it is compared.
    with suppress(InvalidOperation):
        if before == after:
            return False
    return repr(before) != repr(after)


def _in_sequence(before: Sequence[Any], after: Sequence[Any], path: str) -> Iterator[Change]:
    """Align the items first, so that removing one does not show all later ones as changed."""
    # Compare them as text, because items may be unhashable, and because 1 == True.
    old, new = list(map(repr, before)), list(map(repr, after))
    same = next((n for n, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), -1)
    same = min(len(old), len(new)) if same < 0 else same
    for tag, *bounds in SequenceMatcher(None, old[same:], new[same:]).get_opcodes():
        if tag == "equal":
            continue
        start, stop, new_start, new_stop = (same + bound for bound in bounds)
        pairs = min(stop - start, new_stop - new_start)
        for n in range(pairs):
            yield from changes(before[start + n], after[new_start + n], f"{path}[{new_start + n}]")
        for n in range(start + pairs, stop):
            yield Change("removed", f"{path}[{n}]", before=before[n])
        for n in range(new_start + pairs, new_stop):
            yield Change("added", f"{path}[{n}]", after=after[n])


def _child(path: str, key: Any) -> str:
    if isinstance(key, str) and key.isidentifier():
        return f"{path}.{key}" if path else key
    return f"{path}[{json.dumps(key, ensure_ascii=False) if isinstance(key, str) else repr(key)}]"
