"""One log as this process knows it: records checked, chained, and written exactly once.

A record is a checksum, a frame, a header and a payload. The checksum covers the log's key and the
record's position. The frame holds a random write id and that of the record before, which is how a
reader knows that a log has only grown since it last read it.
"""

import os
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_digest

from statekeep._errors import BackendError, ConflictError, CorruptDataError, StaleError
from statekeep._storage.checksum import seed_of, unseal
from statekeep_core import CheckpointerBackend, LogSlice

# Write id, previous write id, bytes in the log before this record, length of the header.
_FRAME = struct.Struct("<4s4sQI")
_HEADER_SIZE = struct.Struct("<24xI")
_WRITE_ID, _PREVIOUS = slice(8, 12), slice(12, 16)
_WRITE_IDS = struct.Struct("4s")
_NO_WRITE_ID = bytes(4)
_CATCH_UP = 64
_BATCH_BYTES = 16_000_000
_RESENDS = 3
_RESEND_SECONDS = 8
_ROUND_TRIP_BYTES = 32_000

_Write = Callable[[str, Sequence[bytes], str | None], str]


class Body(NamedTuple):
    """A record without what ties it to one place."""

    header: bytes
    payload: bytes | memoryview


class Journal:
    """Without a backend, it is a draft that holds its records in memory."""

    def __init__(self, key: str, backend: CheckpointerBackend | None = None) -> None:
        self.key = key
        self._backend = backend
        self._seed = seed_of(key)
        self.forget()

    def forget(self) -> None:
        # The version is None if there is no log, and "" if it is known to be out of date.
        self.version: str | None = None
        #: Whether the last read found that there is no log.
        self.was_missing = False
        self.length = 0
        self.size = 0
        # Changes whenever what was learned from earlier records stops being true.
        self.epoch = object()
        self._write_id = _NO_WRITE_ID
        self.free_memory()

    def free_memory(self) -> None:
        self._buffer: dict[int, bytes] = {}
        self.weight = 0

    @property
    def backend(self) -> CheckpointerBackend:
        assert self._backend is not None
        return self._backend

    def refresh(self, tail: int) -> None:
        """Learn the log's present end, in one read if it has only grown by a little."""
        news = None
        if self.length:
            found = self.backend.read(self.key, self.length, self.length + _CATCH_UP)
            if found and (found.version, found.length) == (self.version, self.length):
                return
            news = found if found and self._continued_by(found) else None
            if news and self.length + len(news.records) == news.length:
                self._reach_end(news)
                return
        end = self.backend.read(self.key, -max(tail, 1), None)
        if news and end and end.version == news.version:
            # It has only grown, so what is known stays true. The gap is read if it is needed.
            self._check_chain(self.length, news.records)
            self._keep(self.length, news.records)
        else:
            self.forget()
        if end:
            self._reach_end(end)
        else:
            self.was_missing = True

    def has(self, position: int) -> bool:
        """Whether this record is in memory."""
        return position in self._buffer

    def is_worth_skipping(self, count: int) -> bool:
        """Whether so many records, of the usual size, cost more to read than a round trip."""
        is_large = count * self.size >= _ROUND_TRIP_BYTES * self.length
        # A log on a plain store is read in whole segments, whichever records are asked for.
        return is_large and not hasattr(self._backend, "reads_segments")

    def adopt(self, found: LogSlice) -> None:
        """As `refresh`, from records that were read up to the log's end."""
        if (found.version, found.length) != (self.version, self.length):
            self.forget()
        elif self.length - len(found.records) in self._buffer:
            return
        self._reach_end(found)

    def body(self, position: int) -> Body:
        content = self._content(position)
        end = _FRAME.size + _FRAME.unpack_from(content)[3]
        return Body(bytes(content[_FRAME.size : end]), content[end:])

    def offset(self, position: int) -> int:
        return int(_FRAME.unpack_from(self._content(position))[2])

    def forward(self, start: int, stop: int) -> Iterator[tuple[int, Body]]:
        for position in range(start, stop):
            if position not in self._buffer:
                self.fetch(position, min(stop, position + self._batch()))
            yield position, self.body(position)

    def headers(self, start: int, stop: int) -> list[bytes]:
        """The headers of `forward`, several times as quickly."""
        return self._parts(start, stop, headers=True)

    def payloads(self, start: int, stop: int) -> list[bytes]:
        """The payloads of `forward`, several times as quickly."""
        return self._parts(start, stop, headers=False)

    def backward(self, stop: int, expected: int) -> Iterator[tuple[int, Body]]:
        """The records before `stop`, newest first, read in batches that start at `expected`."""
        for position in reversed(range(stop)):
            if position not in self._buffer:
                self.fetch(max(0, position + 1 - min(expected, self._batch())), position + 1)
                expected *= 8
            yield position, self.body(position)

    def fetch(self, start: int, stop: int) -> None:
        """Bring records into memory, in one read."""
        if self._backend is None:
            return
        if self.weight > 4 * _BATCH_BYTES:
            self.free_memory()
        while start < stop and stop - 1 in self._buffer:
            stop -= 1
        while start < stop and start in self._buffer:
            start += 1
        if start >= stop:
            return
        found = self.backend.read(self.key, start, stop)
        if not found or (found.version != self.version and not self._has_only_grown()):
            raise StaleError
        if len(found.records) != stop - start:
            raise CorruptDataError("some of its records are missing")
        self._check_chain(start, found.records)
        self._keep(start, found.records)

    def append(self, bodies: Sequence[Body], through: _Write | None = None) -> None:
        """`through` takes the place of the backend's `append`."""
        records = self._frame(bodies, self.length, self.size, self._write_id)
        backend, version = self._backend, ""
        if backend:
            version = self._send(through or backend.append, records, self.length)
        self._advance(records, self.length + len(records), version)

    def rewrite(self, bodies: Sequence[Body]) -> None:
        """Replace the log, or remove it if there are no `bodies`."""
        if records := self._frame(bodies, 0, 0, _NO_WRITE_ID):
            version = self._send(self.backend.rewrite, records, 0)
            self.forget()
            self._advance(records, len(records), version)
            return
        try:
            self.backend.delete(self.key, self.version)
        except ConflictError:
            raise StaleError from None
        self.forget()

    def _parts(self, start: int, stop: int, *, headers: bool) -> list[bytes]:
        parts: list[bytes] = []
        seed, header_size, front = self._seed, _HEADER_SIZE.unpack_from, _HEADER_SIZE.size
        for first in range(start, stop, batch := self._batch()):
            self.fetch(first, end := min(stop, first + batch))
            records = map(self._buffer.__getitem__, range(first, end))
            for position, record in enumerate(records, first):
                if len(record) < front or xxh3_64_digest(record[8:], seed ^ position) != record[:8]:
                    self._content(position)  # raises
                cut = front + header_size(record)[0]
                parts.append(record[front:cut] if headers else record[cut:])
        return parts

    def _frame(
        self, bodies: Sequence[Body], first: int, offset: int, write_id: bytes
    ) -> list[bytes]:
        records, write_ids = [], _WRITE_IDS.iter_unpack(os.urandom(4 * len(bodies)))
        for position, (header, payload) in enumerate(bodies, first):
            previous, (write_id,) = write_id, next(write_ids)
            front = _FRAME.pack(write_id, previous, offset, len(header)) + header
            checksum = xxh3_64(front, self._seed ^ position)
            checksum.update(payload)
            records.append(b"".join((checksum.digest(), front, payload)))
            offset += len(records[-1])
        return records

    def _send(self, write: _Write, records: list[bytes], position: int) -> str:
        """Write once. After an unclear failure, look for the records where they would be."""
        if self.version == "":
            raise StaleError
        try:
            return write(self.key, records, self.version)
        except ConflictError:
            raise StaleError from None
        except BackendError as error:
            # After a lasting failure, such as a disk that cannot sync, records that can be
            # read back may still not be durable.
            if not (error.outcome_unknown and error.retryable):
                raise
            unclear = error
        deadline = time.monotonic() + _RESEND_SECONDS
        for resends_left in reversed(range(_RESENDS + 1)):
            with suppress(BackendError, ConflictError):
                found = self.backend.read(self.key, position, position + 1)
                if found and list(found.records) == records[:1]:
                    return found.version if found.length == position + len(records) else ""
                if (found.version if found else None) != self.version:
                    if self.length and self._has_only_grown():
                        raise StaleError
                    break
                if self.version is None:
                    break  # it may have been stored and then deleted, and would then count twice
                if resends_left:
                    return write(self.key, records, self.version)
            # A backend retries each request itself, so a slow failure means that it is down.
            if time.monotonic() >= deadline:
                break
        raise unclear

    def _has_only_grown(self) -> bool:
        found = self.backend.read(self.key, self.length, self.length + 1)
        return found is not None and self._continued_by(found)

    def _continued_by(self, found: LogSlice) -> bool:
        if not found.records:
            return False
        _, previous, offset, _ = _FRAME.unpack_from(self._check(found.records[0], self.length))
        return bool(previous == self._write_id and offset == self.size)

    def _reach_end(self, found: LogSlice) -> None:
        if not found.records:
            raise CorruptDataError("its last records are missing")
        self._check(found.records[-1], found.length - 1)
        self._check_chain(found.length - len(found.records), found.records)
        self._advance(*found)

    def _advance(self, records: Sequence[bytes], length: int, version: str) -> None:
        """Take `records` as the log's last."""
        self._keep(length - len(records), records)
        self._write_id, _, offset, _ = _FRAME.unpack_from(records[-1], 8)
        self.version, self.length, self.size = version, length, offset + len(records[-1])

    def _check_chain(self, start: int, records: Sequence[bytes]) -> None:
        known = self._buffer.get
        chain = [known(start - 1), *records, known(start + len(records))]
        for before, after in pairwise(chain):
            if before and after and before[_WRITE_ID] != after[_PREVIOUS]:
                raise CorruptDataError("its records do not follow one another")

    def _keep(self, start: int, records: Sequence[bytes]) -> None:
        self._buffer.update(enumerate(records, start))
        self.weight += sum(map(len, records)) + 120 * len(records)

    def _content(self, position: int) -> memoryview:
        if position not in self._buffer:
            if not 0 <= position < self.length:
                raise CorruptDataError("a record refers to one that does not exist")
            self.fetch(position, position + 1)
        try:
            return self._check(self._buffer[position], position)
        except CorruptDataError:
            self.free_memory()  # so that a repaired log is read again
            raise

    def _check(self, record: bytes, position: int) -> memoryview:
        content = unseal(self._seed ^ position, record)
        if len(content) < _FRAME.size:
            raise CorruptDataError("a record is cut short")
        return content

    def _batch(self) -> int:
        return max(1, _BATCH_BYTES * self.length // max(1, self.size))
