"""One namespace: how its names become backend keys, and how it comes to be listed."""

import copy
import hashlib
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from statekeep._codec import Codec
from statekeep._errors import (
    BackendError,
    ConfigError,
    ConflictError,
    CorruptDataError,
)
from statekeep._limits import MAX_NAME_BYTES, check_name, utf8
from statekeep._storage.engine import Engine
from statekeep._storage.spaces import LOGS, NAMESPACES, SPACES
from statekeep.backend import ANY, CheckpointerBackend, StoreBackend, scan_all

# Any content would do, since the key is the fact. None at all would look like damage.
LISTED = b"1"


class Namespace:
    def __init__(self, engine: Engine, parent: "Namespace | None" = None, name: str = "") -> None:
        self.engine = engine
        self.codec: Codec = parent.codec if parent else engine.codec
        self.path: tuple[str, ...] = (*parent.path, name) if parent else ()
        self._parent = parent
        self._entry = parent.key(NAMESPACES, name) if parent else ""
        # Of fixed length however deep the path, and too costly for a tenant to collide.
        self._digest = hashlib.sha256(self._entry.encode()).hexdigest()[:40] if parent else ""
        self._listed = parent is None

    def child(self, name: str) -> "Namespace":
        return Namespace(self.engine, self, name)

    def with_codec(self, codec: Codec) -> "Namespace":
        """The same namespace, whose values and those below it go through another codec."""
        twin = copy.copy(self)
        twin.codec = codec
        return twin

    def weak(self) -> "Namespace":
        """A copy for what the cache holds. A cycle would delay closing an abandoned Keep."""
        twin = copy.copy(self)
        if not isinstance(self.engine, weakref.ProxyTypes):
            twin.engine = weakref.proxy(self.engine)
            twin._parent = self._parent and self._parent.weak()
        return twin

    def walk(self) -> Iterator["Namespace"]:
        """This namespace and all below it, parents first."""
        yield self
        for name in self.names(NAMESPACES):
            yield from self.child(name).walk()

    def prefix(self, space: str) -> str:
        return f"{space}{self._digest}/"

    def key(self, space: str, name: str) -> str:
        return f"{space}{self._digest}/{check_name(name, SPACES[space].noun).hex()}"

    def subject(self, space: str, name: str) -> str:
        where = f" in the namespace {'/'.join(self.path)!r}" if self.path else ""
        return f"{SPACES[space].subject} {name!r}{where}"

    def backend(self, space: str) -> StoreBackend | CheckpointerBackend:
        return self.engine.logs if space in LOGS else self.engine.store

    def names(
        self, space: str, prefix: str = "", after: str | None = None, page: int = 1000
    ) -> Iterator[str]:
        """The names in a space, in code point order."""
        root = self.prefix(space)
        start = utf8(prefix, "prefix")
        if len(start) > MAX_NAME_BYTES:
            return
        cursor = root + utf8(after, "name")[:MAX_NAME_BYTES].hex() if after else ""
        for key in scan_all(self.backend(space), root + start.hex(), cursor, page):
            # Anything else was put there by something that is not statekeep.
            try:
                name = bytes.fromhex(key[len(root) :]).decode("utf-8", "surrogatepass")
                check_name(name, "name")
            except ValueError:
                continue
            yield name

    def remove(self, space: str, name: str) -> None:
        """Delete a row or a log without reading it, which also works if it is damaged."""
        key = self.key(space, name)
        self.engine.cache.get().drop(key)
        self.backend(space).delete(key, ANY)

    def before_create(self) -> None:
        """Call this before a write that may make a key, so that a crash leaves it listed."""
        if not self._listed:
            self.enlist()

    def after_create(self) -> None:
        """Call this after that write, in case another process has erased the namespace.

        An erase unlists a namespace and then looks for data once more. So either it sees this
        write, or this check sees that the namespace has to be listed again.
        """
        try:
            self.enlist()
        except BackendError as error:
            error.outcome_unknown = True  # it has landed, so it must not be blindly repeated
            raise

    def enlist(self) -> None:
        if self._parent:
            store = self.engine.store
            with suppress(ConflictError, CorruptDataError):
                if store.get(self._entry) is None:
                    store.put(self._entry, LISTED, None)
            self._parent.enlist()
            self._listed = True

    def unlist(self) -> None:
        if self._parent:
            self._listed = False
            self.engine.store.delete(self._entry, ANY)

    def to_dict(self) -> dict[str, Any]:
        connection = self.engine.connection
        if connection._shareable is None:
            raise not_portable(connection.uri)
        options = dict(connection._shareable)
        return {"uri": connection.uri, "options": options, "namespace": list(self.path)}

    def __str__(self) -> str:
        where = f", namespace={self.path!r}" if self.path else ""
        return f"{self.engine.connection.uri!r}{where}"


def not_portable(uri: str) -> ConfigError:
    return ConfigError(
        f"{uri} is in one process's memory, so no other can reconnect to it. "
        "Use a folder or a server."
    )
