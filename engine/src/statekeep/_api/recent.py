"""A page of the thread catalog, and counts by status."""

import heapq
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from statekeep._api.upgrade import upgrade
from statekeep._errors import ConfigError, CorruptDataError, NewerDataError
from statekeep._limits import check_counts, check_id, check_mapping
from statekeep._records import STATUSES, ThreadPage, ThreadSummary
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._runtime.filters import compile_filter
from statekeep._storage import wide_index
from statekeep._storage.catalog import RecordUpdater
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import rows_at
from statekeep._storage.spaces import THREADS
from statekeep._storage.thread_info import check_info
from statekeep._storage.thread_records import ALL, ROOT, ThreadRecord, ThreadRecords
from statekeep._storage.wide_index import Lead

_LARGEST_BATCH = 1000
# A tenant with no more namespaces than this is listed from their own entries, whatever others hold.
_FEW_NAMESPACES = 32
# These share their entries, since only the clock tells one from the other.
_OPEN = ("running", "crashed")


class _Found(NamedTuple):
    position: str
    namespace: Namespace
    record: ThreadRecord
    status: str | None


class _Scope:
    """The namespaces that a listing covers, and the entries that lead to their threads."""

    def __init__(self, top: Namespace, is_recursive: bool, by_status: bool) -> None:
        upgrade(top.engine)
        self._top, self._is_recursive = top, is_recursive
        #: The namespaces whose own entries to merge, or None to use the store-wide index.
        self.homes: list[Namespace] | None = [top]
        if is_recursive and top.path:
            self.homes = list(islice(top.walk(), _FEW_NAMESPACES + 1))
        is_wide = len(self.homes) > _FEW_NAMESPACES if top.path else is_recursive or by_status
        if is_wide and wide_index.ensure_built(top.engine):
            self.homes = None
        elif is_wide and is_recursive:
            self.homes = list(top.walk())

    def leads(self, owner: str | None, status: str | None, after: str, page: int) -> Iterator[Lead]:
        top, records = self._top, ThreadRecords(self._top)
        group = ALL if owner is None else records.owner_digest(owner, create=False)
        if self.homes is None and status and owner is None:
            group = records.status_digest("running" if status in _OPEN else status, create=False)
            found = wide_index.leads(top.engine, group, after, page)
            return (each for each in found if self._is_recursive or each.position.endswith(ROOT))
        homes = self.homes or ([] if top.path else [top])
        sources = [_own_leads(home, group, after, page) for home in homes]
        if self.homes is None and self._is_recursive:
            sources.append(wide_index.leads(top.engine, group, after, page))
        return heapq.merge(*sources, key=lambda lead: lead.position)

    def batches(
        self, owner: str | None, status: str | None, after: str, size: int
    ) -> Iterator[tuple[list[_Found], str]]:
        """Yield thread records, each once, with the position up to which none is missing.

        An entry only leads to a record, and the record says where its thread sorts. The two differ
        if the thread was active since the scan, or if a writer died before it removed the entry.
        """
        seen: set[str] = set()
        # Enough for two batches. A locked thread keeps the entry of its last run's status.
        page = min((5 if status else 2) * size, _LARGEST_BATCH + 1)
        leads = self.leads(owner, status, after, page)

        def unseen() -> Iterator[Lead]:
            for lead in leads:
                if (thread := lead.position[14:]) not in seen:
                    seen.add(thread)
                    yield lead

        wanted = size
        while batch := list(islice(unseen(), min(wanted, _LARGEST_BATCH))):
            found = (each for each in self.read(batch, after) if status in (None, each.status))
            yield list(found), batch[-1].position
            # A second batch usually makes up for an entry or two. Later ones serve a narrow filter.
            wanted = 2 if len(seen) == size and not status else 4 * wanted

    def read(self, batch: list[Lead], after: str) -> Iterator[_Found]:
        try:
            with Naming("The thread catalog"):
                found = self._follow(batch)
        except CorruptDataError as error:
            error.args = (f"{error} No thread is lost: `statekeep verify --repair` rebuilds it.",)
            raise
        for home, stored in found:
            position = stored.position + (home.digest or ROOT)
            if position > after and home.path[: len(self._top.path)] == self._top.path:
                updater = RecordUpdater(home, stored.thread_id) if stored.pending else None
                if record := updater.refreshed(stored) if updater else stored:
                    yield _Found(position, home, record, record.shown_status)

    def _follow(self, batch: list[Lead]) -> list[tuple[Namespace, ThreadRecord]]:
        try:
            return list(wide_index.follow(self._top.engine, batch))
        except (ConfigError, CorruptDataError, NewerDataError):
            if self.homes or not self._top.path:
                raise
        # The record that cannot be read may be another tenant's.
        own = {namespace.digest for namespace in self._top.walk()}
        batch = [lead for lead in batch if lead.namespace_digest in own]
        return list(wide_index.follow(self._top.engine, batch)) if batch else []


