"""The folder itself: lock files, atomic replacement, syncing and listing."""

import errno
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import wraps
from io import FileIO
from itertools import islice
from pathlib import Path
from typing import ParamSpec, TypeVar

from statekeep.backend import BackendError, ConfigError, NotFoundError, key_to_path, path_to_key
from statekeep_filesystem._locks import Lock

P = ParamSpec("P")
T = TypeVar("T")

# Keys share these lock files, which are never removed: unlinking one would let two writers in.
_STRIPES = 256
_OURS = re.compile(r"[0-9a-z/]+")
_PASSING = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOLCK, errno.EAGAIN}


def failure(error: OSError, *, outcome_unknown: bool = False) -> BackendError:
    # Of a rename's two names, the first is only a scratch file's.
    where = f" ({name})" if (name := error.filename2 or error.filename) else ""
    return BackendError(
        f"The store's folder cannot be used: {error.strerror or error}{where}.",
        retryable=error.errno in _PASSING and not outcome_unknown,
        outcome_unknown=outcome_unknown,
    )


def translated(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            raise failure(error) from error

    return run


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

    def path(self, key: str, suffix: str) -> str:
        return f"{self._root}/{key_to_path(key)}{suffix}"

    def check_present(self) -> None:
        """Before reporting anything absent: a store that was unmounted or removed is not empty."""
        os.stat(self._root)

    @translated
    def content(self, key: str, suffix: str) -> bytes | None:
        try:
            return Path(self.path(key, suffix)).read_bytes()
        except FileNotFoundError:
            return None

    def locked(self, key: str) -> Lock:
        return self._stripe(zlib.crc32(key.encode()) % _STRIPES)

    def replace(self, path: str, parts: Iterable[bytes], scratch: str) -> None:
        try:
            with FileIO(scratch, "w") as file:
                write_all(file, parts)
                self.flush(file.fileno())
            while not _rename(scratch, path):
                self._make(os.path.dirname(path))
        except OSError:
            with suppress(OSError):
                os.unlink(scratch)
            raise
        self._commit(path)

    def remove(self, path: str, scratch: str) -> bool:
        # A crashed writer may have left this key's content there.
        with suppress(FileNotFoundError):
            os.unlink(scratch)
        try:
            os.unlink(path)
        except FileNotFoundError:
            return False
        self._commit(path)
        # The folders of a long name spell it out, so they go with it.
        with suppress(OSError):
            while os.path.dirname(path := os.path.dirname(path)) != self._root:
                os.rmdir(path)
        return True

    def flush(self, descriptor: int) -> None:
        if not self._sync:
            return
        if sys.platform == "darwin":
            import fcntl  # noqa: PLC0415

            # fsync there stops at the drive's cache.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            getattr(os, "fdatasync", os.fsync)(descriptor)

    @translated
    def scan(self, suffix: str, prefix: str, after: str, limit: int | None) -> list[str]:
        self.check_present()
        space, slash, _ = prefix.partition("/")
        paths = self._walk(space + slash if slash else "", key_to_path(prefix), key_to_path(after))
        keys = (path_to_key(path, suffix) for path in paths)
        return list(islice((key for key in keys if key and key > after), limit))

    @translated
    def sweep(self) -> None:
        for name in _names(self._locks):
            if re.fullmatch(r"[0-9a-f]{2}\.tmp", name):
                with self._stripe(int(name[:2], 16)) as scratch, suppress(FileNotFoundError):
                    os.unlink(scratch)
        # A long name's folders spell it out, and a writer that died may have left them empty.
        for folder in sorted(Path(self._root).glob("[a-z]*/**/" + "[0-9a-z]" * 200), reverse=True):
            with suppress(OSError):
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

    def _stripe(self, number: int) -> Lock:
        path = f"{self._locks}/{number:02x}"
        try:
            return Lock(path)
        except FileNotFoundError:
            self.check_present()
            self._make(self._locks)
            return Lock(path)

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
        if self._sync and os.name != "nt":
            with suppress(FileNotFoundError):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)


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
