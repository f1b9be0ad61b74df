"""Times and ids. Both are labels: neither ever decides the order of anything."""

import os
import re
import time
from datetime import UTC, datetime, timedelta

from statekeep._errors import ConfigError, CorruptDataError, WrongTypeError
from statekeep._limits import check_id

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST = timedelta(days=365_000).total_seconds()
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def now() -> int:
    """Microseconds since 1970."""
    return int(time.time() * 1_000_000)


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


def new_id() -> bytes:
    """A version 7 UUID, as stored. Ids that mostly rise let a search of a log stop early."""
    milliseconds, rest = divmod(now(), 1000)
    high = milliseconds % 2**48 << 16 | 0x7000 | rest * 4
    low = int.from_bytes(os.urandom(8)) >> 2 | 1 << 63
    return (high << 64 | low).to_bytes(16)


def shrink_id(name: str) -> str | bytes:
    """The stored form of an id: a UUID takes 16 bytes instead of 36."""
    return bytes.fromhex(name.replace("-", "")) if _UUID.fullmatch(name) else name


def stored_id(message_id: str | None) -> str | bytes:
    """The stored form of a message's id, which is new if the caller gave none."""
    return new_id() if message_id is None else shrink_id(check_id(message_id, "message id"))


def expand_id(stored: str | bytes) -> str:
    if isinstance(stored, str):
        return stored
    text = stored.hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"
