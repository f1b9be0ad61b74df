"""The tables, their version, and setting them up while other processes do the same."""

import os
import sqlite3
from pathlib import Path

from statekeep_core import CorruptDataError, NewerDataError
from statekeep_sqlite._database import Database, atomically, fetch
from statekeep_sqlite._file import no_store

# A file without statekeep_schema has version 1 too. A later version may only add to the tables.
_VERSION = 1
# No table is WITHOUT ROWID, since a search would then read each large value that it passes.
_SET_UP = (
    """CREATE TABLE IF NOT EXISTS statekeep_items (
        key TEXT PRIMARY KEY, version TEXT NOT NULL, data BLOB NOT NULL)""",
    """CREATE TABLE IF NOT EXISTS statekeep_logs (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE,
        version TEXT NOT NULL, length INTEGER NOT NULL)""",
    # The id is the log's id times 2**32 plus the position: a log lies together, with no index.
    """CREATE TABLE IF NOT EXISTS statekeep_records (
        id INTEGER PRIMARY KEY, data BLOB NOT NULL)""",
    # Not PRAGMA user_version, which belongs to an application that shares the file.
    # `needs` is the lowest version that a release must know to use these tables.
    """CREATE TABLE IF NOT EXISTS statekeep_schema (
        version INTEGER NOT NULL, needs INTEGER NOT NULL)""",
    f"""INSERT INTO statekeep_schema SELECT {_VERSION}, 1
        WHERE NOT EXISTS (SELECT * FROM statekeep_schema)""",
)
_OUR_TABLES = "SELECT name FROM sqlite_master WHERE name IN ('statekeep_items', 'statekeep_schema')"


def set_up(database: Database, *, create: bool) -> None:
    tables = {name for (name,) in database.query(_OUR_TABLES)}
    if "statekeep_schema" in tables:
        _check_version(database)
    if "statekeep_items" not in tables:
        if not create:
            raise no_store(database.path)
        database.write(_create_tables, database.path)
    elif create and os.access(database.path, os.W_OK):
        # A copy made with VACUUM INTO has lost the mode.
        database.query("PRAGMA journal_mode = WAL")


def _check_version(database: Database) -> None:
    match database.query("SELECT version, needs FROM statekeep_schema"):
        case [(int(version), int(needs))]:
            if needs > _VERSION:
                raise NewerDataError(
                    f"The tables in {database.path} have version {version}, which this release "
                    f"cannot use: it knows version {_VERSION}. Upgrade statekeep."
                )
        case _:
            raise CorruptDataError(
                f"The table statekeep_schema in {database.path} must hold one row of two integers."
            )


def _create_tables(cursor: sqlite3.Cursor, path: Path) -> None:
    with cursor.connection:
        # A removed database's WAL index may still be in use, and must not serve this one. While
        # we read, nobody can switch this file to WAL mode, so the index cannot be its own.
        cursor.executescript("BEGIN; PRAGMA schema_version")
        if fetch(cursor, "PRAGMA journal_mode") != [("wal",)]:
            Path(f"{path.resolve()}-shm").unlink(missing_ok=True)
    # auto_vacuum can only be set in an empty file, and setting the journal mode writes.
    fetch(cursor, "PRAGMA auto_vacuum = FULL")
    fetch(cursor, "PRAGMA journal_mode = WAL")
    atomically(cursor, lambda _: [cursor.execute(statement) for statement in _SET_UP])
