"""Running work on one file: checking that it is still there, waiting for locks, and failures."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from statekeep_core import (
    BackendError,
    CorruptDataError,
    LimitError,
    PerProcess,
    PoolStats,
    Retry,
    StatekeepError,
)
from statekeep_sqlite import _wal
from statekeep_sqlite._file import access_hint
from statekeep_sqlite._options import SqliteOptions
from statekeep_sqlite._pool import Cursor, Pool, stat

T = TypeVar("T")

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
# Pauses stay short, or those who had waited longest for the lock would try least.
_LONGEST_PAUSE = 0.01
# Looking at the WAL before every write would add a tenth to one that is not synced.
_LOOK_SECONDS = 0.001


class _RemovedError(Exception):
    """A file that the connections have open is no longer at its path."""


class Database:
    def __init__(self, options: SqliteOptions) -> None:
        self.path = options.path
        self._file = os.fsencode(options.path)
        self._options = options
        self._inode = os.stat(self._file).st_ino
        self._pool = Pool(options)
        # This process's writers queue here, where they need not poll.
        self._writing = PerProcess(threading.RLock)
        self._writes_left = options.checkpoint_writes
        self._next_look = 0.0

    def run(self, work: Callable[..., T], arguments: tuple[Any, ...], writes: bool) -> T:
        """Call `work(cursor, *arguments)`, and again while the database is locked."""
        retry = None
        while True:
            try:
                # SQLite would go on using a file that has lost its name, where nobody looks.
                if os.stat(self._file).st_ino != self._inode:
                    raise _RemovedError(self.path)
                if not writes:
                    return self._pool.lend(work, arguments)
                with self._writing.get():
                    result: T = self._pool.lend(self._write, (work, arguments))
                    return result
            except sqlite3.DatabaseError as error:
                if _code(error) not in _BUSY:
                    raise self._classify(error, writes) from error
            except _RemovedError as error:
                raise self._give_up(str(error)) from None
            except (FileNotFoundError, NotADirectoryError):
                raise self._give_up(str(self.path)) from None
            except OSError as error:
                # One without a number is a signal handler's, such as a TimeoutError.
                if error.errno is None:
                    raise
                raise BackendError(f"{self.path} cannot be used: {error.strerror}.") from error
            retry = retry or Retry(
                self._options.timeout, longest_pause=_LONGEST_PAUSE, routine=True
            )
            retry.after_failure(self._locked())

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        return self.run(fetch, (sql, parameters), False)

    def write(self, work: Callable[..., T], *arguments: Any) -> T:
        """`run`, for work that takes the write lock."""
        return self.run(work, arguments, True)

    def transact(self, work: Callable[..., T], *arguments: Any) -> T:
        """`write`, for work of several statements."""
        result: T = self.run(atomically, (work, *arguments), True)
        return result

    def empty_wal(self, *, insist: bool) -> None:
        """Give the WAL's space back. With `insist`, wait for other connections to allow that."""

        def truncate(cursor: Cursor) -> None:
            with suppress(*() if insist else (sqlite3.OperationalError,)):
                _wal.truncate(cursor, self._guard(cursor))

        self.write(truncate)

    def scrub(self) -> bool:
        """Zero what is left of deleted rows in the file. False if only `VACUUM` can do that."""
        from statekeep_sqlite._scrub import scrub  # noqa: PLC0415 (only an erase needs it)

        def work(cursor: Cursor) -> bool:
            return _wal.past_the_wal(cursor, self._guard(cursor), lambda: scrub(cursor, self._file))

        return self.write(work)

    def pool_stats(self) -> PoolStats:
        return self._pool.stats()

    def close(self) -> None:
        self._pool.close(f"The database {self.path} is closed.")

    def _write(self, cursor: Cursor, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        self._writes_left -= 1
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + _LOOK_SECONDS
            if self._wal_size(cursor) > self._options.wal_bytes:
                self._writes_left = 0
        if self._writes_left <= 0:
            # As with SQLite's own checkpoints, the write goes ahead if this fails.
            with suppress(sqlite3.OperationalError):
                _wal.checkpoint(cursor, self._guard(cursor))
                self._writes_left = self._options.checkpoint_writes
        return work(cursor, *arguments)

    def _wal_size(self, cursor: Cursor) -> int:
        wal = stat(self._pool.wal_file)
        inode = wal.st_ino if wal else None
        if cursor.wal_inode not in (None, inode):
            raise _RemovedError(os.fsdecode(self._pool.wal_file))
        # Until it has read in WAL mode, it has no WAL open, and the last to close may remove that.
        if cursor.wal_inode is None and fetch(cursor, "PRAGMA journal_mode") == [("wal",)]:
            fetch(cursor, "PRAGMA schema_version")
            cursor.wal_inode = (wal := stat(self._pool.wal_file)) and wal.st_ino
        return wal.st_size if wal else 0

    def _guard(self, cursor: Cursor) -> Cursor:
        if cursor.guard is None:
            cursor.guard = self._pool.connect()
        return cursor.guard

    def _give_up(self, file: str) -> BackendError:
        # A new file may have other layers or keys, and only `open` checks those.
        self._pool.close(
            f"{file} was removed or replaced while the store was open. Open the store again. If "
            "you replaced the database, first remove the old one's -wal and -shm files."
        )
        return BackendError(self._pool.closed)

    def _locked(self) -> BackendError:
        return BackendError(
            f"Another connection kept the database {self.path} locked for "
            f"{self._options.timeout:g} seconds. The option timeout sets how long to wait.",
            retryable=True,
        )

    def _classify(self, error: sqlite3.DatabaseError, writes: bool) -> StatekeepError:
        code = _code(error)
        if self._pool.closed and code is None:
            return BackendError(self._pool.closed, outcome_unknown=writes)
        if code == sqlite3.SQLITE_TOOBIG:
            return LimitError("The value is too large for this build of SQLite.")
        # The module raises without a code for stored text that is not UTF-8.
        if code in (None, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT):
            return CorruptDataError(f"{self.path} is not a sound SQLite database: {error}.")
        return BackendError(
            f"SQLite failed on {self.path}: {error}.{access_hint(self.path)}",
            retryable=code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR),
            # A commit that failed to sync may be in the file nonetheless.
            outcome_unknown=writes and code == sqlite3.SQLITE_IOERR,
        )


def fetch(cursor: sqlite3.Cursor, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
    return cursor.execute(sql, parameters).fetchall()


def change(cursor: sqlite3.Cursor, sql: str, parameters: Sequence[object]) -> int:
    return cursor.execute(sql, parameters).rowcount


def atomically(cursor: sqlite3.Cursor, work: Callable[..., T], *arguments: Any) -> T:
    # The block's exit is in C, so no interrupt can come between a failure and its rollback.
    with cursor.connection:
        cursor.execute("BEGIN IMMEDIATE")
        result = work(cursor, *arguments)
        # The exit would commit too, but compiles the statement each time.
        cursor.execute("COMMIT")
    return result


def _code(error: BaseException) -> int | None:
    extended: int | None = getattr(error, "sqlite_errorcode", None)
    return extended and extended & 0xFF
