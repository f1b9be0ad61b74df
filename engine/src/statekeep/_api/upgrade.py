"""Finishing the upgrade of a format-1 store, which lists its threads in the catalog."""

from collections.abc import Callable
from contextlib import suppress

from statekeep._errors import CorruptDataError, NewerDataError
from statekeep._messages.log import MessageLog
from statekeep._runtime import clock
from statekeep._states.log import StateLog
from statekeep._storage.catalog import RecordUpdater, Times, info_times
from statekeep._storage.engine import Engine
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import THREADS
from statekeep._storage.thread_info import check_info
from statekeep_core import in_parallel


def upgrade(engine: Engine, progress: Callable[[int, int], object] | None = None) -> int:
    """Return how many threads it listed. It costs nothing once the catalog is known to be whole.

    Any number of workers may run this at once, or die in it, since each thread's record is only
    ever made to agree with the thread.
    """
    engine.check_open()
    if engine.marker.is_upgrading:
        engine.marker.refresh()
    if not engine.marker.is_upgrading:
        return 0
    engine.marker.upgrade()
    namespaces = list(Namespace(engine).walk())
    total = sum(1 for each in namespaces for _ in each.thread_ids()) if progress else 0
    threads = ((each, thread_id) for each in namespaces for thread_id in each.thread_ids())
    count = 0
    for done, exists in enumerate(in_parallel(lambda thread: _list(*thread), threads), 1):
        count += exists
        if progress:
            progress(done, max(done, total))
    engine.marker.update(upgrading=None)
    return count


def stored_times(namespace: Namespace, thread_id: str) -> Times:
    """Return when a thread was made and last written to, as near as its own records tell."""
    moments: list[int] = []
    for cls in (StateLog, MessageLog):
        log = cls.of(namespace, thread_id, cached=False)
        with suppress(CorruptDataError, NewerDataError):
            moments += log.read(log.times)
    if moments:
        return times_of(moments)
    with suppress(CorruptDataError, NewerDataError):
        if row := (rows := Rows(namespace, THREADS)).get(thread_id):
            return info_times(check_info(rows.decode(thread_id, row, raw=True))["updated_at"])
    return Times()


def times_of(moments: list[int]) -> Times:
    if not moments:
        return Times()
    # A caller may have chosen a time in the future, which would keep the thread at the top.
    latest = clock.now()
    return Times(*(max(1, min(pick(moments), latest)) for pick in (min, max)))


def _list(namespace: Namespace, thread_id: str) -> bool:
    return (
        RecordUpdater(namespace, thread_id, stored_times(namespace, thread_id)).reconcile()
        is not None
    )
