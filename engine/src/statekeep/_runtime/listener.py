"""Keeping a backend's `watch` going, on an OS thread of its own."""

import threading
from collections.abc import Callable, Sequence

from statekeep._errors import BackendError
from statekeep_core import CheckpointerBackend
from statekeep_core._calls import logger

#: After a refusal, such as a missing right, it is this long before the server is asked again.
REFUSED_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0


class Listener:
    """Calls `on_topics` with what it hears, and `on_gap` whenever it starts or ceases to hear."""

    def __init__(
        self,
        backend: CheckpointerBackend,
        on_topics: Callable[[Sequence[str]], None],
        on_gap: Callable[[], None],
    ) -> None:
        self.is_listening = False
        self._backend = backend
        self._on_topics = on_topics
        self._on_gap = on_gap
        self._pause = _FIRST_PAUSE
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="statekeep", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Wait for the connection to close, but not for a server that does not answer."""
        self._stopped.set()
        self._thread.join(1)

    def _run(self) -> None:
        while True:
            try:
                self._backend.watch(self._hear)
                return
            except Exception as error:
                logger.debug("Polling, since notifications cannot be heard: %s", error)
                may_pass = isinstance(error, BackendError) and error.retryable
            finally:
                self._set_listening(False)
            if self._stopped.wait(self._pause if may_pass else REFUSED_SECONDS):
                return
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _hear(self, topics: Sequence[str]) -> bool:
        self._set_listening(True)
        if topics:
            self._pause = _FIRST_PAUSE
            self._on_topics(topics)
        return not self._stopped.is_set()

    def _set_listening(self, is_listening: bool) -> None:
        if is_listening != self.is_listening:
            self.is_listening = is_listening
            self._on_gap()
