"""Times, as microseconds since 1970. They never decide the order of a log's records."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

from statekeep._errors import ConfigError, CorruptDataError, WrongTypeError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST = timedelta(days=365_000).total_seconds()

#: A test's clock, which stands in for the machine's in this context.
override = ContextVar[Callable[[], int] | None]("statekeep_clock", default=None)


def now() -> int:
    """Microseconds since 1970."""
    return read() if (read := override.get()) else int(time.time() * 1_000_000)


def to_datetime(microseconds: int) -> datetime:
    try:
        return _EPOCH + timedelta(0, 0, microseconds)
    except OverflowError:
        raise CorruptDataError("a stored time is out of range") from None


def from_datetime(moment: datetime, what: str) -> int:
    if moment.utcoffset() is None:
        raise ConfigError(f"{what} needs a time zone, as in datetime.now(UTC).")
    return (moment - _EPOCH) // _MICROSECOND


def duration(length: float | timedelta, what: str) -> int:
    """Microseconds, from seconds or a timedelta."""
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise WrongTypeError(f"{what} must be seconds or a timedelta, not {type(length).__name__}.")
    if not 0 <= seconds <= _LONGEST:
        raise ConfigError(f"{what} must be between 0 and 1,000 years, not {length!r}.")
    return round(seconds * 1_000_000)
