"""Asking whether the backend answers, without waiting for it longer than the caller allows.

No client library can be made to give up at a chosen moment, so a probe runs on a thread of its own.
"""

import threading
import time

from statekeep._errors import BackendError
from statekeep_core._calls import Call, current_call
from statekeep_core._format import Marker

# A probe of a frozen server holds its thread and a connection until the backend gives up.
_MOST_AT_ONCE = 3
# Enough to get past connections that a restart has broken, and no more.
_MOST_FAILURES = 2


class _Probe(threading.Thread):
    def __init__(self, marker: Marker) -> None:
        super().__init__(name="statekeep-ping", daemon=True)
        self._marker = marker
        self.call = Call(None, most_failures=_MOST_FAILURES)
        self.error: BaseException | None = None
        self.is_done = False

    def run(self) -> None:
        current_call.set(self.call)
        try:
            self._marker.refresh()
        except BaseException as error:
            self.error = error
        self.is_done = True


class Probes:
    def __init__(self, marker: Marker) -> None:
        self._marker = marker
        self._lock = threading.Lock()
        self._running: list[_Probe] = []

    def ping(self, timeout: float) -> float:
        began = time.monotonic()
        probe = self._start_or_join()
        # A little is left for waking up and raising.
        probe.join(began + timeout - min(timeout / 10, 0.05) - time.monotonic())
        if call := current_call.get():
            call.retries += probe.call.retries
        if not probe.is_done:
            raise BackendError(
                f"The store at {self._marker.where} did not answer within {timeout:g} seconds.",
                retryable=True,
            )
        if probe.error:
            raise probe.error
        return time.monotonic() - began

    def _start_or_join(self) -> _Probe:
        with self._lock:
            self._running = running = [probe for probe in self._running if probe.is_alive()]
            if len(running) < _MOST_AT_ONCE:
                running.append(_Probe(self._marker))
                try:
                    running[-1].start()
                except RuntimeError as error:
                    raise BackendError(f"A ping needs a thread of its own: {error}.") from None
            return running[-1]
