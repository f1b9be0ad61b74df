"""The folder itself: its identity, lock files, atomic replacement and listing."""

import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import FileIO
from itertools import islice
from pathlib import Path
from typing import TypeVar

from statekeep.backend import BackendError, ConfigError, NotFoundError, key_to_path, path_to_key
from statekeep_filesystem._failures import failure, ignoring_failure, is_failure, translated
from statekeep_filesystem._locks import holding
from statekeep_filesystem._syncing import sync_file, sync_folder

T = TypeVar("T")

# Keys share these lock files, which are never removed: unlinking one would let two writers in.
_STRIPES = 256
_OURS = re.compile(r"[0-9a-z/]+")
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
        self._root = str(root)
        self._sync = sync
        self._locks = f"{root}/.locks"
        if root.exists() and not root.is_dir():
            raise ConfigError(f"{root} is a file, and a file:// store is a folder.")
        if not root.is_dir():
            if not create:
                raise NotFoundError(f"There is no statekeep store at {root}.")
            self._make(self._root)
        self._id_file = self._find_id_file(create)

    def path(self, key: str, suffix: str) -> str:
        return f"{self._root}/{key_to_path(key)}{suffix}"

    def check_present(self) -> None:
        """A store that is gone is not empty, and one in its place may have other layers or keys."""
        if not os.access(self._id_file, os.F_OK):
            # This names the cause if the folder is missing or may not be entered.
            os.stat(f"{self._root}/.")
            raise BackendError(
                f"The store at {self._root} was removed or replaced while it was open. "
                "Open it again."
            )

    @translated
    def content(self, key: str, suffix: str) -> bytes | None:
        try:
            return Path(self.path(key, suffix)).read_bytes()
        except FileNotFoundError:
            return None

    def locked(self, key: str, work: Callable[[str], T]) -> T:
        """Call `work` under the key's lock, with the path of a scratch file that is its alone."""
        return self._in_stripe(zlib.crc32(key.encode()) % _STRIPES, work)

    def replace(self, path: str, parts: Iterable[bytes], scratch: str) -> None:
        try:
            with FileIO(scratch, "w") as file:
                write_all(file, parts)
                self.flush(file.fileno())
            while not _rename(scratch, path):
                self._make(os.path.dirname(path))
            self._commit(path)
        except BaseException as error:
            with ignoring_failure():
                os.unlink(scratch)
            if not (is_failure(error) or isinstance(error, BackendError)):
                # An interrupt may have come after a rename or a mkdir that later writes rely on.
                while path != self._root:
                    path = os.path.dirname(path)
                    with ignoring_failure():
                        self._flush_folder(path)
            raise

    def remove(self, path: str, scratch: str) -> bool:
        # A crashed writer may have left this key's content there.
        _discard(scratch)
        try:
            os.unlink(path)
        except FileNotFoundError:
            return False
        self._commit(path)
        # The folders of a long name spell it out, so they go with it.
        with ignoring_failure():
            while os.path.dirname(path := os.path.dirname(path)) != self._root:
                os.rmdir(path)
        return True

    def flush(self, descriptor: int) -> None:
        if self._sync:
            sync_file(descriptor)

    @translated
    def scan(self, suffix: str, prefix: str, after: str, limit: int | None) -> list[str]:
        self.check_present()
        space, slash, _ = prefix.partition("/")
        paths = self._walk(space + slash if slash else "", key_to_path(prefix), key_to_path(after))
        keys = (path_to_key(path, suffix) for path in paths)
        return list(islice((key for key in keys if key and key > after), limit))

    @translated
    def sweep(self, places: Iterable[str] = ("[a-z]*/",)) -> None:
        """Remove all scratch files, and the empty folders of these keys and spaces."""
        for name in _names(self._locks):
            if re.fullmatch(r"[0-9a-f]{2}\.tmp", name):
                self._in_stripe(int(name[:2], 16), _discard)
        # A long name's folders spell it out, and a writer that died may have left them empty.
        for place in places:
            if place.endswith("/"):
                folders = list(Path(self._root).glob(f"{place}**/" + "[0-9a-z]" * 200))
            else:
                folders = [up for up in Path(self.path(place, "")).parents if len(up.name) == 200]
            for folder in sorted(folders, reverse=True):
                with ignoring_failure():
                    folder.rmdir()

    def _walk(self, folder: str, prefix: str, after: str) -> Iterator[str]:
        """Paths below `folder` in order. A name without a dot is a folder's."""
        names = _names(f"{self._root}/{folder}")
        for path in sorted(folder + name if "." in name else f"{folder}{name}/" for name in names):
            if path[-1] != "/":
                if path > after and path.startswith(prefix):
                    yield path
            elif path >= after[: len(path)] and path.startswith(prefix[: len(path)]):
                # Others' folders, such as lost+found, may not even be readable.
                yield from self._walk(path, prefix, after) if _OURS.fullmatch(path) else ()

    def _in_stripe(self, number: int, work: Callable[[str], T]) -> T:
        self.check_present()
        path = f"{self._locks}/{number:02x}"
        try:
            return holding(path, partial(work, f"{path}.tmp"))
        except FileNotFoundError as error:
            if error.filename != path:
                raise
        self.check_present()
        self._make(self._locks)
        return holding(path, partial(work, f"{path}.tmp"))

    def _find_id_file(self, create: bool) -> str:
        """An empty file whose name tells this store from any other that takes its place.

        The folder's inode could not: a new folder often gets the number of the one just removed.
        """
        with ignoring_failure():
            if names := list(filter(_ID_FILE.fullmatch, os.listdir(self._root))):
                return f"{self._root}/{min(names)}"
            if create:
                path = f"{self._root}/statekeep-{os.urandom(8).hex()}.id"
                FileIO(path, "x").close()
                return path
        return self._root

    def _make(self, folder: str) -> None:
        parent = os.path.dirname(folder)
        if not os.path.lexists(parent):
            self._make(parent)
        # A parent that vanished was a long name's, and `replace` will ask again.
        with suppress(FileExistsError, FileNotFoundError):
            os.mkdir(folder)
        self._flush_folder(parent)

    def _commit(self, path: str) -> None:
        try:
            self._flush_folder(os.path.dirname(path))
        except OSError as error:
            raise failure(error, outcome_unknown=True) from error

    def _flush_folder(self, folder: str) -> None:
        if self._sync:
            sync_folder(folder)


def _discard(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _rename(source: str, target: str) -> bool:
    """False if the target's folder is missing."""
    try:
        os.replace(source, target)
    except FileNotFoundError:
        if not os.path.exists(source) or os.path.islink(os.path.dirname(target)):
            raise
        return False
    return True


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
