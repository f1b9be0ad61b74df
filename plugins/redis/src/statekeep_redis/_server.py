"""Reads and writes on the store's primary, wherever it is now: the pool, scripts and resending."""

import logging
import re
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from statekeep_core import BackendError, ConfigError, PerProcess, PoolStats, Resender
from statekeep_redis._connection import RedisConnection, RefusalError
from statekeep_redis._durability import Durability
from statekeep_redis._options import RedisOptions
from statekeep_redis._routes import Direct, Sentinels
from statekeep_redis._scripts import Script

_logger = logging.getLogger("statekeep")
_HASH_TAG = re.compile(r"[^{]*\{[^}]+\}")
_UNFIT = {"FORGETS", "SILENT", "EVICTS"}
_TICK_SECONDS = 0.1
# A connection that only listens would not notice a dead server.
_PING_SECONDS = 30


class Server:
    """A connection is out of the pool while in use, and goes back only after a whole reply.

    So an interrupt, wherever it comes, can cost one connection and nothing more. The pool is a
    plain list, which needs no lock, and it has a connection for each thread that is in a call.
    """

    def __init__(self, options: RedisOptions) -> None:
        self.prefix = options.prefix
        self._options = options
        self._resender = Resender(options.timeout)
        self._durability = Durability(options)
        self._pin = "", b""
        self._route = Sentinels(options) if options.service else Direct(options)
        self._idle = PerProcess[list[RedisConnection]](list)
        self._in_use = PerProcess[set[RedisConnection]](set)
        self._was_lost = False
        conn = self._route.open()
        self._address = conn.address if conn else None
        if conn:
            self._idle.get().append(conn)
        if self._route.is_cluster and not _HASH_TAG.match(self.prefix):
            self._tag_prefix()

    def ask(self, *command: object) -> Any:
        """Send a command that changes nothing."""
        return self._resender.read(lambda: self._once(RedisConnection.ask, *command))

    def pin(self, key: str, content: bytes) -> None:
        """From now on, every script fails unless the item `key` contains `content`."""
        self._pin = f":{key}", content

    def read(self, script: Script, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        return self._resender.read(lambda: self._once(self._run, script, keys, arguments))

    def write(self, script: Script, keys: Sequence[str], arguments: Sequence[object]) -> int:
        """The script also gets its receipt's key, and the serial and lifetime, before these."""

        def exchange(conn: RedisConnection, writer: int, serial: int) -> int:
            names = f"{self.prefix}:receipts:{writer:x}", *keys
            given = serial, Resender.RECEIPT_SECONDS, *arguments
            return self._durability.write(
                conn, lambda *more: self._run(conn, script, names, (*given, *more))
            )

        try:
            return int(self._resender.write(partial(self._once, exchange)))
        except BackendError as error:
            if self._durability.waits and error.outcome_unknown:
                # A retry would find the write on the primary, and wrongly report it as durable.
                error.retryable = False
            is_opening = not self._pin[1]
            if is_opening and isinstance(error, RefusalError) and error.code in _UNFIT:
                raise ConfigError(str(error)) from None
            raise

    def publish(self, topic: str) -> None:
        self._once(RedisConnection.ask, "PUBLISH", self._channel, topic)

    def subscribe(self, hear: Callable[[Sequence[str]], bool]) -> None:
        """The contract's `watch`, on a connection outside the pool.

        Any node will do, since a Cluster and a primary both pass on what is published.
        """
        with closing(self._route.connect()) as conn:
            reply, pinged_at = conn.ask("SUBSCRIBE", self._channel), time.monotonic()
            while hear([reply[2].decode("latin-1")] if reply and reply[0] == b"message" else []):
                if time.monotonic() - pinged_at > _PING_SECONDS:
                    reply, pinged_at = conn.ask("PING"), time.monotonic()
                else:
                    reply = conn.receive(_TICK_SECONDS)

    @property
    def _channel(self) -> str:
        # Channels, unlike keys, are shared by all databases.
        return f"{self.prefix}:changes:{self._options.db}"

    def pool_stats(self) -> PoolStats:
        idle, in_use = len(self._idle.get()), len(self._in_use.get())
        return PoolStats(limit=None, open=idle + in_use, in_use=in_use, waiting=0)

    def close(self) -> None:
        """Start a new pool. Connections that are in use go back to the old one, and end with it."""
        idle, self._idle.made = self._idle.made, []
        while conn := _take(idle or []):
            conn.close()

    def _run(
        self,
        conn: RedisConnection,
        script: Script,
        keys: Sequence[str],
        arguments: Sequence[object],
    ) -> Any:
        names, (marker, content) = f"{self.prefix}:items", self._pin
        return script.run(conn, (*keys, names, names + marker), (*arguments, content))

    def _once(self, exchange: Callable[..., Any], *arguments: Any) -> Any:
        conn, idle = self._borrow()
        in_use = self._in_use.get()
        try:
            in_use.add(conn)
            reply = exchange(conn, *arguments)
        except BaseException as error:
            conn.close()
            if isinstance(error, BackendError) and error.retryable:
                self._was_lost = True
                self._route.failed(conn.address, error)
                # The idle connections have most likely ended too, or lead to a demoted primary.
                self.close()
            raise
        finally:
            in_use.discard(conn)
        idle.append(conn)
        return reply

    def _borrow(self) -> tuple[RedisConnection, list[RedisConnection]]:
        if self._route.has_left(self._address):
            self.close()
        idle = self._idle.get()
        while conn := _take(idle):
            if not conn.has_ended():
                return conn, idle
            self._was_lost = True
            conn.close()
        conn = self._route.connect()
        if self._was_lost or self._address not in (None, conn.address):
            self._was_lost = False
            _logger.info("Reconnected to Redis at %s.", conn.address)
        if conn.address != self._address:
            self.close()  # the others lead to the former primary, which may still take writes
            self._address = conn.address
        return conn, self._idle.get()

    def _tag_prefix(self) -> None:
        """In a Cluster, a script's keys must share a slot, and a hash tag puts them in one."""
        plain, self.prefix = self.prefix, f"{{{self.prefix}}}"
        if not self.ask("EXISTS", f"{self.prefix}:items") and self._has_keys_under(plain):
            self.close()
            raise ConfigError(
                f"This Cluster has a store under the prefix {plain!r}, which has no hash tag, so "
                "its keys are on several nodes. Use `statekeep copy` from the server that it came "
                "from, to a new prefix."
            )

    def _has_keys_under(self, prefix: str) -> bool:
        try:
            return bool(self.ask("EXISTS", f"{prefix}:items"))
        except RefusalError as error:
            if error.retryable:
                raise
        return False  # a user who is confined to the tagged keys cannot look


def _take(idle: list[RedisConnection]) -> RedisConnection | None:
    try:
        return idle.pop()
    except IndexError:
        return None
