"""Erasing namespaces and threads, so that no copy of their content is left."""

from collections.abc import Iterable

from statekeep._admin import cataloguing
from statekeep._admin.inventory import DATA, KINDS, Part, each_result
from statekeep._admin.repair import forget_thread
from statekeep._runtime.retry import Retry
from statekeep._storage.engine import Engine
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import NAMESPACES


def erase_remains(engine: Engine, threads: Iterable[tuple[Namespace, str]]) -> None:
    """Remove what repairs, crashes and the backend have left of threads that were deleted."""
    for namespace, thread_id in threads:
        forget_thread(namespace, thread_id)
    engine.sweep()


def erase(namespace: Namespace) -> None:
    _erase(namespace)
    namespace.engine.sweep()


def _erase(namespace: Namespace) -> None:
    for _ in Retry():
        for name in namespace.names(NAMESPACES):
            _erase(namespace.child(name))
        cataloguing.erase(namespace)
        parts = (Part(namespace, (), kind, name) for kind in DATA for name in namespace.names(kind))
        for _part in each_result(Part.remove, parts):
            pass
        namespace.unlist()
        # A writer that saw the namespace still listed has left its data by now.
        has_data = any(next(namespace.names(kind, page=1), None) for kind in KINDS)
        if not has_data and cataloguing.is_empty(namespace):
            return
        namespace.enlist()
