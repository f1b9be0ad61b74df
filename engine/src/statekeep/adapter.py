"""What an adapter for a framework needs beside `statekeep` itself."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any

from statekeep._api import many_threads, thread_owner
from statekeep._api.checkpointer import Checkpointer
from statekeep._api.store import Store
from statekeep._codec import PLAIN
from statekeep._codec.rules import Rules
from statekeep._codec.unknown import with_packed_values
from statekeep._errors import (
    ConfigError,
    ConflictError,
    CorruptDataError,
    WrongTypeError,
    is_lost_race,
)
from statekeep._keep import Keep
from statekeep._limits import check_counts
from statekeep._messages.versions import Changes, changes, versions
from statekeep._records import STATUSES, Entry
from statekeep._runtime.cache import remembered
from statekeep._runtime.filters import compile_filter
from statekeep._runtime.jsonable import jsonable
from statekeep._runtime.twins import stream_twin, twin
from statekeep._runtime.watching import watch
from statekeep._storage.cached_record import CachedRecord
from statekeep._storage.erasure import ErasureGuard, guard_from
from statekeep._storage.guards import guards_of
from statekeep._storage.lookups import Lookups
from statekeep._storage.removal import remove_parts
from statekeep._storage.run_starts import RunStart
from statekeep._storage.spaces import THREADS
from statekeep._storage.statuses import Report, Reporting, with_report, with_run_status
from statekeep._storage.thread_info import OWNERS_FILLED_IN
from statekeep._storage.thread_records import ThreadRecord, ThreadRecords, digest
from statekeep_core import Retry

__all__ = [
    "Changes",
    "ErasureGuard",
    "Lookups",
    "Report",
    "Retry",
    "WrongTypeError",
    "adapt",
    "begin_run",
    "check_counts",
    "comparable",
    "compile_filter",
    "conversation_changes",
    "conversation_versions",
    "delete_thread_info",
    "fill_in_owners",
    "get_status",
    "incremental",
    "is_lost_race",
    "is_running",
    "is_same_namespace",
    "latest_states",
    "lookups",
    "metadata_by_thread",
    "owner_at_load",
    "remembered",
    "report_status",
    "reporting",
    "set_status",
    "stream_twin",
    "twin",
    "undecoded_entry",
    "verbatim",
    "watch",
]

_REPORTS = ("working", "finished", "waiting", "failed", "cancelled", None)


def adapt(
    keep: Keep, *, drop_unknown_fields: bool = False, store_excluded: bool | None = None
) -> Keep:
    """A view of `keep` that treats classes as a framework's own store does.

    It shares the storage, the cache and the registered classes, and closing it closes nothing.
    With `drop_unknown_fields`, an instance loads without a stored field that today's class lacks,
    with a warning, and saving the instance writes the field back. `store_excluded` says whether
    fields with `exclude=True` and private attributes are stored. The rest is as in `keep`.
    """
    namespace = keep._namespace
    inherited = namespace.codec.classes.rules
    rules = Rules(
        drop_unknown_fields or inherited.drop_unknown_fields,
        inherited.store_excluded if store_excluded is None else store_excluded,
    )
    return Keep(namespace.with_codec(namespace.codec.following(rules)), is_owner=False)


def verbatim(keep: Keep) -> Keep:
    """A view of `keep` that loads values without their classes, and saves them again with them.

    An instance is a dict of its fields, to change in place. Values such as times are opaque.
    """
    from statekeep._codec.verbatim import VerbatimCodec  # noqa: PLC0415 (few programs fork)

    return Keep(keep._namespace.with_codec(VerbatimCodec()), is_owner=False)


def incremental(checkpointer: Checkpointer) -> Checkpointer:
    """A view that reads raw, and decodes only what differs from the state that it read last.

    The states that it gives share their other parts, so do not change them.
    """
    from statekeep._codec.incremental import IncrementalCodec  # noqa: PLC0415 (as few read history)

    return Checkpointer(checkpointer._namespace.with_codec(IncrementalCodec()))


def is_same_namespace(one: Keep, other: Keep) -> bool:
    """Whether both are the same namespace, and come from the same call of `open`."""
    return one._engine is other._engine and one._namespace.path == other._namespace.path


def begin_run(keep: Keep, sharing: ErasureGuard | None = None) -> ErasureGuard:
    """Return the guard of a run that begins now. Load the run's thread in its first `call`.

    It costs one read if `keep` has used a namespace. `sharing` is an earlier run's guard on the
    same thread. Each then learns of the other's writes, so that a prune stops neither.
    """
    return guard_from(RunStart(keep._namespace.engine), sharing)


def fill_in_owners(keep: Keep, framework: str, fill_in: Callable[[str], object]) -> None:
    """Call `fill_in(thread_id)` for each thread, unless that is done already for `framework`.

    Threads from format 1 have no owners, and the core knows no framework's layout. So call this
    before you list by owner. It does the work once after an upgrade, and once more after each copy
    or import of format-1 threads. Otherwise it costs one read.
    """
    store = keep.store
    if (entry := store.entry(OWNERS_FILLED_IN)) is None:
        entry = Entry(value=[], version=store.set(OWNERS_FILLED_IN, []), expires_at=None)
    if framework in entry.value:
        return
    for thread_id in keep.checkpointer.list_threads():
        fill_in(thread_id)
    # An import removes the key, so after one that ran meanwhile the work is not marked as done.
    with suppress(ConflictError):
        store.set(OWNERS_FILLED_IN, [*entry.value, framework], if_version=entry.version)


def conversation_changes(keep: Keep, thread_id: str, since: Any = None) -> Changes | None:
    """Return what is new `since` an earlier call, in one read, or None if there are no messages."""
    return changes(keep._namespace, thread_id, since)


def conversation_versions(keep: Keep, thread_ids: Iterable[str]) -> dict[str, str | None]:
    """Return each thread's `Conversation.version()`, in batches and without reading messages.

    One whose messages were all removed may still have a version here, and a damaged one has "".
    """
    return dict(versions(keep._namespace, thread_ids))


def delete_thread_info(keep: Keep, thread_id: str) -> None:
    """Remove a thread's name, owner and metadata. Its state and its messages stay."""
    remove_parts(keep._namespace, thread_id, [THREADS])


