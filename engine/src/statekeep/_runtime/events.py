"""The event that reports a call."""

from typing import Literal

from statekeep._records import _Record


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
