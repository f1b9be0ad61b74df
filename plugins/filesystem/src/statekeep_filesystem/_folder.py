"""The folder itself: its identity, lock files, and finding, replacing and removing files."""

import os
import re
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import TypeVar

from statekeep_core import ANY, BackendError, ConfigError, Expected, NotFoundError, check_version
from statekeep_filesystem._failures import failure, ignoring_failure, is_failure, translated
from statekeep_filesystem._layout import Layout
from statekeep_filesystem._listing import GROUPS, names, scan_twice, spaces
from statekeep_filesystem._locks import holding
from statekeep_filesystem._modes import PRIVATE, Modes
from statekeep_filesystem._syncing import sync_file, sync_folder

T = TypeVar("T")

# Keys share these lock files, which are never removed: unlinking one would let two writers in.
_STRIPES = 256
# Earlier releases named their scratch files ".tmp".
_SCRATCH = re.compile(r"[0-9a-f]{2}\.(new|tmp)")
_ID_FILE = re.compile(r"statekeep-[0-9a-f]{16}\.id")


def write_all(file: FileIO, parts: Iterable[bytes]) -> None:
    """Write small parts together, and large ones without copying them."""
    waiting = bytearray()
    for part in parts:
        if len(waiting) + len(part) > 1 << 20:
            _write(file, waiting)
            _write(file, part)
            waiting = bytearray()
        else:
            waiting += part
    _write(file, waiting)


def _write(file: FileIO, data: bytes | bytearray) -> None:
    view = memoryview(data)
    while view:
        view = view[file.write(view) :]


