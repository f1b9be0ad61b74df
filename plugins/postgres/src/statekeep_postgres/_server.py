"""Statements to one server, from any thread or forked process."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from statekeep_core import PerProcess, PoolStats, Resender
from statekeep_postgres._connection import PgConnection
from statekeep_postgres._options import PostgresOptions
from statekeep_postgres._pool import Pool

T = TypeVar("T")

_SLOWEST_BYTES_A_SECOND = 2_000_000


class Server:
    def __init__(self, options: PostgresOptions) -> None:
        self.resender = Resender(options.timeout)
        self.options = options
        self.sync = options.sync
        #: Once the store is open: the key of the item that identifies it, and what that contains.
        self.pin: tuple[str, bytes] | tuple[()] = ()
        self._closed = False
        self._pool = PerProcess(partial(Pool, options))

    def run(self, work: Callable[[PgConnection], T], size: int = 0) -> T:
        """Call `work` with a connection, once. `size` is how many bytes it has the server store."""
        try:
            return self._pool.get().run(work, self.options.timeout + size / _SLOWEST_BYTES_A_SECOND)
        finally:
            # A call that was under way at `close` must not leave its connection open.
            if self._closed:
                self.close()

    def send(self, statement: str, parameters: Sequence[object], size: int = 0) -> list[Any]:
        return self.run(lambda conn: conn.ask(statement, parameters), size)

    def pool_stats(self) -> PoolStats:
        return self._pool.get().stats()

    def close(self) -> None:
        self._closed = True
        if self._pool.made:
            self._pool.made.drain()
