"""Both contracts, in SQL."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from sqlite3 import Cursor
from typing import Any, ClassVar, TypeVar

from statekeep_core import (
    ANY,
    Append,
    BackendError,
    CheckpointerBackend,
    ConflictError,
    CorruptDataError,
    Excerpt,
    Expected,
    Item,
    LogExcerpt,
    LogSlice,
    PoolStats,
    Put,
    Remains,
    StoreBackend,
    check_version,
    new_version,
    span,
)
from statekeep_sqlite._database import Database, change, fetch

T = TypeVar("T")

_POSITIONS = 2**32
_WIDEST = 2**31 - 1
_LARGE = 1_000_000
_PAGES_WORTH_RETURNING = 16
# Before version 3.32, a statement takes at most 999 parameters.
_KEYS_IN_A_STATEMENT = 990

# A column takes any type, and the cast leaves it to the core's checksum to refuse a wrong one.
_GET = "SELECT CAST(data AS BLOB), version FROM statekeep_items WHERE key = ?"
_GET_MANY = "SELECT key, CAST(data AS BLOB), version FROM statekeep_items WHERE key IN ({})"
# `substr` loads a whole value, so a large one gives NULL here and is read through a blob handle.
_PEEK_MANY = """
    SELECT key, rowid, length(data), version,
        CASE WHEN length(data) < 32000 OR typeof(data) != 'blob'
        THEN coalesce(substr(CAST(data AS BLOB), 1, ?), x'') END
    FROM statekeep_items WHERE key IN ({})
"""
_DISCARD = "DELETE FROM statekeep_items WHERE key = ?"
_INSERT = "INSERT INTO statekeep_items VALUES (?, ?, ?) ON CONFLICT (key) DO "
_CREATE = _INSERT + "NOTHING"
_SET = _INSERT + "UPDATE SET version = excluded.version, data = excluded.data"
_REPLACE = "UPDATE statekeep_items SET version = ?, data = ? WHERE key = ? AND version = ?"
# Above the records' ids too, so that no log inherits those of one whose row was lost.
_NEW_LOG = """
    INSERT INTO statekeep_logs VALUES (1 + max(
        (SELECT coalesce(max(id), 0) FROM statekeep_logs),
        (SELECT coalesce(max(id), 0) >> 32 FROM statekeep_records)), ?, ?, ?)
"""
_ADD_RECORD = "INSERT INTO statekeep_records VALUES (?, ?)"
# No placeholder is numbered, since Python 3.12.0 to 3.12.3 take those for names, and warn.
_CLEAR = "DELETE FROM statekeep_records WHERE id >= ? << 32 AND id < (? + 1) << 32"
_READ = """
    SELECT CAST(data AS BLOB), length, version FROM statekeep_logs AS log
    LEFT JOIN statekeep_records AS record
        ON record.id >= (log.id << 32) + max(0, ? + (? < 0) * length)
        AND record.id < (log.id << 32) + min(length, ? + (? < 0) * length)
    WHERE key = ? ORDER BY record.id
