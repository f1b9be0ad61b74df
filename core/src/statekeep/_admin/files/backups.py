"""The backup file. docs/cli.md describes its format."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from itertools import count
from typing import IO

from xxhash import xxh3_64

from statekeep._codec import PLAIN
from statekeep._errors import ConfigError, CorruptDataError, NewerDataError
from statekeep._limits import check_name
from statekeep._records import DumpRecord

MAGIC = b"statekeep backup "
# A backup has the format of its store, so a release refuses one whose data it could not read.
_VERSIONS = (b"1\n", b"2\n")
# The lengths of a frame's header and data, and a checksum of both seeded with its number.
_FRAME = struct.Struct("<IQ8s")


def write(file: IO[bytes], format: int, records: Iterable[DumpRecord]) -> None:
    file.write(MAGIC + _VERSIONS[format - 1])
    number = 0
    for number, record in enumerate(records, 1):
        header = PLAIN.encode(record.model_dump(exclude={"data"}))
        _write_frame(file, number, header, record.data)
    _write_frame(file, number + 1, b"", b"")


def read(file: IO[bytes]) -> Iterator[DumpRecord]:
    size = file.seek(0, os.SEEK_END)
    file.seek(len(MAGIC))

    def take(length: int) -> bytes:
        if file.tell() + length > size:
            raise CorruptDataError(
                f"The backup is cut short: it stops at byte {size:,}, before its end mark."
            )
        return file.read(length)

    if (version := take(2)) not in _VERSIONS:
        version += b"" if version.endswith(b"\n") else file.readline(8)
        name = version.decode("latin-1").removesuffix("\n")
        problem = f"The backup has format {name!r}, and this release reads formats 1 and 2."
        if re.fullmatch("[1-9][0-9]*", name):
            raise NewerDataError(f"{problem} Upgrade statekeep.")
        raise ConfigError(problem)
    for number in count(1):
        start = file.tell()
        header_size, data_size, checksum = _FRAME.unpack(take(_FRAME.size))
        header, data = take(header_size), take(data_size)
        if checksum != _checksum(number, header, data):
            raise CorruptDataError(f"The backup is damaged in record {number}, at byte {start:,}.")
        if not header:
            break
        yield _record(number, header, data)
    if file.tell() != size:
        raise CorruptDataError(f"The backup goes on after its end mark, at byte {file.tell():,}.")


def _record(number: int, header: bytes, data: bytes) -> DumpRecord:
    try:
        record = DumpRecord(**PLAIN.decode(header, None, True), data=data)
        for name in (*record.namespace, record.name):
            check_name(name, "name")
    except (TypeError, ValueError):
        raise CorruptDataError(f"Record {number} of the backup is malformed.") from None
    return record


def _write_frame(file: IO[bytes], number: int, header: bytes, data: bytes) -> None:
    file.write(_FRAME.pack(len(header), len(data), _checksum(number, header, data)) + header)
    file.write(data)


def _checksum(number: int, header: bytes, data: bytes) -> bytes:
    checksum = xxh3_64(header, number)
    checksum.update(data)
    return checksum.digest()
