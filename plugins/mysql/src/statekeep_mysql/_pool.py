"""The connections of one Keep in one process, and what their errors mean."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from statekeep_core import BackendError, PoolStats
from statekeep_mysql._options import MysqlOptions

Rows = tuple[tuple[Any, ...], ...]

# A firewall may have forgotten a connection that was idle for longer.
_IDLE_SECONDS = 240
# The server's own defaults could cut values or results short, or lock the gaps between keys.
_SESSION = """
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', completion_type = 'NO_CHAIN',
        sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_safe_updates = 0,
        innodb_lock_wait_timeout = {wait}, lock_wait_timeout = {wait};
    SELECT @@max_allowed_packet, @@read_only"""

#: A duplicate key, and a deadlock: another writer got in first.
RACES = {1062, 1213}
NO_DATABASE = 1049
# Too many connections, or a long wait for a lock.
_BUSY = {1040, 1203, 1205, 1226}
_READ_ONLY = {1290, 1792, 1836}
# The server is stopping, ended the connection or the statement, or failed within a commit.
_BROKEN = {0, 1047, 1053, 1158, 1159, 1160, 1161, 1180, 1317, 1927, 2003, 2006, 2013, 4031}
_RIGHTS = "The user needs SELECT, INSERT, UPDATE and DELETE, and CREATE to set up a new store."
_TLS = (
    "Name the server's authority with ssl_ca=. To accept a risk instead, set ssl_mode= to "
    "verify_ca (any host name), required (any certificate) or disabled (no TLS)."
)
_HINTS = {
    1044: f"Check that the database exists. {_RIGHTS}",
    NO_DATABASE: "Make it first, with CREATE DATABASE.",
    1142: _RIGHTS,
    1146: "If the store was dropped, restore it or open it again.",
    1153: "Raise max_allowed_packet to 1 MB or more.",
    2026: _TLS,
    3159: "Ask for TLS with ssl_ca= or ssl_mode=.",
}


class ServerError(BackendError):
    """A `BackendError` with MySQL's number for it."""

    code = 0


class _Slot:
    """Room for one connection."""

    def __init__(self) -> None:
        # No interrupt can leave a native lock held, as it could a semaphore.
        self.lock = threading.RLock()
        self.calls: set[object] = set()
        self.idle: pymysql.Connection[Any] | None = None
        self.used_at = 0.0


class Pool:
    def __init__(self, options: MysqlOptions) -> None:
        self._options = options
        self._arguments = options.for_pymysql()
        self._slots = [_Slot() for _ in range(options.pool_size)]
        self._failed_at = -math.inf
        self._request_bytes = 0
        #: The server's `read_only`, when the last connection was made.
        self.read_only: object = None

    def run(self, statements: Iterable[str]) -> list[Rows]:
        """Send the statements once, in as few requests as they fit. Return each query's rows."""
        slot, call = min(self._slots, key=lambda slot: len(slot.calls)), object()
        try:
            slot.calls.add(call)
            with slot.lock:
                return self._run(slot, statements)
        finally:
            slot.calls.discard(call)

    def renew(self) -> None:
        """Use none of the present connections again."""
        self._failed_at = time.monotonic()

    def stats(self) -> PoolStats:
        in_use = sum(bool(slot.calls) for slot in self._slots)
        return PoolStats(
            limit=len(self._slots),
            open=sum(bool(slot.calls or slot.idle) for slot in self._slots),
            in_use=in_use,
            waiting=max(0, sum(len(slot.calls) for slot in self._slots) - in_use),
        )

    def close(self) -> None:
        for slot in self._slots:
            with slot.lock:
                connection, slot.idle = slot.idle, None
                _hang_up(connection)

    def _run(self, slot: _Slot, statements: Iterable[str]) -> list[Rows]:
        # It is put back only after a whole exchange, so an interrupt leaves no reply unread.
        connection, slot.idle = slot.idle, None
        is_sent = False
        try:
            if not connection or slot.used_at < max(
                self._failed_at, time.monotonic() - _IDLE_SECONDS
            ):
                _hang_up(connection)
                connection = self._connect()
            is_sent = True
            requests = _requests(statements, self._request_bytes)
            results = [rows for request in requests for rows in _ask(connection, request)]
            slot.used_at, slot.idle, connection = time.monotonic(), connection, None
            return results
        except pymysql.MySQLError as error:
            failure = _explain(error, self._options.where, is_sent)
        finally:
            _hang_up(connection)  # which rolls back what was begun
        if failure.code in _BROKEN | _READ_ONLY:
            self.renew()  # the others most likely lead to the same server, or to none
        # Raised out here, since PyMySQL's error leads to the connection and so to the password.
        raise failure

    def _connect(self) -> "pymysql.Connection[Any]":
        connection = pymysql.connect(
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            program_name="statekeep",
            **self._arguments,
        )
        session = _SESSION.format(wait=math.ceil(self._options.timeout / 2))
        [[(packet_bytes, self.read_only)]] = _ask(connection, session)
        self._request_bytes = min(packet_bytes - 1000, 16_000_000)
        return connection


def _requests(statements: Iterable[str], most_bytes: int) -> Iterator[str]:
    request: list[str] = []
    size = 0
    for statement in statements:
        if request and size + len(statement) > most_bytes:
            yield ";".join(request)
            request, size = [], 0
        request.append(statement)
        size += len(statement) + 1
    yield ";".join(request)


def _ask(connection: "pymysql.Connection[Any]", request: str) -> list[Rows]:
    cursor, results = connection.cursor(), []
    cursor.execute(request)
    while True:
        if cursor.description:
            results.append(cursor.fetchall())
        if not cursor.nextset():
            return results


def _hang_up(connection: "pymysql.Connection[Any] | None") -> None:
    if connection:
        with suppress(pymysql.MySQLError):
            connection.close()


def _explain(error: pymysql.MySQLError, where: str, is_sent: bool) -> ServerError:
    code, words = error.args if isinstance(error.args[0], int) else (0, str(error))
    if "CERTIFICATE_VERIFY_FAILED" in words:
        code = 2026
    verb = "did not answer" if code in _BROKEN else "refused"
    failure = ServerError(
        f"MySQL at {where} {verb}: {words.rstrip('.')}. {_HINTS.get(code, '')}".rstrip(),
        retryable=code in _BROKEN | _BUSY | _READ_ONLY | RACES,
        outcome_unknown=is_sent and code in _BROKEN,
    )
    failure.code = code
    return failure
