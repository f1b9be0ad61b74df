"""Finding damage, and setting it aside. A repair never destroys a byte that it could not save."""

from collections.abc import Callable
from contextlib import suppress

from statekeep._admin import catalog_check, plugin_data, salvage
from statekeep._admin.inventory import Inventory, Part, Progress, survey
from statekeep._api.store import Store
from statekeep._errors import (
    ConflictError,
    CorruptDataError,
    ErasedError,
    LimitError,
    LockedError,
    NewerDataError,
    StaleError,
)
from statekeep._records import Damage
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._storage import saved_index, shared_rows
from statekeep._storage.catalog import RecordUpdater
from statekeep._storage.journal import Journal
from statekeep._storage.lost_and_found import LOST_AND_FOUND, new_key
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import LOGS, MESSAGES, NAMESPACES, THREADS
from statekeep._storage.thread_info import check_info
from statekeep_core import ANY, Expected, Retry


def verify(top: Namespace, repair: bool, progress: Progress | None) -> list[Damage]:
    results = survey(_check, Inventory(top, declared=True), progress)
    found = [(part, damage) for part, damage in results if damage]
    damaged = [
        _repair(part, damage) if repair and not damage.is_newer else damage
        for part, damage in found
    ]
    return damaged + catalog_check.verify(top, repair)


def _check(part: Part) -> None:
    if part.is_log:
        part.read(lambda log: log.check())
    elif part.declared:
        Rows(part.namespace, part.kind).stored(part.name)
    elif part.kind == NAMESPACES:
        if part.namespace.engine.listings.is_damaged(part.key):
            raise CorruptDataError(f"The listing of the namespace {part.name!r} is damaged.")
    elif row := (rows := Rows(part.namespace, part.kind)).stored(part.name):
        value = rows.decode(part.name, row, raw=True)
        if part.kind == THREADS:
            with Naming(part.namespace.subject(THREADS, part.name)):
                check_info(value)


def _is_damaged(part: Part) -> bool:
    try:
        _check(part)
    except CorruptDataError:
        return True
    return False


def _repair(part: Part, damage: Damage) -> Damage:
    record, is_of_thread = RecordUpdater(part.namespace, part.name), part.kind in (*LOGS, THREADS)

    def set_aside(data: bytes) -> str:
        # Filed under its thread, so that erasing that removes it.
        thread_id = part.declared and plugin_data.thread_of(part.namespace, part.kind, part.name)
        noun = "thread" if is_of_thread or thread_id else "key"
        name = thread_id or part.name
        if part.declared and part.declared.is_shared and not part.name.startswith(shared_rows.HOLD):
            noun, name = "group", shared_rows.group_of(part.name)
        key = new_key(noun, name, part.kind)
        note = {"kind": part.kind, "name": part.name, "problem": damage.problem}
        found_at = clock.to_datetime(clock.now())
        Store(part.namespace.child(LOST_AND_FOUND))[key] = {
            **note,
            "found_at": found_at,
            "data": data,
        }
        # Announce only now that the part is sure to change, to leave other records untouched.
        if is_of_thread:
            record.begin_removal()
        return key

    if part.kind == NAMESPACES:
        part.namespace.engine.listings.mend(part.key)
        return damage.model_copy(update={"repaired": True})
    mend = _mend_log if part.is_log else _mend_value
    retry = Retry()
    while True:
        try:
            key, kept = mend(part, set_aside)
            if is_of_thread:
                record.end()
        except (ErasedError, LockedError):
            raise
        except (ConflictError, StaleError):
            retry.after_conflict()
            continue
        except NewerDataError:
            problem = f"{damage.problem} A newer release wrote part of it, and has to repair it."
            return damage.model_copy(update={"problem": problem})
        except (CorruptDataError, LimitError):
            problem = f"{damage.problem} Its bytes could not be set aside, so it was left alone."
            return damage.model_copy(update={"problem": problem})
        return damage.model_copy(update={"repaired": True, "kept": kept, "set_aside": key})


def _mend_value(part: Part, set_aside: Callable[[bytes], str]) -> tuple[str | None, int]:
    store = part.namespace.engine.store
    version: Expected = ANY
    try:
        if (item := store.get(part.key)) is None:
            return None, 0
        data, version = item
    except CorruptDataError:
        if (remains := store.remains(part.key)) is None:
            raise
        data = remains.data
    # It may have been set again since it was found.
    if not _is_damaged(part):
        return None, 0
    key = set_aside(data)

    def remove(_: object = None) -> None:
        store.delete(part.key, version)

    if part.declared:
        saved_index.change(part.namespace, part.declared, [part.name], remove)
    else:
        remove()
    return key, 0


def _mend_log(part: Part, set_aside: Callable[[bytes], str]) -> tuple[str | None, int]:
    logs = part.namespace.engine.logs
    journal = Journal(part.key, logs)
    try:
        if (found := logs.read(part.key, 0, None)) is None:
            return None, 0
        data, records = b"".join(found.records), list(enumerate(found.records))
        journal.version = found.version
    except CorruptDataError:
        # If its end can be read, others may be appending to it.
        with suppress(CorruptDataError):
            end = logs.read(part.key, 0, 0)
            journal.version = end.version if end else None
        if (remains := logs.remains(part.key)) is None:
            raise
        data, records = remains.data, list(remains.records)
    if not _is_damaged(part):
        return None, 0
    rebuild = salvage.messages if part.kind == MESSAGES else salvage.states
    # A plugin's log goes whole, since a gap would move the positions that its readers hold.
    bodies, kept = ([], 0) if part.declared else rebuild(salvage.sound_bodies(part.key, records))
    key = set_aside(data)
    if journal.version is None:
        part.remove()
    journal.rewrite(bodies)
    return key, kept
