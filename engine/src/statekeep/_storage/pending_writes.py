"""A pending write, as a thread's record lists it: a letter for its kind, a time and a nonce."""

import os
from collections.abc import Iterable, Sequence

from statekeep._runtime import clock

#: A write that may make the thread, or change its info.
WRITE = "w"
#: One that may remove it.
REMOVAL = "r"
#: A removal that gives way to any write, until it has deleted something.
EXPIRY = "x"

#: After this many microseconds, others assume that the writer has died.
LIFETIME = 300_000_000
# Writes that keep failing must not grow a record without end.
_MOST = 32


def new(kind: str) -> str:
    return f"{kind}{clock.now():014x}{os.urandom(4).hex()}"


def live(pending: Iterable[str]) -> list[str]:
    now = clock.now()
    return [write for write in pending if abs(now - int(write[1:15], 16)) < LIFETIME][-_MOST:]


def any_dead(pending: Sequence[str]) -> bool:
    return len(live(pending)) != len(pending)


def has(pending: Iterable[str], kind: str) -> bool:
    return any(write[0] == kind for write in live(pending))
