"""The Store contract: a file for each key, holding a version and then the bytes."""

import os
from collections.abc import Sequence
from io import FileIO

from statekeep.backend import (
    ANY,
    CorruptDataError,
    Expected,
    Item,
    Remains,
    StoreBackend,
    check_version,
)
from statekeep_filesystem._failures import translated
from statekeep_filesystem._folder import Folder

_SUFFIX = ".value"
_VERSION_BYTES = 12
# The version is a line of hex, so that the format marker reads as text.
_LINE = 2 * _VERSION_BYTES + 1


class FileStore(StoreBackend):
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    @translated
    def get(self, key: str) -> Item | None:
        try:
            with FileIO(self.folder.path(key, _SUFFIX)) as file:
                version = _read_version(file)
                item = Item(file.readall(), version)
        except FileNotFoundError:
            item = None
        self.folder.check_present()
        return item

    @translated
    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        path, version = self.folder.path(key, _SUFFIX), os.urandom(_VERSION_BYTES).hex()

        def put(scratch: str) -> None:
            _check(path, if_version)
            self.folder.replace(path, (f"{version}\n".encode(), data), scratch)

        self.folder.locked(key, put)
        return version

    @translated
    def delete(self, key: str, if_version: Expected) -> bool:
        path = self.folder.path(key, _SUFFIX)

        def delete(scratch: str) -> bool:
            _check(path, if_version)
            return self.folder.remove(path, scratch)

        return self.folder.locked(key, delete)

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        return self.folder.scan(_SUFFIX, prefix, after, limit)

    def remains(self, key: str) -> Remains | None:
        data = self.folder.content(key, _SUFFIX)
        return None if data is None else Remains(data)

    def sweep(self) -> None:
        self.folder.sweep()

    def sweep_deleted(self, places: Sequence[str]) -> None:
        self.folder.sweep(places)


def _read_version(file: FileIO) -> str:
    line = file.read(_LINE)
    if len(line) < _LINE:
        raise CorruptDataError(f"The file {file.name} is cut short.")
    return line[:-1].decode("latin-1")


def _check(path: str, if_version: Expected) -> None:
    if if_version is ANY:
        return
    try:
        with FileIO(path) as file:
            check_version(_read_version(file), if_version)
    except FileNotFoundError:
        check_version(None, if_version)
