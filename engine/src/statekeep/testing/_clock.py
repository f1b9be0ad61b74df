"""A clock that a test can set."""

from datetime import datetime, timedelta
from typing import Self

from statekeep._runtime import clock


class Clock:
    """Stops statekeep's time within a `with` block, at `start` or else at the present.

    It holds in the block's context, which async calls, tasks and most thread pools inherit.
    """

    def __init__(self, start: datetime | None = None) -> None:
        self._now = clock.now() if start is None else clock.from_datetime(start, "start")

    def now(self) -> datetime:
        """Return the time that statekeep sees."""
        return clock.to_datetime(self._now)

    def advance(self, by: float | timedelta) -> None:
        """Move the time forward by seconds or a timedelta."""
        self._now += clock.duration(by, "by")

    def __enter__(self) -> Self:
        self._outer = clock.override.get()
        clock.override.set(lambda: self._now)
        return self

    def __exit__(self, *_: object) -> None:
        # Not by a token, since an async fixture may end in another context than it began in.
        clock.override.set(self._outer)
