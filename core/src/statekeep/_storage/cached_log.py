"""What the two kinds of log share: a cached view, and operations that retry on it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

from ormsgpack import Ext, packb, unpackb

from statekeep._codec import PLAIN
from statekeep._errors import (
    ConflictError,
    CorruptDataError,
    LimitError,
    NotFoundError,
    StaleError,
)
from statekeep._storage.fairness import Turns
from statekeep._storage.journal import Body, Journal

T = TypeVar("T")


class View:
    """A journal, and an index of as much of it as has been needed."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.lock = threading.Lock()
        self._epoch: object = None

    def run(self, operation: Callable[[Self], T], turns: Turns, *, writes: bool, tail: int) -> T:
        """Run `operation` against one moment of the log.

        A write may start from the cache, since its conditional append proves the cache
        right. Any other answer, a refusal included, counts only after a fresh look.
        """
        journal = self.journal
        from_cache = writes and journal.length > 0

        def attempt() -> tuple[T, bool]:
            nonlocal from_cache
            fresh, from_cache = not from_cache, False
            if fresh:
                journal.refresh(tail)
            if self._epoch is not journal.epoch:
                self._epoch = journal.epoch
                self.reset()
            before = journal.version
            try:
                result = operation(self)
                if fresh or journal.version != before:
                    return result, journal.version != before
            except (ConflictError, LimitError, NotFoundError):
                if fresh:
                    raise
            raise StaleError

        result, wrote = turns.take(journal.key, attempt)
        if wrote:
            turns.wrote(journal.key)
        return result

    def reset(self) -> None:
        """Drop the index, because the log is new to this view or was rewritten."""
        raise NotImplementedError

    def weight(self) -> int:
        """About how many bytes of memory this holds."""
        raise NotImplementedError

    def shed(self, limit: int) -> None:
        """Let go of what can be read again, aiming to hold no more than `limit` bytes."""
        self.journal.shed()

    def bodies(self) -> list[Body]:
        """The log as it should be copied."""
        return [body for _, body in self.journal.forward(0, self.journal.length)]

    def check(self, *, decode: bool = True) -> None:
        """Read every record, and raise `CorruptDataError` if any is wrong."""
        for _ in self.journal.forward(0, self.journal.length):
            pass
        for value in self.values():
            if decode:
                PLAIN.decode(value, None, True)

    def values(self) -> Iterator[bytes]:
        """Every encoded value in the log, for checking."""
        raise NotImplementedError


def pack_header(fields: list[Any]) -> bytes:
    try:
        return packb(fields)
    except TypeError:  # an id with a lone surrogate
        return PLAIN.encode(fields)


def parse_header(header: bytes, types: Sequence[Any]) -> list[Any]:
    try:
        fields = unpackb(header, ext_hook=_extension)
    except ValueError as error:
        raise CorruptDataError("a record's header is malformed") from error
    if type(fields) is list and len(fields) == len(types) and all(map(isinstance, fields, types)):
        return fields
    raise CorruptDataError("a record's header is malformed")


def _extension(code: int, data: bytes) -> Any:
    return PLAIN.decode(packb(Ext(code, data)), None, True)
