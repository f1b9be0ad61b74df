"""Refusing a run that loaded a thread before it was redacted, and so may hold the text.

A redaction rewrites both of the thread's logs. So a run reads the time of the last one only if
the log that it writes to is not the one that its Keep knew when it loaded.
"""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from statekeep._errors import ErasedError
from statekeep._storage.erasure import ErasureGuard
from statekeep._storage.guards import Guards
from statekeep._storage.held_locks import HeldLock
from statekeep._storage.namespace import Namespace
from statekeep._storage.run_starts import RunStart
from statekeep._storage.spaces import LOGS, THREADS

if TYPE_CHECKING:
    from statekeep._storage.cached_log import CachedLog

# For each run, by a log's key, the epoch that its journal had, or None if that is not known.
_loaded: WeakKeyDictionary[RunStart, dict[str, object]] = WeakKeyDictionary()


def record(namespace: Namespace, thread_id: str) -> None:
    namespace.engine.erasure_times.record([namespace.key(THREADS, thread_id)])


def last_time(namespace: Namespace, thread_id: str) -> int:
    """Read when the thread was last redacted, or 0 if not since the store was erased."""
    times = namespace.engine.erasure_times
    time = times.last_of([namespace.key(THREADS, thread_id)])
    return time if time and time > times.last_of([]) else 0


def note(
    log: "CachedLog",
    guard: ErasureGuard | None,
    held_lock: HeldLock | None,
    epoch_before: object,
    has_written: bool,
) -> None:
    """Call this after each of a run's operations on a log."""
    journal = log.journal
    starts = guard._start if guard else None, held_lock.start if held_lock else None
    for start in filter(None, starts):
        epochs = _loaded.setdefault(start, {})
        if has_written:
            if epochs.get(journal.key, epoch_before) is epoch_before:
                epochs[journal.key] = journal.epoch  # its own rewrite is no redaction
        elif journal.length and journal.key not in epochs:
            epochs[journal.key] = journal.epoch
            # What it has read from one log, it may write to the other.
            for key in (log.namespace.key(space, log.name) for space in LOGS):
                other = log.namespace.engine.cache.get().get(key)
                epochs.setdefault(key, other.journal.epoch if other else None)


def check(log: "CachedLog", guards: Guards) -> None:
    """Call this before a run's write."""
    key, epoch = log.journal.key, log.journal.epoch
    starts = {*guards.starts, guards.held_lock and guards.held_lock.start}
    unsure = [s for s in starts if s and _loaded.get(s, {}).get(key, epoch) is not epoch]
    if unsure and last_time(log.namespace, log.name) > min(start.time for start in unsure):
        raise ErasedError(
            f"The thread {log.name!r} was redacted after this run loaded it, so nothing was "
            "written. Start a new run, which loads the thread again."
        )
    for start in unsure:
        _loaded[start][key] = epoch
