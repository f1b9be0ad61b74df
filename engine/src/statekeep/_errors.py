"""Every error that statekeep raises: the core's, and those that only the engine knows."""

from collections.abc import Iterator
from contextlib import contextmanager

from statekeep_core._errors import (
    BackendError,
    ConfigError,
    ConflictError,
    CorruptDataError,
    LimitError,
    NewerDataError,
    NotFoundError,
    PluginError,
    StatekeepError,
    UnknownSchemeError,
    WrongTypeError,
)

__all__ = [
    "BackendError",
    "ConfigError",
    "ConflictError",
    "CorruptDataError",
    "EncodingError",
    "ErasedError",
    "LimitError",
    "LockedError",
    "NewerDataError",
    "NotFoundError",
    "NotOwnerError",
    "PluginError",
    "StaleError",
    "StatekeepError",
    "UnknownSchemeError",
    "WrongTypeError",
    "is_lost_race",
    "suppress_lost_race",
]


class LockedError(ConflictError):
    """Another run holds the thread's lock, or this run no longer does. Nothing was written."""


class ErasedError(ConflictError):
    """The run began before its namespace or its thread was removed. Nothing was written."""


class NotOwnerError(StatekeepError, PermissionError):
    """The thread belongs to another user than the one that the call names."""


class EncodingError(StatekeepError, ValueError):
    """A value cannot be stored exactly, or its class is not available to load it."""


class StaleError(Exception):
    """Within the engine: another writer changed the data, so catch up and start again."""


def is_lost_race(error: BaseException) -> bool:
    """Whether reading again and repeating a write may work. No retry cures the other conflicts."""
    return isinstance(error, ConflictError) and not isinstance(error, ErasedError | LockedError)


@contextmanager
def suppress_lost_race() -> Iterator[None]:
    try:
        yield
    except ConflictError as error:
        if not is_lost_race(error):
            raise
