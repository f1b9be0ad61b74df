"""The tables, and the frame around each read and each write.

A write is a whole transaction in one request, so the server never holds a lock while it waits for
us. It cannot stop half-way at a failed condition, so each change has `WHERE @go`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import statekeep_core as backend
from statekeep_core import BackendError
from statekeep_mysql._options import MysqlOptions
from statekeep_mysql._pool import NO_DATABASE, RACES, Pool, Rows, ServerError

_COMMENT = "statekeep schema 1"
# Keys are binary, as every collation takes some different names for one. `items` is made last.
_COLUMNS = {
    "receipts": """writer BIGINT PRIMARY KEY, serial BIGINT NOT NULL, sends BIGINT NOT NULL,
        outcome TINYINT NOT NULL, expires BIGINT NOT NULL""",
    "records": """log BINARY(16), position BIGINT, piece INT, data MEDIUMBLOB NOT NULL,
        PRIMARY KEY (log, position, piece)""",
    "logs": """name VARBINARY(865) PRIMARY KEY, version VARBINARY(24) NOT NULL,
        length BIGINT NOT NULL""",
    "items": """name VARBINARY(865), piece INT, version VARBINARY(24) NOT NULL,
        size BIGINT NOT NULL, data MEDIUMBLOB NOT NULL, PRIMARY KEY (name, piece)""",
}

# A write's outcomes, as its receipt has them.
_DONE, _CONFLICT, _GONE, _LAZY_LOG, _LAZY_BINLOG = range(5)
_RISK = (
    "MySQL could lose a write that it has acknowledged, so nothing was written. Set {}=1 on the "
    "server. To accept the risk, add sync=false to the URI."
)
_REFUSALS = {
    _GONE: "The store in MySQL was emptied or replaced while it was open. Restore it, or open it "
    "again.",
    _LAZY_LOG: _RISK.format("innodb_flush_log_at_trx_commit"),
    _LAZY_BINLOG: _RISK.format("sync_binlog"),
}
# After a crash, the server rolls back whatever its binary log lacks.
_IF_NOT_DURABLE = f"""WHEN @@innodb_flush_log_at_trx_commit IN (0, 2) THEN {_LAZY_LOG}
    WHEN @@log_bin AND @@sync_binlog <> 1 THEN {_LAZY_BINLOG}"""


def literal(value: str | bytes) -> str:
    """Return SQL for these bytes. It is hex, which no setting or character set can misread."""
    return f"_binary X'{(value.encode() if isinstance(value, str) else value).hex()}'"


class Database:
    def __init__(self, options: MysqlOptions) -> None:
        self._options = options
        self.pool = backend.PerProcess(lambda: Pool(options))
        self._resender = backend.Resender(options.timeout)
        self._receipts, self.records, self.logs, self.items = (
            f"`{options.prefix}_{table}`" for table in _COLUMNS
        )
        self._is_same_store = "TRUE"

    def set_up(self, create: bool) -> None:
        options, pool = self._options, self.pool.get()
        absent = backend.NotFoundError(
            f"There is no statekeep store with the prefix {options.prefix!r} in the database "
            f"{options.database!r} at {options.where}."
        )
        names = ", ".join(f"'{options.prefix}_{table}'" for table in _COLUMNS)
        query = f"""SELECT table_name, engine, table_comment FROM information_schema.tables
            WHERE table_schema = DATABASE() AND table_name IN ({names})"""
        try:
            [tables] = pool.run([query])
        except ServerError as error:
            error.outcome_unknown = False
            if error.code == NO_DATABASE and not create:
                raise absent from None
            raise
        for table in tables:
            _check_table(*table)
        if any(name.endswith("_items") for name, _, _ in tables):
            return
        if not create:
            raise absent
        statements = [
            f"""CREATE TABLE IF NOT EXISTS `{options.prefix}_{table}` ({columns})
                ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = '{_COMMENT}'"""
            for table, columns in _COLUMNS.items()
        ]
        self._resender.read(partial(pool.run, statements))

    def pin(self, key: str, content: bytes) -> None:
        self._is_same_store = f"""EXISTS (SELECT 1 FROM {self.items}
            WHERE name = {literal(key)} AND piece = 0 AND INSTR(data, {literal(content)}))"""

    def close(self) -> None:
        if self.pool.made:
            self.pool.made.close()

    def read(self, queries: Sequence[str]) -> list[Rows]:
        """Return the rows of each query. Each one sees the tables at one instant."""

        def send() -> list[Rows]:
            pool = self.pool.get()
            was_read_only = pool.read_only
            check = f"SELECT {self._is_same_store}, @@read_only"
            *results, [(is_same_store, read_only)] = pool.run([*queries, check])
            # Otherwise a Keep that only reads would stay on a demoted primary, and see old data.
            if read_only != was_read_only:
                pool.renew()
                *results, [(is_same_store, _)] = pool.run([*queries, check])
            if not is_same_store:
                raise BackendError(_REFUSALS[_GONE])
            return results

        return self._resender.read(send) if queries else []

    def write(self, conditions: Sequence[str], changes: Callable[[], Iterable[str]]) -> bool:
        """Make the changes once if all the conditions hold, and say whether they did."""

        def send(writer: int, serial: int) -> int:
            retry = backend.Retry(self._options.timeout)
            while True:
                try:
                    transaction = self._transaction(writer, serial, conditions, changes())
                    [[(outcome,)]] = self.pool.get().run(transaction)
                    break
                except ServerError as error:
                    if error.code not in RACES:
                        raise
                retry.after_conflict()
            if serial == 1:
                self._remove_old_receipts(writer)
            return int(outcome)

        if (outcome := self._resender.write(send)) in _REFUSALS:
            raise BackendError(_REFUSALS[outcome])
        return outcome == _DONE

    def _transaction(
        self, writer: int, serial: int, conditions: Sequence[str], changes: Iterable[str]
    ) -> Iterator[str]:
        # The server does wait for us after an error, and within a write that is larger than one
        # request. If we have vanished by then, this frees the locks.
        yield f"SET wait_timeout = {math.ceil(self._options.timeout / 4)}"
        yield "START TRANSACTION"
        first, *others = conditions or ["TRUE"]
        yield f"""SELECT CASE WHEN NOT {self._is_same_store} THEN {_GONE}
            {_IF_NOT_DURABLE if self._options.sync else ""}
            WHEN {first} THEN {_DONE} ELSE {_CONFLICT} END INTO @outcome"""
        for condition in others:
            yield f"""SELECT IF(@outcome = {_DONE} AND NOT ({condition}), {_CONFLICT}, @outcome)
                INTO @outcome"""
        # A repeat waits here for the original. It changes the row, so it also waits for the disk.
        expires = f"UNIX_TIMESTAMP() + {backend.Resender.RECEIPT_SECONDS}"
        yield f"""INSERT INTO {self._receipts} VALUES ({writer}, {serial}, 1, @outcome, {expires})
            ON DUPLICATE KEY UPDATE sends = IF(serial < {serial}, 1, sends + 1),
                outcome = IF(serial < {serial}, @outcome, outcome),
                serial = GREATEST(serial, {serial}), expires = {expires}"""
        yield f"""SELECT outcome, outcome = {_DONE} AND sends = 1 INTO @outcome, @go
            FROM {self._receipts} WHERE writer = {writer}"""
        yield from changes
        yield "COMMIT; SET wait_timeout = DEFAULT; SELECT @outcome"

    def _remove_old_receipts(self, writer: int) -> None:
        """Each new writer tidies its neighbours. Numbers are random, so they are a fair sample."""
        pool, is_old = self.pool.get(), "expires < UNIX_TIMESTAMP()"
        near = f"SELECT * FROM {self._receipts} WHERE writer > {writer} ORDER BY writer LIMIT 32"
        with suppress(BackendError):
            [old] = pool.run([f"SELECT writer FROM ({near}) AS near WHERE {is_old}"])
            if writers := ", ".join(str(number) for (number,) in old):
                pool.run([f"DELETE FROM {self._receipts} WHERE writer IN ({writers}) AND {is_old}"])


def _check_table(name: str, engine: str, comment: str) -> None:
    if comment != _COMMENT and comment.startswith("statekeep schema "):
        raise backend.NewerDataError(f"A newer release of statekeep made the table {name}.")
    if engine != "InnoDB":
        raise backend.ConfigError(
            f"The table {name} has the engine {engine}, which could lose writes. Run ALTER TABLE "
            f"{name} ENGINE = InnoDB, or name other tables with prefix=."
        )
