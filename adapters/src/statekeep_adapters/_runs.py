"""Telling which run a write belongs to, so that none brings back a thread erased under it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import MappingProxyType
from typing import TypeVar

from statekeep import ConflictError, ErasedError
from statekeep.adapter import ErasureGuard, is_lost_race
from statekeep_adapters._recent import Recent

T = TypeVar("T")

_MOST_IN_CONTEXT = 32
_in_context: ContextVar[Mapping[Hashable, ErasureGuard]] = ContextVar(
    "statekeep_runs", default=MappingProxyType({})
)


class Runs:
    """An adapter's guards. All runs on a thread share one, until the thread is erased.

    A write finds its run's guard by a mark, such as the id of the checkpoint that it builds on.
    Failing that it takes the one that was loaded in its context, and then the one loaded last.
    """

    def __init__(self) -> None:
        self._id = object()
        self._latest = Recent[ErasureGuard]()
        self._marked = Recent[ErasureGuard]()

    def load(self, thread: Hashable, read: Callable[[], T]) -> tuple[T, ErasureGuard]:
        """The read with which a run begins."""
        while True:
            guard = self._current(thread)
            result = guard.call(read)
            if not guard.is_erased:
                return result, guard

    def start(self, thread: Hashable, write: Callable[[], object]) -> ErasureGuard:
        """A write that builds on nothing that was loaded."""
        while True:
            with suppress(ErasedError):
                (guard := self._current(thread)).call(write)
                return guard

    def enter(self, thread: Hashable, guard: ErasureGuard | None = None) -> None:
        """After `load`, in the context from which the run's tasks will start."""
        key, guard = (self._id, thread), guard or self._latest.get(thread)
        if _in_context.get().get(key) is not guard:
            others = [pair for pair in _in_context.get().items() if pair[0] != key]
            _in_context.set(dict(others[-_MOST_IN_CONTEXT:]) | ({key: guard} if guard else {}))

    def forget(self, thread: Hashable) -> None:
        """After the caller's own deletion, which lets it write afresh. Other runs still may not."""
        self._latest.pop(thread, None)
        self.enter(thread)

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

    def _current(self, thread: Hashable) -> ErasureGuard:
        guard = self._latest.get(thread)
        if guard is None or guard.is_erased:
            self._latest.renew(thread, guard := ErasureGuard())
        return guard


@contextmanager
def losing_a_race() -> Iterator[None]:
    """Suppress a conflict that another try may cure."""
    try:
        yield
    except ConflictError as error:
        if not is_lost_race(error):
            raise
