"""When a run began, and which runs the current call belongs to.

A run is work that may hold a user's data: a lock's block, a framework's turn, or the building of
an index. Its start travels in the context, which tasks and most thread pools inherit, so every
write that it makes can be checked against the erases since then.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar, Token, copy_context
from typing import NamedTuple, TypeVar

from statekeep._storage.engine import Engine
from statekeep._storage.listings import ListingRead

T = TypeVar("T")
#: Says whether the caller is within a run, or None if it is not and the run is over.
IsRunning = Callable[[], bool | None]

# A context that lives on, such as a thread pool's, must not collect runs without end.
_MOST_IN_CONTEXT = 32


class RunStart:
    """Making one reads the store, unless the Keep has never used a namespace."""

    def __init__(self, engine: Engine) -> None:
        times = engine.erasure_times
        self.marker = engine.marker
        #: By a namespace's path, the lease under which it was last found not to be erased.
        self.leases: dict[tuple[str, ...], ListingRead] = {(): ListingRead.now(is_leased=True)}
        #: By key, the epoch of each log that is known not to have been made after an erase.
        self.logs: dict[str, object] = {}
        #: By key, the epoch that each log had as the run loaded it, or None if that is not known.
        self.loaded: dict[str, object] = {}
        #: An erase with a later time came after this start.
        self.time = times.latest() if engine.uses_namespaces else times.now()

    def may_write(self, path: tuple[str, ...]) -> bool:
        """Whether any erase of this namespace must still wait for the run's write."""
        read = self.leases.get(path)
        return read is not None and read.is_leased and read.is_recent

    def call(self, fn: Callable[[], T]) -> T:
        """Run `fn` as part of this run."""
        context = copy_context()
        context.run(self.join)
        return context.run(fn)

    def join(self) -> None:
        """Make the rest of this context part of the run. It is for a copy, made for one call."""
        outer = [each.fixed() for each in _entered.get() if each.is_running and each.is_running()]
        _entered.set((*outer, _Entry(self, self, _always, None)))

    def enter(self, name: Hashable, is_running: IsRunning | None) -> None:
        """Make the rest of this context part of the run, in place of an earlier one with `name`.

        Without `is_running`, the run lasts until the context enters another, or itself erases.
        """
        others = []
        for entry in _entered.get():
            if is_within := entry.is_running and entry.is_running():
                others.append(entry.fixed())
            elif is_within is not None and entry.name not in (name, entry.start):
                others.append(entry)
        token = None if is_running else _origin.set(None)
        _entered.set((*others[-_MOST_IN_CONTEXT:], _Entry(self, name, is_running, token)))

    def leave(self) -> None:
        _entered.set(tuple(entry for entry in _entered.get() if entry.start is not self))


class _Entry(NamedTuple):
    start: RunStart
    name: Hashable
    is_running: IsRunning | None
    #: For a run with no known end. Only the context that entered it can use this, and no copy.
    origin: Token[None] | None

    def fixed(self) -> "_Entry":
        """Return this for a run within it, which is part of it however deep it goes."""
        return self if self.name is self.start else _Entry(self.start, self.start, _always, None)


_entered: ContextVar[tuple[_Entry, ...]] = ContextVar("statekeep_runs", default=())
_origin: ContextVar[None] = ContextVar("statekeep_run_origin")


def current_starts(engine: Engine) -> tuple[RunStart, ...]:
    """Return the starts of the runs on this store that the caller is within."""
    if not (entries := _entered.get()):
        return ()
    marker, starts = engine.marker, []
    for start, _, is_running, _ in entries:
        is_here = start.marker is marker or start.marker.id == marker.id
        if is_here and start not in starts and (not is_running or is_running()):
            starts.append(start)
    return tuple(starts)


def end_own_run() -> None:
    """End a run with no known end, if it was entered by this very context and not by a parent."""
    for entry in _entered.get():
        if entry.origin:
            try:
                _origin.reset(entry.origin)
            except (ValueError, RuntimeError):
                continue
            entry.start.leave()


def _always() -> bool:
    return True
