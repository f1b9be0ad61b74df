"""Renewing a Keep's locks on OS threads of their own, so that no busy loop or worker can lose one.

One thread keeps the schedule. Each renewal gets another, so that a request which is never
answered holds up neither the other locks nor the next try for its own.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from statekeep._errors import BackendError

#: Renews a lock, and gives the seconds until it should be called again, or None for never.
Renewal = Callable[[], float | None]

# It outlives its last lock by this long, so that runs in quick succession share one thread.
_IDLE_SECONDS = 1.0
# For each lock. With so many renewals unanswered, the server is down.
_MOST_UNDER_WAY = 3


class Renewer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._news = threading.Condition(self._lock)
        self._due: dict[Renewal, float] = {}
        self._intervals: dict[Renewal, float] = {}
        self._under_way: Counter[Renewal] = Counter()
        self._thread: threading.Thread | None = None

    def add(self, renewal: Renewal, seconds: float) -> None:
        with self._lock:
            self._intervals[renewal] = seconds
            self._due[renewal] = time.monotonic() + seconds
            if self._thread is None or not self._thread.is_alive():
                # A daemon, since a process that ends should let its locks run out.
                self._thread = threading.Thread(target=self._run, name="statekeep", daemon=True)
                try:
                    self._thread.start()
                except RuntimeError as error:
                    raise BackendError(f"A lock needs a thread to renew it: {error}.") from None
            elif seconds < _IDLE_SECONDS:
                self._news.notify()

    def remove(self, renewal: Renewal) -> None:
        with self._lock:
            self._due.pop(renewal, None)
            self._intervals.pop(renewal, None)

    def _run(self) -> None:
        while due := self._wait():
            for renewal in due:
                call = partial(self._renew, renewal)
                try:
                    threading.Thread(target=call, name="statekeep", daemon=True).start()
                except RuntimeError:
                    call()

    def _wait(self) -> list[Renewal]:
        with self._lock:
            was_idle = False
            while self._due or not was_idle:
                now, was_idle = time.monotonic(), not self._due
                due = [renewal for renewal, at in self._due.items() if at <= now]
                self._due.update({renewal: now + self._intervals[renewal] for renewal in due})
                if due := [each for each in due if self._under_way[each] < _MOST_UNDER_WAY]:
                    self._under_way.update(due)
                    return due
                self._news.wait(min([_IDLE_SECONDS, *(at - now for at in self._due.values())]))
            self._thread = None
            return []

    def _renew(self, renewal: Renewal) -> None:
        try:
            seconds = renewal()
        finally:
            with self._lock:
                self._under_way -= Counter([renewal])
        if seconds is None:
            self.remove(renewal)
            return
        with self._lock:
            if (sooner := time.monotonic() + seconds) < self._due.get(renewal, 0):
                self._due[renewal] = sooner
                self._news.notify()
