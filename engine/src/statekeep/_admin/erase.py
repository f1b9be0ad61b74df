"""Erasing namespaces and threads, so that no copy of their content is left."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from statekeep._admin import cataloguing
from statekeep._admin.inventory import DATA, KINDS
from statekeep._errors import BackendError, ConflictError, CorruptDataError
from statekeep._storage import wide_index
from statekeep._storage.engine import Engine
from statekeep._storage.listings import Closed, end_leases
from statekeep._storage.namespace import Namespace, names_in
from statekeep._storage.spaces import LOGS, LOOKUPS, NAMESPACES, OWN, THREADS
from statekeep_core import ANY, CheckpointerBackend, Retry, StoreBackend, in_parallel, scan_all

T = TypeVar("T")


def erase_remains(engine: Engine, threads: Iterable[tuple[Namespace, str]]) -> None:
    """Remove what crashes and the backend have left of threads that were deleted."""
    declared = [space for space in engine.declared() if space.name != LOOKUPS]
    logs: set[str] = set()
    rows: set[str] = set()
    for namespace, thread_id in threads:
        logs.update(namespace.key(space, thread_id) for space in LOGS)
        rows.add(namespace.key(THREADS, thread_id))
        for space in declared:
            (logs if space.is_log else rows).add(namespace.prefix(space.name))
    engine.sweep_deleted(sorted(logs), sorted(rows))


def erase(top: Namespace) -> None:
    engine = top.engine
    erased = _erase_all(top)
    try:
        engine.erasure_times.record(top.chain)
    except BackendError:
        _free(top, erased)  # a full store has room after this
        engine.erasure_times.record(top.chain)
    # From here on, earlier runs are refused. One of them may have written just before.
    if not top.path:
        end_leases(of_others=engine.connection._shareable is not None)
    if not top.path or engine.listings.exists(top.chain[0]):
        erased |= _erase_all(top)
    _free(top, erased)


def _free(top: Namespace, erased: dict[tuple[str, ...], Namespace]) -> None:
    """Remove what the backend keeps of deleted keys."""
    engine = top.engine
    if not top.path:
        _erase_strays(top)
        wide_index.sweep(engine)
        engine.sweep()
        return
    if _sweep_namespaces(engine, list(erased.values())):
        # An erase that was interrupted may have unlisted some, and not swept them.
        _sweep_namespaces(engine, [each for each in _once_below(top) if each.path not in erased])


def _sweep_namespaces(engine: Engine, namespaces: list[Namespace]) -> bool:
    logs: list[str] = []
    rows: list[str] = []
    for space in list(engine.spaces):
        for namespace in namespaces:
            (logs if namespace.space(space).is_log else rows).append(namespace.prefix(space))
    return bool(namespaces) and engine.sweep_deleted(logs, rows)


def _erase_all(top: Namespace) -> dict[tuple[str, ...], Namespace]:
    namespaces = list(top.walk())
    # All at once, so that there is one wait for leases however many namespaces there are.
    closed = top.engine.listings.close([below.chain[0] for below in namespaces if below.chain])
    if top.path and not top.engine.store.can_commit:
        # A writer that died as it changed a status has left no sign of that in its namespace.
        wide_index.sweep(top.engine, namespaces)
    # Children first, so that `_erase` only recurses for those that were made meanwhile.
    return {each.path: each for below in reversed(namespaces) for each in _erase(below, closed)}


def _erase(namespace: Namespace, closed: dict[str, Closed | None]) -> list[Namespace]:
    """Empty and unlist a namespace and those below it, and return them."""
    erased = [namespace]
    for _ in Retry():
        listing = namespace.chain[0] if namespace.chain else None
        if listing and listing not in closed:
            closed |= namespace.engine.listings.close([listing])
        own = closed.pop(listing) if listing else None
        for name in namespace.names(NAMESPACES):
            erased += _erase(namespace.child(name), closed)
        _empty(namespace)
        if own:
            try:
                namespace.unlist(own)
            except ConflictError:
                continue  # it may have been leased since
        # A writer that saw the namespace still listed has left its data by now.
        if _is_empty(namespace):
            break
        if listing:
            namespace.engine.listings.ensure_listed(namespace.chain)
    return erased


def _empty(namespace: Namespace) -> None:
    cataloguing.erase(namespace)
    for kind in DATA:
        _each(partial(namespace.remove, kind), namespace.names(kind))
    for space in namespace.engine.declared():
        # By key, since the names of a derived space need not be text.
        backend = namespace.backend(space.name)
        keys = scan_all(backend, namespace.prefix(space.name))
        _each(partial(_delete, backend), keys)


def _is_empty(namespace: Namespace) -> bool:
    return (
        not any(next(namespace.names(kind, page=1), None) for kind in KINDS)
        and cataloguing.is_empty(namespace)
        and not any(
            namespace.backend(space.name).scan(namespace.prefix(space.name), "", 1)
            for space in namespace.engine.declared()
        )
    )


def _once_below(top: Namespace) -> list[Namespace]:
    found = [top]
    for namespace in found:
        deleted = top.engine.store.sweep([namespace.prefix(NAMESPACES)]) or ()
        found += map(namespace.child, names_in(deleted))
    return found


def _erase_strays(root: Namespace) -> None:
    """Delete the keys of spaces that nobody has declared, and of namespaces that nothing lists."""
    engine = root.engine
    for backend in (engine.connection.checkpointer, engine.store):
        if backend is not None:
            found = {key.partition("/")[0] + "/" for key in scan_all(backend)}
            # What a running writer has added since is its own, and segments are the sweep's.
            spared = {namespace.prefix(space) for namespace in root.walk() for space in OWN}
            for space in found - spared:
                # Only `_erase` may unlist, since a writer may have a lease.
                if space[:-41] != NAMESPACES:
                    _each(partial(_delete_if_ours, backend), scan_all(backend, space))


def _delete_if_ours(backend: StoreBackend | CheckpointerBackend, key: str) -> None:
    """A folder may also hold others' files, such as logs/2026.log, which read as damaged keys."""
    if re.fullmatch("([0-9a-f]{2})+", key.partition("/")[2]):
        with suppress(CorruptDataError):
            if isinstance(backend, StoreBackend):
                exists = backend.peek_many([key], 1) != [None]
            else:
                exists = backend.read(key, 0, 0) is not None
            if exists:
                backend.delete(key, ANY)


def _delete(backend: StoreBackend | CheckpointerBackend, key: str) -> None:
    backend.delete(key, ANY)


def _each(work: Callable[[T], object], items: Iterable[T]) -> None:
    for _ in in_parallel(work, items):
        pass
