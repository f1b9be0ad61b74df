"""Locks on files, which keep threads and processes apart, and end with their holder."""

import os
import sys
import threading

if sys.platform == "win32":
    import portalocker

    def _lock(descriptor: int) -> None:
        try:
            portalocker.lock(descriptor, portalocker.LOCK_EX)
        except portalocker.LockException as error:
            raise OSError(f"it does not support locks: {error}") from error

    _unlock = portalocker.unlock
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


# A forked child closes these. It would otherwise keep a lock alive after its parent was killed.
_open: set[int] = set()
_opening = threading.RLock()


class Lock:
    """Opens `path` for one `with` block, which waits for the lock, holds it, and closes the file.

    The block is given the path of a scratch file that is the holder's alone.
    """

    __slots__ = ("_descriptor", "_path")

    def __init__(self, path: str) -> None:
        self._path = path
        # A descriptor for each holder, so that the lock also keeps threads apart.
        with _opening:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            _open.add(self._descriptor)

    def __enter__(self) -> str:
        try:
            _lock(self._descriptor)
        except BaseException:
            self._close()
            raise
        return f"{self._path}.tmp"

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            # Closing would not release it while a forked child has the descriptor.
            _unlock(self._descriptor)
        finally:
            self._close()

    def _close(self) -> None:
        _open.discard(self._descriptor)
        os.close(self._descriptor)


def _disown() -> None:
    global _opening
    _opening = threading.RLock()
    while _open:
        os.close(_open.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _opening.acquire(),
        after_in_parent=lambda: _opening.release(),
        after_in_child=_disown,
    )