def owner_at_load(keep: Keep, thread_id: str) -> str | None:
    """Return a thread's owner. Call it just after loading the thread's state.

    It costs one read the first time, and none while this Keep follows the thread.
    """
    return thread_owner.owner_at_load(keep._namespace, thread_id)


def metadata_by_thread(
    keep: Keep, field: str, thread_ids: Iterable[str] | None = None
) -> dict[str, Any]:
    """Return by id one field of the metadata of these threads, or of all that have state.

    It is plain data, or None if it is missing or unreadable. Calls share it, so do not change it.
    """
    return many_threads.metadata_by_thread(keep._namespace, field, thread_ids)


def latest_states(keep: Keep, thread_ids: Iterable[str]) -> dict[str, Any]:
    """Return these threads' latest states as plain data, by id, in few requests.

    A thread that has none, or is unreadable, is left out. `load_state` says which it is.
    """
    return many_threads.latest_states(keep._namespace, thread_ids)


def comparable(value: object) -> bytes:
    """Return bytes to compare or hash plain data by. In them, 1 is not True, and NaN is NaN."""
    return PLAIN.encode(jsonable(value))


def is_running(keep: Keep, thread_id: str) -> bool:
    """Return whether a run holds the thread's lock."""
    with suppress(CorruptDataError):
        record = ThreadRecords(keep._namespace).get(digest(thread_id))
        return bool(record and record.is_running)
    return False


def reporting(status: Report | Callable[[], Report]) -> AbstractContextManager[None]:
    """Give a thread this status with each save, attachment or message that the block writes.

    On a database it is part of the same commit, and a status that does not change costs nothing.
    A function is called just before each write, and must not use the Keep.

    The status is "finished", "waiting", "failed", "cancelled", or None if it is not known.
    "working" says that a run is under way, so the last run's status no longer holds.
    """
    if callable(status):
        return Reporting(status)
    _check_status(status, _REPORTS)
    return Reporting(lambda: status)


def report_status(keep: Keep, thread_id: str, status: Report) -> None:
    """As `reporting`, for an outcome that comes with no write."""
    _check_status(status, _REPORTS)
    lock = guards_of(keep._namespace, thread_id).held_lock
    _change(keep, thread_id, lambda record: with_report(record, status, lock.id if lock else None))


def set_status(keep: Keep, thread_id: str, status: str) -> str:
    """Say that a run is "running" or how it ended, within its lock. Return the status that holds.

    "finished" leaves a "waiting" or "failed" that an adapter reported during the run. A run that
    never says how it ended is "crashed" once its lock is free. This makes no thread.

    Raises:
        LockedError: The caller has lost the thread's lock.
    """
    _check_status(status, tuple(each for each in STATUSES if each != "crashed"))
    record = _change(keep, thread_id, lambda record: with_run_status(record, status))
    return record.status if record and record.status and not record.run else status


def get_status(keep: Keep, thread_id: str) -> str | None:
    """Return the status that `recent_threads` would show for a thread. It costs one read."""
    keep._namespace.key(THREADS, thread_id)  # refuses a bad id
    record = ThreadRecords(keep._namespace).get(digest(thread_id))
    return record.shown_status if record else None


def _change(
    keep: Keep, thread_id: str, change: Callable[[ThreadRecord], ThreadRecord]
) -> ThreadRecord | None:
    namespace = keep._namespace
    namespace.key(THREADS, thread_id)  # refuses a bad id
    held_lock = guards_of(namespace, thread_id).held_lock
    return CachedRecord(namespace, thread_id).change(change, held_lock)


def _check_status(status: object, allowed: tuple[str | None, ...]) -> None:
    if status not in allowed:
        raise ConfigError(f"status must be one of {allowed}, not {status!r}.")


def lookups(keep: Keep) -> Lookups:
    """Where an adapter keeps an index of `keep.store`."""
    return Lookups(keep._namespace)


def undecoded_entry(store: Store, key: str) -> Entry | None:
    """Read a key that holds a dict, and leave the dict's values as opaque objects.

    Saving one writes what was stored. So a worker can change a dict whose classes it lacks.
    """
    if (row := store._rows.get(key)) is None:
        return None
    entry = store._entry(key, row, None, True)
    value = with_packed_values(entry.value, row.data)
    return Entry(value=value, version=entry.version, expires_at=entry.expires_at)
