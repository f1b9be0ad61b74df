"""One namespace: how its names become backend keys, and how it comes to be listed."""

import copy
import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Final, Literal, TypeVar

from statekeep._codec import Codec
from statekeep._errors import (
    BackendError,
    ConfigError,
    ConflictError,
    CorruptDataError,
)
from statekeep._limits import MAX_NAME_BYTES, check_name, utf8
from statekeep._messages.log import MessageLog
from statekeep._states.log import StateLog
from statekeep._storage.cached_log import View
from statekeep._storage.engine import Engine
from statekeep.backend import ANY, CheckpointerBackend, StoreBackend, scan_all

T = TypeVar("T")

Space = Literal["keys", "threads", "states", "messages"]
KEYS: Space = "keys"
THREADS: Space = "threads"
STATES: Space = "states"
MESSAGES: Space = "messages"
NAMESPACES: Final = "namespaces"
LOGS: dict[Space, type[View]] = {STATES: StateLog, MESSAGES: MessageLog}
_NOUNS = {KEYS: "key", NAMESPACES: "namespace"}
_SUBJECTS: dict[str, str] = {
    KEYS: "The key",
    THREADS: "The record of thread",
    STATES: "The state of thread",
    MESSAGES: "The conversation of thread",
}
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

    def walk(self) -> Iterator["Namespace"]:
        """This namespace and all below it, parents first."""
        yield self
        for name in self.names(NAMESPACES):
            yield from self.child(name).walk()

    def key(self, space: str, name: str) -> str:
        return f"{space}{self._digest}/{check_name(name, _NOUNS.get(space, 'thread id')).hex()}"

    def subject(self, space: str, name: str) -> str:
        where = f" in the namespace {'/'.join(self.path)!r}" if self.path else ""
        return f"{_SUBJECTS[space]} {name!r}{where}"

    def backend(self, space: str) -> StoreBackend | CheckpointerBackend:
        return self.engine.logs if space in LOGS else self.engine.store

    def names(
        self, space: str, prefix: str = "", after: str | None = None, page: int = 1000
    ) -> Iterator[str]:
        """The names in a space, in code point order."""
        root = f"{space}{self._digest}/"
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

    def creating(self, write: Callable[..., T], *arguments: Any) -> T:
        """Run a write that may make a new key, and see that this namespace is listed.

        Listing it first covers a crash in between. Checking again afterwards covers an erase
        by another process, which unlists a namespace and then looks for data once more.
        """
        if self._parent is None:
            return write(*arguments)
        if not self._listed:
            self.enlist()
        result = write(*arguments)
        try:
            self.enlist()
        except BackendError as error:
            error.outcome_unknown = True  # it has landed, so it must not be blindly repeated
            raise
        return result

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
