"""Both contracts, in SQL."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from sqlite3 import Cursor
from typing import Any, ClassVar, TypeVar

from statekeep.backend import (
    ANY,
    BackendError,
    CheckpointerBackend,
    ConflictError,
    CorruptDataError,
    Expected,
    Item,
    LogSlice,
    Remains,
    StoreBackend,
    check_version,
    new_version,
    span,
)
from statekeep_sqlite._database import Database, change, empty_wal, fetch

T = TypeVar("T")

_POSITIONS = 2**32
_PAGES_WORTH_RETURNING = 16

# A column takes any type, and the cast leaves it to the core's checksum to refuse a wrong one.
_GET = "SELECT CAST(data AS BLOB), version FROM statekeep_items WHERE key = ?"
_INSERT = "INSERT INTO statekeep_items VALUES (?, ?, ?) ON CONFLICT (key) DO "
_CREATE = _INSERT + "NOTHING"
_SET = _INSERT + "UPDATE SET version = excluded.version, data = excluded.data"
_REPLACE = "UPDATE statekeep_items SET version = ?, data = ? WHERE key = ? AND version = ?"
_READ = """
    SELECT CAST(data AS BLOB), length, version FROM statekeep_logs AS log
    LEFT JOIN statekeep_records AS record
        ON record.id >= (log.id << 32) + max(0, ?2 + (?2 < 0) * length)
        AND record.id < (log.id << 32) + min(length, ?3 + (?3 < 0) * length)
    WHERE key = ?1 ORDER BY record.id
"""
_REMAINS = """
    SELECT record.id - (log.id << 32), CAST(data AS BLOB) FROM statekeep_logs AS log
    JOIN statekeep_records AS record ON record.id >= log.id << 32 AND record.id < (log.id + 1) << 32
    WHERE key = ? ORDER BY record.id
"""


class _Table:
    _name: ClassVar[str]

    def __init__(self, database: Database) -> None:
        self.database = database

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        # One lower bound, since an index search uses only one. "~" follows every key character.
        bound = ">" if after >= prefix else ">="
        sql = f"SELECT key FROM {self._name} WHERE key {bound} ? AND key < ? ORDER BY key LIMIT ?"
        parameters = max(prefix, after), prefix + "~", min(limit, _POSITIONS)
        return [key for (key,) in self.database.run(fetch, sql, parameters)]

    def _shrinking(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run a transaction, and if it frees much, give that back to the filesystem now."""

        def measured(cursor: Cursor) -> tuple[T, int]:
            return work(cursor, *arguments), fetch(cursor, "PRAGMA freelist_count")[0][0]

        result, freed = self.database.transact(measured)
        if freed >= _PAGES_WORTH_RETURNING:
            # The write is done. If a reader is in the way, a later checkpoint does this.
            with suppress(BackendError):
                self.database.write(empty_wal, False)
        return result


class SqliteStore(_Table, StoreBackend):
    _name = "statekeep_items"

    def __init__(self, database: Database, *, vacuum: bool) -> None:
        super().__init__(database)
        self._vacuum = vacuum

    def get(self, key: str) -> Item | None:
        rows = self.database.run(fetch, _GET, (key,))
        return tuple.__new__(Item, rows[0]) if rows else None

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        return self.database.write(_put, key, data, if_version)

    def put_many(self, items: Mapping[str, bytes], if_version: Expected) -> None:
        def put_each(cursor: Cursor) -> None:
            for key, data in items.items():
                _put(cursor, key, data, if_version)

        self.database.transact(put_each)

    def delete(self, key: str, if_version: Expected) -> bool:
        return self._shrinking(_delete_item, key, if_version)

    def sweep(self) -> None:
        # secure_delete zeroes a row, but not the copies left in pages that it moved out of.
        if self._vacuum:
            self.database.write(fetch, "VACUUM")
        self.database.write(empty_wal, True)

    def close(self) -> None:
        self.database.close()


class SqliteLogs(_Table, CheckpointerBackend):
    _name = "statekeep_logs"

    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        bounds = _bounded(start), _POSITIONS if stop is None else _bounded(stop)
        rows = self.database.run(fetch, _READ, (key, *bounds))
        if not rows:
            return None
        first, length, version = rows[0]
        records = [] if first is None else [row[0] for row in rows]
        if type(length) is not int or len(records) != len(span(start, stop, length)):
            raise CorruptDataError("some of its records are missing")
        return LogSlice(records, length, version)

    def remains(self, key: str) -> Remains | None:
        # If it is the file's own structure that is damaged, no write can mend it.
        with suppress(CorruptDataError):
            return Remains.of_log(self.database.run(fetch, _REMAINS, (key,)))
        return None

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self.database.transact(_append, key, records, if_version)

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        def replace(cursor: Cursor) -> str:
            _delete_log(cursor, key, if_version)
            return _append(cursor, key, records, None)

        return self._shrinking(replace)

    def delete(self, key: str, if_version: Expected) -> bool:
        return self._shrinking(_delete_log, key, if_version)


def _put(cursor: Cursor, key: str, data: bytes, if_version: Expected) -> str:
    version = new_version()
    if isinstance(if_version, str):
        changed = if_version.isascii() and change(
            cursor, _REPLACE, (version, data, key, if_version)
        )
    else:
        changed = change(cursor, _SET if if_version is ANY else _CREATE, (key, version, data))
    if not changed:
        raise ConflictError("The stored version is not the expected one.")
    return version


def _delete_item(cursor: Cursor, key: str, if_version: Expected) -> bool:
    if if_version is not ANY:
        rows = fetch(cursor, "SELECT version FROM statekeep_items WHERE key = ?", (key,))
        check_version(rows[0][0] if rows else None, if_version)
    return change(cursor, "DELETE FROM statekeep_items WHERE key = ?", (key,)) > 0


def _head(cursor: Cursor, key: str, if_version: Expected) -> tuple[int, int] | None:
    """A log's id and length, once its version has met the condition."""
    rows = fetch(cursor, "SELECT id, length, version FROM statekeep_logs WHERE key = ?", (key,))
    check_version(rows[0][2] if rows else None, if_version)
    return rows[0][:2] if rows else None


def _append(cursor: Cursor, key: str, records: Sequence[bytes], if_version: str | None) -> str:
    version = new_version()
    if head := _head(cursor, key, if_version):
        log, length = head
        sql = "UPDATE statekeep_logs SET version = ?, length = ? WHERE id = ?"
        cursor.execute(sql, (version, length + len(records), log))
    else:
        sql = "INSERT INTO statekeep_logs VALUES (NULL, ?, ?, ?)"
        log, length = cursor.execute(sql, (key, version, len(records))).lastrowid or 0, 0
    rows = enumerate(records, log * _POSITIONS + length)
    cursor.executemany("INSERT INTO statekeep_records VALUES (?, ?)", rows)
    return version


def _delete_log(cursor: Cursor, key: str, if_version: Expected) -> bool:
    if not (head := _head(cursor, key, if_version)):
        return False
    log = head[0]
    cursor.execute("DELETE FROM statekeep_logs WHERE id = ?", (log,))
    sql = "DELETE FROM statekeep_records WHERE id >= ? AND id < ?"
    cursor.execute(sql, (log * _POSITIONS, (log + 1) * _POSITIONS))
    return True


def _bounded(position: int) -> int:
    return max(-_POSITIONS, min(position, _POSITIONS))
