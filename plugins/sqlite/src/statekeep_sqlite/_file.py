"""Finding the database's file, or making one that is for its owner alone."""

import os
import stat
import threading
from functools import partial
from io import FileIO
from pathlib import Path

from statekeep_core import BackendError, ConfigError, NotFoundError, PerProcess

# Closing a file drops every lock that this process has on it. So no other Keep may find the new
# file, and connect to it, until it is closed.
_finding = PerProcess(threading.RLock)


def find_file(path: Path, *, create: bool) -> None:
    if os.path.isdir(path):
        raise ConfigError(f"{path} is a folder. A sqlite URI names a file.")
    with _finding.get():
        try:
            if _exists(path):
                return
            if not create:
                raise no_store(path)
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # SQLite gives the -wal and -shm files the same mode.
            FileIO(path, "a", opener=partial(os.open, mode=_new_mode(path.parent))).close()
        except OSError as error:
            if error.errno is None:  # a signal handler's, such as a TimeoutError
                raise
            problem = f"The database {path} cannot be created or opened: {error}."
            raise BackendError(problem + access_hint(path)) from error


def no_store(path: Path) -> NotFoundError:
    return NotFoundError(f"There is no statekeep store at {path}.")


def access_hint(path: Path) -> str:
    try:
        if not _exists(path) or os.access(path, os.R_OK):
            return ""
    except PermissionError:
        pass
    except OSError:
        return ""
    return (
        " A new store is for its owner alone. To share it with a group, use chmod g+rwX on the "
        "file and its folder."
    )


def _exists(path: Path) -> bool:
    """Raise if the folder may not be entered, since the file may be there all the same."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _new_mode(folder: Path) -> int:
    """A folder that is shared with a group, and is not simply open to all, shares its files."""
    mode = os.stat(folder).st_mode
    is_shared = mode & stat.S_IWGRP and (mode & stat.S_ISGID or not mode & stat.S_IWOTH)
    return 0o660 if is_shared else 0o600
