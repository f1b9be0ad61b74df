"""Reading on past stored data that this program cannot read, as the frameworks' own stores do."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import statekeep

T = TypeVar("T")

log = logging.getLogger("statekeep")
# Each is about one piece of data. A storage that fails must still fail a listing.
UNREADABLE = (statekeep.EncodingError, statekeep.CorruptDataError, statekeep.NewerDataError)


def report(error: Exception) -> None:
    log.warning("Left out of a listing: %s", error)


@contextmanager
def skipping_unreadable(name: str) -> Iterator[None]:
    """Around one item of a listing."""
    try:
        yield
    except UNREADABLE as error:
        log.warning("A listing leaves out %r, which cannot be read. %s", name, error)


def each_readable(
    together: Callable[[], list[T]], names: Callable[[], list[str]], one: Callable[[str], T | None]
) -> list[T]:
    """`together()`, which takes fewer requests, or else each of its items that can be read."""
    try:
        return together()
    except UNREADABLE:
        found = []
        for name in names():
            with skipping_unreadable(name):
                if (item := one(name)) is not None:
                    found.append(item)
        return found


def or_plain(read: Callable[..., T], as_type: Any) -> T:
    """`read()`, or else with plain data for a class that is gone or no longer fits.

    This is for frameworks whose own store holds JSON, and so needs none of the program's classes.
    """
    try:
        return read()
    except statekeep.EncodingError as error:
        found = read(as_type=as_type)
        log.warning("Plain data takes the place of a class's instance. %s", error)
        return found
