"""Dealing with an expiry that is under way, or has crashed, when writing to its thread.

No backend deletes two logs in one step. So an expiry's pending write names the parts that it will
delete, in order and with their versions, and the first delete commits it. Until then a writer can
stop the expiry, by changing that part's version. From then on the writer finishes it.
"""

from collections.abc import Mapping
from contextlib import suppress

from xxhash import xxh3_64_hexdigest

from statekeep._errors import ConflictError, CorruptDataError, NewerDataError
from statekeep._storage import pending_writes
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import LOGS, THREADS
from statekeep._storage.thread_extras import remove_declared
from statekeep_core._retry import without_pauses

_SPACES = {space[0]: space for space in (*LOGS, THREADS)}


def new_pending_write(versions: Mapping[str, str]) -> str:
    """`versions` are those of the thread's parts by space, in the order of their removal."""
    parts = (f"{space[0]}{_hashed(version)}" for space, version in versions.items())
    return " ".join([pending_writes.new(pending_writes.EXPIRY), *parts])


def stop_or_finish(namespace: Namespace, thread_id: str, expiry: str) -> None:
    """Make sure that the expiry leaves the thread whole or gone, whatever its process does next."""
    parts = {_SPACES[part[0]]: part[1:] for part in expiry.split()[1:]}
    if not parts or _stop(namespace, thread_id, *next(iter(parts.items()))):
        return
    for space, hashed in parts.items():
        key = namespace.key(space, thread_id)
        with suppress(ConflictError, CorruptDataError, NewerDataError):
            engine = namespace.engine
            found = engine.logs.read(key, 0, 0) if space in LOGS else engine.store.get(key)
            if found and _hashed(found.version) == hashed:
                namespace.backend(space).delete(key, found.version)
    remove_declared(namespace, thread_id)


def _stop(namespace: Namespace, thread_id: str, space: str, hashed: str) -> bool:
    """Store a part again, so that it has a new version. Return False if it has been deleted."""
    logs, store = namespace.engine.logs, namespace.engine.store
    key = namespace.key(space, thread_id)
    with suppress(CorruptDataError, NewerDataError):
        for _ in without_pauses():
            with suppress(ConflictError):
                if space in LOGS:
                    if (log := logs.read(key, 0, None)) and _hashed(log.version) == hashed:
                        logs.rewrite(key, log.records, log.version)
                    return log is not None
                if (item := store.get(key)) and _hashed(item.version) == hashed:
                    store.put(key, item.data, item.version)
                return item is not None
    return True


def _hashed(version: str) -> str:
    return xxh3_64_hexdigest(version.encode())
