"""The way to a thread's messages or states: its key, and its view in the cache."""

from collections.abc import Callable
from typing import Generic, TypeVar

from statekeep._errors import CorruptDataError
from statekeep._runtime.cache import Cache
from statekeep._runtime.error_context import Naming
from statekeep._storage.cached_log import View
from statekeep._storage.journal import Journal
from statekeep._storage.namespace import LOGS, Namespace

T = TypeVar("T")
V = TypeVar("V", bound=View)

_SPACE_OF = {kind: space for space, kind in LOGS.items()}
_OVERHEAD = 3500


class ThreadLog(Naming, Generic[V]):
    """Decode within it, so that an error says which thread it is about."""

    def __init__(
        self, namespace: Namespace, kind: type[V], thread_id: str, *, cached: bool = True
    ) -> None:
        space = _SPACE_OF[kind]
        self.key = namespace.key(space, thread_id)
        self.subject = namespace.subject(space, thread_id)
        self._namespace = namespace
        self._kind = kind
        self._cached = cached

    def read(self, operation: Callable[[V], T], tail: int = 4, *, writes: bool = False) -> T:
        """Run `operation` on the log's view. `tail` is how many records it is likely to need."""
        engine, key = self._namespace.engine, self.key
        logs = engine.logs
        cache = engine.cache.get() if self._cached else Cache(0)
        view: V | None = cache.get(key)
        if view is None:
            view = self._kind(Journal(key, logs))
            view.reset()
            cache.put(key, view, _OVERHEAD)
        with view.lock, self:
            try:
                return view.run(operation, engine.turns, writes=writes, tail=tail)
            except CorruptDataError:
                view.journal.forget()
                raise
            finally:
                if (weight := view.weight()) > cache.budget // 4:
                    view.shed(cache.budget - _OVERHEAD - len(key))
                    weight = view.weight()
                cache.put(key, view, weight + _OVERHEAD + len(key))

    def write(self, operation: Callable[[V], T], tail: int = 4) -> T:
        """As `read`, but it may start from the cache, and may make the log."""
        namespace = self._namespace

        def listed(view: V) -> T:
            return operation(view) if view.journal.length else namespace.creating(operation, view)

        return self.read(listed if namespace.path else operation, tail, writes=True)

    def delete(self) -> bool:
        return self._namespace.engine.delete_log(self.key)
