"""Search and paging, the same for messages and for threads."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

from statekeep._limits import utf8

T = TypeVar("T")


def matcher(search: str) -> Callable[[Any], bool]:
    """A test for `search` within any string value of some plain data, ignoring case."""
    utf8(search, "search")
    wanted = search.casefold()

    def matches(value: Any) -> bool:
        pending = [value]
        for item in pending:
            if isinstance(item, str):
                if wanted in item.casefold():
                    return True
            elif isinstance(item, dict):
                pending += item.values()
            elif isinstance(item, list | tuple | set | frozenset | deque):
                pending += item
        return False

    return matches


def page(items: Iterable[T], offset: int, limit: int | None) -> list[T]:
    return list(islice(items, offset, None if limit is None else offset + limit))
