"""Removing idle threads, and never one that is written to meanwhile."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from statekeep._admin import cataloguing
from statekeep._admin.erase import erase_remains
from statekeep._admin.idle_threads import IdleThread
from statekeep._admin.inventory import Meter, Part, Progress, each_result, tolerant
from statekeep._api.upgrade import upgrade
from statekeep._errors import EncodingError
from statekeep._limits import check_mapping
from statekeep._records import Damage, Expiry
from statekeep._runtime.filters import compile_filter
from statekeep._storage import pending_writes
from statekeep._storage.cached_log import CachedLog
from statekeep._storage.catalog import TIME_RESOLUTION
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import THREADS
from statekeep._storage.thread_info import check_info
from statekeep._storage.thread_records import ALL, ThreadRecord, ThreadRecords, digest, position


def expire(
    top: Namespace,
    cutoff: int,
    where: Mapping[str, Any] | None,
    dry_run: bool,
    progress: Progress | None,
) -> Expiry:
    matches = None if where is None else compile_filter(check_mapping(where, "where"))

    def is_spared(thread: Part) -> bool:
        if matches is None:
            return False
        row = (rows := Rows(thread.namespace, THREADS)).get(thread.name)
        info = check_info(rows.decode(thread.name, row, raw=False)) if row else {}
        return not matches(info.get("metadata", {}))

    def expire_one(thread: Part) -> bool | Damage:
        try:
            return not is_spared(thread) and _expire(thread, cutoff, is_spared, dry_run)
        except EncodingError as error:
            return thread.damage(error)  # its metadata cannot be judged here, so it stays

    def idle() -> Iterator[Part]:
        for namespace in top.walk():
            entries = ThreadRecords(namespace).entries(ALL, position(cutoff + 1))
            for record in cataloguing.records_of(namespace, entries, tidy=not dry_run):
                yield Part(namespace, namespace.path[len(top.path) :], THREADS, record.thread_id)

    upgrade(top.engine)
    work = tolerant(expire_one)
    removed, damaged = [], []
    for thread, outcome in Meter(progress, idle()).count(each_result(work, idle())):
        if isinstance(outcome, Damage):
            damaged.append(outcome)
        elif outcome:
            removed.append(thread)
    if removed and not dry_run:
        erase_remains(top.engine, [(thread.namespace, thread.name) for thread in removed])
    return Expiry(threads=len(removed), damaged=damaged)


def _expire(thread: Part, cutoff: int, is_spared: Callable[[Part], bool], dry_run: bool) -> bool:
    namespace, name = thread.namespace, thread.name
    # Read the logs first: a write updates the record before its log, so none is missed.
    parts = IdleThread(namespace, name)
    record = ThreadRecords(namespace).get(digest(name))
    if not record or record.is_running or pending_writes.has(record.pending, pending_writes.WRITE):
        return False
    # The metadata is judged after the record is read, since a later change to it changes that too.
    if not _is_idle(record, list(parts.logs), cutoff) or is_spared(thread):
        return False
    return bool(parts.logs or parts.info) if dry_run else parts.expire(record)


def _is_idle(record: ThreadRecord, logs: list[CachedLog], cutoff: int) -> bool:
    if record.time + TIME_RESOLUTION <= cutoff:
        return True
    # A write within a second of the record's time did not update it, so ask the logs.
    return record.time <= cutoff and all(0 < log.read(log.last_time) <= cutoff for log in logs)
