"""Telling which run a write belongs to, so that none brings back a thread erased under it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import TypeVar

from statekeep import ConflictError, ErasedError, Keep
from statekeep.adapter import ErasureGuard, begin_run, is_lost_race
from statekeep_adapters._recent import Recent

T = TypeVar("T")

_MOST_IN_CONTEXT = 32
_in_context: ContextVar[Mapping[Hashable, ErasureGuard]] = ContextVar(
    "statekeep_runs", default=MappingProxyType({})
)


class Runs:
    """The guards of an adapter's runs. A run begins when it loads its thread.

    A write finds its run's guard by a mark, such as the id of the checkpoint that it builds on.
    Failing that it takes the one that was loaded in its context, and then the one loaded last.
    """

    def __init__(self, keep: Keep) -> None:
        self._keep = keep
        self._id = object()
        self._latest = Recent[ErasureGuard]()
        self._marked = Recent[ErasureGuard]()

    def load(self, thread: Hashable, read: Callable[[], T]) -> tuple[T, ErasureGuard]:
        """The read with which a run begins."""
        while True:
            guard = self._begin(thread)
            result = guard.call(read)
            if not guard.is_erased:
                return result, guard

    def start(self, thread: Hashable, write: Callable[[], T]) -> tuple[T, ErasureGuard]:
        """A write that builds on nothing that was loaded."""
        while True:
            guard = self._begin(thread)
            try:
                return guard.call(write), guard
            except ErasedError:
                if not guard.is_erased:
                    raise

    def enter(self, thread: Hashable, guard: ErasureGuard | None) -> None:
        """After `load`, in the context from which the run's tasks and tools will start."""
        key = self._id, thread
        others = [pair for pair in _in_context.get().items() if pair[0] != key]
        _in_context.set(dict(others[-_MOST_IN_CONTEXT:]) | ({key: guard} if guard else {}))
        if guard:
            guard.enter()

    def forget(self, thread: Hashable) -> None:
        """After the caller's own deletion, which lets it write afresh. Other runs still may not."""
        self._latest.pop(thread, None)
        self.enter(thread, None)

    def mark(self, thread: Hashable, mark: Hashable, guard: ErasureGuard | None) -> None:
        if guard:
            self._marked.note((thread, mark), guard)
        else:
            self._marked.pop((thread, mark), None)

    def marked(self, thread: Hashable, marks: Iterable[Hashable]) -> ErasureGuard | None:
        return next(filter(None, (self._marked.get((thread, mark)) for mark in marks)), None)

    def guard(self, thread: Hashable, marks: Iterable[Hashable] = ()) -> ErasureGuard:
        return (
            self.marked(thread, marks)
            or _in_context.get().get((self._id, thread))
            or self._latest.get(thread)
            or ErasureGuard()
        )

    def _begin(self, thread: Hashable) -> ErasureGuard:
        self._latest.renew(thread, guard := begin_run(self._keep, self._latest.get(thread)))
        return guard


class losing_a_race:  # noqa: N801 (named as `suppress` is)
    """Suppress a conflict that another try may cure. A generator would slow each write."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        return isinstance(error, ConflictError) and is_lost_race(error)
