"""A thread's lock as its holder knows it, and finding the one that a write belongs to.

A write belongs to the lock in its context, which tasks and most thread pools inherit. A bare OS
thread inherits nothing, so a write with no lock in its context belongs to any lock on that thread
whose block is open in this process.
"""

import os
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar, Token, copy_context
from types import MappingProxyType
from typing import NoReturn, TypeVar

from statekeep._errors import BackendError, ErasedError, LockedError, StaleError, StatekeepError
from statekeep._storage.namespace import Namespace
from statekeep._storage.run_starts import RunStart
from statekeep._storage.thread_records import ThreadRecord
from statekeep_core import PerProcess
from statekeep_core._calls import logger

T = TypeVar("T")
_Place = tuple[str, tuple[str, ...], str]

_in_context: ContextVar[Mapping[_Place, "HeldLock"]] = ContextVar(
    "statekeep_holds", default=MappingProxyType({})
)

_is_bulk_work = ContextVar("statekeep_bulk_work", default=False)


class _LostToEraseError(ErasedError, LockedError):
    """An erase of the namespace has ended the lock."""


class _OpenBlocks:
    def __init__(self) -> None:
        self.changing = threading.Lock()
        self.by_place: dict[_Place, tuple[HeldLock, ...]] = {}


_open_blocks = PerProcess(_OpenBlocks)


def subject_of(namespace: Namespace, thread_id: str) -> str:
    where = f" in the namespace {'/'.join(namespace.path)!r}" if namespace.path else ""
    return f"thread {thread_id!r}{where}"


class HeldLock:
    def __init__(self, namespace: Namespace, thread_id: str) -> None:
        self.id = os.urandom(8).hex()
        self.subject = subject_of(namespace, thread_id)
        #: By space, the epoch and length that its journal had while the lock was still held.
        #: Whoever takes the lock over appends a record, which fails any write from that point.
        self.known_ends: dict[str, tuple[object, int]] = {}
        #: One for each write that is on its way, or whose outcome is unknown.
        self.writes: set[object] = set()
        self.is_lost = self.has_ended = False
        #: When the holder first asked for the lock.
        self.start: RunStart | None = None
        self._namespace, self._thread_id = namespace, thread_id
        self._place = _place(namespace, thread_id)
        self._token: Token[Mapping[_Place, HeldLock]] | None = None
        self._is_left_behind = False

    def open(self) -> None:
        """Start the block, in the caller's context."""
        # Only now, since taking the lock may have upgraded the store, which gives it its id.
        self._place = _place(self._namespace, self._thread_id)
        blocks = _open_blocks.get()
        with blocks.changing:
            blocks.by_place[self._place] = (*blocks.by_place.get(self._place, ()), self)
        self._is_left_behind = True  # if an interrupt loses the token
        if self.start:
            self.start.enter(self.start, lambda: not self._is_left_behind)
        self._token = _in_context.set({**_in_context.get(), self._place: self})
        self._is_left_behind = False

    def close(self) -> None:
        """End the block. From now on, its writes are refused."""
        self.has_ended = True
        blocks = _open_blocks.get()
        with blocks.changing:
            if others := tuple(h for h in blocks.by_place.get(self._place, ()) if h is not self):
                blocks.by_place[self._place] = others
            else:
                blocks.by_place.pop(self._place, None)
        if token := self._token:
            held_locks = dict(_in_context.get())
            if self.start:
                self.start.leave()
            try:
                _in_context.reset(token)
            except (ValueError, RuntimeError):
                # The context that opened the block still has it, and may go on to other work.
                self._is_left_behind = True
            else:
                # Blocks on other threads need not end in the order in which they began.
                held_locks.pop(self._place, None)
                outer = _in_context.get().get(self._place)
                _in_context.set(held_locks | ({self._place: outer} if outer else {}))
            self._token = None

    def write(self, send: Callable[[], T]) -> T:
        """Call `send`, unless the block has ended. Track it, so a release knows to fence it."""
        # Before the check, since a release ends the block and then looks at these.
        self.writes.add(write := object())
        try:
            self.check_open()
            result = send()
        except (StaleError, StatekeepError) as error:
            if not (isinstance(error, BackendError) and error.outcome_unknown):
                self.writes.discard(write)
            raise
        self.writes.discard(write)
        return result

    def owns(self, record: ThreadRecord | None) -> bool:
        return bool(record and record.lease and record.lease.holder == self.id)

    def check(self, record: ThreadRecord | None) -> None:
        """Raise unless `record`, as just read, says that the lock is still held."""
        if not self.owns(record):
            self.lose()

    def check_open(self) -> None:
        if self.is_lost:
            self.lose()
        if self.has_ended:
            raise LockedError(
                f"This write comes from a block that has released the lock on {self.subject}. "
                "Wait for a block's tasks before it ends, or take the lock again."
            )

    def lose(self) -> NoReturn:
        if not self.is_lost:
            self.is_lost = True
            logger.warning("Lost the lock on %s. This run's writes are refused.", self.subject)
        try:
            self._namespace.check_runs([self.start] if self.start else [])
        except ErasedError as error:
            raise _LostToEraseError(*error.args) from None
        raise LockedError(
            f"This run has lost the lock on {self.subject}: another run took it, or the thread "
            "was deleted. Nothing was written."
        )


def held_lock_on(
    namespace: Namespace, thread_id: str, *, only_in_context: bool = False
) -> HeldLock | None:
    """The lock that a write to this thread is made under, if any."""
    in_context, blocks = _in_context.get(), _open_blocks.made
    if not (in_context or (blocks and blocks.by_place)):
        return None
    place = _place(namespace, thread_id)
    if (held_lock := in_context.get(place)) and not held_lock._is_left_behind:
        return held_lock
    if only_in_context or _is_bulk_work.get() or not blocks:
        return None
    # Of several, all but the last have lost the lock, and there is no telling whose write this is.
    return blocks.by_place.get(place, (None,))[0]


def as_bulk_work(work: Callable[[], T]) -> T:
    """Run work on a whole store, whose writes use only the locks in the caller's context."""
    context = copy_context()
    context.run(_is_bulk_work.set, True)
    return context.run(work)


def outside_locks(work: Callable[[], T]) -> T:
    """Run work whose writes belong to no lock, unless it takes one itself."""
    context = copy_context()
    context.run(_in_context.set, {})
    return context.run(as_bulk_work, work)


def _place(namespace: Namespace, thread_id: str) -> _Place:
    return namespace.engine.marker.id, namespace.path, thread_id
