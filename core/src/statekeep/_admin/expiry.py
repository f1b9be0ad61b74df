"""Removing idle threads, and never one that is written to meanwhile."""

from collections.abc import Iterator
from contextlib import suppress

from statekeep._admin import cataloguing
from statekeep._admin.erase import erase_remains
from statekeep._admin.inventory import LOG_CLASSES, Meter, Part, Progress, each_result, tolerant
from statekeep._errors import ConflictError
from statekeep._records import Damage, Expiry
from statekeep._storage import marks
from statekeep._storage.cached_log import CachedLog
from statekeep._storage.cards import ALL, Card, Cards, digest, position
from statekeep._storage.catalog import GRAIN, ThreadCard
from statekeep._storage.journal import Body
from statekeep._storage.namespace import Namespace
from statekeep._storage.removal import remove_declared
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import LOGS, THREADS


def expire(top: Namespace, cutoff: int, dry_run: bool, progress: Progress | None) -> Expiry:
    top.engine.require_catalog("expire_threads")

    def idle() -> Iterator[Part]:
        for namespace in top.walk():
            entries = Cards(namespace).entries(ALL, position(cutoff + 1))
            for card in cataloguing.cards_of(namespace, entries, tidy=not dry_run):
                yield Part(namespace, namespace.path[len(top.path) :], THREADS, card.thread_id)

    work = tolerant(lambda thread: _expire(thread, cutoff, dry_run))
    removed, damaged = [], []
    for thread, outcome in Meter(progress, idle()).count(each_result(work, idle())):
        if isinstance(outcome, Damage):
            damaged.append(outcome)
        elif outcome:
            removed.append(thread)
    if removed and not dry_run:
        erase_remains(top.engine, [(thread.namespace, thread.name) for thread in removed])
    return Expiry(threads=len(removed), damaged=damaged)


def _expire(thread: Part, cutoff: int, dry_run: bool) -> bool:
    namespace, name = thread.namespace, thread.name
    # The logs before the card: a write moves the card first, so one that the logs show is in it.
    logs = [LOG_CLASSES[space].of(namespace, name, cached=False) for space in LOGS]
    versions = {log: version for log in logs if (version := log.read(log.version, tail=1))}
    card = Cards(namespace).get(digest(name))
    if not card or card.is_running or marks.has(card.marks, marks.WRITE):
        return False
    if not _is_idle(card, list(versions), cutoff):
        return False
    info = Rows(namespace, THREADS).stored(name)
    listing = ThreadCard(namespace, name, ends_lock=True)
    if dry_run:
        return bool(versions or info)
    if not listing.begin_expiry(card):
        return False
    is_removed = _remove_logs(versions)
    if info and (is_removed or not versions):
        with suppress(ConflictError):
            is_removed |= namespace.engine.store.delete(thread.key, info.version)
    listing.end()
    if is_removed:
        remove_declared(namespace, name)
    return is_removed


def _is_idle(card: Card, logs: list[CachedLog], cutoff: int) -> bool:
    if card.time + GRAIN <= cutoff:
        return True
    # A write within a second of the card's time did not move it, so ask the logs.
    return card.time <= cutoff and all(0 < log.read(log.last_time) <= cutoff for log in logs)


def _remove_logs(versions: dict[CachedLog, str]) -> bool:
    """Remove all of a thread's logs if they have these versions, or else none of them.

    No backend deletes two logs in one step. So the smaller is read and goes first, and it is put
    back if the other turns out to have been written to. It is not if the other has been deleted.
    """
    logs = sorted(versions, key=lambda log: log.journal.size)
    removed: list[tuple[CachedLog, list[Body]]] = []
    for log in logs:
        bodies = [] if log is logs[-1] else log.read(log.bodies)
        if log.write(log.remove_version, versions[log]):
            removed.append((log, bodies))
        elif log.journal.length:
            for earlier, its_bodies in removed:
                earlier.write(earlier.put_back, its_bodies)
            return False
    return bool(removed)
