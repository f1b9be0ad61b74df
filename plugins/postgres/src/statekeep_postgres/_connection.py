"""One connection: making it, waiting for its replies, and what each failure means."""

import re
import time
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import psycopg
import psycopg.abc
from psycopg.adapt import Transformer
from psycopg.errors import Diagnostic, error_from_result
from psycopg.generators import execute
from psycopg.pq import ExecStatus, Format

from statekeep_core import BackendError, ConfigError, StatekeepError
from statekeep_postgres._options import PostgresOptions
from statekeep_postgres._parameters import encoded, numbered

T = TypeVar("T")

# Failures to connect carry no SQLSTATE, so only their words tell them apart.
_REFUSED = re.compile(r"authentication|password|pg_hba|does not exist|permi|no such|certificate")
_BAD_OPTION = re.compile(r"invalid .*(value|port)|could not match|bad value")
# Classes and codes of SQLSTATE.
_DISCONNECTED = ("08", "57P")
READ_ONLY = "25006"
#: What the server quotes when a statement finds that the store is not the one that was opened.
GONE = "the statekeep store is gone"
_PASSING = ("40", "53", "55P03", "57014", READ_ONLY)
_HINTS = {
    "42501": " docs/backends.md lists the rights that a role needs.",
    "42P01": " If the store was dropped, open it again to set it up anew.",
    "42883": " If the function was dropped, open the store as the owner of its tables.",
    READ_ONLY: " To follow a failover, list every host and add target_session_attrs=read-write.",
}


class PgConnection(psycopg.Connection[Any]):
    """A connection that gives up on a silent server, and notices when a reply is in doubt."""

    #: The seconds of silence that end a statement.
    patience: float
    #: Both on the monotonic clock.
    opened_at: float
    used_at: float
    _opened_read_only: bool
    _doubts: list[str]
    _loader: psycopg.abc.Transformer

    @classmethod
    def open(cls, options: PostgresOptions) -> Self:
        try:
            # No prepared statements, nor other state in the session: a pooler may swap it.
            conn = cls.connect(autocommit=True, prepare_threshold=None, **options.libpq())
        except (psycopg.Error, UnicodeError) as error:
            refusal = _not_connected(error)
        else:
            conn.opened_at = time.monotonic()
            conn._opened_read_only = conn._refuses_writes()
            conn._doubts = []
            conn._loader = Transformer(conn.adapters)
            conn.add_notice_handler(partial(_note_doubt, conn._doubts))
            return conn
        # Raised out here, as psycopg's error holds the connection and so the password.
        raise refusal

    def ask(self, statement: str, parameters: Sequence[object]) -> list[Any]:
        """The rows of a query, at half the cost of `execute`, for the types of `encoded`."""
        values, formats = encoded(parameters)
        self.pgconn.send_query_params(numbered(statement), values, None, formats, Format.BINARY)
        results = self.wait(execute(self.pgconn))
        # A commit that fails, or a connection that ends, adds a result after the rows.
        for result in results:
            if result.status != ExecStatus.TUPLES_OK:
                raise error_from_result(result)
        (result,) = results
        try:
            self._loader.set_pgresult(result)
            return self._loader.load_rows(0, result.ntuples, tuple)
        finally:
            result.clear()

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **keywords: Any) -> T:
        return super().wait(_impatient(gen, self.patience), *arguments, **keywords)

    def check_reply(self) -> None:
        """Raise as for a lost connection if the last statement must be sent again."""
        if self._doubts:
            raise psycopg.OperationalError(self._doubts[0])
        # Otherwise a Keep that only reads would stay on a demoted primary, and see old data.
        if self._refuses_writes() and not self._opened_read_only:
            raise psycopg.OperationalError("the server has turned read-only")

    def _refuses_writes(self) -> bool:
        # From version 14, the server reports each change of this setting unasked.
        return self.pgconn.parameter_status(b"default_transaction_read_only") == b"on"

    def __del__(self, *_: object) -> None:
        """A Keep need not be closed, so do not warn. libpq hangs up when it is collected."""


def _note_doubt(doubts: list[str], notice: Diagnostic) -> None:
    # A commit whose wait for the standby is cancelled succeeds, with only this warning.
    if notice.source_function == "SyncRepWaitForLSN":
        doubts.append("the write has not reached the synchronous standby")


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


def failure(error: psycopg.Error) -> BackendError:
    state = error.sqlstate or ("08" if isinstance(error, psycopg.OperationalError) else "")
    if state.startswith(_DISCONNECTED):
        message = f"The connection to PostgreSQL was lost: {_words(error)}."
        return BackendError(message, retryable=True, outcome_unknown=True)
    if GONE in _words(error):
        return BackendError(
            "The store in PostgreSQL was emptied or replaced while it was open. Restore it, or "
            "open it again."
        )
    message = f"PostgreSQL refused: {_words(error)}.{_HINTS.get(state, '')}"
    return BackendError(message, retryable=state.startswith(_PASSING))
