"""Deleting a thread, or parts of it, without reading them. This also works on damage."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from statekeep._errors import ConflictError, CorruptDataError, NewerDataError
from statekeep._storage.cached_record import CachedRecord
from statekeep._storage.catalog import NO_TIMES, RecordUpdater, Times
from statekeep._storage.held_locks import HeldLock, held_lock_on
from statekeep._storage.lost_and_found import forget_thread
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import LOGS, THREADS
from statekeep._storage.thread_extras import remove_declared, remove_owned
from statekeep_core import ANY, CheckpointerBackend, Expected, Retry

_WHOLE = (*LOGS, THREADS)


def remove_parts(
    namespace: Namespace, thread_id: str, spaces: Sequence[str], times: Times = NO_TIMES
) -> None:
    """Delete a thread's parts in these spaces. Its lock stays with whoever holds it."""
    held_lock = held_lock_on(namespace, thread_id)
    _remove(namespace, thread_id, spaces, RecordUpdater(namespace, thread_id, times), held_lock)
    forget_thread(namespace, thread_id, spaces)


def remove_thread(namespace: Namespace, thread_id: str) -> None:
    """Delete a whole thread. This ends its lock, unless the caller is the holder."""
    if held_lock := held_lock_on(namespace, thread_id, only_in_context=True):
        held_lock.check_open()
        held_lock.check(CachedRecord(namespace, thread_id).read())
    remove_declared(namespace, thread_id)
    updater = RecordUpdater(namespace, thread_id, ends_lock=held_lock is None)
    # Remove plugins' rows again before the record goes: a plugin may have written meanwhile.
    _remove(
        namespace,
        thread_id,
        _WHOLE,
        updater,
        held_lock,
        partial(remove_owned, namespace, thread_id),
    )


def remove_with_lock(namespace: Namespace, thread_id: str) -> None:
    """Delete a thread and its lock, for an erase that empties plugins' spaces itself."""
    _remove(namespace, thread_id, _WHOLE, RecordUpdater(namespace, thread_id, ends_lock=True), None)


def _remove(
    namespace: Namespace,
    thread_id: str,
    spaces: Sequence[str],
    updater: RecordUpdater,
    held_lock: HeldLock | None,
    then: Callable[[], None] = lambda: None,
) -> None:
    if held_lock:
        held_lock.check_open()
        held_lock.check(updater.read())
    if updater.begin_removal():
        try:
            for space in spaces:
                if held_lock and space in LOGS:
                    _remove_fenced(namespace, thread_id, space, held_lock)
                else:
                    namespace.remove(space, thread_id)
        except ConflictError:
            updater.end()
            raise
        then()
        updater.end(exists=False if spaces == _WHOLE else None)


def _remove_fenced(namespace: Namespace, thread_id: str, space: str, held_lock: HeldLock) -> None:
    logs, key = namespace.engine.logs, namespace.key(space, thread_id)
    for _ in Retry():
        version: Expected = ANY
        with suppress(CorruptDataError, NewerDataError):
            version = found.version if (found := logs.read(key, 0, 0)) else None
        held_lock.check(CachedRecord(namespace, thread_id).read())
        namespace.engine.cache.get().drop(key)
        if version is None or held_lock.write(partial(_delete, logs, key, version)):
            return


def _delete(logs: CheckpointerBackend, key: str, version: Expected) -> bool:
    try:
        logs.delete(key, version)
    except ConflictError:
        return False
    return True