def recent_page(
    top: Namespace,
    owner: str | None,
    where: Mapping[str, Any] | None,
    limit: int,
    cursor: str | None,
    status: str | None,
    is_recursive: bool,
    raw: bool,
) -> ThreadPage:
    if limit is None:
        raise ConfigError("recent_threads needs a limit. Pass a page's cursor to get the next.")
    check_counts(1, limit=limit)
    owner = None if owner is None else check_id(owner, "thread's owner")
    if status is not None and status not in STATUSES:
        raise ConfigError(f"status must be one of {', '.join(STATUSES)}, not {status!r}.")
    width = 86 if is_recursive else 46
    if cursor is not None and not (
        isinstance(cursor, str) and re.fullmatch(f"[0-9a-f]{{{width}}}", cursor)
    ):
        raise ConfigError("This is not the cursor of a page that recent_threads gave.")
    matches = compile_filter({} if where is None else check_mapping(where, "where"))
    scope, after = _Scope(top, is_recursive, bool(status)), cursor.ljust(86, "f") if cursor else ""
    # One more than the page, which says whether there is a next.
    size = max(limit + 1, _LARGEST_BATCH if status in _OPEN else 0)

    found: list[tuple[str, ThreadSummary]] = []
    for batch, reached in scope.batches(owner, status, after, size):
        for position, summary in _summaries(top, batch, raw):
            if owner in (None, summary.owner) and matches(summary.metadata):
                found.append((position, summary))
        if sum(place <= reached for place, _ in found) > limit:
            break
    found.sort(key=lambda pair: pair[0])
    return ThreadPage(
        threads=[summary for _, summary in found[:limit]],
        cursor=found[limit - 1][0][:width] if len(found) > limit else None,
    )


def count_by_status(top: Namespace, limit: int) -> dict[str, int]:
    check_counts(1, limit=limit)
    scope = _Scope(top, True, True)
    counts: Counter[str | None] = Counter()

    def found(status: str | None) -> Iterator[_Found]:
        batches = scope.batches(None, status, "", _LARGEST_BATCH)
        return (each for batch, _ in batches for each in batch)

    if scope.homes:
        counts.update(each.status for each in found(None))
    elif top.path:
        counts.update(each.status for name in STATUSES for each in islice(found(name), limit))
    else:
        # From keys alone, but for threads that may be locked.
        leads = list(islice(scope.leads(None, "running", "", 2 * limit + 1), 2 * limit))
        unique = list({lead.record_key: lead for lead in leads}.values())
        open_runs = {
            each.position[14:]: each.status
            for each in (scope.read(unique, "") if unique else ())
            if each.status in _OPEN
        }
        counts.update(open_runs.values())
        most = limit + len(open_runs)
        for name in {*STATUSES}.difference(_OPEN):
            threads = {
                lead.position[14:] for lead in islice(scope.leads(None, name, "", most), most)
            }
            counts[name] = len(threads.difference(open_runs))
    return {name: min(counts[name], limit) for name in STATUSES}


def _own_leads(home: Namespace, group: str, after: str, page: int) -> Iterator[Lead]:
    suffix, start = home.digest or ROOT, after[:46]
    if after and suffix > after[46:]:
        start += "0" * 8  # before any nonce, since the same id here sorts after the cursor's
    for entry in ThreadRecords(home).entries(group, start, page):
        yield Lead(entry.position + suffix, home)


def _summaries(
    top: Namespace, batch: list[_Found], raw: bool
) -> Iterator[tuple[str, ThreadSummary]]:
    large = ((each.namespace, each.record.thread_id) for each in batch if each.record.info is None)
    rows = {(home.path, name): row.data for (home, name), row in rows_at(THREADS, large)}
    for position, home, record, status in batch:
        with Naming(home.subject(THREADS, record.thread_id)):
            data = rows.get((home.path, record.thread_id), record.info)
            info = check_info(top.codec.decode(data, None, raw)) if data else {}
        summary = ThreadSummary.model_construct(
            thread_id=record.thread_id,
            name=info.get("name"),
            owner=info.get("owner"),
            metadata=info.get("metadata", {}),
            created_at=clock.to_datetime(record.created),
            active_at=clock.to_datetime(record.time),
            running=status == "running",
            status=status,
            namespace=home.path[len(top.path) :],
        )
        yield position, summary
