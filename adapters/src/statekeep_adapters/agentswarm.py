"""Agentswarm's store. Its keys are the Keep's keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import statekeep
from statekeep_adapters._setup import needs_extra
from statekeep_adapters._values import ModelKeepOwner, lenient

with needs_extra("agentswarm"):
    from agentswarm.datamodels import Store  # type: ignore[import-untyped]
    from agentswarm.utils.exceptions import (  # type: ignore[import-untyped]
        RemoteExecutionNotSupportedError,
    )

__all__ = ["StatekeepStore"]


class StatekeepStore(ModelKeepOwner, Store):  # type: ignore[misc]
    """A store that `Context.from_dict` reconnects to in another process."""

    def get(self, key: str) -> Any:
        return self.keep.store[key]

    def set(self, key: str, value: Any) -> None:
        self.keep.store.set(key, lenient(value))

    def has(self, key: str) -> bool:
        return self.keep.store.has(key)

    def items(self) -> dict[str, Any]:
        return dict(self.keep.store.items())

    def to_dict(self) -> dict[str, Any]:
        with _as_remote_error():
            return self.keep.to_dict()

    @classmethod
    def recreate(cls, config: dict[str, Any]) -> Self:
        with _as_remote_error():
            store = cls(statekeep.Keep.recreate(config))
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
        raise RemoteExecutionNotSupportedError(str(error)) from error
