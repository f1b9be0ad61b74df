"""Finding that a value is too large before it is packed.

ormsgpack has no limit, and aborts the process when memory runs out. A small value can be vast
once packed, since each reference to an object is written out in full.
"""

from collections.abc import Callable, Iterable, Iterator
from gc import get_referents
from itertools import chain
from operator import length_hint
from typing import Any

from statekeep._codec.standard import UnstorableError
from statekeep._errors import LimitError
from statekeep._limits import MAX_DEPTH, MAX_VALUE_BYTES

# Weight stands for both memory and time: a character weighs 1, and an item this much.
ITEM_WEIGHT = 32
# Up to this weight, packing is safe and quick. A heavier value is measured first.
SAFE_WEIGHT = 32_000_000
UNCOUNTED = 2**62
_MOST_ITEMS = SAFE_WEIGHT // ITEM_WEIGHT
_DEEPEST = 5 * MAX_DEPTH
_MANY = 32
_NUMBERS, _CONTAINERS = {bool, int, float}, {list, dict}
_SIZED = {str, bytes, *_CONTAINERS}
_PLAIN = {type(None), *_NUMBERS, *_SIZED}
_BUFFERS = {bytearray, memoryview}


class NotNativeError(UnstorableError):
    """ormsgpack cannot pack this exactly."""


def too_large(what: str) -> LimitError:
    return LimitError(f"The {what} takes too many bytes; the limit is {MAX_VALUE_BYTES:,}.")


def weigh(pending: list[Any]) -> tuple[int, bool]:
    """The weight of these items and of the lists and dicts in them, and whether all are plain.

    The weight is `UNCOUNTED` if there are too many to count. A bytearray or a memoryview is
    refused, since ormsgpack would write it as bytes.
    """
    weight, is_plain = 0, True
    many: list[Any] = []
    for item in pending:
        kind = type(item)
        if kind is str:
            weight += len(item)
        elif kind is dict or kind is list:
            if not item:
                continue
            if len(item) >= _MANY or len(pending) >= _MANY * _MANY:
                many.append(item)
            elif kind is list:
                pending += item
            else:
                for key in item:
                    weight += len(key) if type(key) is str else 0
                pending += item.values()
        elif kind is bytes:
            weight += len(item)
        elif kind not in _PLAIN:
            if kind in _BUFFERS:
                raise NotNativeError
            is_plain = False
    if many:
        more, are_plain = weigh_many(many)
        weight, is_plain = weight + more, is_plain and are_plain
    return weight + ITEM_WEIGHT * len(pending), is_plain


def weigh_many(level: list[Any]) -> tuple[int, bool]:
    """As `weigh`, with a few native calls for each level of nesting and none for each item."""
    weight, is_plain = 0, True
    for _ in range(_DEEPEST):
        weight += ITEM_WEIGHT * len(level)
        kinds = set(map(type, level))
        if not kinds <= _PLAIN:
            if kinds & _BUFFERS:
                raise NotNativeError
            level, is_plain = [item for item in level if type(item) in _PLAIN], False
        if kinds.isdisjoint(_SIZED):
            return weight, is_plain
        if len(kinds) > 1:
            level = list(filter(None, level))
        length = sum(map(length_hint if kinds & _NUMBERS else len, level))
        weight += length
        if weight > SAFE_WEIGHT or (
            length > 8 * _MOST_ITEMS
            and length - sum(map(len, _only(str, level) + _only(bytes, level))) > _MOST_ITEMS
        ):
            break
        # The items of the lists and the values of the dicts.
        if kinds.isdisjoint(_CONTAINERS) or not (inner := get_referents(*level)):
            return weight, is_plain
        if dict in kinds:
            weight += _weigh_keys(level if len(kinds) == 1 else _only(dict, level), len(inner))
        level = inner
    return UNCOUNTED, False


def _weigh_keys(dicts: list[dict[Any, Any]], most: int) -> int:
    """The weight of at most so many keys, or more. Many dicts tend to have the same few."""
    if len(dicts) >= _MANY:
        longest = max(map(length_hint, set().union(*dicts)), default=0)
        if longest <= ITEM_WEIGHT:
            return longest * most
    return sum(map(length_hint, chain.from_iterable(dicts)))


def _only(kind: type, items: Iterable[Any]) -> list[Any]:
    return [item for item in items if type(item) is kind]


def measure(value: Any, what: str, parts_of: Callable[[Any], Iterable[Any]]) -> bool:
    """Raise `LimitError` if `value` is sure to pass the limit. It visits each object only once.

    Return whether the value is free of cycles and buffers, and so needs no more weighing.
    """
    total, is_clear = 0, True
    # The objects are kept beside their sizes, so that no id is used again.
    seen: dict[int, tuple[Any, int | None]] = {}
    stack: list[tuple[Any, int, Iterator[Any]]] = [(None, 0, iter([value]))]
    while stack:
        owner, start, items = stack[-1]
        for item in items:
            if total > MAX_VALUE_BYTES:
                break
            if (size := _scalar_size(item)) is None:
                if id(item) not in seen:
                    is_clear &= type(item) not in _BUFFERS
                    seen[id(item)] = item, None
                    stack.append((item, total, iter(_parts(item, parts_of))))
                    total += 1
                    break
                size = seen[id(item)][1]
                is_clear &= size is not None
            total += size or 0
        else:
            seen[id(owner)] = owner, total - start
            stack.pop()
        if total > MAX_VALUE_BYTES:
            raise too_large(what)
        if len(stack) > _DEEPEST:
            raise RecursionError
    return is_clear


def _parts(item: Any, parts_of: Callable[[Any], Iterable[Any]]) -> Iterable[Any]:
    if type(item) is dict:
        return chain(item, item.values())
    return item if type(item) is list else parts_of(item)


def _scalar_size(item: Any) -> int | None:
    if type(item) is str:
        return 1 + len(item if item.isascii() else item.encode("utf-8", "surrogatepass"))
    if type(item) is bytes:
        return 2 + len(item)
    if type(item) is int:
        return 1 + item.bit_length() // 8
    if type(item) is float:
        return 9
    return 1 if item is None or type(item) is bool else None
