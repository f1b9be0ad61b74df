"""Locks on files, which keep threads and processes apart, and end with their holder."""

import os
import sys
import threading
from collections.abc import Callable
from io import FileIO
from typing import TypeVar

from statekeep_filesystem._modes import Modes

T = TypeVar("T")

if sys.platform == "win32":
    import portalocker

    from statekeep_core import BackendError, Retry

    def _lock(file: FileIO) -> None:
        # A blocking lock there tries once a second, and gives up after ten tries.
        retry = Retry(longest_pause=0.01, routine=True)
        while True:
            try:
                portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
                return
            except portalocker.AlreadyLocked:
                held = f"Another writer kept {file.name} locked. Nothing was written."
                retry.after_failure(BackendError(held, retryable=True))
            except portalocker.LockException as error:
                raise BackendError(f"{file.name} cannot be locked: {error}.") from error

    _unlock = portalocker.unlock
else:
    import fcntl

    def _lock(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_EX)

    def _unlock(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)


# A forked child closes these. It would otherwise keep a lock alive after its parent was killed.
_open: set[FileIO] = set()
_opening = threading.RLock()


def holding(path: str, work: Callable[[], T], modes: Modes) -> T:
    """Wait for the lock on the file at `path`, and call `work` while holding it.

    This is no context manager, since an interrupt could skip an `__exit__` written in Python.
    """
    file = None
    try:
        # A descriptor for each holder, so that the lock also keeps threads apart.
        with _opening:
            try:
                file = FileIO(path, "r+")  # one system call fewer
            except FileNotFoundError:
                file = FileIO(path, "a+", opener=modes.opener)
            _open.add(file)
        _lock(file)
        try:
            return work()
        finally:
            # Closing releases it too, but not while a forked child has the descriptor.
            _unlock(file)
    finally:
        if file is not None:
            with file:
                _open.discard(file)


def _disown() -> None:
    while _open:
        _open.pop().close()


if hasattr(os, "register_at_fork"):
    # The lock's hooks are C methods, which no signal can skip.
    os.register_at_fork(
        before=_opening.acquire,
        after_in_parent=_opening.release,
        after_in_child=_opening._at_fork_reinit,  # type: ignore[attr-defined]
    )
    os.register_at_fork(after_in_child=_disown)
