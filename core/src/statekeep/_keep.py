"""The handle that `statekeep.open` returns."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from statekeep import _transfer, _upkeep
from statekeep._checkpointer import Checkpointer
from statekeep._conversation import Conversation
from statekeep._errors import ConfigError
from statekeep._opening import open_root, reopen
from statekeep._records import Damage, DumpRecord, Usage
from statekeep._scope import NAMESPACES, Scope
from statekeep._store import Store
from statekeep._twins import off_loop, stream_twin, twin

T = TypeVar("T")


class Keep:
    """One namespace of one storage location. Threads, tasks and forks may share it."""

    def __init__(self, scope: Scope, *, is_owner: bool = True) -> None:
        self._scope = scope
        self._engine = scope.engine
        self._is_owner = is_owner
        self.store = Store(scope)
        self.checkpointer = Checkpointer(scope)

    def conversation(
        self,
        thread_id: str,
        *,
        message_limit: int | None = None,
        override_old_messages: bool = False,
    ) -> Conversation:
        """A thread's messages. At `message_limit`, an add drops the oldest or raises."""
        return Conversation(self._scope, thread_id, message_limit, override_old_messages)

    def namespace(self, name: str) -> "Keep":
        """A Keep that sees only one tenant's data. It closes when this one does."""
        return Keep(self._scope.child(name), is_owner=False)

    def namespaces(self) -> list[str]:
        """The namespaces directly below, each from its first write until it is erased."""
        return list(self._scope.names(NAMESPACES))

    def erase(self, *, everything: bool = False) -> None:
        """Remove this namespace and all below it. At the root that needs `everything=True`."""
        if not self._scope.path and not everything:
            raise ConfigError("This would erase the whole store. If so, pass everything=True.")
        _upkeep.erase(self._scope)

    def register(
        self,
        cls: type[T],
        *,
        aliases: Iterable[str] = (),
        encode: Callable[[T], Any] | None = None,
        decode: Callable[[Any], T] | None = None,
    ) -> type[T]:
        """Make a class storable and loadable, in every namespace of this Keep.

        `aliases` are its earlier names, as "module.Class" or "Class". `encode` gives a storable
        value and `decode` takes it back. `decode` alone is given the stored fields.
        """
        self._engine.codec.classes.register(cls, aliases, encode, decode)
        return cls

    def dump(self) -> Iterator[DumpRecord]:
        """Everything here and below, lazily. Each record is from one moment; the whole is not."""
        return _transfer.dump(self._scope)

    def restore(self, records: Iterable[DumpRecord], *, overwrite: bool = False) -> int:
        """Store what `dump` gave, and return how many keys and parts of threads it wrote.

        What is already there is skipped. Different data raises `ConflictError`, unless
        `overwrite` is set.
        """
        return _transfer.restore(self._scope, records, overwrite=overwrite)

    def sweep(self) -> int:
        """Free expired keys, removed messages and leftovers of crashes. Return the keys freed."""
        return _upkeep.sweep(self._scope)

    def usage(self) -> Usage:
        """The bytes stored here and below."""
        return _upkeep.usage(self._scope)

    def verify(self) -> list[Damage]:
        """Read everything here and below, and list what is damaged."""
        return list(_upkeep.verify(self._scope))

    def to_dict(self) -> dict[str, Any]:
        """How another process reconnects to this Keep. It holds no data and no secrets."""
        return self._scope.to_dict()

    @classmethod
    def recreate(
        cls, config: Mapping[str, Any], *, types: Iterable[type] = (), **options: Any
    ) -> Self:
        """Reconnect from `to_dict`. Secrets come from the environment or from `options`."""
        return cls(reopen(config, types, options))

    @classmethod
    async def arecreate(
        cls, config: Mapping[str, Any], *, types: Iterable[type] = (), **options: Any
    ) -> Self:
        return await off_loop(lambda: cls.recreate(config, types=types, **options))

    def close(self) -> None:
        """Wait for async calls under way, then disconnect. On a `namespace()` it does nothing."""
        if self._is_owner:
            self._engine.close()

    async def aclose(self) -> None:
        await off_loop(self.close)

    anamespaces = twin(namespaces)
    aerase = twin(erase)
    adump = stream_twin(dump, batch=1)
    arestore = twin(restore)
    asweep = twin(sweep)
    ausage = twin(usage)
    averify = twin(verify)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"Keep({self._scope})"


def open(
    uri: str | os.PathLike[str] | None = None,
    *,
    types: Iterable[type] = (),
    create: bool = True,
    **options: Any,
) -> Keep:
    """Open the storage at `uri`, or else at `STATEKEEP_URI`, or else in `./.statekeep`.

    `types` are classes to register, and `options` override the URI's query.
    With `create=False`, a store that does not exist raises `NotFoundError`.
    """
    return Keep(open_root(uri, types, {**options, "create": create}))


async def aopen(
    uri: str | os.PathLike[str] | None = None,
    *,
    types: Iterable[type] = (),
    create: bool = True,
    **options: Any,
) -> Keep:
    """`open`, without blocking the event loop."""
    return await off_loop(lambda: open(uri, types=types, create=create, **options))
