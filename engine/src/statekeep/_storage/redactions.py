"""Refusing a run that loaded a thread before it was redacted, and so may hold the text.

A redaction rewrites both of the thread's logs. So a run reads the time of the last one only if
the log that it writes to is not the one that its Keep knew when it loaded.
"""

from weakref import WeakKeyDictionary

from statekeep._errors import ErasedError
from statekeep._storage.guards import Guards
from statekeep._storage.journal import Journal
from statekeep._storage.namespace import Namespace
from statekeep._storage.run_starts import RunStart
from statekeep._storage.spaces import LOGS, THREADS

# For each run, by a log's key, the epoch that its journal had, or None if that is not known.
_loaded: WeakKeyDictionary[RunStart, dict[str, object]] = WeakKeyDictionary()


def record(namespace: Namespace, thread_id: str) -> None:
    namespace.engine.erasure_times.record([namespace.key(THREADS, thread_id)])


def last_time(namespace: Namespace, thread_id: str) -> int:
    """Read when the thread was last redacted, or 0 if not since the store was erased."""
    times = namespace.engine.erasure_times
    time = times.last_of([namespace.key(THREADS, thread_id)])
    return time if time and time > times.last_of([]) else 0


def note_read(start: RunStart, namespace: Namespace, thread_id: str, journal: Journal) -> None:
    """What a run has read from one log, it may write to the other."""
    if journal.key not in (epochs := _loaded.setdefault(start, {})):
        epochs[journal.key] = journal.epoch
        for key in (namespace.key(space, thread_id) for space in LOGS):
            log = namespace.engine.cache.get().get(key)
            epochs.setdefault(key, log.journal.epoch if log else None)


def note_write(start: RunStart, journal: Journal, before: object) -> None:
    """A run's own rewrite is no redaction."""
    if (epochs := _loaded.setdefault(start, {})).get(journal.key, before) is before:
        epochs[journal.key] = journal.epoch


def check(namespace: Namespace, thread_id: str, guards: Guards, journal: Journal) -> None:
    key, epoch = journal.key, journal.epoch
    starts = {*guards.starts, guards.held_lock and guards.held_lock.start}
    unsure = [s for s in starts if s and _loaded.get(s, {}).get(key, epoch) is not epoch]
    if unsure and last_time(namespace, thread_id) > min(start.time for start in unsure):
        raise ErasedError(
            f"The thread {thread_id!r} was redacted after this run loaded it, so nothing was "
            "written. Start a new run, which loads the thread again."
        )
    for start in unsure:
        _loaded[start][key] = epoch
