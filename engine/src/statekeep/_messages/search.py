"""Filtering and paging a listing."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

from statekeep._messages.readers import readers

T = TypeVar("T")


def matcher(query: str) -> Callable[[Any], bool]:
    return readers.matcher(query)


def page(items: Iterable[T], offset: int, limit: int | None) -> list[T]:
    return list(islice(items, offset, None if limit is None else offset + limit))
