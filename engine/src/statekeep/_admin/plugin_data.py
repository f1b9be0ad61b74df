"""Copying, repairing and sweeping plugins' rows and logs, without knowing what they hold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby

from statekeep._api.owner_checks import gone, is_dead_log, threads_of
from statekeep._errors import CorruptDataError, StaleError
from statekeep._storage import saved_index, shared_rows
from statekeep._storage.bulk import pages
from statekeep._storage.cached_log import CachedLog
from statekeep._storage.catalog import Times
from statekeep._storage.journal import Body, Journal
from statekeep._storage.namespace import Namespace
from statekeep._storage.row_ownership import RowLinks, portable, thread_prefix, unwrap
from statekeep._storage.rows import Row, Rows
from statekeep._storage.spaces import INDEXES, LIVES, LOOKUPS, Declared, declared
from statekeep._storage.thread_records import ThreadRecords
from statekeep._storage.thread_rows import remove_rows


class _PluginLog(CachedLog):
    def rewrite(self, bodies: Sequence[Body], times: Times | None = None) -> None:
        # The thread catalog knows nothing of this space.
        self.namespace.before_create()
        self.journal.rewrite(bodies)
        self.namespace.after_create(lambda: self.journal.rewrite([]))

    def bodies(self) -> list[Body]:
        bodies = super().bodies()
        if bodies and is_dead_log(self.namespace, bodies[-1].header):
            return []
        return [Body(portable(header), payload) for header, payload in bodies]

    def times(self) -> list[int]:
        return []

    def values(self) -> Iterator[bytes]:
        return iter(())

    def reset(self) -> None:
        """It has no index."""


@cache
def log_class(space: str) -> type[CachedLog]:
    return type("PluginLog", (_PluginLog,), {"space": space})


def write_copy(
    namespace: Namespace, space: Declared, name: str, data: bytes, write: Callable[[], object]
) -> None:
    """Call `write`, which stores a row that comes from a copy or a backup."""
    threads = threads_of({name: unwrap(space.name, data)[0]})

    def write_linked(_: list[str]) -> None:
        RowLinks(namespace).add(space.name, threads)
        write()
        # A removal in between would have found no row, and taken the link.
        RowLinks(namespace).add(space.name, threads)

    saved_index.change(namespace, space, [name], write_linked)
    for thread_id in threads.values():
        for other in spaces_of(namespace):
            if other.is_derived:
                for outdated in namespace.names(other.name, thread_prefix(thread_id)):
                    namespace.remove(other.name, outdated)


def is_held_for_good(namespace: Namespace, space: str, name: str) -> bool:
    """Whether a shared row's group has a hold that does not expire. No other group is copied."""
    holds = shared_rows.holds(namespace, space, shared_rows.group_of(name))
    return any(not expires and not gone(namespace, [owner]) for owner, expires in holds)


def thread_of(namespace: Namespace, space: str, name: str) -> str | None:
    """Return the thread that a row or a log belongs to, for when it cannot say so itself."""
    if name.startswith("\0"):
        record = ThreadRecords(namespace).get(name[1:33])
        return record.thread_id if record else None
    links = (
        link for link in RowLinks(namespace).each() if link.space == space and name in link.rows
    )
    return next((link.thread_id for link in links), None)


def sweep(namespace: Namespace) -> int:
    """Free what has expired or has lost its owner, and return how many rows and logs that was."""
    spaces = spaces_of(namespace)
    freed = sum((_sweep_logs if s.is_log else _sweep_rows)(namespace, s) for s in spaces)
    if INDEXES.name in declared(namespace.engine.marker.details):
        RowLinks(namespace).tidy(RowLinks(namespace).each())
        saved_index.sweep(namespace, spaces)
    return freed


def spaces_of(namespace: Namespace) -> list[Declared]:
    spaces = declared(namespace.engine.marker.details).values()
    namespace.engine.spaces.update({space.name: space.space for space in spaces})
    return [space for space in spaces if space.name not in (INDEXES.name, LIVES.name, LOOKUPS)]


def _sweep_rows(namespace: Namespace, space: Declared) -> int:
    rows, doomed = Rows(namespace, space.name), dict[str, str]()
    for page in pages(namespace.names(space.name, shared_rows.HOLD if space.is_shared else "")):
        found = {}
        for name, row in rows.each_or_error(page, expired=True):
            with suppress(CorruptDataError):
                if isinstance(row, Row):
                    found[name] = row.version, row.is_live, unwrap(space.name, row.data)[0]
        dead = gone(namespace, (owner for _, _, owner in found.values()))
        doomed |= {n: v for n, (v, is_live, owner) in found.items() if owner in dead or not is_live}
    remove_rows(namespace, space, doomed, lambda n, now: bool(now and now[0].version == doomed[n]))
    groups = groupby(namespace.names(space.name) if space.is_shared else (), shared_rows.group_of)
    return len(doomed) + sum(shared_rows.free(namespace, space.name, name) for name, _ in groups)


def _sweep_logs(namespace: Namespace, space: Declared) -> int:
    freed = 0
    for name in namespace.names(space.name):
        journal = Journal(namespace.key(space.name, name), namespace.engine.logs)
        with suppress(CorruptDataError, StaleError):
            journal.refresh(1)
            if journal.length and is_dead_log(namespace, journal.body(journal.length - 1).header):
                journal.rewrite([])
                freed += 1
    return freed
