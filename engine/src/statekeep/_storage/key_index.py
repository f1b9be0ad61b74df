"""Finding the newest record with a key, or learning that there is none, without reading the log.

The log is cut into spans of 32 records, and into spans of 4 of those, and so on. The records just
after a span carry its index in their headers, as pages that map a key's hash to a position.
Where each page lies follows from positions alone, and a page is made from the four below it, so
neither a reader nor a writer needs more than a few records.
"""

import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, starmap
from typing import NamedTuple

from xxhash import xxh32_intdigest

from statekeep._errors import CorruptDataError, NewerDataError
from statekeep._storage.cached_log import CachedLog
from statekeep._storage.catalog import Times
from statekeep._storage.headers import optional_fields, with_optional_fields
from statekeep._storage.journal import Body, Journal

_FIELD = "index"
_ENTRY = struct.Struct("<II")
_BLOCK, _FANOUT = 32, 4
# By level: the records in a span, its pages, and how far past its end the first page lies.
_SIZES: list[int] = [_BLOCK * _FANOUT**level for level in range(13)]
_PAGES = [max(1, size // 128) for size in _SIZES]
_OFFSETS = [0, *accumulate(_PAGES)]
# A writer that had to read more records than this, for want of pages, rewrites the log with them.
_MOST_UNINDEXED = 256
_LARGEST_REWRITE = 50_000_000

#: From a record's header to the hash of its key, or None if it has no key.
HashOf = Callable[[bytes], int | None]
_Page = dict[int, int]


def key_hash(key: str | bytes, seed: int = 0) -> int:
    data = key.encode("utf-8", "surrogatepass") if isinstance(key, str) else key
    return xxh32_intdigest(data, seed)


class _Span(NamedTuple):
    level: int
    stop: int

    @property
    def start(self) -> int:
        return self.stop - _SIZES[self.level]

    def carrier(self, hashed: int) -> int:
        """The position of the record with the page for this hash."""
        return self.stop + _OFFSETS[self.level] + hashed % _PAGES[self.level]

    def entries_in(self, body: Body) -> Iterator[tuple[int, int]] | None:
        pages = optional_fields(body.header).get(_FIELD)
        data = pages.get(str(self.level)) if type(pages) is dict else None
        if type(data) is not bytes or len(data) % _ENTRY.size:
            return None
        return _ENTRY.iter_unpack(data)


# By a record's position: each span that has a page in it, and the page's number.
_Carriers = dict[int, list[tuple[_Span, int]]]


class KeyIndex:
    """Reads the pages of one log."""

    def __init__(self, journal: Journal, hash_of: HashOf) -> None:
        self._journal = journal
        self._hash_of = hash_of
        self.unindexed = 0
        self.free_memory()

    def free_memory(self) -> None:
        self._recent: dict[int, int | None] = {}
        # By level and carrier.
        self._pages: dict[tuple[int, int], _Page] = {}
        self._reads: Counter[_Span] = Counter()
        self.weight = 0

    def newest(self, hashed: int, after: int = -1) -> int | None:
        """The position of the newest record whose key has this hash, if that is past `after`."""
        journal = self._journal
        stop = max(0, journal.length - 1) // _BLOCK * _BLOCK
        if len(self._recent) > 2 * _BLOCK:
            self._recent = {}
        for position in range(journal.length - 1, max(stop - 1, after), -1):
            if position not in self._recent:
                if not journal.has(position):
                    journal.fetch(stop, position + 1)
                self._recent[position] = self._hash_of(journal.body(position).header)
            if self._recent[position] == hashed:
                return position
        while stop > after + 1:
            level = 0
            while not stop % _SIZES[level + 1] and stop + _OFFSETS[level + 2] <= journal.length:
                level += 1
            span = _Span(level, stop)
            if (found := self._page(span, hashed).get(hashed)) is not None:
                return found if found > after else None
            stop = span.start
        return None

    def _page(self, span: _Span, hashed: int) -> _Page:
        journal, level, at = self._journal, span.level, span.carrier(hashed)
        if (page := self._pages.get((level, at))) is not None:
            return page
        carriers = range(span.carrier(0), span.carrier(-1) + 1)
        self._reads[span] += 1
        if self._reads[span] > max(2, len(carriers) // 4):
            journal.fetch(carriers.start, carriers.stop)
        if (entries := span.entries_in(journal.body(at))) is not None:
            self._pages[level, at] = page = dict(entries)
        else:
            page = _page_of(span.start, journal.headers(span.start, span.stop), self._hash_of)
            self._pages.update({(level, carrier): page for carrier in carriers})
            self.unindexed += _SIZES[level]
        self.weight += 400 + 120 * len(page)
        return page


class _Indexer:
    """Puts pages into records that are about to be stored, from position `first` on."""

    def __init__(self, journal: Journal, hash_of: HashOf, first: int, bodies: Sequence[Body]):
        self._journal = journal
        self._hash_of = hash_of
        self._first = first
        self._bodies = list(bodies)

    def index(self, carriers: _Carriers) -> list[Body]:
        for position, carried in sorted(carriers.items()):
            pages = {}
            for span, number in carried:
                # Trouble in an old record must not stop a write. Readers do without the page.
                with suppress(CorruptDataError, NewerDataError):
                    if (page := self._page(span, number)) is not None:
                        pages[str(span.level)] = b"".join(starmap(_ENTRY.pack, page.items()))
            if pages:
                self._bodies[position - self._first] = _with_pages(self._body(position), pages)
        return self._bodies

    def _page(self, span: _Span, number: int) -> _Page | None:
        if not span.level:
            stored = range(span.start, min(span.stop, self._first))
            headers = self._journal.headers(stored.start, stored.stop)
            new = range(span.start + len(stored), span.stop)
            headers += [self._body(at).header for at in new]
            return _page_of(span.start, headers, self._hash_of)
        page: _Page = {}
        count, size = _PAGES[span.level], _SIZES[span.level - 1]
        for stop in range(span.start + size, span.stop + 1, size):
            part = _Span(span.level - 1, stop)
            if (entries := part.entries_in(self._body(part.carrier(number)))) is None:
                return None
            page.update([each for each in entries if each[0] % count == number])
        return page

    def _body(self, at: int) -> Body:
        return self._journal.body(at) if at < self._first else self._bodies[at - self._first]


class IndexedLog(CachedLog):
    """A log that keeps a key index."""

    @staticmethod
    def hash_of(header: bytes) -> int | None:
        raise NotImplementedError

    @property
    def wants_rewrite(self) -> bool:
        """Whether a search met so many records without pages that they should get some."""
        return self.keys.unindexed > _MOST_UNINDEXED and self.journal.size <= _LARGEST_REWRITE

    def reset(self) -> None:
        self.keys = KeyIndex(self.journal, self.hash_of)

    def free_memory(self, limit: int) -> None:
        super().free_memory(limit)
        self.keys.free_memory()

    def _as_appended(self, bodies: Sequence[Body]) -> Sequence[Body]:
        return self._indexed_from(self.journal.length, bodies)

    def rewrite(self, bodies: Sequence[Body], times: Times | None = None) -> None:
        super().rewrite(self._indexed_from(0, _without_pages(bodies)), times)

    def bodies(self) -> list[Body]:
        """Without pages, so that a copy equals its source whichever has them."""
        return _without_pages(super().bodies())

    def _indexed_from(self, first: int, bodies: Sequence[Body]) -> Sequence[Body]:
        carriers = _carriers(first, first + len(bodies))
        if not carriers or self._home is None:
            return bodies
        return _Indexer(self.journal, self.hash_of, first, bodies).index(carriers)


def _carriers(start: int, stop: int) -> _Carriers:
    found: _Carriers = {}
    for level, size in enumerate(_SIZES):
        if stop <= size:
            break
        end = max(size, (start - _OFFSETS[level + 1]) // size * size + size)
        while (first := end + _OFFSETS[level]) < stop:
            for at in range(max(start, first), min(stop, first + _PAGES[level])):
                found.setdefault(at, []).append((_Span(level, end), at - first))
            end += size
    return found


def _page_of(start: int, headers: Sequence[bytes], hash_of: HashOf) -> _Page:
    hashes = enumerate(map(hash_of, headers), start)
    return {hashed: at for at, hashed in hashes if hashed is not None}


def _with_pages(body: Body, pages: dict[str, bytes]) -> Body:
    fields = {name: value for name, value in optional_fields(body.header).items() if name != _FIELD}
    fields |= {_FIELD: pages} if pages else {}
    return Body(with_optional_fields(body.header, fields), body.payload)


def _without_pages(bodies: Sequence[Body]) -> list[Body]:
    name = _FIELD.encode()
    return [_with_pages(body, {}) if name in body.header else body for body in bodies]
