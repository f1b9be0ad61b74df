"""The connections to one file: opening them, lending them, and closing them before a fork."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from statekeep_core import BackendError, PoolStats
from statekeep_sqlite._options import SqliteOptions

T = TypeVar("T")


class Cursor(sqlite3.Cursor):
    """The one cursor of a connection."""

    #: A second connection, opened when a checkpoint first needs it.
    guard: "Cursor | None" = None
    #: The inode of the WAL that the connection has open, once it has one.
    wal_inode: int | None = None


class _Slot:
    """A place in the pool. Only the holder of `lock` opens, uses or closes its connection."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.busy = False
        self.cursor: Cursor | None = None


class Pool:
    """A slot stays in the pool while it is in use, so an interrupted borrower cannot lose it."""

    def __init__(self, options: SqliteOptions) -> None:
        self._options = options
        # SQLite follows links, and keeps the WAL beside the real file.
        self.wal_file = os.fsencode(f"{os.path.realpath(options.path)}-wal")
        self._slots: list[_Slot] = []
        #: Why the pool is closed, if it is.
        self.closed = ""
        with _growing:
            _pools.add(self)
        # A connection is in a reference cycle, and would stay open, unseen, into a fork.
        weakref.finalize(self, _empty, self._slots).atexit = False

    def lend(self, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """Call `work(cursor, *arguments)` with a cursor that nobody else is using."""
        for slot in self._slots:
            if not slot.busy:
                break
        else:
            slot = _Slot()
            with _growing:
                self._slots.append(slot)
        with slot.lock:
            if slot in self._slots:
                try:
                    slot.busy = True
                    if slot.cursor is None:
                        slot.cursor = self.connect()
                    return work(slot.cursor, *arguments)
                except BaseException:
                    # A query that was not read to its end holds its snapshot until the next one.
                    if slot.cursor is not None:
                        slot.cursor.execute("")
                    raise
                finally:
                    slot.busy = False
        # A fork or `close` removed the slot first.
        return self.lend(work, arguments)

    def connect(self) -> Cursor:
        if self.closed:
            raise BackendError(self.closed)
        options = self._options
        # Not "rwc": a file that has gone missing must not come back empty. No timeout: SQLite
        # would sleep with locks held, and no signal could end its wait.
        connection = sqlite3.connect(
            f"{options.path.as_uri()}?mode=rw",
            uri=True,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            cursor = connection.cursor(Cursor)
            # _wal.py makes the checkpoints, and says why.
            cursor.executescript(
                f"""
                PRAGMA synchronous = {"FULL" if options.sync else "NORMAL"};
                PRAGMA fullfsync = ON;
                PRAGMA secure_delete = ON;
                PRAGMA wal_autocheckpoint = 0;
                PRAGMA journal_size_limit = {options.wal_bytes};
                """
            )
            if wal := stat(self.wal_file):
                cursor.wal_inode = wal.st_ino
        except BaseException:
            connection.close()
            raise
        return cursor

    def stats(self) -> PoolStats:
        slots = [slot for slot in self._slots[:] if slot.cursor is not None]
        in_use = sum(slot.busy for slot in slots)
        return PoolStats(limit=None, open=len(slots), in_use=in_use, waiting=0)

    def close(self, reason: str) -> None:
        self.closed = self.closed or reason
        _empty(self._slots)


def stat(path: bytes) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _empty(slots: list[_Slot]) -> None:
    """Close each connection once its borrower has finished."""
    for slot in slots[:]:
        with slot.lock:
            cursor, slot.cursor = slot.cursor, None
            if cursor is not None:
                try:
                    if cursor.guard is not None:
                        cursor.guard.connection.close()
                finally:
                    cursor.connection.close()
            if slot in slots:
                slots.remove(slot)


# SQLite keeps one table of file locks for a whole process. A child that inherits an entry
# believes that it holds locks which it does not, even on connections that it opens itself, and
# its writes are lost once the parent closes. So no connection is open during a fork.
_growing = threading.RLock()
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


def _empty_all() -> None:
    for pool in list(_pools):
        _empty(pool._slots)


if hasattr(os, "register_at_fork"):
    # Before a fork, hooks run last to first. The lock's are C methods, which no signal can skip.
    os.register_at_fork(before=_empty_all)
    os.register_at_fork(
        before=_growing.acquire,
        after_in_parent=_growing.release,
        after_in_child=_growing._at_fork_reinit,  # type: ignore[attr-defined]
    )
