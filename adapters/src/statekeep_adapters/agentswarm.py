"""Agentswarm's store. Its keys are the Keep's keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import statekeep
from statekeep_adapters._ids import as_id, as_name
from statekeep_adapters._reading import each_readable
from statekeep_adapters._setup import needs_extra, optional
from statekeep_adapters._values import ModelKeepOwner, lenient

with needs_extra("agentswarm"):
    from agentswarm.datamodels import Store  # type: ignore[import-untyped]

_NotRemote: type[Exception] = optional(
    "agentswarm.utils.exceptions:RemoteExecutionNotSupportedError", statekeep.ConfigError
)

# A model makes up the keys that agents look for. One that cannot be stored is simply not there.
_NO_KEY = (statekeep.LimitError, TypeError)

__all__ = ["StatekeepStore"]


class StatekeepStore(ModelKeepOwner, Store):  # type: ignore[misc]
    """A store that `Context.from_dict` reconnects to in another process."""

    def get(self, key: str) -> Any:
        try:
            return self._data.store[as_name(key)]
        except _NO_KEY:
            if self.has(key):
                raise
            raise KeyError(key) from None

    def set(self, key: str, value: Any) -> None:
        self._data.store.set(as_name(key), lenient(value, key))

    def has(self, key: str) -> bool:
        try:
            return self.keep.store.has(as_name(key))
        except _NO_KEY:
            return False

    def items(self) -> dict[str, Any]:
        store = self._data.store
        found = each_readable(
            lambda: list(store.items()),
            lambda: list(store.keys()),
            lambda key: next(iter(store.get_many([key]).items()), None),
        )
        return {as_id(name): value for name, value in found}

    def to_dict(self) -> dict[str, Any]:
        with _as_remote_error():
            config = self.keep.to_dict()
        chosen = self._store_excluded
        return config if chosen is None else config | {"store_excluded": chosen}

    @classmethod
    def recreate(cls, config: dict[str, Any]) -> Self:
        with _as_remote_error():
            store = cls(statekeep.Keep.recreate(config))
        store._store_excluded = config.get("store_excluded")
        store._opened = True
        return store

    def __len__(self) -> int:
        return len(self.keep.store)

    def __bool__(self) -> bool:
        # `store or LocalStore()` would otherwise swap an empty store for another.
        return True


@contextmanager
def _as_remote_error() -> Iterator[None]:
    try:
        yield
    except statekeep.ConfigError as error:
        raise _NotRemote(str(error)) from error
