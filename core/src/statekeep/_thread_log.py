"""The way to a thread's messages or states: its key, and its view in the cache."""

from collections.abc import Callable
from typing import Generic, TypeVar

from statekeep._cache import Cache
from statekeep._errors import CorruptDataError
from statekeep._logs.journal import Journal
from statekeep._logs.view import View
from statekeep._naming import Naming
from statekeep._scope import LOGS, Scope

T = TypeVar("T")
V = TypeVar("V", bound=View)

_SPACE_OF = {kind: space for space, kind in LOGS.items()}
_OVERHEAD = 3500


class ThreadLog(Naming, Generic[V]):
    """Decode within it, so that an error says which thread it is about."""

    def __init__(self, scope: Scope, kind: type[V], thread_id: str, *, cached: bool = True) -> None:
        space = _SPACE_OF[kind]
        self.key = scope.key(space, thread_id)
        self.subject = scope.subject(space, thread_id)
        self._scope = scope
        self._kind = kind
        self._cached = cached

    def read(self, operation: Callable[[V], T], tail: int = 4, *, writes: bool = False) -> T:
        """Run `operation` on the log's view. `tail` is how many records it is likely to need."""
        engine, key = self._scope.engine, self.key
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
        scope = self._scope

        def listed(view: V) -> T:
            return operation(view) if view.journal.length else scope.creating(operation, view)

        return self.read(listed if scope.path else operation, tail, writes=True)

    def delete(self) -> bool:
        return self._scope.engine.delete_log(self.key)
