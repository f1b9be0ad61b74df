"""The two contracts, as SQL. A large value or record is several rows, called pieces."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TypeVar

import statekeep_core as backend
from statekeep_core import ANY, Append, ConflictError, Excerpt, Expected, Item, LogSlice, Put
from statekeep_mysql._database import Database, literal

T = TypeVar("T")

# In hex, a piece and the rest of its statement fit in a packet of 1 MB.
_PIECE_BYTES = 250_000
# This keeps a large piece out of a UNION, where MariaDB can silently cut a literal of over 64 KB.
_GROUP_CHARACTERS = 100_000


class MysqlStore(backend.StoreBackend):
    is_self_sufficient = True
    can_commit = True

    def __init__(self, database: Database) -> None:
        self.database = database
        self._items = database.items
        self._logs = MysqlLogs(database)

    def get(self, key: str) -> Item | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        select = f"SELECT name, piece, version, data FROM {self._items}"
        results = self.database.read([f"{select} WHERE {named}" for named in _named(set(keys))])
        rows = sorted(chain.from_iterable(results))
        versions = {name.decode(): version.decode() for name, _, version, _ in rows}
        values = _joined((name.decode(), data) for name, _, _, data in rows)
        return [Item(values[key], versions[key]) if key in values else None for key in keys]

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        if width > _PIECE_BYTES:
            return super().peek_many(keys, width)
        select = f"SELECT name, LEFT(data, {width}), size, version FROM {self._items}"
        queries = [f"{select} WHERE {named} AND piece = 0" for named in _named(keys)]
        found = {
            name.decode(): Excerpt(start, size, version.decode())
            for name, start, size, version in chain.from_iterable(self.database.read(queries))
        }
        return list(map(found.get, keys))

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        return _scan(self.database, f"{self._items} WHERE piece = 0 AND", prefix, after, limit)

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        return self.commit([Put(key, data, if_version)], [])

    def put_many(self, items: Mapping[str, bytes], if_version: backend.Anything | None) -> None:
        for batch in backend.batches(items):
            self.commit([Put(key, data, if_version) for key, data in batch.items()], [])

    def delete(self, key: str, if_version: Expected) -> bool:
        row = f"{self._items} WHERE name = {literal(key)}"
        return _delete(self.database, f"{row} AND piece = 0", if_version, [row])

    def discard(self, keys: Sequence[str]) -> None:
        if keys:
            self.commit([], keys)

    def commit(
        self, puts: Sequence[Put], discards: Sequence[str], append: Append | None = None
    ) -> str:
        items, version = self._items, backend.new_version()
        # Writers that lock rows in the same order seldom deadlock.
        puts = sorted(puts, key=lambda put: put.key)
        new = [put for put in puts if put.if_version is None]
        others = [put for put in puts if put.if_version is not None]
        conditions = [self._logs.condition(append)] if append else []
        conditions += (
            _has(f"{items} WHERE name = {literal(put.key)} AND piece = 0", put.if_version)
            for put in others
            if put.if_version is not ANY
        )
        conditions += (
            f"NOT EXISTS (SELECT 1 FROM {items} WHERE {named})"
            for named in _named(put.key for put in new)
        )

        def rows(puts: list[Put]) -> Iterator[str]:
            for key, data, _ in puts:
                for number, piece in _pieces(data):
                    yield f"{literal(key)}, {number}, '{version}', {len(data)}, {piece}"

        def changes() -> Iterator[str]:
            if append:
                yield from self._logs.changes(append, version)
            # A missing row cannot be locked. If a rival makes it first, this fails and is repeated.
            yield from _add(f"INSERT INTO {items}", rows(new))
            yield from _add(f"REPLACE INTO {items}", rows(others))
            for named in _named(put.key for put in others):
                yield f"DELETE FROM {items} WHERE {named} AND version <> '{version}' AND @go"
            for named in _named(discards):
                yield f"DELETE FROM {items} WHERE {named} AND @go"

        _check(self.database.write(conditions, changes))
        return version

    def pool_stats(self) -> backend.PoolStats:
        return self.database.pool.get().stats()

    def close(self) -> None:
        self.database.close()


class MysqlLogs(backend.CheckpointerBackend):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._logs, self._records = database.logs, database.records

    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        def position(index: int) -> str:
            # Given the joined row's own length, MySQL would pass over every record of the log.
            length = f"(SELECT length FROM {self._logs} WHERE name = {literal(key)})"
            return f"{length} - {-index}" if index < 0 else str(index)

        query = f"""SELECT position, piece, data, version, length FROM {self._logs}
            LEFT JOIN {self._records} FORCE INDEX (PRIMARY)
                ON log = {_log_id(key)} AND position >= {position(start)}
                {"" if stop is None else f"AND position < {position(stop)}"}
            WHERE name = {literal(key)}"""
        [rows] = self._database.read([query])
        if not rows:
            return None
        *_, version, length = rows[0]
        records = _joined((row[0], row[2]) for row in sorted(rows) if row[0] is not None)
        if len(records) != len(backend.span(start, stop, length)):
            raise backend.CorruptDataError(f"Rows of a log are missing from {self._records}.")
        return LogSlice(list(records.values()), length, version.decode())

    def remains(self, key: str) -> backend.Remains:
        query = f"SELECT position, piece, data FROM {self._records} WHERE log = {_log_id(key)}"
        [rows] = self._database.read([query])
        return backend.Remains.of_log(_joined((row[0], row[2]) for row in sorted(rows)).items())

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        return _scan(self._database, f"{self._logs} WHERE", prefix, after, limit)

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._write(Append(key, records, if_version), replace=False)

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        return self._write(Append(key, records, if_version), replace=True)

    def delete(self, key: str, if_version: Expected) -> bool:
        row = f"{self._logs} WHERE name = {literal(key)}"
        records = f"{self._records} WHERE log = {_log_id(key)}"
        return _delete(self._database, row, if_version, [row, records])

    def condition(self, append: Append) -> str:
        return _has(f"{self._logs} WHERE name = {literal(append.key)}", append.if_version)

    def changes(self, append: Append, version: str, *, replace: bool = False) -> Iterator[str]:
        name, log, count = literal(append.key), _log_id(append.key), len(append.records)
        start = "0"
        if append.if_version is None:
            yield from _add(f"INSERT INTO {self._logs}", [f"{name}, '{version}', {count}"])
        else:
            if not replace:
                start = "@start"
                yield f"SELECT length INTO @start FROM {self._logs} WHERE name = {name}"
            yield f"""UPDATE {self._logs} SET version = '{version}', length = {start} + {count}
                WHERE name = {name} AND @go"""
        if replace:
            yield f"DELETE FROM {self._records} WHERE log = {log} AND @go"
        rows = (
            f"{log}, {start} + {offset}, {number}, {piece}"
            for offset, record in enumerate(append.records)
            for number, piece in _pieces(record)
        )
        # Not INSERT, whose failure at a stray row would be taken for a race, and repeated in vain.
        yield from _add(f"REPLACE INTO {self._records}", rows)

    def _write(self, append: Append, *, replace: bool) -> str:
        version, conditions = backend.new_version(), [self.condition(append)]
        _check(
            self._database.write(conditions, lambda: self.changes(append, version, replace=replace))
        )
        return version


def _has(row: str, if_version: Expected) -> str:
    """Return a condition that locks a row and checks its version. With `ANY`, it must exist."""
    current = f"(SELECT version FROM {row} FOR UPDATE)"
    if isinstance(if_version, str):
        return f"{current} <=> {literal(if_version)}"
    return f"{current} IS {'NULL' if if_version is None else 'NOT NULL'}"


def _check(has_held: bool) -> None:
    if not has_held:
        raise ConflictError("The stored version is not the expected one.")


def _delete(database: Database, row: str, if_version: Expected, doomed: list[str]) -> bool:
    changes = [f"DELETE FROM {rows} AND @go" for rows in doomed if if_version is not None]
    has_held = database.write([_has(row, if_version)], lambda: changes)
    _check(has_held or if_version is ANY)
    return has_held and if_version is not None


def _scan(database: Database, rows: str, prefix: str, after: str, limit: int) -> list[str]:
    query = f"""SELECT name FROM {rows} name > {literal(after)} AND name >= {literal(prefix)}
        AND name < {literal(prefix + "~")} ORDER BY name LIMIT {limit}"""
    return [name.decode() for (name,) in database.read([query])[0]]


def _add(verb: str, rows: Iterable[str]) -> Iterator[str]:
    for group in _groups(rows):
        yield f"{verb} " + " UNION ALL ".join(f"SELECT {row} FROM DUAL WHERE @go" for row in group)


def _named(keys: Iterable[str]) -> Iterator[str]:
    for group in _groups(map(literal, keys)):
        yield f"name IN ({', '.join(group)})"


def _groups(parts: Iterable[str]) -> Iterator[list[str]]:
    """Split rows or keys into groups that each suit one statement."""
    group: list[str] = []
    size = 0
    for part in parts:
        if group and (len(group) == 200 or size + len(part) > _GROUP_CHARACTERS):
            yield group
            group, size = [], 0
        group.append(part)
        size += len(part)
    if group:
        yield group


def _pieces(data: bytes) -> Iterator[tuple[int, str]]:
    for number, start in enumerate(range(0, len(data) or 1, _PIECE_BYTES)):
        yield number, literal(data[start : start + _PIECE_BYTES])


def _joined(pieces: Iterable[tuple[T, bytes]]) -> dict[T, bytes]:
    found = defaultdict[T, list[bytes]](list)
    for owner, piece in pieces:
        found[owner].append(piece)
    return {owner: b"".join(parts) for owner, parts in found.items()}


def _log_id(key: str) -> str:
    """Return what stands for a log's key in each of its records. The key can be 865 bytes."""
    return literal(hashlib.sha256(key.encode()).digest()[:16])
