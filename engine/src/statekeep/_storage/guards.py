"""What may refuse a write to a thread: the lock that it is made under, and its run's erasure."""

from typing import NamedTuple

from statekeep._storage.erasure import ErasureGuard, current_guard
from statekeep._storage.held_locks import HeldLock, held_lock_on
from statekeep._storage.namespace import Namespace
from statekeep._storage.run_starts import RunStart, current_starts


class Guards(NamedTuple):
    held_lock: HeldLock | None = None
    erasure: ErasureGuard | None = None
    starts: tuple[RunStart, ...] = ()


UNGUARDED = Guards()


def guards_of(namespace: Namespace, thread_id: str, *, only_in_context: bool = False) -> Guards:
    held_lock = held_lock_on(namespace, thread_id, only_in_context=only_in_context)
    erasure, starts = current_guard.get(), current_starts(namespace.engine)
    return Guards(held_lock, erasure, starts) if held_lock or erasure or starts else UNGUARDED
