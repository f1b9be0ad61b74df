"""Both contracts. Each call is one statement, and each write is a call of `statekeep_write`."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, ClassVar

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
    LimitError,
    LogExcerpt,
    LogSlice,
    PoolStats,
    Put,
    Remains,
    Resender,
    StoreBackend,
    batches,
    new_version,
    span,
)
from statekeep_postgres._connection import GONE
from statekeep_postgres._notifications import channel_of, listen
from statekeep_postgres._schema import Schema
from statekeep_postgres._server import Server

# The server takes no message of 1 GiB or more.
_MAX_WRITE_BYTES = 1_000_000_000
_FAR = 2**62
# The function of schema version 1 takes an action that it does not know for a write to a log.
# With this condition it changes nothing, should the server be swapped for one that has it.
_NO_VERSION = "no version"

# Conditions for a whole statement, which the server evaluates once, before anything else.
# SQL has no way to raise an error but to cause one.
_IS_PINNED = f"""
    coalesce((
        SELECT 'true' FROM {{0}}.statekeep_items WHERE key = %s AND position(%s IN data) > 0
    ), '{GONE}')::boolean
"""
# This holds for one transaction, so it is safe behind a pooler.
_IS_SYNCED = """
    CASE current_setting('synchronous_commit')
        WHEN 'off' THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END
"""

_GET = "SELECT data, version FROM {}.statekeep_items WHERE key = %s"
_GET_MANY = "SELECT key, data, version FROM {}.statekeep_items WHERE key = ANY (%s)"
# The data is stored uncompressed, so the server fetches only the part that is asked for.
_PEEK_MANY = """
    SELECT key, substr(data, 1, %s), octet_length(data), version FROM {}.statekeep_items
    WHERE key = ANY (%s)
"""
_READ_MANY = """
    SELECT key, length, version, starts, sizes
    FROM (VALUES (%s::bigint, %s::integer, %s::integer)) AS given (start, from_end, width),
    {0}.statekeep_logs, LATERAL (
        SELECT array_agg(substr(data, 1, width) ORDER BY position) AS starts,
            array_agg(octet_length(data) ORDER BY position) AS sizes
        FROM {0}.statekeep_records WHERE log = id AND position >= start + from_end * length
    ) AS records
    WHERE key = ANY (%s) AND %s >= (
        SELECT coalesce(sum(least(octet_length(data), width)), 0)
        FROM {0}.statekeep_records WHERE log = id AND position >= start + from_end * length
    )
"""
_READ = """
    SELECT position, data, length, version FROM {0}.statekeep_logs
    LEFT JOIN LATERAL (
        SELECT position, data FROM {0}.statekeep_records WHERE log = id
            AND position >= %s::bigint + %s * length AND position < %s::bigint + %s * length
        OFFSET 0
    ) AS record ON true
    WHERE key = %s
"""
_READ_BY_FUNCTION = "SELECT * FROM {}.statekeep_read(%s, %s, %s, %s, %s)"
_WRITE = "SELECT {}.statekeep_write(%s, %s, %s, %s, %s, %s, %s, %s)"
# The function of schema version 1 would take a new log's id from the sequence, which a move can
# leave behind. So this adds an empty log with a random id, and has the function append to it.
# `unsent` keeps a resent write from adding the log again: ON CONFLICT sees the latest receipt.
_CREATE_LOG_IN_VERSION_1 = """
    WITH given (writer, serial, seconds, action, keys, data, expected, version) AS (
        VALUES (%s::bigint, %s::bigint, %s::integer, %s::text, %s::text[], %s::bytea[],
            %s::text, %s::text)
    ), unsent AS (
        INSERT INTO {0}.statekeep_receipts AS receipt
        SELECT writer, serial - 1, 0, now() FROM given, pg_advisory_xact_lock(writer)
        ON CONFLICT (writer) DO UPDATE SET serial = receipt.serial
            WHERE receipt.serial <= excluded.serial
        RETURNING true
    ), empty AS (
        INSERT INTO {0}.statekeep_logs (key, id, version, length)
        SELECT keys[1], hashtextextended(keys[1] || version, writer) | (1::bigint << 63), version, 0
        FROM given, unsent ON CONFLICT (key) DO NOTHING RETURNING true
    )
    SELECT {0}.statekeep_write(writer, serial, seconds, action, keys, data, version, version)
    FROM given, (SELECT count(*) FROM empty) AS added_first
