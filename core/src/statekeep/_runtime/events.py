"""What is known of a call: while it runs, and as the event that reports it."""

import logging
import time
from contextvars import ContextVar
from typing import Literal

from statekeep._records import _Record

logger = logging.getLogger("statekeep")


class Event(_Record):
    """One finished call, as `on_event` is given it. It holds no name, content or secret."""

    #: Such as "store.get" or "checkpointer.save_state". An async twin has its method's name.
    operation: str
    #: The URI's scheme, without layers.
    backend: str
    #: The store's URI, without secrets, and without options other than `schema`.
    uri: str
    #: Nanoseconds since 1970.
    started_ns: int
    #: Seconds. They include an async call's wait for a worker.
    duration: float
    #: Of values and records, after deltas and compression and before any layer.
    bytes_read: int
    bytes_written: int
    #: How often it tried again, after a failure or a lost race with another writer.
    retries: int
    #: "conflict" is a `ConflictError`. "unknown" is a failure after which a write may have landed.
    outcome: Literal["ok", "conflict", "error", "unknown"]
    #: The name of the exception's class, if there was one.
    error: str | None


class Call:
    """The counts of a call under way. Whatever works for it finds it in `current_call`."""

    def __init__(self, owner: object, *, most_failures: int | None = None) -> None:
        #: A call within another of the same owner is part of it. None once this one has ended.
        self.owner: object = owner
        #: If it is given, `Retry` gives up after this many retries, whatever its deadline.
        self.most_failures = most_failures
        self.started_ns = time.time_ns()
        self.bytes_read = self.bytes_written = self.retries = 0


current_call: ContextVar[Call | None] = ContextVar("statekeep_call", default=None)
