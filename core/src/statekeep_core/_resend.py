"""For backends on a server: riding out dropped connections without writing twice."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Final, TypeVar

from statekeep_core._errors import BackendError
from statekeep_core._process import PerProcess
from statekeep_core._retry import Retry

T = TypeVar("T")


class Resender:
    """Repeats a request while it raises a retryable `BackendError`, for `patience` seconds.

    A write is sent with a writer's number and a serial that only grows. In the same atomic
    step as the write, the server must keep that writer's latest serial and outcome: a receipt.
    To a serial that is not above the receipt's, it gives the kept outcome and changes nothing.
    """

    #: How long the server must keep a receipt.
    RECEIPT_SECONDS: Final = 3600

    def __init__(self, patience: float) -> None:
        self._patience = patience
        # A writer has one write under way at a time, so one receipt each is enough.
        self._idle_writers = PerProcess[list[tuple[int, int]]](list)

    def read(self, send: Callable[[], T]) -> T:
        """Call `send()`, which changes nothing."""
        return self._repeat(send, writes=False)

    def write(self, send: Callable[[int, int], T]) -> T:
        """Call `send(writer, serial)`. Both are below 2**63."""
        idle = self._idle_writers.get()
        try:
            writer, serial = idle.pop()
        except IndexError:
            writer, serial = int.from_bytes(os.urandom(8)) >> 1, 1
        try:
            return self._repeat(partial(send, writer, serial), writes=True)
        finally:
            idle.append((writer, serial + 1))

    def _repeat(self, send: Callable[[], T], *, writes: bool) -> T:
        # The wall clock, as it keeps running while the machine sleeps and receipts expire.
        began = time.time()
        retry, unclear = Retry(self._patience), False
        while True:
            try:
                return send()
            except BackendError as error:
                unclear = error.outcome_unknown = writes and (unclear or error.outcome_unknown)
                if unclear and time.time() - began > self.RECEIPT_SECONDS / 2:
                    raise
                retry.after_failure(error)
