"""Checkpoints that stay clear of SQLite's WAL-reset bug (sqlite.org/wal.html#walresetbug).

Up to SQLite 3.51.2, if one connection resets the WAL just as another starts a checkpoint, the
checkpoint marks the new frames as copied when they are not, and those commits are lost. An
automatic checkpoint runs without the write lock, and so does any other kind that fails to get it.
So automatic ones are off, and ours run while a second connection, the guard, has a transaction
open that rules the race out.
"""

from sqlite3 import Cursor


def checkpoint(cursor: Cursor, guard: Cursor) -> None:
    """Copy the WAL into the database, as far as readers allow. The next write then resets it."""
    with guard.connection:
        # Only the holder of the write lock can reset the WAL.
        guard.execute("BEGIN IMMEDIATE")
        cursor.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def truncate(cursor: Cursor, guard: Cursor) -> bool:
    """Empty the WAL's file. False if another connection is in the way."""
    checkpoint(cursor, guard)
    with guard.connection:
        # Truncating takes the write lock itself, so here the guard reads. A reader of a WAL that
        # is wholly copied stops all further copying, and a reader of any other stops a reset.
        guard.executescript("BEGIN; PRAGMA schema_version")
        return not cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
