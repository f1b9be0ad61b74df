"""One OS thread that renews all of a Keep's locks, so that no busy loop or worker can lose one."""

import threading
import time
from collections.abc import Callable

from statekeep._errors import BackendError
from statekeep._runtime.parallel import in_parallel

#: Renews a lock, and gives the seconds until it should be called again, or None for never.
Renewal = Callable[[], float | None]

# It outlives its last lock by this long, so that runs in quick succession share one thread.
_IDLE_SECONDS = 1.0


class Renewer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._news = threading.Condition(self._lock)
        self._due: dict[Renewal, float] = {}
        self._thread: threading.Thread | None = None

    def add(self, renewal: Renewal, seconds: float) -> None:
        with self._lock:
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

    def _run(self) -> None:
        while self._renew(self._wait()):
            pass

    def _wait(self) -> list[Renewal]:
        with self._lock:
            was_idle = False
            while self._due or not was_idle:
                now, was_idle = time.monotonic(), not self._due
                if due := [renewal for renewal, at in self._due.items() if at <= now]:
                    return due
                self._news.wait(min([_IDLE_SECONDS, *(at - now for at in self._due.values())]))
            self._thread = None
            return []

    def _renew(self, due: list[Renewal]) -> bool:
        for renewal, seconds in in_parallel(lambda renewal: (renewal, renewal()), due):
            with self._lock:
                if seconds is None:
                    self._due.pop(renewal, None)
                elif renewal in self._due:
                    self._due[renewal] = time.monotonic() + seconds
        return bool(due)
