"""A zip that is written as a stream, and whose members' names are safe to unpack anywhere."""

import json
import time
import unicodedata
from collections.abc import Iterable
from itertools import chain
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from statekeep import jsonable
from statekeep_readers._lines import as_line, escaped

_NAME_BYTES, _SUFFIX_BYTES = 80, 12


class _Outlet:
    """A `ZipFile` ends its file even if it is only dropped, which would make half look whole."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file: IO[bytes] | None = file

    def write(self, data: bytes, /) -> int:
        if self.file is not None:
            self.file.write(data)
        return len(data)

    def flush(self) -> None:
        """The file's owner does that."""

    def close(self) -> None:
        self.file = None


class Members:
    def __init__(self, file: IO[bytes]) -> None:
        self._outlet = _Outlet(file)
        self._zip = ZipFile(self._outlet, "w")

    def add(self, name: str, pieces: Iterable[bytes], size: int | None = None) -> None:
        """If `pieces` raises, the zip does not list the member."""
        info = ZipInfo(name, time.localtime()[:6])
        info.compress_type, info.file_size = ZIP_DEFLATED, size or 0
        info.external_attr = 0o100600 << 16
        member = self._zip.open(info, "w", force_zip64=size is None)
        try:
            with member:
                for piece in pieces:
                    member.write(piece)
        except BaseException:
            if info in self._zip.filelist:
                self._zip.filelist.remove(info)
            raise

    def add_bytes(self, name: str, data: bytes) -> None:
        self.add(name, [data], len(data))

    def add_json(self, name: str, value: Any) -> None:
        text = json.dumps(jsonable(value), ensure_ascii=False, indent=2)
        self.add_bytes(name, escaped(text).encode() + b"\n")

    def add_lines(self, name: str, values: Iterable[dict[str, Any]]) -> None:
        """Write JSON Lines, unless there are none."""
        lines = (as_line(jsonable(value)) for value in values)
        if first := next(lines, None):
            self.add(name, chain([first], lines))

    def finish(self) -> None:
        """Write the list of members, without which no program opens the zip."""
        self._zip.close()

    def close(self) -> None:
        self._outlet.close()
        self._zip.close()


def safe_name(number: int, name: str) -> str:
    """One part of a path. The number keeps names apart in any case, and from Windows' devices."""
    kept = "".join(c if unicodedata.category(c)[0] in "LMN" or c in ".-" else "_" for c in name)
    stem, dot, suffix = kept.strip(".").rpartition(".")
    if not dot or len(suffix.encode()) > _SUFFIX_BYTES:
        stem, dot, suffix = stem + dot + suffix, "", ""
    stem = stem.replace(".", "_").encode()[:_NAME_BYTES].decode(errors="ignore")
    return f"{number}-{stem}{dot}{suffix}"
