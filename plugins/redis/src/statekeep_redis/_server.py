"""Reads and writes on the store's primary, wherever it is now: the pool, scripts and resending."""

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any

from statekeep.backend import BackendError, ConfigError, PerProcess, PoolStats, Resender
from statekeep_redis._link import Link, RefusalError
from statekeep_redis._options import RedisOptions
from statekeep_redis._routes import Direct, Sentinels

_logger = logging.getLogger("statekeep")
_HASH_TAG = re.compile(r"[^{]*\{[^}]+\}")


class Script:
    def __init__(self, name: str) -> None:
        self._source = files(__package__).joinpath(f"{name}.lua").read_bytes()
        self._digest = hashlib.sha1(self._source, usedforsecurity=False).hexdigest()

    def run(self, link: Link, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        try:
            return link.ask("EVALSHA", self._digest, len(keys), *keys, *arguments)
        except RefusalError as error:
            if error.code != "NOSCRIPT":
                raise
        return link.ask("EVAL", self._source, len(keys), *keys, *arguments)


class Server:
    """A connection is out of the pool while in use, and goes back only after a whole reply.

    So an interrupt, wherever it comes, can cost one connection and nothing more. The pool is a
    plain list, which needs no lock, and it has a connection for each thread that is in a call.
    """

    def __init__(self, options: RedisOptions) -> None:
        self.prefix = options.prefix
        self._options = options
        self._resender = Resender(options.timeout)
        self._route = Sentinels(options) if options.service else Direct(options)
        self._idle = PerProcess[list[Link]](list)
        self._in_use = PerProcess[set[Link]](set)
        self._was_lost = False
        link = self._route.open()
        self._address = link.address if link else None
        if link:
            self._idle.get().append(link)
        if self._route.is_cluster and not _HASH_TAG.match(self.prefix):
            self._tag_prefix()

    def ask(self, *command: object) -> Any:
        """Send a command that changes nothing."""
        return self._resender.read(lambda: self._once(Link.ask, *command))

    def read(self, script: Script, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        return self._resender.read(lambda: self._once(script.run, keys, arguments))

    def write(self, script: Script, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        """The script also gets its receipt's key, and the serial and lifetime, before these."""
        run = self._replicated(script) if self._options.wait_replicas else script.run

        def send(writer: int, serial: int) -> Any:
            receipt = f"{self.prefix}:receipts:{writer:x}"
            return self._once(run, [receipt, *keys], (serial, Resender.RECEIPT_SECONDS, *arguments))

        try:
            return self._resender.write(send)
        except BackendError as error:
            if self._options.wait_replicas and error.outcome_unknown:
                # Or the core would read the write back from the primary, and call it done.
                error.retryable = False
            raise

    def pool_stats(self) -> PoolStats:
        idle, in_use = len(self._idle.get()), len(self._in_use.get())
        return PoolStats(limit=None, open=idle + in_use, in_use=in_use, waiting=0)

    def close(self) -> None:
        """Start a new pool. Connections that are in use go back to the old one, and end with it."""
        idle, self._idle.made = self._idle.made, []
        while link := _take(idle or []):
            link.close()

    def _once(self, exchange: Callable[..., Any], *arguments: Any) -> Any:
        link, idle = self._borrow()
        in_use = self._in_use.get()
        try:
            in_use.add(link)
            reply = exchange(link, *arguments)
        except BaseException as error:
            link.close()
            if isinstance(error, BackendError) and error.retryable:
                self._was_lost = True
                self._route.failed(link.address, error)
                # The idle connections have most likely ended too, or lead to a demoted primary.
                self.close()
            raise
        finally:
            in_use.discard(link)
        idle.append(link)
        return reply

    def _borrow(self) -> tuple[Link, list[Link]]:
        if self._route.has_left(self._address):
            self.close()
        idle = self._idle.get()
        while link := _take(idle):
            if not link.has_ended():
                return link, idle
            self._was_lost = True
            link.close()
        link = self._route.connect()
        if self._was_lost or self._address not in (None, link.address):
            self._was_lost = False
            _logger.info("Reconnected to Redis at %s.", link.address)
        if link.address != self._address:
            self.close()  # the others lead to the former primary, which may still take writes
            self._address = link.address
        return link, self._idle.get()

    def _replicated(self, script: Script) -> Callable[..., Any]:
        wanted = self._options.wait_replicas
        milliseconds = int(500 * self._options.timeout) + 1

        def run(link: Link, keys: Sequence[str], arguments: Sequence[object]) -> Any:
            outcome = script.run(link, keys, arguments)
            try:
                if (reached := link.ask("WAIT", wanted, milliseconds)) < wanted:
                    problem = f"{link.name} got the write to {reached} of {wanted} replicas."
                    raise BackendError(problem, retryable=True)
            except BackendError as error:
                error.outcome_unknown = True
                raise
            return outcome

        return run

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


def _take(idle: list[Link]) -> Link | None:
    try:
        return idle.pop()
    except IndexError:
        return None
