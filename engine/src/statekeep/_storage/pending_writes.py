"""A mark on a thread's card says that a write is under way: its kind, its time and a nonce."""

import os
from collections.abc import Iterable

from statekeep._runtime import clock

#: A write that may make the thread, or change its info.
WRITE = "w"
#: One that may remove it.
REMOVAL = "r"
#: A removal that gives way to any write, until it has deleted something.
EXPIRY = "x"

#: After this many microseconds, others take a mark's writer for dead.
LIFETIME = 300_000_000
# Writes that keep failing must not grow a card without end.
_MOST = 32


def new(kind: str) -> str:
    return f"{kind}{clock.now():014x}{os.urandom(4).hex()}"


def live(pending: Iterable[str]) -> list[str]:
    now = clock.now()
    return [write for write in pending if abs(now - int(write[1:15], 16)) < LIFETIME][-_MOST:]


def has(pending: Iterable[str], kind: str) -> bool:
    return any(write[0] == kind for write in live(pending))
