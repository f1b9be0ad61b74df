"""Reading many logs in one round trip: whole, or only the headers of their records."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from statekeep._errors import CorruptDataError
from statekeep._storage.journal import Body, Journal
from statekeep._storage.namespace import Namespace
from statekeep_core import LogExcerpt, LogSlice

T = TypeVar("T")

# So a batch holds at most 32 MB. A larger log is worth a round trip of its own.
_PAGE = 128
_LOG_BYTES = 250_000


class NotInHeadersError(Exception):
    """An operation needs more than the headers that were read, or wants to write."""


def pages(items: Iterable[T]) -> Iterator[list[T]]:
    pending = iter(items)
    while page := list(islice(pending, _PAGE)):
        yield page


def excerpts(
    namespace: Namespace, space: str, names: Sequence[str], start: int, width: int | None
) -> dict[str, LogExcerpt]:
    """Read a page of logs, by name. The caller must read any that are left out one by one."""
    keys = {namespace.key(space, name): name for name in names}
    try:
        found = namespace.engine.logs.read_many(list(keys), start, _LOG_BYTES, width)
    except CorruptDataError:
        return {}
    return {keys[key]: excerpt for key, excerpt in found.items()}


def slices(
    namespace: Namespace, space: str, names: Iterable[str], start: int = 0
) -> Iterator[tuple[str, LogSlice | None]]:
    """Each name with its log's records from `start` on, or None, for `CachedLog.read_from`."""
    for page in pages(names):
        batch = excerpts(namespace, space, page, start, None)
        for name in page:
            if log := batch.pop(name, None):
                yield name, LogSlice([part.data for part in log.records], log.length, log.version)
            else:
                yield name, None


class HeaderJournal(Journal):
    """The last records of a log, without their payloads.

    A record that was cut short cannot be verified by its checksum. So use this only to count,
    and to learn that there is nothing to do.
    """

    def __init__(self, key: str, found: LogExcerpt) -> None:
        super().__init__(key)
        first, last = found.length - len(found.records), found.length - 1
        self._excerpts = dict(enumerate(found.records, first))
        self._check_chain(first, [record.data for record in found.records])
        self.version, self.length = found.version, found.length
        self.size = self.offset(last) + found.records[-1].size

    def body(self, position: int) -> Body:
        header, payload = super().body(position)
        data, size, _ = self._excerpts[position]
        if len(data) < size and not payload:
            raise NotInHeadersError
        return Body(header, b"")

    def _content(self, position: int) -> memoryview:
        if position not in self._excerpts:
            raise NotInHeadersError
        data, size, _ = self._excerpts[position]
        return self._check(data, position) if len(data) >= size else memoryview(data)[8:]
