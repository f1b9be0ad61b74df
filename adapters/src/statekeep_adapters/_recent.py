"""A map that forgets its oldest entries."""

from collections.abc import Hashable
from contextlib import suppress
from typing import TypeVar

V = TypeVar("V")

_MOST = 20_000


class Recent(dict[Hashable, V]):
    """OS threads may share it without a lock."""

    def note(self, key: Hashable, value: V) -> None:
        self[key] = value
        if len(self) > _MOST:
            # Another thread may be changing the dict. The next note then makes the room.
            with suppress(RuntimeError, KeyError):
                del self[next(iter(self))]

    def renew(self, key: Hashable, value: V) -> None:
        """`note`, as the newest entry. For a moment, the key may seem to be missing."""
        self.pop(key, None)
        self.note(key, value)
