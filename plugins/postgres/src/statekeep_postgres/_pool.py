"""The connections of one Keep in one process. It has no threads, so it also works at exit.

A signal handler can raise at the start of any Python function and after any C call. So a permit is
taken and recorded in one C call, and given back by the first call of a `finally`. A connection
that is dropped on the way costs nothing: it is collected, and the next call makes another.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

import psycopg
from psycopg.pq import TransactionStatus

from statekeep_core import BackendError, PoolStats
from statekeep_postgres._connection import READ_ONLY, PgConnection, failure
from statekeep_postgres._options import PostgresOptions

T = TypeVar("T")

_logger = logging.getLogger("statekeep")
_MOST_CONNECTIONS = 10_000
_IDLE_SECONDS = 600
_LIFETIME_SECONDS = 3600


class Pool:
    def __init__(self, options: PostgresOptions) -> None:
        self._options = options
        self._size = min(options.most_connections, _MOST_CONNECTIONS)
        self._permits: SimpleQueue[None] = SimpleQueue()
        for _ in range(self._size):
            self._permits.put(None)
        self._next_in_line = threading.RLock()
        #: The most recently used is last.
        self._idle: list[PgConnection] = []
        #: One entry for each call that has a connection or waits for one.
        self._calls: set[object] = set()
        self._was_lost = False

    def run(self, work: Callable[[PgConnection], T], patience: float) -> T:
        """Lend a connection to `work`, once."""
        deadline = time.monotonic() + self._options.timeout
        permit: list[None] = []
        call = object()
        try:
            self._calls.add(call)
            # The lock keeps waiters in order. Without it, a busy thread could starve them.
            with self._next_in_line, suppress(Empty):
                wait = max(0, deadline - time.monotonic())
                permit.extend(map(self._permits.get, [True], [wait]))
            if permit:
                return self._lend(work, patience)
        finally:
            try:
                if permit:
                    self._permits.put(None)
            finally:
                self._calls.discard(call)
        raise BackendError(
            "No connection to PostgreSQL came free in time. If the server is sound, "
            "raise the option pool_size.",
            retryable=True,
        )

    def stats(self) -> PoolStats:
        in_use = self._size - self._permits.qsize()
        return PoolStats(
            limit=self._size,
            open=min(in_use + len(self._idle), self._size),
            in_use=in_use,
            waiting=max(0, len(self._calls) - in_use),
        )

    def drain(self) -> None:
        """Close the idle connections. Those in use return to the old list, and go with it."""
        idle, self._idle = self._idle, []
        with suppress(IndexError):
            while True:
                idle.pop().close()

    def _lend(self, work: Callable[[PgConnection], T], patience: float) -> T:
        idle, reusable = self._idle, False
        conn = _take(idle) or self._connect()
        conn.patience = patience
        try:
            result = work(conn)
            conn.check_reply()
            reusable = True
            return result
        except psycopg.Error as error:
            problem = failure(error)
            if problem.outcome_unknown or error.sqlstate == READ_ONLY:
                # The other connections most likely lead to the same server, or to none.
                self._was_lost = True
                self.drain()
            else:
                reusable = conn.pgconn.transaction_status == TransactionStatus.IDLE
        except BaseException:
            status = conn.pgconn.transaction_status
            reusable = status == TransactionStatus.IDLE  # so no reply is still to come
            # An interrupted write that kept waiting for a lock would hold up its writer's next.
            if status == TransactionStatus.ACTIVE:
                with suppress(psycopg.Error):
                    conn.cancel_safe(timeout=1)
            raise
        finally:
            if reusable:
                conn.used_at = time.monotonic()
                idle.append(conn)
            else:
                conn.pgconn.finish()
        raise problem

    def _connect(self) -> PgConnection:
        try:
            conn = PgConnection.open(self._options)
        except BackendError as error:
            # A login token may have expired, while the connections that others hold still work.
            error.retryable |= bool(self._idle) or self._permits.qsize() < self._size - 1
            raise
        if self._was_lost:
            self._was_lost = False
            _logger.info("Reconnected to PostgreSQL at %s:%s.", conn.info.host, conn.info.port)
        return conn


def _take(idle: list[PgConnection]) -> PgConnection | None:
    """The most recently used connection. One that is too old or long unused is closed."""
    now = time.monotonic()
    try:
        while now - idle[0].used_at > _IDLE_SECONDS:
            idle.pop(0).close()
        while now - (conn := idle.pop()).opened_at > _LIFETIME_SECONDS:
            conn.close()
    except IndexError:
        return None
    return conn