class Folder:
    @translated
    def __init__(self, root: Path, *, sync: bool, create: bool) -> None:
        self.root = str(root)
        self._sync = sync
        self._locks = f"{root}/.locks"
        if root.exists() and not root.is_dir():
            raise ConfigError(f"{root} is a file, and a file:// store is a folder.")
        if not root.is_dir():
            if not create:
                raise NotFoundError(f"There is no statekeep store at {root}.")
            if not os.path.lexists(root.parent):
                self._make(str(root.parent), 0o777)  # other stores may share it
            self._make(self.root, PRIVATE)
        self._modes = Modes(self.root)
        self._id_file = self._find_id_file(create)
        self.layout = Layout(self.root, self._locks, self._flush_folder, self._modes)

    def open(self, key: str, suffix: str, mode: str = "r") -> FileIO | None:
        for path in self.layout.paths(key, suffix):
            try:
                return FileIO(path, mode)
            except FileNotFoundError:
                continue
        return None

    def find(
        self, key: str, suffix: str, if_version: Expected, version_of: Callable[[FileIO], str]
    ) -> str | None:
        """Check the condition, and give the path of the key's file. Call this under its lock."""
        if if_version is not ANY:
            if (file := self.open(key, suffix)) is None:
                check_version(None, if_version)
                return None
            with file:
                check_version(version_of(file), if_version)
            return str(file.name)
        for path in self.layout.paths(key, suffix):
            try:
                os.stat(path)
            except FileNotFoundError:
                continue
            return path
        return None

    def check_present(self) -> None:
        """A store that is gone is not empty, and one in its place may have other layers or keys."""
        if not os.access(self._id_file, os.F_OK):
            # This names the cause if the folder is missing or may not be entered.
            os.stat(f"{self.root}/.")
            raise BackendError(
                f"The store at {self.root} was removed or replaced while it was open. "
                "Open it again."
            )

    @translated
    def content(self, key: str, suffix: str) -> bytes | None:
        if (file := self.open(key, suffix)) is None:
            return None
        with file:
            return file.readall()

    def locked(self, key: str, work: Callable[[str], T]) -> T:
        """Call `work` under the key's lock, with the path of a scratch file that is its alone."""
        return self._in_stripe(zlib.crc32(key.encode()) % _STRIPES, work)

    def replace(
        self,
        key: str,
        suffix: str,
        path: str | None,
        parts: Iterable[bytes],
        scratch: str,
        *,
        commit: bool = True,
    ) -> str:
        """Write the file that `find` gave, or a new one. Return the folder that has changed."""
        try:
            with FileIO(scratch, "w", opener=self._modes.opener) as file:
                write_all(file, parts)
                self.flush(file.fileno())
            path = path or self.layout.place(key, suffix)
            while not rename(scratch, path):
                path = self._place_again(key, suffix, path)
            folder = os.path.dirname(path)
            if commit:
                self.commit(folder)
        except BaseException as error:
            with ignoring_failure():
                os.unlink(scratch)
            if not (is_failure(error) or isinstance(error, BackendError)):
                # An interrupt may have come after a rename or a mkdir that later writes rely on.
                while path and path != self.root:
                    path = os.path.dirname(path)
                    with ignoring_failure():
                        self._flush_folder(path)
            raise
        return folder

    def remove(self, path: str | None, scratch: str, *, commit: bool = True) -> str | None:
        """Remove the file that `find` gave, if any. Return the folder that has changed."""
        # A crashed writer may have left this key's content there.
        _discard(scratch)
        if path is None:
            return None
        os.unlink(path)
        folder = self.prune(os.path.dirname(path))
        if commit:
            self.commit(folder)
        return folder

    def commit(self, folder: str) -> None:
        try:
            self._flush_folder(folder)
        except OSError as error:
            raise failure(error, outcome_unknown=True) from error

    def flush(self, descriptor: int) -> None:
        if self._sync:
            sync_file(descriptor)

    @translated
    def scan(self, suffix: str, prefix: str, after: str, limit: int | None) -> list[str]:
        self.check_present()
        return scan_twice(self.root, suffix, prefix, after, limit)

    @translated
    def sweep(self, places: Iterable[str] | None = None) -> None:
        """Remove all scratch files, and the empty folders of these keys and spaces, or of all."""
        for name in names(self._locks):
            if _SCRATCH.fullmatch(name) and os.path.isfile(path := f"{self._locks}/{name}"):
                self._in_stripe(int(name[:2], 16), partial(_discard_file, path))
        # A writer that died may have left them.
        for place in [f"{space}/" for space in spaces(self.root)] if places is None else places:
            for folder in reversed(self.layout.folders(place)):
                self.prune(folder)

    def stop_first_release(self) -> None:
        """Make writes fail in any process of the first release that still has the store open.

        It knows no groups, so it would make a second file for a key that has one. It uses its
        scratch file to make, replace or remove any file, and a folder of that name stops it.
        """

        def block(path: str, _scratch: str) -> None:
            _discard_file(path, "")
            os.makedirs(path, self._modes.folder, exist_ok=True)

        for number in range(_STRIPES):
            if not os.path.isdir(path := f"{self._locks}/{number:02x}.tmp"):
                self._in_stripe(number, partial(block, path))

    def alone(self, name: str, work: Callable[[], T]) -> T:
        """Call `work` under the lock with this name."""
        self.check_present()
        self._make(self._locks, self._modes.folder)
        return holding(f"{self._locks}/{name}", work, self._modes)

    def prune(self, folder: str) -> str:
        """Remove empty folders, whose names reveal keys. Return the first that stays."""
        with ignoring_failure():
            while os.path.dirname(folder) != self.root or folder.endswith(GROUPS):
                os.rmdir(folder)
                if (folder := os.path.dirname(folder)) == self.root:
                    break
        return folder

    def _place_again(self, key: str, suffix: str, path: str) -> str:
        """Choose a path, since the folder of `path` is gone. A group is never made again."""
        if path == self.layout.top_path(key, suffix):
            self._make(os.path.dirname(path), self._modes.folder)
            return path
        self.layout.forget()
        return self.layout.place(key, suffix)

    def _in_stripe(self, number: int, work: Callable[[str], T]) -> T:
        self.check_present()
        path = f"{self._locks}/{number:02x}"
        try:
            return holding(path, partial(work, f"{path}.new"), self._modes)
        except FileNotFoundError as error:
            if error.filename != path:
                raise
        self.check_present()
        self._make(self._locks, self._modes.folder)
        return holding(path, partial(work, f"{path}.new"), self._modes)

    def _find_id_file(self, create: bool) -> str:
        """An empty file whose name tells this store from any other that takes its place.

        The folder's inode could not: a new folder often gets the number of the one just removed.
        """
        with ignoring_failure():
            if found := list(filter(_ID_FILE.fullmatch, os.listdir(self.root))):
                return f"{self.root}/{min(found)}"
            if create:
                path = f"{self.root}/statekeep-{os.urandom(8).hex()}.id"
                self._hide_from_git()
                FileIO(path, "x", opener=self._modes.opener).close()
                return path
        return self.root

    def _hide_from_git(self) -> None:
        """The default folder appears unasked, and most often inside a checkout."""
        if os.path.basename(self.root) == ".statekeep":
            path = f"{self.root}/.gitignore"
            with suppress(FileExistsError), FileIO(path, "x", opener=self._modes.opener) as file:
                file.write(b"*\n")

    def _make(self, folder: str, mode: int) -> None:
        parent = os.path.dirname(folder)
        if not os.path.lexists(parent):
            self._make(parent, mode)
        # A parent that vanished was a long name's, and `replace` will ask again.
        with suppress(FileExistsError, FileNotFoundError):
            os.mkdir(folder, mode)
        self._flush_folder(parent)

    def _flush_folder(self, folder: str) -> None:
        if self._sync:
            sync_folder(folder)


def _discard(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _discard_file(path: str, _scratch: str) -> None:
    if os.path.isfile(path):
        os.unlink(path)


def rename(source: str, target: str) -> bool:
    """False if the target's folder is missing."""
    try:
        os.replace(source, target)
    except FileNotFoundError:
        if not os.path.exists(source) or os.path.islink(os.path.dirname(target)):
            raise
        return False
    return True
