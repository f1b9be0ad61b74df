"""The store-wide index of threads: building it, reading it, and removing what crashes left.

Writers keep it, as part of each thread's record. As in a namespace's own catalog, an entry only
leads to a record, and the record has the last word.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import NamedTuple

from statekeep._errors import BackendError, ConflictError, CorruptDataError, NewerDataError
from statekeep._storage.engine import Engine
from statekeep._storage.namespace import Namespace
from statekeep._storage.spaces import THREAD_RECORDS, WIDE
from statekeep._storage.thread_records import (
    BATCH,
    INDEXING,
    ROOT,
    ThreadRecord,
    ThreadRecords,
    digest,
    parse_record,
)
from statekeep_core import Item, Retry, in_parallel, scan_all

#: The marker's detail which says that every record is in the index.
INDEXED = "indexed"
_PREFIX = f"{WIDE}/"


class Lead(NamedTuple):
    """What an entry says: where a thread may sort, and so where its record is."""

    #: In hex: the inverted time (14 digits), the thread's digest (32) and the namespace's (40).
    position: str
    #: The namespace, if the entry is one of its own.
    home: Namespace | None = None

    @staticmethod
    def of_entry(name: str) -> "Lead":
        """An entry's name is 32 digits of group, 86 of position, and 8 random ones."""
        return Lead(name[32:118])

    @property
    def namespace_digest(self) -> str:
        return self.position[46:]

    @property
    def record_key(self) -> str:
        namespace = "" if self.namespace_digest == ROOT else self.namespace_digest
        return f"{THREAD_RECORDS}{namespace}/{self.position[14:46]}"


def ensure_built(engine: Engine) -> bool:
    """Build the index unless it is whole. Return False if the store refuses the writes.

    Any number of workers may run this at once, or die in it: each record is added in one step, and
    the marker says that the index is whole only once some worker has seen them all.
    """
    if INDEXED in engine.marker.details or INDEXED in engine.marker.refresh()[0]:
        return True
    try:
        engine.marker.update(**{INDEXING: True})
        missing = (
            (namespace, record)
            for namespace in Namespace(engine).walk()
            for _, record in ThreadRecords(namespace).all()
            if isinstance(record, ThreadRecord) and record.path is None
        )
        for _ in in_parallel(lambda pair: add(*pair), missing):
            pass
        engine.marker.update(**{INDEXED: True})
    except BackendError as error:
        if error.retryable:
            raise
        return False
    return True


def add(namespace: Namespace, record: ThreadRecord | None) -> None:
    """Put a record in the index. Its writers then find that in it, and keep it there."""
    records, retry = ThreadRecords(namespace), Retry()
    while record and record.path is None:
        try:
            records.put(record._replace(path=namespace.path))
            return
        except ConflictError:
            retry.after_conflict()
            record = records.get(digest(record.thread_id))


def leads(engine: Engine, group: str, after: str, page: int) -> Iterator[Lead]:
    """Yield a group's entries whose position follows `after`, newest first."""
    start = _PREFIX + group + after.ljust(94, "f") if after else ""
    return map(Lead.of_entry, _names(engine, group, start, page))


def follow(engine: Engine, batch: Sequence[Lead]) -> Iterator[tuple[Namespace, ThreadRecord]]:
    """Read the records that these lead to, in one request."""
    keys, root = [lead.record_key for lead in batch], Namespace(engine)
    for lead, key, item in zip(batch, keys, engine.store.get_many(keys), strict=True):
        if (record := parse_record(key, item)) and not record.is_lock_only:
            if lead.home:
                yield lead.home, record
            elif record.path is not None:
                yield reduce(Namespace.child, record.path, root), record


def sweep(engine: Engine, only: Sequence[Namespace] | None = None) -> None:
    """Remove the entries that no record names. It lists all, and with `only` reads just theirs."""
    names = _names(engine, "", "", 1000)
    if only is not None:
        digests = {namespace.digest or ROOT for namespace in only}
        names = (name for name in names if Lead.of_entry(name).namespace_digest in digests)
    while batch := list(islice(names, BATCH)):
        by_record: defaultdict[str, set[str]] = defaultdict(set)
        for name in batch:
            by_record[Lead.of_entry(name).record_key].add(name)
        stale: list[str] = []
        for key, item in _readable(engine, list(by_record)):
            with suppress(ConflictError, BackendError, CorruptDataError, NewerDataError):
                record = parse_record(key, item)
                if unused := by_record[key].difference(record.wide if record else ()):
                    if item:
                        # Whoever put these may be about to name them. Make that write fail.
                        engine.store.put(key, item.data, item.version)
                    stale += unused
        if stale:
            engine.store.discard([_PREFIX + name for name in stale])


def _names(engine: Engine, group: str, start: str, page: int) -> Iterator[str]:
    names = (key[len(_PREFIX) :] for key in scan_all(engine.store, _PREFIX + group, start, page))
    return (name for name in names if len(name) == 126)


def _readable(engine: Engine, keys: list[str]) -> list[tuple[str, Item | None]]:
    try:
        return list(zip(keys, engine.store.get_many(keys), strict=True))
    except (CorruptDataError, NewerDataError):
        return [pair for key in keys for pair in _readable(engine, [key])] if keys[1:] else []
