"""Connections to one file: lending them, waiting for locks, and what each failure means."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from sqlite3 import Cursor
from typing import Any, TypeVar

from statekeep.backend import (
    BackendError,
    CorruptDataError,
    LimitError,
    PerProcess,
    StatekeepError,
)
from statekeep_sqlite._options import SqliteOptions

T = TypeVar("T")

# SQLite's own wait cannot be interrupted, grows unfair, and is skipped for some locks.
# So it is kept short, and repeated from here.
_BUSY_SECONDS = 0.02
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_DRAIN_SECONDS = 60


class Database:
    def __init__(self, options: SqliteOptions) -> None:
        self.path = options.path
        self._options = options
        # Each cursor has a connection of its own, and one borrower at a time.
        self._idle: list[Cursor] = []
        self._opened: weakref.WeakSet[Cursor] = weakref.WeakSet()
        # This process's writers queue here, where they need not poll.
        self._turn = PerProcess(threading.Lock)
        self._closed = False
        with _connecting:
            _databases.add(self)
        # A connection is in a reference cycle, and would stay open, unseen, into a fork.
        weakref.finalize(self, _close_all, self._opened).atexit = False

    def run(self, work: Callable[..., T], *arguments: Any, since: float = 0) -> T:
        """Call `work(cursor, *arguments)`, and again while the database is locked."""
        while True:
            idle = self._idle
            try:
                try:
                    cursor = idle.pop()
                except IndexError:
                    idle, cursor = self._connect()
                try:
                    return work(cursor, *arguments)
                finally:
                    idle.append(cursor)
            except sqlite3.DatabaseError as error:
                if _code(error) not in _BUSY:
                    raise self._classify(error) from error
                since = since or time.monotonic()
                if time.monotonic() - since >= self._options.timeout:
                    raise self._locked() from error
                time.sleep(0.001)

    def write(self, work: Callable[..., T], *arguments: Any) -> T:
        """`run`, for work that takes the write lock."""
        since, turn = time.monotonic(), self._turn.get()
        if not turn.acquire(True, self._options.timeout):
            raise self._locked()
        try:
            return self.run(work, *arguments, since=since)
        except BackendError as error:
            # A commit that failed to sync may be in the file nonetheless.
            error.outcome_unknown = _code(error.__cause__) == sqlite3.SQLITE_IOERR
            raise
        finally:
            turn.release()

    def transact(self, work: Callable[..., T], *arguments: Any) -> T:
        """`write`, for work of several statements."""
        result: T = self.write(atomically, work, *arguments)
        return result

    def close(self) -> None:
        self._closed = True
        with _connecting:
            self.disconnect()

    def disconnect(self) -> None:
        """Close every connection as it comes back. The caller holds `_connecting`."""
        returning, self._idle = self._idle, []
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._opened and time.monotonic() < deadline:
            try:
                cursor = returning.pop()
            except IndexError:
                time.sleep(0.001)
            else:
                self._opened.discard(cursor)
                cursor.connection.close()

    def _connect(self) -> tuple[list[Cursor], Cursor]:
        sync = self._options.sync
        with _connecting:
            if self._closed:
                raise BackendError(f"The database {self.path} is closed.")
            # Not "rwc": a file that has gone missing must not come back empty.
            cursor = sqlite3.connect(
                f"{self.path.as_uri()}?mode=rw",
                uri=True,
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            ).cursor()
            try:
                cursor.executescript(
                    f"""
                    PRAGMA synchronous = {"FULL" if sync else "NORMAL"};
                    PRAGMA fullfsync = ON;
                    PRAGMA secure_delete = ON;
                    PRAGMA wal_autocheckpoint = {128 if sync else 1000};
                    PRAGMA journal_size_limit = {1_000_000 if sync else 5_000_000};
                    """
                )
            except BaseException:
                cursor.connection.close()
                raise
            self._opened.add(cursor)
            return self._idle, cursor

    def _locked(self) -> BackendError:
        return BackendError(
            f"Another connection kept the database {self.path} locked for "
            f"{self._options.timeout:g} seconds. The option timeout sets how long to wait.",
            retryable=True,
        )

    def _classify(self, error: sqlite3.DatabaseError) -> StatekeepError:
        code = _code(error)
        if code == sqlite3.SQLITE_TOOBIG:
            return LimitError("The value is too large for this build of SQLite.")
        # The module raises without a code for stored text that is not UTF-8.
        if code in (None, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT):
            return CorruptDataError(f"{self.path} is not a sound SQLite database: {error}.")
        passing = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
        return BackendError(f"SQLite failed on {self.path}: {error}.", retryable=passing)


def fetch(cursor: Cursor, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
    return cursor.execute(sql, parameters).fetchall()


def change(cursor: Cursor, sql: str, parameters: Sequence[object]) -> int:
    return cursor.execute(sql, parameters).rowcount


def atomically(cursor: Cursor, work: Callable[..., T], *arguments: Any) -> T:
    try:
        cursor.execute("BEGIN IMMEDIATE")
        result = work(cursor, *arguments)
        cursor.execute("COMMIT")
    except BaseException:
        cursor.connection.rollback()
        raise
    return result


def empty_wal(cursor: Cursor, insist: bool) -> None:
    if fetch(cursor, "PRAGMA wal_checkpoint(TRUNCATE)")[0][0] and insist:
        # This pragma gives as a row what every other statement raises.
        busy = sqlite3.OperationalError("database is locked")
        busy.sqlite_errorcode = sqlite3.SQLITE_BUSY
        raise busy


def _code(error: BaseException | None) -> int | None:
    extended: int | None = getattr(error, "sqlite_errorcode", None)
    return extended and extended & 0xFF


def _close_all(cursors: "weakref.WeakSet[Cursor]") -> None:
    for cursor in list(cursors):
        cursor.connection.close()


# SQLite keeps one table of file locks for a whole process. A child that inherits an entry
# believes that it holds locks which it does not, even on connections that it opens itself, and
# its writes are lost once the parent closes. So no connection is open during a fork.
_connecting = threading.RLock()
_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()


def _before_fork() -> None:
    _connecting.acquire()
    for database in list(_databases):
        database.disconnect()


def _in_child() -> None:
    global _connecting
    _connecting = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _connecting.release(),
        after_in_child=_in_child,
    )
