"""A log file: a preamble, then a frame for each record, readable from the end.

A frame is a header, the record and a trailer. Header and trailer each hold the record's length
and a checksum of themselves, salted with the file and their place in it, so no stored bytes can
pass for one. Records carry the core's checksum.
"""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from io import FileIO
from typing import NamedTuple

from statekeep_core import CorruptDataError

# Magic, salt, and the file's first size: that part was renamed into place, so is never torn.
_PREAMBLE = struct.Struct("<4s8sQ")
_MAGIC = b"SKL1"
_HEADER = struct.Struct("<I")
# Length, records so far, and a random mark on the last frame of a write, else 0.
_TRAILER = struct.Struct("<III")
# Zeroing a frame's end clears both of these, which one changed byte cannot.
_GUARD = b"\xff\xff"
_START = _PREAMBLE.size + 4
_FRONT = _HEADER.size + 4
_BACK = _TRAILER.size + 4 + len(_GUARD)


class End(NamedTuple):
    """Where the last finished write ends."""

    salt: bytes
    offset: int
    length: int
    mark: int

    @property
    def version(self) -> str:
        return f"{self.salt.hex()}.{self.length}.{self.mark:x}"


class Bookmark:
    """Where a read stopped, so that one of earlier records need not walk from the file's end.

    Loading a checkpoint takes many such reads. The trailer at the offset is checked before use,
    so a bookmark that is out of date does no harm.
    """

    offset = 0


def _checksum(fields: bytes, salt: bytes, offset: int) -> bytes:
    return zlib.crc32(fields + salt + offset.to_bytes(8)).to_bytes(4)


def is_log(path: str) -> bool:
    """Other programs name their files `.log` too."""
    with FileIO(path) as file:
        return file.read(len(_MAGIC)) == _MAGIC


def new_file(records: Sequence[bytes]) -> tuple[list[bytes], End]:
    parts, end = more_frames(End(os.urandom(8), _START, 0, 0), records)
    preamble = _PREAMBLE.pack(_MAGIC, end.salt, end.offset)
    return [preamble, _checksum(preamble, b"", 0), *parts], end


def more_frames(end: End, records: Sequence[bytes]) -> tuple[list[bytes], End]:
    salt, offset, length, _ = end
    last, mark = length + len(records), int.from_bytes(os.urandom(4)) | 1
    parts: list[bytes] = []
    for record in records:
        length += 1
        header = _HEADER.pack(len(record))
        trailer = _TRAILER.pack(len(record), length, mark if length == last else 0)
        front = header + _checksum(header, salt, offset)
        offset += _FRONT + len(record) + _BACK
        parts += (front, record, trailer + _checksum(trailer, salt, offset) + _GUARD)
    return parts, End(salt, offset, length, mark)


def carve(data: bytes) -> Iterator[tuple[int, bytes]]:
    """What look like records in a damaged file, found from both ends by their lengths alone."""
    offset, position = _START, 0
    while offset + _FRONT < len(data) and (size := _HEADER.unpack_from(data, offset)[0]):
        yield position, data[offset + _FRONT : offset + _FRONT + size]
        offset, position = offset + _FRONT + size + _BACK, position + 1
    stop = len(data) - _BACK
    while stop > _START:
        size, count, _ = _TRAILER.unpack_from(data, stop)
        if not 0 < size < stop:
            return
        yield count - 1, data[stop - size : stop]
        stop -= size + _FRONT + _BACK


class LogFile:
    def __init__(self, file: FileIO, bookmark: Bookmark | None = None) -> None:
        self._file = file
        self._bookmark = bookmark or Bookmark()
        preamble = file.read(_START)
        fields = preamble[: _PREAMBLE.size]
        if len(preamble) < _START or preamble[_PREAMBLE.size :] != _checksum(fields, b"", 0):
            raise self._damaged(0)
        _, self._salt, self._first_size = _PREAMBLE.unpack(fields)
        self.size = file.seek(0, os.SEEK_END)

    def clean_end(self) -> End | None:
        """The end, if the file stops where a write did."""
        end = self._end_at(self.size)
        return end if end and end.mark else None

    def recover_end(self) -> End:
        """Pass over a last write that is cut short or zero-filled. Anything else is damage."""
        ends = [end for end in self._ends() if end.mark]
        if not ends:
            raise self._damaged(self.size)
        return ends[-1]

    def records(self, end: End, wanted: range) -> list[bytes]:
        if not wanted:
            return []
        if wanted.stop < end.length and (marked := self._bookmark.offset) < end.offset:
            nearer = self._end_at(marked)
            end = nearer if nearer and nearer.length >= wanted.stop else end
        found: list[bytes] = []
        offset, number, reach = end.offset, end.length, 1 << 14
        window, base = b"", offset
        while number > wanted.start:
            if offset - _BACK < base:
                base = max(0, offset - reach)
                window, reach = self._read(base, offset), min(reach * 8, 1 << 20)
            stop = offset - _BACK
            if stop < _START:
                raise self._damaged(offset)
            size, count, _ = _TRAILER.unpack_from(window, stop - base)
            start = stop - size
            if count != number or start < _START:
                raise self._damaged(offset)
            if number <= wanted.stop:
                inside = start >= base
                found.append(
                    window[start - base : stop - base] if inside else self._read(start, stop)
                )
            offset, number = start - _FRONT, number - 1
        self._bookmark.offset = offset
        return found[::-1]

    def _ends(self) -> Iterator[End]:
        offset = self._first_size
        if offset > self.size or not (first := self._end_at(offset)):
            return
        yield first
        while offset + _FRONT <= self.size:
            front = self._read(offset, offset + _FRONT)
            if front[_HEADER.size :] != _checksum(front[: _HEADER.size], self._salt, offset):
                self._expect_zeros(offset + _FRONT)
                return
            offset += _FRONT + _HEADER.unpack_from(front)[0] + _BACK
            if offset > self.size:
                return
            if not (end := self._end_at(offset)):
                self._expect_zeros(offset - len(_GUARD))
                return
            yield end

    def _end_at(self, offset: int) -> End | None:
        if offset < _START + _FRONT + _BACK:
            return None
        back = self._read(offset - _BACK, offset - len(_GUARD))
        fields = back[: _TRAILER.size]
        if back[_TRAILER.size :] != _checksum(fields, self._salt, offset):
            return None
        _, length, mark = _TRAILER.unpack(fields)
        return End(self._salt, offset, length, mark)

    def _expect_zeros(self, offset: int) -> None:
        for start in range(offset, self.size, 1 << 20):
            if self._read(start, min(start + (1 << 20), self.size)).strip(b"\0"):
                raise self._damaged(offset)

    def _read(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        data = self._file.read(stop - start)
        if len(data) < stop - start:
            raise self._damaged(start)
        return data

    def _damaged(self, offset: int) -> CorruptDataError:
        return CorruptDataError(f"the file {self._file.name} is wrong near byte {offset}")
