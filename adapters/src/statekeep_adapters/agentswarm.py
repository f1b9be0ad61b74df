"""Agentswarm's store. Its keys are the Keep's keys."""

from typing import Any, Self

import statekeep
from statekeep_adapters._setup import Where, needs_extra
from statekeep_adapters._values import keep_for_models

with needs_extra("agentswarm"):
    from agentswarm.datamodels import Store  # type: ignore[import-untyped]
    from agentswarm.utils.exceptions import (  # type: ignore[import-untyped]
        RemoteExecutionNotSupportedError,
    )

__all__ = ["StatekeepStore"]


class StatekeepStore(Store):  # type: ignore[misc]
    """A store that `Context.from_dict` reconnects to in another process."""

    def __init__(self, where: Where = None) -> None:
        self.keep = keep_for_models(where)

    def get(self, key: str) -> Any:
        return self.keep.store[key]

    def set(self, key: str, value: Any) -> None:
        self.keep.store.set(key, value)

    def has(self, key: str) -> bool:
        return self.keep.store.has(key)

    def items(self) -> dict[str, Any]:
        return dict(self.keep.store.items())

    def to_dict(self) -> dict[str, Any]:
        try:
            return self.keep.to_dict()
        except statekeep.ConfigError as error:
            raise RemoteExecutionNotSupportedError(str(error)) from error

    @classmethod
    def recreate(cls, config: dict[str, Any]) -> Self:
        try:
            return cls(statekeep.Keep.recreate(config))
        except statekeep.ConfigError as error:
            raise RemoteExecutionNotSupportedError(str(error)) from error

    def __len__(self) -> int:
        return len(self.keep.store)

    def __bool__(self) -> bool:
        # `store or LocalStore()` would otherwise swap an empty store for another.
        return True
