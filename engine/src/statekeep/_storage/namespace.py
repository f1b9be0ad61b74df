"""One namespace: how its names become backend keys, and how it comes to be listed."""

import copy
import hashlib
import heapq
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

from statekeep._codec import Codec
from statekeep._errors import (
    BackendError,
    ConfigError,
    ConflictError,
    ErasedError,
    LimitError,
    StaleError,
)
from statekeep._limits import MAX_NAME_BYTES, MAX_NAMESPACE_DEPTH, check_name, utf8
from statekeep._storage.engine import Engine
from statekeep._storage.listings import Closed
from statekeep._storage.run_starts import RunStart, current_starts
from statekeep._storage.spaces import LOGS, NAMESPACES, THREADS, Space
from statekeep_core import ANY, CheckpointerBackend, Expected, StoreBackend, scan_all


class Namespace:
    def __init__(self, engine: Engine, parent: "Namespace | None" = None, name: str = "") -> None:
        self.engine = engine
        self.codec: Codec = parent.codec if parent else engine.codec
        self.path: tuple[str, ...] = (*parent.path, name) if parent else ()
        #: The key that lists this namespace, then those that list the ones above it.
        self.chain: tuple[str, ...] = (
            (parent.key(NAMESPACES, name), *parent.chain) if parent else ()
        )
        # Of fixed length however deep the path, and too costly for a tenant to collide.
        self.digest = hashlib.sha256(self.chain[0].encode()).hexdigest()[:40] if parent else ""

    def child(self, name: str) -> "Namespace":
        self.engine.uses_namespaces = True
        return Namespace(self.engine, self, name)

    def checked_child(self, name: str) -> "Namespace":
        """Return a child, but refuse one past the depth limit unless it is already stored."""
        child, listings = self.child(name), self.engine.listings
        if len(child.path) > MAX_NAMESPACE_DEPTH and not listings.exists(child.chain[0]):
            raise LimitError(f"Namespaces may be nested at most {MAX_NAMESPACE_DEPTH} deep.")
        return child

    def with_codec(self, codec: Codec) -> "Namespace":
        """The same namespace, whose values and those below it go through another codec."""
        twin = copy.copy(self)
        twin.codec = codec
        return twin

    def weak(self) -> "Namespace":
        """Return a copy for the cache, whose reference cycle would delay closing a dropped Keep."""
        twin = copy.copy(self)
        if not isinstance(self.engine, weakref.ProxyTypes):
            twin.engine = weakref.proxy(self.engine)
        return twin

    def walk(self) -> Iterator["Namespace"]:
        """This namespace and all below it, parents first."""
        levels: list[Iterator[Namespace]] = [iter([self])]
        while levels:
            if (namespace := next(levels[-1], None)) is None:
                levels.pop()
            else:
                yield namespace
                levels.append(map(namespace.child, namespace.names(NAMESPACES)))

    def space(self, space: str) -> Space:
        return self.engine.spaces[space]

    def prefix(self, space: str) -> str:
        return f"{space}{self.digest}/"

    def key(self, space: str, name: str) -> str:
        noun = self.engine.spaces[space].noun
        return f"{space}{self.digest}/{check_name(name, noun).hex()}"

    def subject(self, space: str, name: str) -> str:
        where = f" in the namespace {'/'.join(self.path)!r}" if self.path else ""
        return f"{self.space(space).subject} {name!r}{where}"

    def backend(self, space: str) -> StoreBackend | CheckpointerBackend:
        return self.engine.logs if self.space(space).is_log else self.engine.store

    def names(
        self, space: str, prefix: str = "", after: str | None = None, page: int = 1000
    ) -> Iterator[str]:
        """The names in a space, in code point order."""
        root = self.prefix(space)
        start = utf8(prefix, "prefix")
        if len(start) > MAX_NAME_BYTES:
            return
        cursor = root + utf8(after, "name")[:MAX_NAME_BYTES].hex() if after else ""
        yield from names_in(scan_all(self.backend(space), root + start.hex(), cursor, page))

    def thread_ids(
        self, prefix: str = "", after: str | None = None, page: int = 1000
    ) -> Iterator[str]:
        """The ids of threads that have a log or info, in code point order."""
        # One more than a page, so that merging a full page does not ask for the next.
        listings = (self.names(space, prefix, after, page + 1) for space in (*LOGS, THREADS))
        return (name for name, _ in groupby(heapq.merge(*listings)))

    def remove(self, space: str, name: str) -> None:
        """Delete a row or a log without reading it, which also works if it is damaged."""
        key = self.key(space, name)
        self.engine.cache.get().drop(key)
        self.backend(space).delete(key, ANY)

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        """Write one of this namespace's keys to the store, and return its version."""
        self.before_create()
        version = self.engine.store.put(key, data, if_version)
        self.after_create(lambda: self.engine.store.delete(key, version))
        return version

    def put_many(self, items: Mapping[str, bytes]) -> None:
        """Write these keys whatever they hold, in one request if the backend can."""
        store = self.engine.store

        def undo() -> None:
            for key, item in zip(items, store.get_many(list(items)), strict=True):
                with suppress(ConflictError):
                    if item and item.data == items[key]:
                        store.delete(key, item.version)

        self.before_create()
        try:
            store.put_many(items, ANY)
        except BackendError as error:
            error.outcome_unknown |= len(items) > 1  # the others may be stored
            raise
        self.after_create(undo)

    def before_create(self) -> None:
        """Call this before a write that may make a key, so that a crash leaves it listed.

        Raises:
            ErasedError: The caller's run began before this namespace was erased.
        """
        self.ensure_listed(unless=self.engine.listings.was_just_seen)

    def after_create(self, undo: Callable[[], object] | None = None) -> None:
        """Call this after that write, in case an erase has unlisted the namespace.

        If the write is a run's from before that erase, it calls `undo` and raises `ErasedError`.
        """
        try:
            try:
                self.ensure_listed(unless=self.engine.listings.is_leased)
            except ErasedError:
                with suppress(ConflictError, StaleError):
                    if undo:
                        undo()
                raise
        except BackendError as error:
            error.outcome_unknown = True  # the write is stored, so a blind retry would repeat it
            raise

    def check_runs(self, starts: Sequence[RunStart]) -> None:
        """Raise `ErasedError` if this namespace was erased after one of these runs began."""
        if all(start.may_write(self.path) for start in starts):
            return
        if self.engine.erasure_times.last_of(self.chain) > min(start.time for start in starts):
            what = f"The namespace {'/'.join(self.path)!r}" if self.path else "The store"
            raise ErasedError(
                f"{what} was erased after this run began, so nothing was written. A new run may "
                "use it afresh: take a lock, or load a thread, again."
            )

    def ensure_listed(self, unless: Callable[[Sequence[str]], bool] = lambda _: False) -> None:
        if starts := current_starts(self.engine):
            self._lease(starts)
        elif self.chain and not unless(self.chain):
            self.engine.check_open()
            self.engine.listings.ensure_listed(self.chain)

    def _lease(self, starts: Sequence[RunStart]) -> None:
        """Check after taking the lease: an erase that the check misses then waits for the write."""
        if not all(start.may_write(self.path) for start in starts):
            self.engine.check_open()
            read = self.engine.listings.lease(self.chain, partial(self.check_runs, starts))
            self.check_runs(starts)
            for start in starts:
                start.leases[self.path] = read

    def unlist(self, closed: Closed) -> None:
        self.engine.listings.remove(self.chain[0], closed)

    def to_dict(self) -> dict[str, Any]:
        connection = self.engine.connection
        if connection._shareable is None:
            raise not_portable(connection.uri)
        options = dict(connection._shareable)
        return {"uri": connection.uri, "options": options, "namespace": list(self.path)}

    def __str__(self) -> str:
        where = f", namespace={self.path!r}" if self.path else ""
        return f"{self.engine.connection.uri!r}{where}"


def names_in(keys: Iterable[str]) -> Iterator[str]:
    for key in keys:
        # Anything else was put there by something that is not statekeep.
        try:
            name = bytes.fromhex(key.partition("/")[2]).decode("utf-8", "surrogatepass")
            check_name(name, "name")
        except ValueError:
            continue
        yield name


def not_portable(uri: str) -> ConfigError:
    return ConfigError(
        f"{uri} is in one process's memory, so no other can reconnect to it. "
        "Use a folder or a server."
    )