"""
_READ_MANY = """
    SELECT key, length, version, substr(CAST(data AS BLOB), 1, ?), length(data)
    FROM statekeep_logs AS log
    LEFT JOIN statekeep_records AS record
        ON record.id >= (log.id << 32) + max(0, ? + (? < 0) * length)
        AND record.id < (log.id << 32) + length
    WHERE ? >= (
        SELECT total(min(length(data), ?)) FROM statekeep_records
        WHERE id >= (log.id << 32) + max(0, ? + (? < 0) * length) AND id < (log.id << 32) + length
    ) AND key IN ({}) ORDER BY key, record.id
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
        return [key for (key,) in self.database.query(sql, parameters)]

    def _rows_of(self, template: str, keys: Sequence[str], *first: int) -> Iterator[Any]:
        """The rows of a query whose last parameters are a list of keys."""
        distinct = list(dict.fromkeys(keys))
        for start in range(0, len(distinct), _KEYS_IN_A_STATEMENT):
            part = distinct[start : start + _KEYS_IN_A_STATEMENT]
            yield from self.database.query(
                template.format(",".join("?" * len(part))), (*first, *part)
            )

    def _shrinking(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run a transaction, and if it frees much, give that back to the filesystem now."""

        def measured(cursor: Cursor) -> tuple[T, int]:
            return work(cursor, *arguments), fetch(cursor, "PRAGMA freelist_count")[0][0]

        result, freed = self.database.transact(measured)
        if freed >= _PAGES_WORTH_RETURNING:
            # The write is done. If a reader is in the way, a later checkpoint does this.
            with suppress(BackendError):
                self.database.empty_wal(insist=False)
        return result


class SqliteStore(_Table, StoreBackend):
    is_self_sufficient = True
    can_commit = True
    _name = "statekeep_items"

    def __init__(self, database: Database, *, vacuum: bool) -> None:
        super().__init__(database)
        self._vacuum = vacuum

    def pool_stats(self) -> PoolStats:
        return self.database.pool_stats()

    def get(self, key: str) -> Item | None:
        rows = self.database.run(fetch, (_GET, (key,)), False)
        return tuple.__new__(Item, rows[0]) if rows else None

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        found = {key: Item(data, version) for key, data, version in self._rows_of(_GET_MANY, keys)}
        return [found.get(key) for key in keys]

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        found: dict[str, Excerpt | None] = {}
        width = min(width, _WIDEST)
        for key, _, size, version, data in self._rows_of(_PEEK_MANY, keys, width):
            if data is None:
                found[key] = self.database.run(_peek_large, (key, width), False)
            else:
                found[key] = Excerpt(data, size, version)
        return [found.get(key) for key in keys]

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        if len(data) < _LARGE:
            return self.database.run(_put, (key, data, if_version, new_version()), True)
        return self.database.transact(_put, key, data, if_version, new_version())

    def put_many(self, items: Mapping[str, bytes], if_version: Expected) -> None:
        self.commit([Put(key, data, if_version) for key, data in items.items()], ())

    def commit(
        self, puts: Sequence[Put], discards: Sequence[str], append: Append | None = None
    ) -> str:
        return self.database.transact(_commit, puts, discards, append)

    def discard(self, keys: Sequence[str]) -> None:
        if keys:
            self._shrinking(_discard, keys)

    def delete(self, key: str, if_version: Expected) -> bool:
        return self._shrinking(_delete_item, key, if_version)

    def sweep(self, places: Sequence[str] | None = None) -> None:
        # secure_delete zeroes a row, but not the copies left in pages that it moved out of.
        # A sweep of the whole store is also the time to give back space.
        if self._vacuum and (places is None or not self.database.scrub()):
            self.database.write(fetch, "VACUUM")
        self.database.empty_wal(insist=True)

    def close(self) -> None:
        self.database.close()


class SqliteLogs(_Table, CheckpointerBackend):
    _name = "statekeep_logs"

    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        low, high = _bounded(start), _POSITIONS if stop is None else _bounded(stop)
        rows = self.database.query(_READ, (low, low, high, high, key))
        if not rows:
            return None
        first, length, version = rows[0]
        records = [] if first is None else [row[0] for row in rows]
        if len(records) != len(span(start, stop, _checked(length))):
            raise CorruptDataError("some of its records are missing")
        return LogSlice(records, length, version)

    def read_many(
        self, keys: Sequence[str], start: int, limit: int, width: int | None
    ) -> dict[str, LogExcerpt]:
        low, most = _bounded(start), _WIDEST if width is None else min(width, _WIDEST)
        rows = self._rows_of(_READ_MANY, keys, most, low, low, limit, most, low, low)
        found = {}
        for (key, length, version), group in groupby(rows, itemgetter(0, 1, 2)):
            records = [_excerpt(data, size) for *_, data, size in group if size is not None]
            with suppress(CorruptDataError):
                if len(records) == len(span(start, None, _checked(length))):
                    found[key] = LogExcerpt(records, length, version)
        return found

    def remains(self, key: str) -> Remains | None:
        # If it is the file's own structure that is damaged, no write can mend it.
        with suppress(CorruptDataError):
            return Remains.of_log(self.database.query(_REMAINS, (key,)))
        return None

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self.database.transact(_extend, key, records, if_version, new_version())

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._shrinking(_extend, key, records, if_version, new_version(), True)

    def delete(self, key: str, if_version: Expected) -> bool:
        return self._shrinking(_delete_log, key, if_version)


def _commit(
    cursor: Cursor, puts: Sequence[Put], discards: Sequence[str], append: Append | None
) -> str:
    version = new_version()
    if append:
        _extend(cursor, *append, version)
    # First, so that what is put can take their place without splitting a page.
    if discards:
        _discard(cursor, discards)
    for put in puts:
        _put(cursor, *put, version)
    return version


def _put(cursor: Cursor, key: str, data: bytes, if_version: Expected, version: str) -> str:
    if len(data) >= _LARGE:
        _put(cursor, key, b"", if_version, version)
        (row,) = _find(cursor, "rowid FROM statekeep_items", key, ANY)
        _fill(cursor, "statekeep_items", row, data)
        return version
    if isinstance(if_version, str):
        changed = if_version.isascii() and change(
            cursor, _REPLACE, (version, data, key, if_version)
        )
    else:
        changed = change(cursor, _SET if if_version is ANY else _CREATE, (key, version, data))
    if not changed:
        raise ConflictError("The stored version is not the expected one.")
    return version


def _find(cursor: Cursor, columns_from: str, key: str, if_version: Expected) -> Any:
    """A key's row or None, once its version has met the condition."""
    # As bytes, since damaged text would stop even a delete with no condition.
    rows = fetch(cursor, f"SELECT CAST(version AS BLOB), {columns_from} WHERE key = ?", (key,))
    check_version(rows[0][0].decode("latin-1") if rows else None, if_version)
    return rows[0][1:] if rows else None


def _delete_item(cursor: Cursor, key: str, if_version: Expected) -> bool:
    if found := _find(cursor, "rowid FROM statekeep_items", key, if_version):
        cursor.execute("DELETE FROM statekeep_items WHERE rowid = ?", found)
    return bool(found)


def _discard(cursor: Cursor, keys: Sequence[str]) -> None:
    cursor.executemany(_DISCARD, [(key,) for key in keys])


def _delete_log(cursor: Cursor, key: str, if_version: Expected) -> bool:
    if found := _find(cursor, "id FROM statekeep_logs", key, if_version):
        cursor.execute("DELETE FROM statekeep_logs WHERE id = ?", found)
        cursor.execute(_CLEAR, found * 2)
    return bool(found)


def _extend(
    cursor: Cursor,
    key: str,
    records: Sequence[bytes],
    if_version: str | None,
    version: str,
    replace: bool = False,
) -> str:
    if found := _find(cursor, "id, length FROM statekeep_logs", key, if_version):
        log, length = found
        if replace:
            cursor.execute(_CLEAR, (log, log))
            length = 0
        sql = "UPDATE statekeep_logs SET version = ?, length = ? WHERE id = ?"
        cursor.execute(sql, (version, _checked(length) + len(records), log))
    else:
        log, length = cursor.execute(_NEW_LOG, (key, version, len(records))).lastrowid, 0
    for row, record in enumerate(records, log * _POSITIONS + length):
        is_large = len(record) >= _LARGE
        cursor.execute(_ADD_RECORD, (row, b"" if is_large else record))
        if is_large:
            _fill(cursor, "statekeep_records", row, record)
    return version


def _fill(cursor: Cursor, table: str, row: int, data: bytes) -> None:
    """Write a large value in place. A parameter would be copied twice, and one copy kept."""
    if row >= 2**31 and sys.version_info < (3, 11, 4):
        # There, `blobopen` takes only 32-bit rows: https://github.com/python/cpython/issues/100370
        cursor.execute(f"UPDATE {table} SET data = ? WHERE rowid = ?", (data, row))
        return
    cursor.execute(f"UPDATE {table} SET data = zeroblob(?) WHERE rowid = ?", (len(data), row))
    with cursor.connection.blobopen(table, "data", row) as blob:
        blob.write(data)


def _peek_large(cursor: Cursor, key: str, width: int) -> Excerpt | None:
    # One transaction, so that the bytes are those of the version.
    with cursor.connection:
        cursor.execute("BEGIN")
        for _, row, size, version, data in fetch(cursor, _PEEK_MANY.format("?"), (width, key)):
            if data is not None:
                return Excerpt(data, size, version)
            with cursor.connection.blobopen("statekeep_items", "data", row, readonly=True) as blob:
                return Excerpt(blob.read(width), size, version)
    return None


def _excerpt(data: bytes | None, size: int) -> Excerpt:
    # substr gives NULL for an empty blob.
    return Excerpt(data or b"", size)


def _checked(length: object) -> int:
    if type(length) is int and 0 <= length < _POSITIONS:
        return length
    raise CorruptDataError("its length is not a count")


def _bounded(position: int) -> int:
    return max(-_POSITIONS, min(position, _POSITIONS))
