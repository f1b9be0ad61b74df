"""A file's bytes: a group of shared rows, one for each piece."""

import hashlib
import io
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from statekeep import (
    ConfigError,
    ConflictError,
    CorruptDataError,
    Keep,
    LimitError,
    NotFoundError,
    StatekeepError,
)
from statekeep.plugin import Host, Row, SharedRows

SPACE = "files"
#: Part of the stored format. A piece fits one DynamoDB item.
PIECE_BYTES = 256 * 1024
#: The most pieces that one request carries.
BATCH = 16
#: A sweep frees an upload that has made no progress for this many seconds.
UPLOAD_TTL = 600
_RENEW_AFTER = 60_000_000


class Readable(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


def new_id() -> str:
    return secrets.token_hex(12)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise LimitError(
            f"The file has at least {size:,} bytes, and the limit is {limit:,}. "
            "Files(keep, max_size=...) sets it."
        )


def stream_of(data: bytes | bytearray | memoryview | Readable, limit: int) -> Readable:
    """Return `data` as a stream. If it can tell its size, check that before any of it is read."""
    if isinstance(data, bytes | bytearray | memoryview):
        check_size(memoryview(data).nbytes, limit)
        return io.BytesIO(data)
    if not hasattr(data, "read") or isinstance(data, io.TextIOBase):
        raise ConfigError(
            f"A file's data must be bytes or a binary stream, not {type(data).__name__}. "
            'Encode a text, and open a path with "rb".'
        )
    if isinstance(data, io.IOBase) and data.seekable():
        start = data.tell()
        data.seek(0, io.SEEK_END)
        size = data.tell() - start
        data.seek(start)
        check_size(size, limit)
    return data


class Content:
    def __init__(self, keep: Keep, id: str) -> None:
        self.id = id
        self._rows = SharedRows(keep, SPACE)
        self._lease = f"upload/{new_id()}"
        self._renewed = 0

    @contextmanager
    def leased(self) -> Iterator[None]:
        """Begin it, and hold it for the block. Afterwards it is freed, unless a file holds it."""
        try:
            self._take_lease(new=True)
            yield
        finally:
            # If this fails the lease runs out, and a sweep does the rest.
            with suppress(StatekeepError):
                self._rows.release(self.id, self._lease)

    def write(self, pieces: Iterable[bytes]) -> None:
        batch = {}
        for number, piece in enumerate(pieces):
            batch[self._name(number)] = Row(piece)
            if len(batch) == BATCH:
                self._rows.put_many(batch)
                batch = {}
        if batch:
            self._rows.put_many(batch)

    def read(self, start: int, stop: int) -> list[bytes]:
        """Return the pieces with these numbers, or as many as come before one that is missing."""
        names = [self._name(number) for number in range(start, stop)]
        found, pieces = self._rows.get_many(names), []
        for name in names:
            if name not in found:
                break
            pieces.append(found[name].value)
        return pieces

    def matches(self, sha256: str, progress: Callable[[], None]) -> bool:
        """Whether it is whole and has this hash, so that a new file may rely on it."""
        found, start = hashlib.sha256(), 0
        with suppress(CorruptDataError):
            while True:
                pieces = self.read(start, start := start + BATCH)
                for piece in pieces:
                    found.update(piece)
                if len(pieces) < BATCH:
                    break
                progress()
        return found.hexdigest() == sha256

    def renew(self) -> None:
        if self._renewed and abs(Host.now() - self._renewed) > _RENEW_AFTER:
            try:
                self._take_lease()
            except NotFoundError:
                raise stalled() from None

    def _take_lease(self, *, new: bool = False) -> None:
        self._renewed = Host.now()
        self._rows.hold(self.id, self._lease, Row(None, None, Host.expiry(UPLOAD_TTL)), new=new)

    def _name(self, number: int) -> str:
        return f"{self.id}/{piece_name(number)}"


class Source:
    """A stream as pieces. It knows the size and the hash of what it has given so far."""

    def __init__(self, stream: Readable, limit: int, progress: Callable[[], None]) -> None:
        self.size, self.sha256 = 0, hashlib.sha256()
        self._pieces, self._limit = _pieces(stream, progress), limit

    def __iter__(self) -> "Source":
        return self

    def __next__(self) -> bytes:
        piece = next(self._pieces)
        self.size += len(piece)
        check_size(self.size, self._limit)
        self.sha256.update(piece)
        return piece


def piece_name(number: int) -> str:
    return f"{number:08x}"


def stalled() -> ConflictError:
    return ConflictError(
        f"The upload made no progress for {UPLOAD_TTL} seconds, so a sweep freed it. Put it again."
    )


def _pieces(stream: Readable, progress: Callable[[], None]) -> Iterator[bytes]:
    """Yield full pieces and then the rest, however little each read gives."""
    piece = bytearray()
    while True:
        data: object = stream.read(PIECE_BYTES - len(piece))
        if not isinstance(data, bytes | bytearray | memoryview):
            raise ConfigError(
                f"The stream's read gave {type(data).__name__}, not bytes. "
                "Pass a binary stream that blocks until it has data."
            )
        if not data:
            break
        progress()
        piece += data
        while len(piece) >= PIECE_BYTES:
            yield bytes(piece[:PIECE_BYTES])
            del piece[:PIECE_BYTES]
    if piece:
        yield bytes(piece)
