"""The tables, and setting them up while other processes do the same."""

import os
import sqlite3
from pathlib import Path

from statekeep.backend import BackendError, ConfigError, NotFoundError
from statekeep_sqlite._database import Database, atomically, fetch

# None is WITHOUT ROWID, where a search reads the whole of each large value that it passes.
_TABLES = (
    """CREATE TABLE IF NOT EXISTS statekeep_items (
        key TEXT PRIMARY KEY, version TEXT NOT NULL, data BLOB NOT NULL)""",
    """CREATE TABLE IF NOT EXISTS statekeep_logs (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE,
        version TEXT NOT NULL, length INTEGER NOT NULL)""",
    # The id is the log's id times 2**32 plus the position: a log lies together, with no index.
    """CREATE TABLE IF NOT EXISTS statekeep_records (
        id INTEGER PRIMARY KEY, data BLOB NOT NULL)""",
)
_IS_SET_UP = "SELECT 1 FROM sqlite_master WHERE name = 'statekeep_items'"


def set_up(database: Database, *, create: bool) -> None:
    path = database.path
    if os.path.isdir(path):
        raise ConfigError(f"{path} is a folder. A sqlite URI names a file.")
    if create and not os.path.exists(path):
        _create_file(path)
    if not (os.path.exists(path) and database.run(fetch, _IS_SET_UP)):
        if not create:
            raise NotFoundError(f"There is no statekeep store at {path}.")
        database.write(_create_tables)
    elif create and os.access(path, os.W_OK):
        # A copy made with VACUUM INTO has lost the mode.
        database.run(fetch, "PRAGMA journal_mode = WAL")


def _create_file(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Through SQLite, since any other close() drops every lock this process has on the file.
        sqlite3.connect(path).close()
    except (OSError, sqlite3.Error) as error:
        raise BackendError(f"The database {path} cannot be created: {error}.") from error


def _create_tables(cursor: sqlite3.Cursor) -> None:
    # The first takes effect only in an empty file, so it precedes the second, which writes.
    fetch(cursor, "PRAGMA auto_vacuum = FULL")
    fetch(cursor, "PRAGMA journal_mode = WAL")
    atomically(cursor, lambda _: [cursor.execute(table) for table in _TABLES])
