"""Checkpoints that stay clear of SQLite's WAL-reset bug (sqlite.org/wal.html#walresetbug).

Up to SQLite 3.51.2, if one connection resets the WAL just as another starts a checkpoint, the
checkpoint marks the new frames as copied when they are not, and those commits are lost. An
automatic checkpoint runs without the write lock, and so does any other kind that fails to get it.
So automatic ones are off, and ours run while a second connection, the guard, has a transaction
open that rules the race out.
"""

from collections.abc import Callable
from sqlite3 import SQLITE_BUSY, Cursor, OperationalError


def checkpoint(cursor: Cursor, guard: Cursor) -> None:
    """Copy the WAL into the database, as far as readers allow. The next write then resets it."""
    with guard.connection:
        # Only the holder of the write lock can reset the WAL.
        guard.execute("BEGIN IMMEDIATE")
        cursor.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def truncate(cursor: Cursor, guard: Cursor) -> None:
    """Empty the WAL's file."""
    checkpoint(cursor, guard)
    with guard.connection:
        # Truncating takes the write lock itself, so here the guard reads. A reader of a WAL that
        # is wholly copied stops all further copying, and a reader of any other stops a reset.
        guard.executescript("BEGIN; PRAGMA schema_version")
        _copy_all(cursor, "TRUNCATE")


def past_the_wal(cursor: Cursor, guard: Cursor, change: Callable[[], bool]) -> bool:
    """Call `change` while the database's own file has every commit, and nobody can write."""
    with guard.connection:
        guard.execute("BEGIN IMMEDIATE")
        _copy_all(cursor, "PASSIVE")
        result = change()
        # A write that changes nothing. Every other connection then drops its cached pages, which
        # would undo the change, and the next checkpoint syncs the file.
        ((version,),) = guard.execute("PRAGMA user_version").fetchall()
        guard.execute(f"PRAGMA user_version = {version}")
    return result


def _copy_all(cursor: Cursor, mode: str) -> None:
    ((is_busy, frames, copied),) = cursor.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
    if is_busy or copied != frames:
        # The pragma gives as a row what every other statement raises.
        busy = OperationalError("database is locked")
        busy.sqlite_errorcode = SQLITE_BUSY
        raise busy