"""


class _Table:
    _name: ClassVar[str]

    def __init__(self, server: Server, schema: Schema) -> None:
        self.server = server
        self.schema = schema

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        # "~" follows every character of a key.
        rows = self._select(
            f"SELECT key FROM {{}}.statekeep_{self._name} "
            "WHERE key >= %s AND key > %s AND key < %s ORDER BY key LIMIT %s",
            (prefix, after, prefix + "~", min(limit, _FAR)),
        )
        return [key for (key,) in rows]

    def delete(self, key: str, if_version: Expected) -> bool:
        if if_version is None:
            if self.scan(key, "", 1) == [key]:
                raise _conflict()
            return False
        expected = None if if_version is ANY else if_version
        deleted = self._write(f"delete {self._name}", [key], [], expected, "") > 0
        if not deleted and if_version is not ANY:
            raise _conflict()
        return deleted

    def _select(self, template: str, parameters: Sequence[object]) -> list[Any]:
        pin = self.server.pin
        return self._ask(f"SELECT * FROM ({template}) AS found", (*parameters, *pin), bool(pin))

    def _read_by_function(self, key: str, start: int | None, stop: int | None) -> list[Any] | None:
        """The rows of `statekeep_read`, or None if it cannot be used."""
        if not (self.schema.has_reader and self.server.pin):
            return None
        return self._ask(_READ_BY_FUNCTION, (key, start, stop, *self.server.pin), False)

    def _ask(self, template: str, parameters: Sequence[object], pinned: bool) -> list[Any]:
        statement = _statement(template, self.schema.quoted_name, pinned, False)
        return self.server.resender.read(lambda: self.server.send(statement, parameters))

    def _store(
        self, action: str, keys: list[str], data: Sequence[bytes], expected: str | None
    ) -> str:
        version = new_version()
        if self._write(action, keys, list(data), expected, version) < len(keys):
            raise _conflict()
        return version

    def _commit(self, puts: Sequence[Put], discards: Sequence[str], append: Append | None) -> str:
        """The action 'commit', whose arguments write.sql describes."""
        log, records, expected = append or (None, (), None)
        pin_key, pin = self.server.pin or (None, b"")
        keys: list[str | None] = [log, expected and _as_text(expected), pin_key]
        data: list[bytes | None] = [*records, pin]
        items = [*puts, *((key, None, ANY) for key in discards)]
        # In one order, so that two commits seldom deadlock. The one that does is sent again.
        for key, content, wanted in sorted(items, key=itemgetter(0)):
            keys += (
                key,
                "*" if wanted is ANY else None if wanted is None else f"={_as_text(wanted)}",
            )
            data.append(content)
        if not self._write("commit", keys, data, _NO_VERSION, version := new_version()):
            raise _conflict()
        return version

    def _write(
        self,
        action: str,
        keys: Sequence[str | None],
        data: Sequence[bytes | None],
        expected: str | None,
        version: str,
    ) -> int:
        size = sum(map(len, filter(None, data))) + 8 * len(data)
        if size > _MAX_WRITE_BYTES:
            raise LimitError("PostgreSQL takes at most 1 GB in one write.")
        template = _WRITE
        if self.schema.version < 2 and action == "append" and expected is None:
            template = _CREATE_LOG_IN_VERSION_1
        pin = () if action == "commit" else self.server.pin
        statement = _statement(template, self.schema.quoted_name, bool(pin), self.server.sync)
        expected = expected and _as_text(expected)
        rest = Resender.RECEIPT_SECONDS, action, keys, data or None, expected, version

        def send(writer: int, serial: int) -> int:
            given = writer, serial, *rest, *pin
            return int(self.server.send(statement, given, size)[0][0])

        return self.server.resender.write(send)


class PostgresStore(_Table, StoreBackend):
    is_self_sufficient = True
    _name = "items"

    def __init__(self, server: Server, schema: Schema) -> None:
        super().__init__(server, schema)
        self.can_commit = schema.version >= 3
        self.logs = PostgresLogs(server, schema)

    def pool_stats(self) -> PoolStats:
        return self.server.pool_stats()

    def get(self, key: str) -> Item | None:
        if (rows := self._read_by_function(key, None, None)) is not None:
            return Item(rows[0][1], rows[0][3]) if rows else None
        rows = self._select(_GET, (key,))
        return Item(*rows[0]) if rows else None

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        rows = self._select(_GET_MANY, (list(keys),)) if keys else []
        found = {key: Item(data, version) for key, data, version in rows}
        return [found.get(key) for key in keys]

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        rows = self._select(_PEEK_MANY, (_width(width), list(keys))) if keys else []
        found = {key: Excerpt(*excerpt) for key, *excerpt in rows}
        return [found.get(key) for key in keys]

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        if self.can_commit:
            return self._commit([Put(key, data, if_version)], (), None)
        return self._put([key], [data], if_version)

    def put_many(self, items: Mapping[str, bytes], if_version: Expected) -> None:
        for batch in batches(items):
            # In one order, so that two batches cannot deadlock.
            keys = sorted(batch)
            self._put(keys, [batch[key] for key in keys], if_version)

    def commit(
        self, puts: Sequence[Put], discards: Sequence[str], append: Append | None = None
    ) -> str:
        if append:
            return self.logs.writing(append.key, self._commit, puts, discards, append)
        return self._commit(puts, discards, None)

    def discard(self, keys: Sequence[str]) -> None:
        if self.schema.version < 2:
            super().discard(keys)
            return
        for batch in batches(dict.fromkeys(keys, b"")):
            self._write("discard", list(batch), [], _NO_VERSION, "")

    def close(self) -> None:
        self.server.close()

    def _put(self, keys: list[str], data: list[bytes], if_version: Expected) -> str:
        if if_version is ANY:
            return self._store("set", keys, data, None)
        return self._store("put", keys, data, if_version)


class PostgresLogs(_Table, CheckpointerBackend):
    _name = "logs"

    def __init__(self, server: Server, schema: Schema) -> None:
        super().__init__(server, schema)
        #: The logs with a write that may be on the primary alone.
        self._in_doubt: set[str] = set()
        self._channel = channel_of(schema.quoted_name)

    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        if key in self._in_doubt:
            # The core takes a write that it can read back for durable. So first make a write
            # that matches no log, whose commit waits for the synchronous standby.
            self._write("delete logs", [key], [], _NO_VERSION, "")
            self._in_doubt.discard(key)
        low, high = _from_either_end(start), _from_either_end(_FAR if stop is None else stop)
        if (rows := self._read_by_function(key, low[0], high[0])) is None:
            rows = self._select(_READ, (*low, *high, key))
        if not rows:
            return None
        # Sorting is cheaper here than on the server, which would copy the records.
        rows.sort()
        position, _, length, version = rows[0]
        records = [] if position is None else [row[1] for row in rows]
        if len(records) != len(span(start, stop, length)):
            raise CorruptDataError("some of its records are missing")
        return LogSlice(records, length, version)

    def read_many(
        self, keys: Sequence[str], start: int, limit: int, width: int | None
    ) -> dict[str, LogExcerpt]:
        certain = [key for key in keys if key not in self._in_doubt]
        rows = self._select(_READ_MANY, (*_from_either_end(start), _width(width), certain, limit))
        return {
            key: LogExcerpt(list(map(Excerpt, starts or (), sizes or ())), length, version)
            for key, length, version, starts, sizes in rows
            if len(sizes or ()) == len(span(start, None, length))
        }

    def remains(self, key: str) -> Remains:
        rows = self._select(_READ, (0, 0, _FAR, 0, key))
        return Remains.of_log(sorted(row[:2] for row in rows if row[0] is not None))

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        if self.schema.version >= 3:
            return self.writing(key, self._commit, (), (), Append(key, records, if_version))
        return self.writing(key, self._store, "append", [key], records, if_version)

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        # An append deletes nothing, even if the server is swapped for one with schema version 1.
        action = "append" if if_version is None else "rewrite"
        return self.writing(key, self._store, action, [key], records, if_version)

    def notify(self, topic: str) -> None:
        self.server.send("SELECT true FROM pg_notify(%s, %s)", (self._channel, topic))

    def watch(self, hear: Callable[[Sequence[str]], bool]) -> None:
        listen(self.server.options, self._channel, hear)

    def writing(self, key: str, write: Callable[..., str], *arguments: object) -> str:
        """Call `write`, which changes the log `key`."""
        try:
            return write(*arguments)
        except BackendError as error:
            if error.outcome_unknown:
                self._in_doubt.add(key)
            raise


@lru_cache(256)
def _statement(template: str, quoted_schema: str, pinned: bool, synced: bool) -> str:
    """One that is `pinned` fails if the store was emptied. It takes the server's `pin` last."""
    conditions = " AND ".join([_IS_PINNED] * pinned + [_IS_SYNCED] * synced)
    schema = quoted_schema.replace("%", "%%")
    return template.format(schema) + (conditions and f" WHERE {conditions.format(schema)}")


def _as_text(version: str) -> str:
    """A caller's version may be any string, and not every string is text to the server."""
    return version.encode("unicode_escape").decode()


def _from_either_end(position: int) -> tuple[int, int]:
    """An offset, and how many times to add the log's length to it."""
    return max(-_FAR, min(position, _FAR)), int(position < 0)


def _width(width: int | None) -> int:
    return _MAX_WRITE_BYTES if width is None else min(width, _MAX_WRITE_BYTES)


def _conflict() -> ConflictError:
    return ConflictError("The stored version is not the expected one.")
