"""Size checks that run before a value is packed.

ormsgpack has no limit, and aborts the process when memory runs out. A small value can be vast
once packed, since each reference to an object is written out in full. So every value
gets a quick `estimate`, and one that looks large gets the slow and careful `measure`.
"""

from collections.abc import Callable, Iterable, Iterator
from gc import get_referents
from itertools import chain
from operator import length_hint
from typing import Any

from statekeep._codec.standard import UnstorableError
from statekeep._errors import LimitError
from statekeep._limits import MAX_DEPTH, MAX_VALUE_BYTES

# An estimate stands for both memory and time: a character counts as 1, and an item as this much.
ITEM_COST = 32
# A value with an estimate above this is measured before it is packed.
SAFE_ESTIMATE = 32_000_000
UNCOUNTED = 2**62
_MOST_ITEMS = SAFE_ESTIMATE // ITEM_COST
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


def estimate(pending: list[Any]) -> tuple[int, bool]:
    """Estimate the size of these items, and say whether MessagePack has a type for all of them.

    It looks inside lists and dicts, and appends their items to `pending`.
    The size is `UNCOUNTED` if there are too many to count. A bytearray or a memoryview is
    refused, since ormsgpack would write it as bytes.
    """
    size, is_plain = 0, True
    many: list[Any] = []
    for item in pending:
        cls = type(item)
        if cls is str:
            size += len(item)
        elif cls is dict or cls is list:
            if not item:
                continue
            if len(item) >= _MANY or len(pending) >= _MANY * _MANY:
                many.append(item)
            elif cls is list:
                pending += item
            else:
                for key in item:
                    size += len(key) if type(key) is str else 0
                pending += item.values()
        elif cls is bytes:
            size += len(item)
        elif cls not in _PLAIN:
            if cls in _BUFFERS:
                raise NotNativeError
            is_plain = False
    if many:
        more, are_plain = estimate_many(many)
        size, is_plain = size + more, is_plain and are_plain
    return size + ITEM_COST * len(pending), is_plain


def estimate_many(level: list[Any]) -> tuple[int, bool]:
    """Do as `estimate` does, with a few native calls for each level and none for each item."""
    size, is_plain = 0, True
    for _ in range(_DEEPEST):
        size += ITEM_COST * len(level)
        types = set(map(type, level))
        if not types <= _PLAIN:
            if types & _BUFFERS:
                raise NotNativeError
            level, is_plain = [item for item in level if type(item) in _PLAIN], False
        if types.isdisjoint(_SIZED):
            return size, is_plain
        if len(types) > 1:
            level = list(filter(None, level))
        length = sum(map(length_hint if types & _NUMBERS else len, level))
        size += length
        if size > SAFE_ESTIMATE or (
            length > 8 * _MOST_ITEMS
            and length - sum(map(len, _only(str, level) + _only(bytes, level))) > _MOST_ITEMS
        ):
            break
        # The items of the lists and the values of the dicts.
        if types.isdisjoint(_CONTAINERS) or not (inner := get_referents(*level)):
            return size, is_plain
        if dict in types:
            size += _estimate_keys(level if len(types) == 1 else _only(dict, level), len(inner))
        level = inner
    return UNCOUNTED, False


def _estimate_keys(dicts: list[dict[Any, Any]], most: int) -> int:
    """Return an upper bound for the size of the keys, of which there are at most `most`."""
    if len(dicts) >= _MANY:
        # Many dicts tend to share a few short keys.
        longest = max(map(length_hint, set().union(*dicts)), default=0)
        if longest <= ITEM_COST:
            return longest * most
    return sum(map(length_hint, chain.from_iterable(dicts)))


def _only(cls: type, items: Iterable[Any]) -> list[Any]:
    return [item for item in items if type(item) is cls]


def measure(value: Any, what: str, parts_of: Callable[[Any], Iterable[Any]]) -> bool:
    """Raise `LimitError` if `value` is sure to pass the limit. It visits each object only once.

    Return whether the value is free of cycles and buffers, and so needs no more estimates.
    """
    total, is_safe = 0, True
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
                    is_safe &= type(item) not in _BUFFERS
                    seen[id(item)] = item, None
                    stack.append((item, total, iter(_parts(item, parts_of))))
                    total += 1
                    break
                size = seen[id(item)][1]
                is_safe &= size is not None
            total += size or 0
        else:
            seen[id(owner)] = owner, total - start
            stack.pop()
        if total > MAX_VALUE_BYTES:
            raise too_large(what)
        if len(stack) > _DEEPEST:
            raise RecursionError
    return is_safe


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
