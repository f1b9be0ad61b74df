"""Refusing a run that loaded a thread before it was redacted, and so may hold the text.

A redaction rewrites both of the thread's logs. So a run reads the time of the last one only if
the log that it writes to is not the one that its Keep knew when it loaded.
"""

from typing import TYPE_CHECKING

from statekeep._errors import ErasedError
from statekeep._storage.guards import Guards
from statekeep._storage.namespace import Namespace
from statekeep._storage.run_starts import RunStart
from statekeep._storage.spaces import LOGS, THREADS

if TYPE_CHECKING:
    from statekeep._storage.cached_log import CachedLog


def record(namespace: Namespace, thread_id: str) -> None:
    namespace.engine.erasure_times.record([namespace.key(THREADS, thread_id)])


def last_time(namespace: Namespace, thread_id: str) -> int:
    """Read when the thread was last redacted, or 0 if not since the store was erased."""
    times = namespace.engine.erasure_times
    time = times.last_of([namespace.key(THREADS, thread_id)])
    return time if time and time > times.last_of([]) else 0


def note(log: "CachedLog", start: RunStart, epoch_before: object, has_written: bool) -> None:
    """Remember which epoch of the log a run has seen. Call it after the run's operation."""
    journal, epochs = log.journal, start.loaded
    if has_written:
        if epochs.get(journal.key, epoch_before) is epoch_before:
            epochs[journal.key] = journal.epoch  # its own rewrite is no redaction
    elif journal.length and journal.key not in epochs:
        epochs[journal.key] = journal.epoch
        # What it has read from one log, it may write to the other.
        namespace = log.namespace
        for space in LOGS:
            if space != log.space:
                other = namespace.engine.cache.get().get(key := namespace.key(space, log.name))
                epochs.setdefault(key, other.journal.epoch if other else None)


def check(log: "CachedLog", guards: Guards) -> None:
    """Raise `ErasedError` if the thread was redacted after the writer's run loaded it."""
    key, epoch = log.journal.key, log.journal.epoch
    for start in (*guards.starts, guards.held_lock and guards.held_lock.start):
        if start and start.loaded.get(key, epoch) is not epoch:
            if last_time(log.namespace, log.name) > start.time:
                raise ErasedError(
                    f"The thread {log.name!r} was redacted after this run loaded it, so nothing "
                    "was written. Start a new run, which loads the thread again."
                )
            start.loaded[key] = epoch
