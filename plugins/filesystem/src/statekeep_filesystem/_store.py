"""The Store contract: a file for each key, holding a version and then the bytes."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from io import FileIO

from statekeep_core import (
    ANY,
    Anything,
    CorruptDataError,
    Excerpt,
    Expected,
    Item,
    Remains,
    StoreBackend,
    new_version,
)
from statekeep_filesystem._failures import translated
from statekeep_filesystem._folder import Folder
from statekeep_filesystem._upgrade import upgrade

_SUFFIX = ".value"
# The version is a line of hex, so that the format marker reads as text.
_LINE = 25
# A file below this size is read in one piece, which takes fewer system calls.
_SMALL = 1 << 14
# Given a key and its scratch file, this returns the folder that it changed, if any.
_Change = Callable[[str, str], str | None]


class FileStore(StoreBackend):
    is_self_sufficient = True

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    @translated
    def get(self, key: str) -> Item | None:
        item = None
        if file := self.folder.open(key, _SUFFIX):
            with file:
                start = file.read(_SMALL)
                version = _version(file, start)
                if len(start) < _SMALL and not file.read(1):
                    item = Item(start[_LINE:], version)
                else:
                    file.seek(_LINE)
                    item = Item(file.readall(), version)
        self.folder.check_present()
        return item

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        return [self._peek(key, width) for key in keys]

    @translated
    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        version = new_version()

        def put(scratch: str) -> None:
            path = self._find(key, if_version)
            self.folder.replace(key, _SUFFIX, path, _content(version, data), scratch)

        self.folder.locked(key, put)
        return version

    @translated
    def delete(self, key: str, if_version: Expected) -> bool:
        def delete(scratch: str) -> bool:
            return self.folder.remove(self._find(key, if_version), scratch) is not None

        return self.folder.locked(key, delete)

    def put_many(self, items: Mapping[str, bytes], if_version: Anything | None) -> None:
        def put(key: str, scratch: str) -> str:
            path, parts = self._find(key, if_version), _content(new_version(), items[key])
            return self.folder.replace(key, _SUFFIX, path, parts, scratch, commit=False)

        self._change_each(items, put)

    def discard(self, keys: Sequence[str]) -> None:
        self._change_each(keys, self._remove)

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        return self.folder.scan(_SUFFIX, prefix, after, limit)

    def remains(self, key: str) -> Remains | None:
        data = self.folder.content(key, _SUFFIX)
        return None if data is None else Remains(data)

    def sweep(self, places: Sequence[str] | None = None) -> None:
        self.folder.sweep(places)

    def upgrade(self) -> None:
        upgrade(self.folder)

    @translated
    def _peek(self, key: str, width: int) -> Excerpt | None:
        found = None
        if file := self.folder.open(key, _SUFFIX):
            with file:
                size = os.fstat(file.fileno()).st_size
                start = file.read(min(_LINE + width, size))
                found = Excerpt(start[_LINE:], size - _LINE, _version(file, start))
        self.folder.check_present()
        return found

    def _change_each(self, keys: Iterable[str], change: _Change) -> None:
        """Sync each folder once, at the end, however many of its files have changed."""
        folders: set[str | None] = set()
        try:
            folders.update(self._change(key, change) for key in keys)
        finally:
            for folder in filter(None, folders):
                self.folder.commit(folder)

    @translated
    def _change(self, key: str, change: _Change) -> str | None:
        return self.folder.locked(key, partial(change, key))

    def _remove(self, key: str, scratch: str) -> str | None:
        return self.folder.remove(self._find(key, ANY), scratch, commit=False)

    def _find(self, key: str, if_version: Expected) -> str | None:
        return self.folder.find(key, _SUFFIX, if_version, _read_version)


def _content(version: str, data: bytes) -> tuple[bytes, bytes]:
    return f"{version}\n".encode(), data


def _read_version(file: FileIO) -> str:
    return _version(file, file.read(_LINE))


def _version(file: FileIO, start: bytes) -> str:
    if len(start) < _LINE:
        raise CorruptDataError(f"The file {file.name} is cut short.")
    return start[: _LINE - 1].decode("latin-1")
