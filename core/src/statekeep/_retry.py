"""Pacing for writers that lose a compare-and-set and try again."""

import os
import time
from collections.abc import Iterator

from statekeep._errors import BackendError

_PATIENCE_SECONDS = 120


def attempts() -> Iterator[None]:
    """Yield once for each try, pausing between them, and raise rather than end.

    A pause is a random multiple of what a try costs, so it suits a dict and a bucket
    alike. It stops growing early: otherwise those who waited longest would try least.
    """
    began = tried = time.monotonic()
    yield
    losses = 0
    while (now := time.monotonic()) - began < _PATIENCE_SECONDS:
        # `random` would repeat in processes that seed it alike.
        time.sleep(min(now - tried, 0.25) * min(losses, 6) * os.urandom(1)[0] / 255)
        losses += 1
        tried = time.monotonic()
        yield
    raise BackendError(
        f"Other writers kept changing the same data for {_PATIENCE_SECONDS} seconds. "
        "Nothing was written.",
        retryable=True,
    )
