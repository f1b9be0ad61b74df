"""Compressing each small record against the few before it.

An agent's step repeats the last one: a reply is attached as a pending write and then saved in
the state, and every delta has the same field names. So small records form a series, in which
each is deflated with its predecessors as the dictionary. Such a payload is a byte that begins
neither MessagePack nor zstd, then the count of earlier records in its series, then the stream.
A tiny record is a member of its series, but is stored as it is.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from statekeep._errors import CorruptDataError, NewerDataError
from statekeep._storage.compression import compress, decompress
from statekeep._storage.journal import Journal

_MARK = b"\xc1"
_SMALLEST, _LARGEST = 200, 12_000
# Reading a record inflates its series up to it.
_LONGEST = 32
_CONTEXT = 4
_RAW_DEFLATE = -15


class Series(NamedTuple):
    start: int = 0
    contents: tuple[bytes, ...] = ()

    @property
    def stop(self) -> int:
        return self.start + len(self.contents)

    def prefix(self) -> bytes:
        return _MARK + bytes([len(self.contents)])

    def dictionary(self) -> bytes:
        return b"".join(self.contents[-_CONTEXT:])

    def then(self, content: bytes) -> "Series":
        return Series(self.start, (*self.contents, content))


class SeriesPacker:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        # The one last read or written. A writer that lacks the newest starts another.
        self.series = Series()

    def weight(self) -> int:
        return sum(map(len, self.series.contents))

    def pack(self, contents: Sequence[bytes]) -> tuple[list[bytes], Series]:
        """SeriesPacker for the end of the log, and what `series` becomes once they are there."""
        payloads, series = [], self.series
        for position, content in enumerate(contents, self._journal.length):
            if len(content) > _LARGEST:
                payloads.append(compress(content))
                continue
            if series.stop != position or len(series.contents) == _LONGEST:
                series = Series(position)
            payloads.append(content if len(content) < _SMALLEST else _deflate(content, series))
            series = series.then(content)
        return payloads, series

    def unpack(self, position: int) -> bytes:
        series = self.series
        if not series.start <= position < series.stop:
            payload = self._journal.body(position).payload
            if payload[:1] != _MARK:
                return decompress(payload)
            start = position - int.from_bytes(payload[1:2])
            if start < 0:
                raise CorruptDataError("a record refers to one that does not exist")
            if series.start != start:
                series = Series(start)
            self._journal.fetch(series.stop, position)
            while series.stop <= position:
                series = series.then(_inflate(self._journal.body(series.stop).payload, series))
            self.series = series
        return series.contents[position - series.start]


def _deflate(content: bytes, series: Series) -> bytes:
    deflater = zlib.compressobj(3, wbits=_RAW_DEFLATE, memLevel=6, zdict=series.dictionary())
    return series.prefix() + deflater.compress(content) + deflater.flush()


def _inflate(payload: bytes | memoryview, series: Series) -> bytes:
    if not payload:
        raise CorruptDataError("a record depends on one that was lost")
    if payload[:1] != _MARK and len(payload) < _SMALLEST:
        return bytes(payload)
    inflater = zlib.decompressobj(_RAW_DEFLATE, series.dictionary())
    try:
        content = inflater.decompress(payload[2:], _LARGEST + 1)
    except zlib.error as error:
        raise NewerDataError("a record is compressed in an unknown way") from error
    if not inflater.eof or payload[:2] != series.prefix():
        raise NewerDataError("a record is compressed in an unknown way")
    return content
