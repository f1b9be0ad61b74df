"""Clearing the thread catalog: of what dead writers left, or of everything."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from statekeep._admin.inventory import each_result
from statekeep._errors import BackendError, ConflictError
from statekeep._storage import wide_index
from statekeep._storage.catalog import RecordUpdater
from statekeep._storage.held_locks import held_lock_on
from statekeep._storage.namespace import Namespace
from statekeep._storage.removal import remove_with_lock
from statekeep._storage.spaces import THREAD_RECORDS
from statekeep._storage.thread_records import BATCH, Entry, ThreadRecord, ThreadRecords
from statekeep_core import ANY


def sweep(namespace: Namespace) -> None:
    """Remove what dead writers left: pending writes, entries, and locks with no thread."""
    is_indexed = wide_index.INDEXED in namespace.engine.marker.details
    records = ThreadRecords(namespace)
    for _, record in records.all():
        with suppress(BackendError, ConflictError):  # a full store must still be swept
            if isinstance(record, ThreadRecord) and record.pending:
                RecordUpdater(namespace, record.thread_id).reconcile()
            elif isinstance(record, ThreadRecord) and record.is_lock_only and not record.is_running:
                records.delete(record)
            elif isinstance(record, ThreadRecord) and is_indexed:
                wide_index.add(namespace, record)
    for _record in records_of(namespace, records.entries()):
        pass


def records_of(
    namespace: Namespace, entries: Iterator[Entry], *, tidy: bool = True
) -> Iterator[ThreadRecord]:
    """Yield the records with these entries. With `tidy`, remove entries that none has."""
    records = ThreadRecords(namespace)
    while batch := list(islice(entries, BATCH)):
        names: defaultdict[str, set[str]] = defaultdict(set)
        for entry in batch:
            names[entry.thread].add(entry.name)
        live: list[ThreadRecord] = []
        stale: list[str] = []
        for thread, record in records.each(names):
            if isinstance(record, Exception):
                continue
            if record and not names[thread].isdisjoint(record.entries):
                live.append(record)
            if tidy and (unused := names[thread].difference(record.entries if record else ())):
                with suppress(ConflictError, BackendError):
                    if record:
                        # Whoever put these may be about to name them. Make that write fail.
                        records.put(record)
                    stale += unused
        if keys := records.entry_keys(stale):
            # If these are still there, they are from a crash or damage, and the only sign that it
            # may have left entries in the store-wide index too.
            if any(namespace.engine.store.scan(key, "", 1) for key in keys):
                wide_index.sweep(namespace.engine, [namespace])
            namespace.engine.store.discard(keys)
        yield from live


def erase_record(namespace: Namespace, thread_id: str) -> None:
    """Remove a deleted thread's record, which a pending write would otherwise keep."""
    is_holder = held_lock_on(namespace, thread_id, only_in_context=True) is not None
    RecordUpdater(namespace, thread_id, ends_lock=not is_holder).reconcile(erase=True)


def erase(namespace: Namespace) -> None:
    """Remove a namespace's threads one by one, so that a crash leaves the catalog true."""
    records = ThreadRecords(namespace)

    def remove(found: tuple[str, ThreadRecord | Exception | None]) -> None:
        thread, record = found
        if isinstance(record, ThreadRecord):
            remove_with_lock(namespace, record.thread_id)
            if record.pending:
                RecordUpdater(namespace, record.thread_id, ends_lock=True).reconcile(erase=True)
        elif record:
            namespace.engine.store.delete(records.key(thread), ANY)

    for _ in each_result(remove, records.all()):
        pass
    for _record in records_of(namespace, records.entries()):
        pass


def is_empty(namespace: Namespace) -> bool:
    return not namespace.engine.store.scan(namespace.prefix(THREAD_RECORDS), "", 1)
