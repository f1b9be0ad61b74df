"""A plugin's logs, which other processes can wait on."""

import hashlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from statekeep._api import owner_checks
from statekeep._api.log_gauge import LogGauge
from statekeep._api.store import expiry
from statekeep._errors import (
    ConfigError,
    ConflictError,
)
from statekeep._keep import Keep
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._runtime.twins import twin
from statekeep._runtime.waiting import Waiter
from statekeep._storage.compression import compress, decompress
from statekeep._storage.journal import Body, Journal
from statekeep.plugin._rows import Space, Ttl

T = TypeVar("T")


class Logs(Space):
    """Lists that only grow, by name in a plugin's `space`. They are owned as `Rows` are.

    With `watched`, each write notifies those who `wait_past`, which costs one more request on
    PostgreSQL and Redis. Give it to the writers and the waiters alike.
    """

    def __init__(
        self, keep: Keep, space: str, thread_id: str | None = None, *, watched: bool = False
    ) -> None:
        super().__init__(keep, space, thread_id, log=True)
        self._is_watched = watched

    def append(
        self, name: str, values: Iterable[Any], *, ttl: Ttl = None, if_length: int | None = None
    ) -> int:
        """Add all of the values or none, and return the log's length.

        The whole log expires by the `ttl` of its last append.

        Raises:
            ConflictError: The log does not have `if_length` values.
        """
        namespace = self._namespace
        payloads = [compress(namespace.codec.encode(value, "value")) for value in values]
        header = owner_checks.log_header(owner := self._owner(), expiry(ttl))
        bodies = [Body(header, payload) for payload in payloads]

        def append(journal: Journal) -> int:
            length = self._length(journal)
            if if_length not in (None, length):
                raise ConflictError(f"The log {name!r} has {length} values, not {if_length}.")
            if bodies:
                self._engine.declare(self._space)
                namespace.before_create()
                (journal.append if length else journal.rewrite)(bodies)
                namespace.after_create(None if length else partial(journal.rewrite, []))
            return length + len(bodies)

        def undo(journal: Journal) -> None:
            if journal.length and not self._length(journal):
                journal.rewrite([])

        write, undoing = lambda: self._run(name, append), lambda: self._run(name, undo)
        length = owner_checks.write_for(namespace, [owner] if owner else [], write, undoing)
        if bodies:
            self._notify(name)
        return length

    def read(self, name: str, start: int = 0, limit: int | None = None) -> list[Any]:
        """Return up to `limit` values from position `start` on, and read no earlier ones."""
        if start < 0 or (limit or 0) < 0:
            raise ConfigError("start and limit must not be negative.")

        def read(journal: Journal) -> list[bytes]:
            length = self._length(journal) if start < journal.length else 0
            return journal.payloads(start, length if limit is None else min(length, start + limit))

        payloads = map(decompress, self._run(name, read))
        return list(self._namespace.codec.decode_each(payloads, None, False))

    def length(self, name: str) -> int:
        """Return how many values a log has, which is 0 once it has expired or gone."""
        return self._run(name, self._length)

    def delete(self, name: str) -> None:
        """Remove a log."""
        owner_checks.check_locks(self._namespace, [self._thread_id] if self._thread_id else [])
        self._namespace.remove(self._space.name, self._name(name))
        self._notify(name)

    def wait_past(self, name: str, length: int, timeout: Ttl = None) -> int:
        """Wait while a log has `length` values, for at most `timeout`, and return its length.

        That is 0 if it has expired or gone. The waiters on one log share a poll, which backs off
        while the log is idle, so after a timeout the length may be a few seconds old.
        """
        waiter, seconds = self._waiter(name, length, timeout)
        found = self._engine.waiters.get().wait(waiter, seconds)
        return self.length(name) if found is None else found

    async def await_past(self, name: str, length: int, timeout: Ttl = None) -> int:
        """The async form of `wait_past`. It holds no worker while it waits."""
        waiter, seconds = self._waiter(name, length, timeout)
        found = await self._engine.waiters.get().await_(waiter, seconds)
        return await self.alength(name) if found is None else found

    def _waiter(self, name: str, length: int, timeout: Ttl) -> tuple[Waiter, float | None]:
        if not isinstance(length, int) or length < 0:
            raise ConfigError(f"length must be a whole number from 0 up, not {length!r}.")
        seconds = None if timeout is None else clock.duration(timeout, "timeout") / 1e6
        self._engine.check_open()
        key, subject = self._key(name), self._namespace.subject(self._space.name, name)
        gauge = LogGauge(self._namespace, key, subject)
        return Waiter(self._topic(key), length, gauge, self._is_watched), seconds

    def _notify(self, name: str) -> None:
        if self._is_watched:
            self._engine.waiters.get().notify(self._topic(self._key(name)))

    def _topic(self, key: str) -> str:
        """A server may let anyone listen. Without the store's id, they cannot even test a guess."""
        return hashlib.blake2b(
            f"{self._engine.marker.id} {key}".encode(), digest_size=16
        ).hexdigest()

    def _key(self, name: str) -> str:
        return self._namespace.key(self._space.name, self._name(name))

    def _length(self, journal: Journal) -> int:
        last = journal.length and journal.body(journal.length - 1)
        return (
            journal.length if last and not owner_checks.is_dead_log(self._namespace, last[0]) else 0
        )

    def _run(self, name: str, operation: Callable[[Journal], T]) -> T:
        """Run an operation on the log as it is stored, again if another writer gets in between."""
        key = self._key(name)

        def attempt() -> T:
            (journal := Journal(key, self._engine.logs)).refresh(1)
            return operation(journal)

        with Naming(self._namespace.subject(self._space.name, name)):
            return self._engine.fairness.contend(key, attempt)

    aappend = twin(append)
    aread = twin(read)
    alength = twin(length)
    adelete = twin(delete)
