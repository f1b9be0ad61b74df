"""A page of the thread catalog."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from statekeep._api.upgrade import upgrade
from statekeep._errors import ConfigError, CorruptDataError
from statekeep._limits import check_counts, check_id, check_mapping
from statekeep._records import ThreadPage, ThreadSummary
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._runtime.filters import compile_filter
from statekeep._storage.catalog import RecordUpdater
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.spaces import THREADS
from statekeep._storage.thread_info import check_info
from statekeep._storage.thread_records import ALL, Entry, ThreadRecord, ThreadRecords

_CURSOR = re.compile(r"[0-9a-f]{46}")
_LARGEST_BATCH = 1000


def recent_page(
    namespace: Namespace,
    owner: str | None,
    where: Mapping[str, Any] | None,
    limit: int,
    cursor: str | None,
    raw: bool,
) -> ThreadPage:
    if limit is None:
        raise ConfigError("recent_threads needs a limit. Pass a page's cursor to get the next.")
    check_counts(1, limit=limit)
    owner = None if owner is None else check_id(owner, "thread's owner")
    if cursor is not None and not (isinstance(cursor, str) and _CURSOR.fullmatch(cursor)):
        raise ConfigError("This is not the cursor of a page that recent_threads gave.")
    matches = compile_filter({} if where is None else check_mapping(where, "where"))
    upgrade(namespace.engine)

    found: list[tuple[str, ThreadSummary]] = []
    # One more than the page, which says whether there is a next.
    for records, reached in _batches(namespace, owner, cursor or "", limit + 1):
        for record, summary in _summaries(namespace, records, raw):
            if owner in (None, summary.owner) and matches(summary.metadata):
                found.append((record.position, summary))
        if sum(place <= reached for place, _ in found) > limit:
            break
    found.sort(key=lambda pair: pair[0])
    return ThreadPage(
        threads=[summary for _, summary in found[:limit]],
        cursor=found[limit - 1][0] if len(found) > limit else None,
    )


def _batches(
    namespace: Namespace, owner: str | None, after: str, size: int
) -> Iterator[tuple[list[ThreadRecord], str]]:
    """Yield thread records, each once, with the position up to which none is missing.

    An entry only leads to a record, and the record says where its thread sorts. The two differ if
    the thread was active since the scan, or if a writer died before it had removed the entry.
    """
    records = ThreadRecords(namespace)
    seen: set[str] = set()
    start = ALL if owner is None else records.owner_digest(owner, create=False)
    entries = records.entries(start, after, min(2 * size, _LARGEST_BATCH))

    def unseen() -> Iterator[Entry]:
        for entry in entries:
            if entry.thread not in seen:
                seen.add(entry.thread)
                yield entry

    wanted = size
    while batch := list(islice(unseen(), min(wanted, _LARGEST_BATCH))):
        try:
            with Naming("The thread catalog"):
                found = records.get_many([entry.thread for entry in batch])
        except CorruptDataError as error:
            error.args = (f"{error} No thread is lost: `statekeep verify --repair` rebuilds it.",)
            raise
        yield (
            [record for record in found if record and record.created and record.position > after],
            batch[-1].position,
        )
        # A second batch usually makes up for an entry or two. Later ones serve a narrow filter.
        wanted = 2 if len(seen) == size else 4 * wanted


def _summaries(
    namespace: Namespace, records: list[ThreadRecord], raw: bool
) -> Iterator[tuple[ThreadRecord, ThreadSummary]]:
    checked = (
        RecordUpdater(namespace, c.thread_id).refreshed(c) if c.pending else c for c in records
    )
    records = [record for record in checked if record]
    apart = Rows(namespace, THREADS).each(
        record.thread_id for record in records if record.info is None
    )
    rows = dict(apart)
    for record in records:
        with Naming(namespace.subject(THREADS, record.thread_id)):
            data = rows[record.thread_id].data if record.thread_id in rows else record.info
            info = check_info(namespace.codec.decode(data, None, raw)) if data else {}
        summary = ThreadSummary.model_construct(
            thread_id=record.thread_id,
            name=info.get("name"),
            owner=info.get("owner"),
            metadata=info.get("metadata", {}),
            created_at=clock.to_datetime(record.created),
            active_at=clock.to_datetime(record.time),
            running=record.is_running,
        )
        yield record, summary
