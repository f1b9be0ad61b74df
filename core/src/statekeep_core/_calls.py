"""What is known of a call while it runs, for retries and for its event."""

import logging
import time
from contextvars import ContextVar

logger = logging.getLogger("statekeep")


class Call:
    """The counts of a call under way. Code that runs for the call finds it in `current_call`."""

    def __init__(self, owner: object, *, most_failures: int | None = None) -> None:
        #: A call within another of the same owner is part of it. None once this one has ended.
        self.owner: object = owner
        #: If it is given, `Retry` gives up after this many retries, whatever its deadline.
        self.most_failures = most_failures
        self.started_ns = time.time_ns()
        self.bytes_read = self.bytes_written = self.retries = 0


current_call: ContextVar[Call | None] = ContextVar("statekeep_call", default=None)
