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


def changes(before: Any, after: Any, path: str = "", split_above: str = "") -> Iterator[Change]:
    """A dict that was added on the way to the path `split_above` is given field by field."""
    if type(before) is not type(after):
        yield Change("changed", path or "state", before, after)
    elif isinstance(before, dict):
        for key, value in before.items():
            if key in after:
                yield from changes(value, after[key], _child(path, key), split_above)
            else:
                yield Change("removed", _child(path, key), before=value)
        for key, value in after.items():
            if key in before:
                continue
            child = _child(path, key)
            if isinstance(value, dict) and split_above.startswith((f"{child}.", f"{child}[")):
                yield from changes({}, dict(value), child, split_above)
            else:
                yield Change("added", child, after=value)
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
    for start, stop, new_start, new_stop in _edits(list(map(repr, before)), list(map(repr, after))):
        pairs = min(stop - start, new_stop - new_start)
        for n in range(pairs):
            yield from changes(before[start + n], after[new_start + n], f"{path}[{new_start + n}]")
        for n in range(start + pairs, stop):
            yield Change("removed", f"{path}[{n}]", before=before[n])
        for n in range(new_start + pairs, new_stop):
            yield Change("added", f"{path}[{n}]", after=after[n])


def _edits(old: list[str], new: list[str]) -> list[tuple[int, ...]]:
    """Ranges of `old` that became ranges of `new`. The items are text, since 1 == True.

    Items are aligned, so that removing one does not show all later ones as changed. They are
    compared in place instead if that takes no more edits, as when one of several equal ones is set.
    """
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[~n] != new[~n]), shorter - head)
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    aligned = [
        tuple(head + bound for bound in bounds)
        for tag, *bounds in matcher.get_opcodes()
        if tag != "equal"
    ]
    in_place: list[tuple[int, ...]] = [
        (n, n + 1, n, n + 1) for n in range(head, shorter) if old[n] != new[n]
    ]
    in_place += [(shorter, len(old), shorter, len(new))] if len(old) != len(new) else []
    return min(
        in_place, aligned, key=lambda edits: sum(max(e[1] - e[0], e[3] - e[2]) for e in edits)
    )


def _child(path: str, key: Any) -> str:
    if isinstance(key, str) and key.isidentifier():
        return f"{path}.{key}" if path else key
    return f"{path}[{json.dumps(key, ensure_ascii=False) if isinstance(key, str) else repr(key)}]"
