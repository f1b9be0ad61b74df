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
_MOST_ITEMS = SAFE_WEIGHT // ITEM_WEIGHT
_DEEPEST = 5 * MAX_DEPTH
_MANY = 32
_PLAIN = {type(None), bool, int, float, str, bytes, list, dict}
_BUFFERS = {bytearray, memoryview}


class NotNativeError(UnstorableError):
    """ormsgpack cannot pack this exactly."""


def too_large(what: str) -> LimitError:
    return LimitError(f"The {what} takes too many bytes; the limit is {MAX_VALUE_BYTES:,}.")


def weigh(pending: list[Any], *, only_plain: bool = False) -> int | None:
    """The weight of these items and of the lists and dicts in them.

    It is None if there are too many to count, or if `only_plain` and one would need the hook.
    A bytearray or a memoryview is refused, since ormsgpack would write it as bytes.
    """
    weight = 0
    for item in pending:
        kind = type(item)
        if kind is str:
            weight += len(item)
        elif item is None:
            continue
        elif kind is dict or kind is list:
            if not item:
                continue
            if len(item) >= _MANY or len(pending) >= _MANY * _MANY:
                more = weigh_many([item], only_plain=only_plain)
                if more is None or (weight := weight + more) > SAFE_WEIGHT:
                    return None
            elif kind is list:
                pending += item
            else:
                for key in item:
                    weight += len(key) if type(key) is str else 0
                pending += item.values()
        elif kind is bytes:
            weight += len(item)
        elif kind not in _PLAIN:
            if only_plain:
                return None
            if kind in _BUFFERS:
                raise NotNativeError
    return weight + ITEM_WEIGHT * len(pending)


def weigh_many(level: list[Any], *, only_plain: bool = False) -> int | None:
    """As `weigh`, with a few native calls for each level of nesting and none for each item."""
    weight = 0
    for _ in range(_DEEPEST):
        weight += ITEM_WEIGHT * len(level)
        kinds = set(map(type, level))
        if not kinds <= _PLAIN:
            if only_plain:
                return None
            if kinds & _BUFFERS:
                raise NotNativeError
            level = [item for item in level if type(item) in _PLAIN]
        level = list(filter(None, level))
        length = sum(map(length_hint, level))
        weight += length
        if weight > SAFE_WEIGHT:
            return None
        if (
            length > 8 * _MOST_ITEMS
            and length - sum(map(len, _only(str, level) + _only(bytes, level))) > _MOST_ITEMS
        ):
            return None
        # The items of the lists and the values of the dicts.
        if not (inner := get_referents(*level)):
            return weight
        if dict in kinds:
            keys = chain.from_iterable(level if len(kinds) == 1 else _only(dict, level))
            weight += sum(map(length_hint, keys))
        level = inner
    return None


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
