"""The backup file. docs/cli.md describes its format."""

import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import IO, NamedTuple

from xxhash import xxh3_64

from statekeep._admin.ciphers import Cipher
from statekeep._admin.files import encrypted
from statekeep._codec import PLAIN, UnreadableError
from statekeep._errors import ConfigError, CorruptDataError, NewerDataError
from statekeep._limits import check_name
from statekeep._records import DumpRecord

MAGIC = b"statekeep backup "
_VERSIONS = (b"1\n", b"2\n")
# The lengths of a frame's header and data, and a checksum of both seeded with its number.
_FRAME = struct.Struct("<IQ8s")
# Its start after a byte order mark, or with a Windows line end.
_AS_TEXT = re.compile(rb"(\xff\xfe|\xef\xbb\xbf)%b|%b\w+\r\n" % (MAGIC, MAGIC))


class Origin(NamedTuple):
    """The namespace that a backup was made of. Its records' paths start there."""

    path: tuple[str, ...]


def pieces(records: Iterable[DumpRecord], origin: tuple[str, ...]) -> Iterator[bytes]:
    """Yield the bytes of a plain backup."""
    yield MAGIC + _VERSIONS[-1]
    number = 0
    for number, record in enumerate(records, 1):
        yield from _frame(number, PLAIN.encode(record.model_dump(exclude={"data"})), record.data)
    yield from _frame(number + 1, b"", PLAIN.encode(list(origin)))


def encrypt(plain: Iterable[bytes], layer: str, cipher: Cipher) -> Iterator[bytes]:
    yield MAGIC + layer.encode() + b"\n"
    yield from encrypted.encrypt(plain, cipher)


def is_backup(file: IO[bytes]) -> bool:
    """Whether a file starts as a backup does, however soon it is cut short."""
    start = file.read(64)
    if _AS_TEXT.match(start.replace(b"\0", b"")):
        raise CorruptDataError(
            "The backup was changed by a tool that took it for text, as `>` does in Windows "
            "PowerShell. Export it to a path, and move the file as binary."
        )
    return bool(start) and MAGIC.startswith(start[: len(MAGIC)])


def read(file: IO[bytes], cipher_for: Callable[[str], Cipher]) -> Iterator[DumpRecord | Origin]:
    """Yield the records, and then the origin which an earlier release's backup lacks.

    `cipher_for` is called with the name of the layer, if one encrypted the backup.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if layer := re.fullmatch(MAGIC + rb"([a-z][a-z0-9.-]+)\n", file.readline(64)):
        return _read_plain(encrypted.decrypt(file, cipher_for(layer[1].decode())), size)
    file.seek(0)
    return _read_plain(file, size)


def _read_plain(file: IO[bytes], size: int) -> Iterator[DumpRecord | Origin]:
    position = 0

    def take(length: int) -> bytes:
        nonlocal position
        position += length
        # A damaged length must not be allocated.
        if position > size or len(data := file.read(length)) < length:
            raise encrypted.cut_short(size)
        return data

    take(len(MAGIC))
    if (version := take(2)) not in _VERSIONS:
        version += b"" if version.endswith(b"\n") else file.readline(64)
        name = version.decode("latin-1").removesuffix("\n")
        if not version.endswith(b"\n") and not file.read(1):
            raise encrypted.cut_short(size)
        problem = f"The backup has format {name[:12]!r}, and this release reads formats 1 and 2."
        if re.fullmatch("[1-9][0-9]*", name):
            raise NewerDataError(f"{problem} Upgrade statekeep.")
        raise ConfigError(problem)
    for number in count(1):
        start = position
        header_size, data_size, checksum = _FRAME.unpack(take(_FRAME.size))
        header, data = take(header_size), take(data_size)
        if checksum != _checksum(number, header, data):
            raise CorruptDataError(f"The backup is damaged in record {number}, at byte {start:,}.")
        if not header:
            break
        yield _record(number, header, data)
    if file.read(1):
        raise CorruptDataError(f"The backup goes on after its end mark, at byte {position:,}.")
    if data:
        yield _origin(data)


def _origin(data: bytes) -> Origin:
    try:
        path = PLAIN.decode(data, None, True)
        if type(path) is not list:
            raise TypeError
        for name in path:
            check_name(name, "name")
    except (TypeError, ValueError, UnreadableError):
        raise CorruptDataError("The end mark of the backup is malformed.") from None
    return Origin(tuple(path))


def _record(number: int, header: bytes, data: bytes) -> DumpRecord:
    try:
        record = DumpRecord(**PLAIN.decode(header, None, True), data=data)
        for name in (*record.namespace, record.name):
            check_name(name, "name")
    except (TypeError, ValueError):
        raise CorruptDataError(f"Record {number} of the backup is malformed.") from None
    return record


def _frame(number: int, header: bytes, data: bytes) -> tuple[bytes, bytes]:
    return _FRAME.pack(len(header), len(data), _checksum(number, header, data)) + header, data


def _checksum(number: int, header: bytes, data: bytes) -> bytes:
    checksum = xxh3_64(header, number)
    checksum.update(data)
    return checksum.digest()
