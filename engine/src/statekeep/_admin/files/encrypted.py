"""A backup's bytes in encrypted blocks. docs/encryption.md describes them.

Each block is bound to its file and its position. The backup's own end mark shows a cut.
"""

import io
import os
from collections.abc import Iterable, Iterator
from itertools import count
from typing import IO, Any

from statekeep._admin.ciphers import Cipher
from statekeep._errors import ConfigError, CorruptDataError

BLOCK_BYTES = 1 << 20
_ID_BYTES, _LENGTH_BYTES = 16, 4


def encrypt(plain: Iterable[bytes], cipher: Cipher) -> Iterator[bytes]:
    yield (file_id := os.urandom(_ID_BYTES))
    stream = _as_file(plain)
    for number, block in enumerate(iter(lambda: stream.read(BLOCK_BYTES), b""), 1):
        data = cipher.encrypt(_place(file_id, number), block)
        yield len(data).to_bytes(_LENGTH_BYTES, "little") + data


def decrypt(file: IO[bytes], cipher: Cipher) -> IO[bytes]:
    """Return the rest of `file` as plain bytes. No byte is given before it is authenticated."""
    return _as_file(_decrypted_blocks(file, cipher))


def cut_short(size: int) -> CorruptDataError:
    return CorruptDataError(
        f"The backup is cut short: it stops at byte {size:,}, before its end mark."
    )


def _decrypted_blocks(file: IO[bytes], cipher: Cipher) -> Iterator[bytes]:
    size = os.fstat(file.fileno()).st_size

    def take(length: int) -> bytes:
        if file.tell() + length > size:
            raise cut_short(size)
        return file.read(length)

    file_id = take(_ID_BYTES)
    for number in count(1):
        if (start := file.tell()) == size:
            return
        data = take(int.from_bytes(take(_LENGTH_BYTES), "little"))
        try:
            block = cipher.decrypt(_place(file_id, number), data)
        except (ConfigError, CorruptDataError) as error:
            # One key encrypts the whole file, so only the first block can lack its key.
            if number == 1 and isinstance(error, ConfigError):
                raise
            raise CorruptDataError(
                f"The backup is damaged or was changed: block {number}, at byte {start:,}, "
                "fails authentication."
            ) from None
        yield block


def _place(file_id: bytes, number: int) -> str:
    return f"backup {file_id.hex()} {number}"


def _as_file(pieces: Iterable[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Joined(pieces))


class _Joined(io.RawIOBase):
    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
