"""Statements to one server: the pool, timeouts, and what each failure means."""

import atexit
import re
import threading
import time
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from statekeep.backend import BackendError, ConfigError, PerProcess, Resender, StatekeepError
from statekeep_postgres._options import PostgresOptions

T = TypeVar("T")

# Failures to connect carry no SQLSTATE, so only their words tell them apart.
_REFUSED = re.compile(r"authentication|password|pg_hba|does not exist|permi|no such|certificate")
_BAD_OPTION = re.compile(r"invalid .*(value|port)|could not match|bad value")
# Classes and codes of SQLSTATE.
_DISCONNECTED = ("08", "57P")
_PASSING = ("40", "53", "55P03", "57014")
_SLOWEST_BYTES_A_SECOND = 2_000_000
_HINTS = {
    "42501": " docs/backends.md lists the rights that a role needs.",
    "42P01": " If the store was dropped, open it again to set it up anew.",
}


@dataclass
class _Watch:
    """Why a pool's latest try at connecting failed, which the pool itself only logs."""

    refusal: StatekeepError | None = None


class _Link(psycopg.Connection[Any]):
    """A connection that says why it could not be made, and gives up on a silent server."""

    #: The seconds of silence that end a statement.
    patience: float

    @classmethod
    def connect(cls, conninfo: str = "", **settings: Any) -> Self:
        watch = settings.pop("watch")
        try:
            link = super().connect(conninfo, **settings)
        except (psycopg.Error, UnicodeError) as error:
            watch.refusal = refusal = _not_connected(error)
        else:
            watch.refusal = None
            return link
        # Raised out here, as psycopg's error holds the connection and so the password.
        raise refusal

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **keywords: Any) -> T:
        return super().wait(_impatient(gen, self.patience), *arguments, **keywords)


def _impatient(steps: Generator[Any, Any, T], seconds: float) -> Generator[Any, Any, T]:
    """libpq has no timeout for a reply. psycopg wakes `steps` often, to say what is ready."""
    heard = time.monotonic()
    try:
        wanted = next(steps)
        while True:
            if ready := (yield wanted):
                heard = time.monotonic()
            elif time.monotonic() - heard > seconds:
                raise psycopg.OperationalError(f"no reply for {seconds:g} seconds")
            wanted = steps.send(ready)
    except StopIteration as finished:
        result: T = finished.value
        return result


def _settings(options: PostgresOptions, watch: _Watch) -> dict[str, Any]:
    # No prepared statements, nor other state in the session: a pooler may swap it at any time.
    return {"autocommit": True, "prepare_threshold": None, "watch": watch, **options.libpq()}


def connect_once(options: PostgresOptions, work: Callable[[_Link], T]) -> T:
    """Run `work` outside the pool, so that a wrong address or password fails at once."""
    with closing(_Link.connect(**_settings(options, _Watch()))) as link:
        link.patience = options.timeout
        try:
            return work(link)
        except psycopg.Error as error:
            problem = _failed(error)
    raise problem


class Server:
    def __init__(self, options: PostgresOptions) -> None:
        self.resender = Resender(options.timeout)
        self._options = options
        self._closed = False
        self._watch = _Watch()
        self._pool = PerProcess(
            partial(
                ConnectionPool,
                connection_class=_Link,
                kwargs=_settings(options, self._watch),
                min_size=1,
                max_size=options.pool_size,
                open=True,
                # The resender does the waiting. The pool's own pauses would grow to minutes.
                timeout=min(options.timeout, 1),
                reconnect_timeout=0.2,
                num_workers=2,
            )
        )
        _servers.add(self)
        weakref.finalize(self, _close_abandoned, self._pool).atexit = False

    def send(self, statement: str, parameters: Sequence[object], size: int = 0) -> list[Any]:
        """Run one statement, once. `size` is how many bytes it has the server store."""

        def run(link: _Link) -> list[Any]:
            link.patience = self._options.timeout + size / _SLOWEST_BYTES_A_SECOND
            return link.execute(statement, parameters, binary=True).fetchall()

        if self._closed:
            # A call that was under way, or one from an exit handler that runs after ours.
            return connect_once(self._options, run)
        pool = self._pool.get()
        try:
            link = pool.getconn()
        except (PoolTimeout, PoolClosed):
            raise self._no_connection() from None
        try:
            return run(link)
        except psycopg.Error as error:
            problem = _failed(error)
            if problem.outcome_unknown and not pool.closed:
                link.close()
                # Whatever ended this connection has most likely ended the idle ones too.
                pool.drain()
        finally:
            pool.putconn(link)
        raise problem

    def close(self) -> None:
        self._closed = True
        if self._pool.made:
            self._pool.made.close()

    def _no_connection(self) -> BackendError:
        if refusal := self._watch.refusal:
            return BackendError(str(refusal), retryable=getattr(refusal, "retryable", False))
        return BackendError(
            "No connection to PostgreSQL came free in time. If the server is sound, "
            "raise the option pool_size.",
            retryable=True,
        )


def _words(error: Exception) -> str:
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return " ".join((primary or str(error)).split()).rstrip(".")


def _not_connected(error: Exception) -> StatekeepError:
    words = _words(error).removeprefix("connection failed: ")
    if _BAD_OPTION.search(words) or not isinstance(error, psycopg.OperationalError):
        return ConfigError(f"Bad option for postgresql: {words}.")
    return BackendError(
        f"Cannot connect to PostgreSQL: {words}.", retryable=not _REFUSED.search(words)
    )


def _failed(error: psycopg.Error) -> BackendError:
    state = error.sqlstate or ("08" if isinstance(error, psycopg.OperationalError) else "")
    if state.startswith(_DISCONNECTED):
        message = f"The connection to PostgreSQL was lost: {_words(error)}."
        return BackendError(message, retryable=True, outcome_unknown=True)
    message = f"PostgreSQL refused: {_words(error)}.{_HINTS.get(state, '')}"
    return BackendError(message, retryable=state.startswith(_PASSING))


def _close_abandoned(pool: PerProcess[ConnectionPool[_Link]]) -> None:
    # The collector may be running on one of the pool's threads, which a close would wait for.
    if pool.made and not pool.made.closed:
        threading.Thread(target=pool.made.close, daemon=True).start()


_servers: "weakref.WeakSet[Server]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    # Any later, and a pool would wait in vain for threads that can no longer run.
    for server in list(_servers):
        server.close()
