"""Storing a run's events in batches."""

import threading
import time
from typing import Any

from statekeep import BackendError, ConflictError, LockedError, StatekeepError
from statekeep.adapter import is_lost_race
from statekeep.plugin import Logs

_BATCH_SECONDS = 0.06
_RETRY_SECONDS = 0.5
# With this much unstored, storage is the bottleneck, and the run has to wait for it.
_MOST_BYTES = 4_000_000
_BYTES_PER_RECORD = 200


class Writer:
    """Each append names the length that it expects, so none lands twice or after an end event."""

    def __init__(self, logs: Logs, run_id: str, lease_seconds: float, keep_events: float) -> None:
        self._logs = logs
        self._run_id = run_id
        # The log must outlast a crash until that is seen, and expire even if nobody sees it.
        self._ttl = keep_events + 2 * lease_seconds
        self._longest_silence = min((keep_events + lease_seconds) / 2, 86_400)
        self._changed = threading.Condition()
        self._flushing = threading.Lock()
        self._pending: list[list[Any]] = []
        self._bytes = self._length = 0
        self._is_closed = False
        self._error: StatekeepError | None = None

    @property
    def is_full(self) -> bool:
        return self._bytes >= _MOST_BYTES

    def add(self, kind: str, data: bytes) -> None:
        with self._changed:
            if self._error:
                raise self._error.with_traceback(None)
            if self._is_closed:
                raise LockedError("This run has ended. Wait for a run's tasks before it ends.")
            self._pending.append([kind, data])
            self._bytes += len(data) + _BYTES_PER_RECORD
            self._changed.notify()

    def flush(self) -> None:
        with self._flushing:
            if self._error:
                raise self._error.with_traceback(None)
            try:
                if batch := self._pending[:]:
                    self._store(batch)
            except StatekeepError as error:
                if not (isinstance(error, BackendError) and error.retryable):
                    self._error = error
                raise

    def close(self) -> None:
        """Take no more values. Those that were taken can still be flushed."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def serve(self) -> None:
        """Flush until closed. It runs on its own OS thread, which a busy loop cannot hold up."""
        while not self._error:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._pending or self._is_closed, self._longest_silence
                )
                if self._is_closed:
                    return
                if not self._pending:
                    self._pending.append(["alive", b""])  # so that the log does not expire
                    self._bytes += _BYTES_PER_RECORD
            try:
                self.flush()
            except StatekeepError:
                time.sleep(_RETRY_SECONDS)
            else:
                time.sleep(_BATCH_SECONDS)

    def _store(self, batch: list[list[Any]]) -> None:
        while batch:
            try:
                self._logs.append(self._run_id, batch, ttl=self._ttl, if_length=self._length)
                stored = batch
            except ConflictError as error:
                if not is_lost_race(error):
                    raise
                # An append that seemed to fail may have landed.
                stored = self._logs.read(self._run_id, self._length)
                if not stored or stored != batch[: len(stored)]:
                    raise LockedError(
                        "This run was taken for crashed, and can emit nothing more."
                    ) from None
            with self._changed:
                del self._pending[: len(stored)]
                self._length += len(stored)
                self._bytes -= sum(len(data) + _BYTES_PER_RECORD for _, data in stored)
            batch = batch[len(stored) :]
