"""Locks on files, which keep threads and processes apart, and end with their holder."""

import os
import sys
import threading

if sys.platform == "win32":
    from portalocker import LOCK_EX, unlock
    from portalocker import lock as flock
else:
    from fcntl import LOCK_EX, LOCK_UN, flock

    def unlock(descriptor: int) -> None:
        flock(descriptor, LOCK_UN)


# A forked child closes these. It would otherwise keep a lock alive after its parent was killed.
_open: set[int] = set()
_opening = threading.RLock()


class Lock:
    """Waits for the lock on `path`, and holds it until the end of a `with` block.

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
            flock(self._descriptor, LOCK_EX)
        except BaseException:
            self._close()
            raise
        return f"{self._path}.tmp"

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            # Closing would not release it while a forked child has the descriptor.
            unlock(self._descriptor)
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
