"""The errors that a backend may raise."""

from collections.abc import Iterator
from contextlib import contextmanager


class StatekeepError(Exception):
    """The base of all statekeep errors."""


class ConfigError(StatekeepError, ValueError):
    """A URI, an option or an argument is wrong."""


class NewerDataError(ConfigError):
    """A newer release of statekeep wrote this data. It is not damaged: upgrade to read it."""


class PluginError(StatekeepError):
    """A backend is not installed, is broken, or is claimed by two packages."""


class ConflictError(StatekeepError):
    """The stored data is not what the caller expected. Nothing was written."""


class NotFoundError(StatekeepError, KeyError):
    """A key, checkpoint or store that the call needs does not exist."""

    # KeyError would print the sentence in quotes.
    __str__ = Exception.__str__


class CorruptDataError(StatekeepError):
    """Stored data is damaged."""


class LimitError(StatekeepError, ValueError):
    """A name, a value or a conversation is past its limit. Nothing was written."""


class BackendError(StatekeepError):
    """The storage failed.

    `retryable` says that the same call may work later. `outcome_unknown` says that a
    write may have landed, so read before repeating it.
    """

    def __init__(
        self, message: str, *, retryable: bool = False, outcome_unknown: bool = False
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.outcome_unknown = outcome_unknown

    def __str__(self) -> str:
        note = " The outcome of the write is unknown." if self.outcome_unknown else ""
        return super().__str__() + note


class WrongTypeError(ConfigError, TypeError):
    """An argument has the wrong type."""


class UnknownSchemeError(PluginError, ConfigError):
    """Either the URI has a typo or a plugin is missing; only the user knows which."""


@contextmanager
def before_sending() -> Iterator[None]:
    """Around the preparation for a write: a failure here means that the write was never sent."""
    try:
        yield
    except BackendError as error:
        error.outcome_unknown = False
        raise
