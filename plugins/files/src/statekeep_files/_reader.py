"""Reading a file as a stream."""

import io
import operator
from collections.abc import Callable

from statekeep import ConfigError, CorruptDataError, Keep
from statekeep.plugin import twin
from statekeep_files._content import BATCH, PIECE_BYTES, Content


class FileReader(io.BufferedIOBase):
    """A seekable binary stream, from `Files.open`. It fetches only about what is read.

    It works with `with` and `async with`. Give each reader its own.
    """

    def __init__(
        self, keep: Keep, content: Content, size: int, file_id: str, check: Callable[[], object]
    ) -> None:
        self.keep = keep
        self._content = content
        self._size = size
        self._file_id = file_id
        self._check_exists = check
        self._position = 0
        self._pieces: dict[int, bytes] = {}
        # How many pieces have been fetched with no gap between them.
        self._streak = 0

    def read(self, size: int | None = -1, /) -> bytes:
        """Return the next `size` bytes, fewer only at the end. With no size, return the rest.

        Raises:
            NotFoundError: The file has been deleted since it was opened.
        """
        position, parts = self.tell(), []
        end = self._size if size is None or size < 0 else min(self._size, position + size)
        while position < end:
            number, offset = divmod(position, PIECE_BYTES)
            if number not in self._pieces:
                self._fetch(number, end)
            parts.append(self._pieces[number][offset : offset + end - position])
            position += len(parts[-1])
        self._position = position
        return b"".join(parts)

    def read1(self, size: int = -1, /) -> bytes:
        """Return up to `size` bytes, with at most one fetch."""
        rest = PIECE_BYTES - self._position % PIECE_BYTES
        return self.read(rest if size < 0 else min(size, rest))

    def peek(self, size: int = 0, /) -> bytes:
        """Return some of the next bytes, and stay at this position."""
        data = self.read1(max(size, 1024))
        self._position -= len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Move to a position, and return it. This fetches nothing."""
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}
        if whence not in starts:
            raise ConfigError(f"whence must be 0, 1 or 2, not {whence!r}.")
        position = starts[whence] + operator.index(offset)
        if position < 0 and whence == io.SEEK_SET:
            raise ConfigError(f"A position must not be negative, as {offset} is.")
        self._position = max(position, 0)
        return self._position

    def tell(self) -> int:
        """Return the position, in bytes from the start."""
        if self.closed:
            raise ConfigError(f"The stream of the file {self._file_id!r} is closed.")
        return self._position

    def readable(self) -> bool:
        """Return True, as any stream for reading does."""
        return True

    def seekable(self) -> bool:
        """Return True, since `seek` works."""
        return True

    async def __aenter__(self) -> "FileReader":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _fetch(self, number: int, end: int) -> None:
        """Fetch the pieces up to the byte `end`, and read ahead by half of a long streak."""
        self._streak = self._streak if number - 1 in self._pieces else 0
        wanted = max(-(-end // PIECE_BYTES) - number, self._streak // 2)
        stop = min(number + min(wanted, BATCH), -(-self._size // PIECE_BYTES))
        self._pieces = {}
        for at, piece in enumerate(self._content.read(number, stop), number):
            if len(piece) == min(PIECE_BYTES, self._size - at * PIECE_BYTES):
                self._pieces[at] = piece
        self._streak += len(self._pieces)
        if number not in self._pieces:
            self._check_exists()
            raise CorruptDataError(
                f"The file {self._file_id!r} lacks its data from byte {number * PIECE_BYTES:,}."
            )

    aread = twin(read)
