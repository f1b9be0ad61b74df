"""Pacing for writers that lose a compare-and-set and try again."""

import os
import time
from collections.abc import Iterator
from itertools import count

from statekeep._errors import BackendError

_PATIENCE_SECONDS = 120


class StaleError(Exception):
    """Someone else changed the data. Catch up, and start the operation again."""


def attempts() -> Iterator[None]:
    """Yield once for each try, pausing between them, and raise rather than end."""
    began = time.monotonic()
    for losses in count():
        tried = time.monotonic()
        yield
        pause(began, time.monotonic() - tried, losses)


def pause(began: float, cost: float, losses: int) -> None:
    """Sleep between two tries, or give up.

    A pause is a random multiple of what a try costs, so it suits a dict and a bucket
    alike. It stops growing early: otherwise those who waited longest would try least.
    """
    if time.monotonic() - began > _PATIENCE_SECONDS:
        raise BackendError(
            f"Other writers kept changing the same data for {_PATIENCE_SECONDS} seconds. "
            "Nothing was written.",
            retryable=True,
        )
    if losses:
        # `random` would repeat in processes that seed it alike.
        time.sleep(min(cost, 0.25) * min(losses, 6) * os.urandom(1)[0] / 255)
