"""The client's half of durability.lua: what a write demands, and waiting for its replicas."""

import logging
import re
import time
from collections.abc import Callable
from typing import Any

from statekeep_core import BackendError
from statekeep_redis._connection import MEANINGS, RedisConnection, RefusalError
from statekeep_redis._options import RedisOptions

_logger = logging.getLogger("statekeep")
_LINES = re.compile(rb"\n(?:maxmemory(?:_policy)?|aof_enabled|role|master_replid|slave\d+):.*")
_ASK_YOURSELF = b"?"


class Durability:
    def __init__(self, options: RedisOptions) -> None:
        self._options = options
        self._finds_replicas = options.sync and options.wait_replicas is None
        self._checks_persistence = options.sync
        self._info, self._info_expires = _ASK_YOURSELF, float("inf")
        #: Whether the last write waited for a replica. Until the first, whether one might.
        self.waits = self._finds_replicas or bool(options.wait_replicas)

    def write(self, conn: RedisConnection, run: Callable[..., Any]) -> int:
        """Call `run` with the arguments of durability.lua, and return the write's outcome."""
        try:
            outcome, replicas, risk = run(*self._arguments(conn))
        except RefusalError as error:
            if error.code != "NOINFO":
                raise
            self._info_expires = 0
            outcome, replicas, risk = run(*self._arguments(conn))
        # Refuse only a new store for this. For one that exists, warn once.
        if risk and self._checks_persistence:
            _logger.warning("%s %s.", conn.name, MEANINGS[risk.decode()])
        self._checks_persistence = False
        wanted = self._options.wait_replicas or replicas
        self.waits = wanted > 0
        if wanted:
            self._wait(conn, wanted)
        return int(outcome)

    def _arguments(self, conn: RedisConnection) -> tuple[object, ...]:
        if time.monotonic() >= self._info_expires:
            self._ask_info(conn)
        demands = {
            "persistence": self._checks_persistence,
            "replicas": self._finds_replicas,
            "retention": not self._options.allow_eviction,
        }
        return " ".join(filter(demands.get, demands)), self._info, int(time.time())

    def _ask_info(self, conn: RedisConnection) -> None:
        """Some hosted services answer INFO, though not within a script."""
        try:
            info, seconds = b"".join(_LINES.findall(conn.ask("INFO"))), 1
        except BackendError as error:
            error.outcome_unknown = False  # none of this was the caller's write
            if error.retryable or not isinstance(error, RefusalError):
                raise
            info, seconds = b"", 3600
        self._info, self._info_expires = info, time.monotonic() + seconds

    def _wait(self, conn: RedisConnection, wanted: int) -> None:
        try:
            if (reached := conn.ask("WAIT", wanted, int(500 * self._options.timeout) + 1)) < wanted:
                problem = f"{conn.name} got the write to {reached} of {wanted} replicas."
                raise BackendError(problem, retryable=True)
        except BackendError as error:
            error.outcome_unknown = True
            if isinstance(error, RefusalError) and not error.retryable:
                error.args = (f"{error.args[0]} Writes wait for replicas, so allow WAIT (+wait).",)
            if self._finds_replicas:
                advice = "To accept that a failover loses writes, add wait_replicas=0 to the URI."
                error.args = (f"{error.args[0]} {advice}",)
            raise
