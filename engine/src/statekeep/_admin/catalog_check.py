"""Checking the thread catalog against the threads, and rebuilding what is wrong in it."""

from functools import partial

from statekeep._admin.inventory import Part, all_threads, each_result
from statekeep._api.upgrade import stored_times
from statekeep._errors import CorruptDataError, NewerDataError
from statekeep._records import Damage
from statekeep._storage.cached_record import CachedRecord
from statekeep._storage.catalog import RecordUpdater, Times
from statekeep._storage.namespace import Namespace
from statekeep._storage.secret import SECRET_KEY
from statekeep._storage.spaces import THREADS
from statekeep._storage.thread_records import ENTRY, ThreadRecord, ThreadRecords, digest
from statekeep._storage.wide_index import INDEXED
from statekeep_core import ANY


def verify(top: Namespace, repair: bool) -> list[Damage]:
    """Find threads that the catalog hides or shows wrongly, and records that are damaged."""
    top.engine.marker.refresh()
    if top.engine.marker.is_upgrading:
        return []
    found = []
    try:
        ThreadRecords(top).owner_digest("anyone", create=False)
    except CorruptDataError as error:
        # A new secret moves every namespace's entries.
        if top.path or not repair:
            return [_catalog_damage(top, top, f"{error} Repair the whole store.", False)]
        found.append(_catalog_damage(top, top, error, True))
        top.engine.store.delete(SECRET_KEY, ANY)
    for part, problem in each_result(_problem, all_threads(top)):
        if problem:
            if repair:
                _rebuild(part)
            found.append(part.damage(problem).model_copy(update={"repaired": repair}))
    named = {(damage.namespace, digest(damage.name)) for damage in found}
    for namespace in top.walk():
        path, records = namespace.path[len(top.path) :], ThreadRecords(namespace)
        for (thread, record), is_phantom in each_result(
            partial(_is_phantom, namespace), records.all()
        ):
            if isinstance(record, CorruptDataError) and (path, thread) not in named:
                found.append(
                    _catalog_damage(
                        top, namespace, f"A thread record is damaged: {record}.", repair
                    )
                )
                if repair:
                    top.engine.store.delete(records.key(thread), ANY)
            elif isinstance(record, ThreadRecord) and is_phantom:
                part = Part(namespace, path, THREADS, record.thread_id)
                problem = f"The catalog lists the thread {record.thread_id!r}, which is gone."
                found.append(part.damage(problem).model_copy(update={"repaired": repair}))
                if repair:
                    _rebuild(part)
    return found


def _problem(thread: Part) -> str | None:
    records, name = ThreadRecords(thread.namespace), digest(thread.name)
    subject = f"The catalog's record of thread {thread.name!r}"
    checker = RecordUpdater(thread.namespace, thread.name)
    try:
        record = records.get(name)
        actual = checker.refreshed(record or ThreadRecord(thread.name, 0))
        if actual is None or (record and (record.pending or _is_whole(thread, record, actual))):
            return None
        # A record that a writer has changed meanwhile was not wrong.
        if records.get(name) != record:
            return None
    except CorruptDataError as error:
        return f"{subject} is damaged: {str(error).rstrip('.')}."
    except NewerDataError:
        return None
    return f"{subject} is {'wrong or has lost its entries' if record else 'missing'}."


def _is_whole(thread: Part, record: ThreadRecord, actual: ThreadRecord) -> bool:
    if record.is_lock_only:
        return False
    records = ThreadRecords(thread.namespace)
    # Info that cannot be read is reported as such.
    if (actual != record and actual.info is not None) or records.entry_starts(
        record, create=False
    ) != [name[:78] for name in record.entries]:
        return False
    engine = thread.namespace.engine
    if record.path is None and INDEXED in engine.marker.details:
        return False
    own = [name[:78] for name in record.entries]
    if records.wide_starts(record, own, create=False) != [name[:-8] for name in record.wide]:
        return False
    entries = engine.store.get_many(records.entry_keys(record.entries, record.wide))
    return all(entry and entry.data == ENTRY for entry in entries)


def _is_phantom(namespace: Namespace, stored: tuple[str, ThreadRecord | Exception | None]) -> bool:
    thread, record = stored
    if not isinstance(record, ThreadRecord) or record.pending or record.is_lock_only:
        return False
    is_gone = not RecordUpdater(namespace, record.thread_id).refreshed(record)
    return is_gone and ThreadRecords(namespace).get(thread) == record


def _rebuild(thread: Part) -> None:
    has_record = CachedRecord(thread.namespace, thread.name).read() is not None
    times = Times() if has_record else stored_times(thread.namespace, thread.name)
    RecordUpdater(thread.namespace, thread.name, times).reconcile(renew=True)


def _catalog_damage(
    top: Namespace, namespace: Namespace, problem: object, repaired: bool
) -> Damage:
    path = namespace.path[len(top.path) :]
    return Damage(kind=THREADS, namespace=path, name="", problem=str(problem), repaired=repaired)
