"""Removing from a copy's destination what its source does not have, so that nothing is left."""

from collections.abc import Sequence

from statekeep._admin import cataloguing, erase, plugin_data
from statekeep._admin.inventory import Part, each_result
from statekeep._storage.lookups import Lookups
from statekeep._storage.namespace import Namespace
from statekeep._storage.removal import remove_parts, remove_thread
from statekeep._storage.spaces import KEYS, LOGS, LOOKUPS, NAMESPACES, THREADS
from statekeep._storage.thread_rows import remove_rows
from statekeep_core import ANY, scan_all

THREAD_PARTS = (*LOGS, THREADS)


def remove(parts: Sequence[Part], threads: Sequence[Part]) -> None:
    """Remove these parts, and these whole threads with their rows and locks."""
    for work, items in ((_remove_thread, threads), (_remove_part, parts)):
        for _ in each_result(work, items):
            pass
    for namespace in {part.path: part.namespace for part in parts if part.kind == KEYS}.values():
        _drop_lookups(namespace)


def free(top: Namespace) -> None:
    """Free the saved indexes and the backend's leftovers that hold removed or replaced data."""
    for namespace in top.walk() if top.engine.declared() else ():
        plugin_data.sweep(namespace)
    top.engine.sweep()


def _remove_thread(thread: Part) -> None:
    remove_thread(thread.namespace, thread.name)
    cataloguing.erase_record(thread.namespace, thread.name)


def _remove_part(part: Part) -> None:
    if part.kind == NAMESPACES:
        erase.erase(part.namespace.child(part.name))
    elif part.kind in THREAD_PARTS:
        remove_parts(part.namespace, part.name, [part.kind])
    elif part.declared and not part.is_log:
        remove_rows(part.namespace, part.declared, [part.name], lambda *_: True)
    else:
        part.remove()


def _drop_lookups(namespace: Namespace) -> None:
    """Their names repeat those of keys. Adapters build them again."""
    Lookups(namespace)._outdate()
    store = namespace.engine.store
    keys = scan_all(store, namespace.prefix(LOOKUPS))
    for _ in each_result(lambda key: store.delete(key, ANY), keys):
        pass
