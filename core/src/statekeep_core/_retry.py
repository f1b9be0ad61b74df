"""The one policy for trying again, shared by the core, the plugins and the adapters."""

import logging
import os
import time
from collections.abc import Iterator

from statekeep_core._calls import current_call, logger
from statekeep_core._errors import BackendError

# Lost races and busy locks are normal, until they have gone on for this long.
_ROUTINE_SECONDS = 1.0


class Retry:
    """Paces the tries of one operation with random pauses, and ends them at a deadline.

    The deadline is `timeout` seconds after the first try that fails, since that try may itself
    have been a long wait. No pause is longer than `longest_pause`. Make it just before the
    first try, and hold no lock while you call its methods, because they sleep.

    Each retry is counted in the call's event, and logged on the logger "statekeep". The first
    after a failure is a warning, and the rest are DEBUG. Pass `routine` if the failures are waits
    for a lock: like conflicts, they then get their warning only after a second.
    """

    def __init__(
        self, timeout: float = 120, *, longest_pause: float = 0.5, routine: bool = False
    ) -> None:
        self._routine = routine
        self._timeout = timeout
        self._longest_pause = longest_pause
        self._deadline: float | None = None
        self._tried_at = time.monotonic()
        self._has_warned = False
        self._conflicts = 0
        self._backoff = 0.0

    def __iter__(self) -> Iterator[None]:
        """Yield once for each try, with `after_conflict` in between. It raises rather than end."""
        while True:
            yield
            self.after_conflict()

    def after_conflict(self, *, hurry: bool = False) -> None:
        """Pause because another writer got in first, or raise `BackendError` at the deadline.

        A pause is a few times what the try took, so it suits a dict and a bucket alike. It soon
        stops growing, or those who had waited longest would try least. With `hurry` it stays short.
        """
        if self._time_left() <= 0:
            raise BackendError(
                f"Other writers kept changing the same data for {self._timeout:g} seconds. "
                "Nothing was written.",
                retryable=True,
            )
        self._report("Another writer changed the same data first.", routine=True)
        tries = min(self._conflicts, 1 if hurry else 6)
        self._conflicts += 1
        self._pause(tries * (time.monotonic() - self._tried_at))

    def after_failure(self, error: BackendError) -> None:
        """Pause, twice as long each time, or raise `error` if it is final or time has run out."""
        if not error.retryable or self._time_left() <= 0:
            raise error
        call = None if self._routine else current_call.get()
        if call and call.most_failures is not None and call.retries >= call.most_failures:
            raise error
        self._report(str(error), routine=self._routine)
        self._pause(self._backoff)
        self._backoff = min(2 * self._backoff + 0.005, self._longest_pause)

    def _report(self, cause: str, *, routine: bool) -> None:
        if call := current_call.get():
            call.retries += 1
        left, level = self._time_left(), logging.DEBUG
        if not self._has_warned and (not routine or self._timeout - left >= _ROUTINE_SECONDS):
            self._has_warned, level = True, logging.WARNING
        logger.log(level, "Retrying for up to %.0f s: %s", left, cause)

    def _time_left(self) -> float:
        if self._deadline is None:
            self._deadline = time.monotonic() + self._timeout
        return self._deadline - time.monotonic()

    def _pause(self, at_most: float) -> None:
        if (seconds := min(at_most, self._longest_pause, self._time_left())) > 0:
            # `random` would repeat in processes that seed it alike.
            time.sleep(seconds * os.urandom(1)[0] / 255)
        self._tried_at = time.monotonic()


def without_pauses() -> Retry:
    """Retry at once, for a step that holds a log's lock and must not sleep."""
    return Retry(longest_pause=0)
