"""Knowing a thread's owner without reading its info for every run.

A change of owner appends a fence record to the thread's state. So an owner that was read once
holds for as long as the state's log has grown without one.
"""

from contextlib import suppress

from statekeep._errors import CorruptDataError, NewerDataError
from statekeep._states.log import StateLog
from statekeep._storage.cached_record import CachedRecord
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import THREADS
from statekeep._storage.thread_info import owners_in


def owner_at_load(namespace: Namespace, thread_id: str) -> str | None:
    """Return the owner that the thread had when this Keep last read its state, or a later one."""
    cache, key = namespace.engine.cache.get(), ("owner", namespace.key(THREADS, thread_id))
    owner, since = cache.get(key) or (None, (None, 0))
    is_current, end = StateLog.of(namespace, thread_id).unfenced_since(*since)
    # The record also tells of a change whose writer died before it had fenced.
    record = CachedRecord(namespace, thread_id).cached()
    if not (owner and is_current) or (record and owner not in record.owners):
        row = Rows(namespace, THREADS).get(thread_id)
        owner = next(iter(owners_in(row.data if row else b"")), None)
    cache.put(key, (owner, end), 500 + len(key[1]) + 4 * len(owner or ""))
    return owner


def owner_changed(namespace: Namespace, thread_id: str) -> None:
    log = StateLog.of(namespace, thread_id, cached=False)
    with suppress(CorruptDataError, NewerDataError):  # nobody can load such a state
        log.write(log.fence, None, False, fresh=True)
