"""Telling that a thread which a run has loaded has since been erased, at no cost in requests."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

from statekeep._errors import ConflictError, ErasedError, StaleError, StatekeepError
from statekeep._storage.journal import Journal
from statekeep._storage.run_starts import IsRunning, RunStart

P = ParamSpec("P")
T = TypeVar("T")

current_guard: ContextVar["ErasureGuard | None"] = ContextVar("statekeep_guard", default=None)


class _Log(Protocol):
    journal: Journal
    subject: str

    def newest_id(self) -> Any: ...
    def has_id(self, last_seen_id: Any) -> bool: ...
    def finder(self) -> Callable[[Any], bool]: ...


class _Seen(NamedTuple):
    #: While the journal has this epoch, the log has only grown.
    epoch: object
    length: int
    #: The id of the log's newest checkpoint or message.
    last_seen_id: Any
    subject: str
    #: Looks for an id in the log as it is stored now.
    find: Callable[[Any], bool]


class _Thread:
    """What the runs that share this have seen of one thread."""

    def __init__(self) -> None:
        self.seen: dict[str, _Seen] = {}
        #: Names the thread, once it is found to be gone.
        self.gone: str | None = None


class ErasureGuard:
    """Stops a run from bringing back a thread that was deleted, erased or expired under it.

    Make the run's reads and writes of one thread through `call`. The guard notes the newest
    checkpoint and message that they see. Once either is gone, each write through it raises
    `ErasedError`, even if another run has used the id afresh. Runs in one process may share it.
    One from `begin_run` also refuses every write to a namespace that has been erased since.
    """

    def __init__(self) -> None:
        self._thread = _Thread()
        self._start: RunStart | None = None
        self._is_loading = True

    @property
    def is_erased(self) -> bool:
        """Whether a call has found the thread erased. A new run then needs a new guard."""
        return self._thread.gone is not None

    def call(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `fn`, which makes sync calls on the thread."""
        context = copy_context()
        context.run(current_guard.set, self)
        if self._start:
            context.run(self._start.join)
        try:
            return context.run(fn, *args, **kwargs)
        except ConflictError as error:
            if type(error) is ConflictError:
                self.check()  # a write's condition fails too if its thread has been erased
            raise
        finally:
            self._is_loading = False

    def enter(self, name: Hashable = None, is_running: IsRunning | None = None) -> None:
        """Count the caller's later writes, and those of tasks that it starts, as this run's.

        That covers what the run's tools write. `is_running` says whether a call is still within
        the run, or gives None once the run is over. The run then replaces an earlier one with the
        same `name`. Without it, the run lasts until the caller begins another, takes a lock, or
        itself calls `erase`.
        """
        if self._start:
            self._start.enter(name, is_running)

    def check(self) -> None:
        """Raise `ErasedError` if `is_erased`. It makes no request."""
        if gone := self._thread.gone:
            raise ErasedError(
                f"{gone} was deleted, erased or expired after this run loaded it, so nothing "
                "was written. A new run may use the id afresh."
            )

    def _before_write(self, log: _Log) -> None:
        self._is_in(log)
        self.check()

    def _before_create(self, key: str = "") -> None:
        """Check the thread's other logs, since one that is yet to be created shows no erasure."""
        for other in {*self._thread.seen.copy()} - {key}:
            self._look_for(other)
        self.check()

    def _saw(self, log: _Log, *, has_written: bool) -> None:
        journal = log.journal
        key, end = journal.key, (journal.epoch, journal.length)
        if self._start and self._is_loading and journal.length:
            self._start.logs[key] = journal.epoch
        if (seen := self._thread.seen.get(key)) and seen[:2] == end:
            return
        if (has_written or self._is_in(log)) and not self._thread.gone:
            # A write that is stored must not fail, or be repeated, because this read failed.
            with suppress(StaleError, StatekeepError):
                if (last_seen_id := log.newest_id()) is None:
                    self._thread.seen.pop(key, None)
                else:
                    find = seen.find if seen else log.finder()
                    self._thread.seen[key] = _Seen(*end, last_seen_id, log.subject, find)

    def _is_in(self, log: _Log) -> bool:
        seen = self._thread.seen.get(log.journal.key)
        if not seen or seen.epoch is log.journal.epoch or log.has_id(seen.last_seen_id):
            return True
        # This copy of the log may just be older than the one in which the id was seen.
        self._look_for(log.journal.key)
        return False

    def _look_for(self, key: str) -> None:
        while not self._thread.gone and (seen := self._thread.seen.get(key)):
            if copy_context().run(_find_unguarded, seen):
                return
            # If a write has changed the last seen id meanwhile, a prune may have taken the old one.
            if (latest := self._thread.seen.get(key)) and latest.last_seen_id == seen.last_seen_id:
                self._thread.gone = seen.subject


def guard_from(start: RunStart, sharing: ErasureGuard | None) -> ErasureGuard:
    guard = ErasureGuard()
    guard._start = start
    if sharing and not sharing.is_erased:
        guard._thread = sharing._thread
    return guard


def _find_unguarded(seen: _Seen) -> bool:
    current_guard.set(None)
    return seen.find(seen.last_seen_id)
