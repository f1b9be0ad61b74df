"""LangGraph's store interface: each item is one key of the Keep's Store."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import Any, TypeVar

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from statekeep import (
    BackendError,
    ConfigError,
    ConflictError,
    Entry,
    ErasedError,
    Keep,
    PluginError,
)
from statekeep.adapter import begin_run, compile_filter, twin
from statekeep_adapters._recent import Recent
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters._setup import Where
from statekeep_adapters.langgraph._copying import blocking
from statekeep_adapters.langgraph._filters import check_labels, meets
from statekeep_adapters.langgraph._item_index import ItemIndex
from statekeep_adapters.langgraph._item_search import INDEX, ItemSearch, by_words
from statekeep_adapters.langgraph._items import (
    Record,
    as_stored,
    created_at,
    every_record,
    is_below,
    item_fields,
    key_of,
    lifetime,
    new_record,
    path_of,
    readable,
    records,
)
from statekeep_adapters.langgraph._owner import KeepOwner
from statekeep_adapters.langgraph._store_source import Copy, Expiry, every_item
from statekeep_adapters.langgraph._store_sweeper import Sweeper, awaitable
from statekeep_adapters.langgraph._tenants import NamespaceSource

T = TypeVar("T")

_BATCH = 256

_Found = tuple[str, Record, float | None]


class StatekeepStore(KeepOwner, BaseStore):
    """Memory across threads. `where` is a `Keep` or a URI, and `ttl` counts in minutes.

    `index` is LangGraph's: `embed`, `dims` and `fields`. It needs the extra `search`.
    A score is a cosine. Without `index`, a query ranks by words and gives no scores. `namespace`
    and `store_excluded` are as for `StatekeepSaver`.

    `setup`, `sweep_ttl` and the sweeper's methods may be called or awaited, so that this stands in
    for LangGraph's sync stores and its async ones.
    """

    supports_ttl = True

    def __init__(
        self,
        where: Where = None,
        *,
        ttl: TTLConfig | None = None,
        index: IndexConfig | None = None,
        namespace: NamespaceSource | None = None,
        store_excluded: bool | None = None,
    ) -> None:
        self._search = ItemSearch(index)
        super().__init__(where, store_excluded, namespace)
        self.ttl_config = ttl
        self.index_config = index or None
        self.embeddings = self._search.embeddings
        self._sweeper: Sweeper | None = None
        self._was_indexed = Recent[bool]()
        try:
            if index:
                self._search.memories(self.keep).get_many([])
        except (ConfigError, PluginError):
            self.close()
            raise

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, the reads of a batch come before its writes."""
        ops, path = list(ops), self._path()
        for op in ops:
            check_labels(op)
        results = [self._read(self._keep_at(path), op) for op in ops]
        if puts := {key_of(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}:
            self._as_run(self._put, path, puts)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        if self._search.is_on:
            # So that an async embedder runs on this loop.
            return await self._search.memories(self.keep).arun(self.batch, ops)
        return await self._abatch(ops)

    def reindex(self) -> int:
        """Index the items that `index` lacks, such as those from before it was given. Count them.

        Those that were put with `index=False` are left out, and no text is embedded twice.
        """
        if not self._search.is_on:
            raise ConfigError("reindex needs a store that was made with index=.")
        return self._as_run(self._reindex, self._keep_at(self._path()))

    def reembed(self) -> int:
        """After a change of embedder, embed every indexed item again, and count them."""
        return self._search.memories(self._keep_at(self._path())).reembed()

    def copy_from(self, source: BaseStore, namespace_prefix: tuple[str, ...] = ()) -> int:
        """Copy another store's items with their times, and return how many were written.

        An item that was updated here more recently is left alone, so it is safe to call again.
        Items of LangGraph's SQL stores and of a `StatekeepStore` keep their TTL and expire when
        they would have. Others get this store's `default_ttl`, or else their own store's.
        """
        default = (self.ttl_config or {}).get("default_ttl")
        own = source._expiry if isinstance(source, StatekeepStore) else None
        copies = every_item(source, namespace_prefix, default, own)
        return begin_run(self.keep).call(self._copy, copies)

    async def acopy_from(self, source: BaseStore, namespace_prefix: tuple[str, ...] = ()) -> int:
        """As `copy_from`, through the source's async methods."""
        source = source if isinstance(source, StatekeepStore) else blocking(source)
        # Not on the Keep's threads, which the source may need in order to answer.
        return await asyncio.to_thread(self.copy_from, source, namespace_prefix)

    def sweep_ttl(self) -> int:
        """Free the space of the Keep's expired keys, which no read gives, and count them."""
        pending = [self._keep_at(self._fixed_path)]
        # A sweep would count an indexed item twice: as a key, and as a memory.
        expired = pending[0].prune(dry_run=True).expired_keys if self._search.is_on else None
        freed = pending[0].sweep()
        for keep in pending:
            pending += () if self._tenants is None else map(keep.namespace, keep.namespaces())
            ItemIndex(keep).sweep()
        count: int = awaitable(freed if expired is None else expired)
        return count

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Call `sweep_ttl` in the background, every five minutes unless this or `ttl` says.

        It ends when it is stopped, its future is cancelled or the store is closed. As in
        LangGraph's stores, it does nothing without `ttl`.
        """
        if self._sweeper is None or self._sweeper.done():
            ttl = self.ttl_config or {}
            minutes = sweep_interval_minutes or ttl.get("sweep_interval_minutes") or 5
            self._sweeper = Sweeper(self.sweep_ttl if ttl else None, 60 * minutes)
        return self._sweeper

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and say whether it ended within `timeout` seconds."""
        has_ended: bool = awaitable(self._sweeper is None or self._sweeper.stop(timeout))
        return has_ended

    _abatch = twin(batch)

    def _release(self) -> Keep | None:
        self.stop_ttl_sweeper(0)
        return super()._release()

    def _as_run(self, write: Callable[..., T], /, *args: Any) -> T:
        """An indexed write waits for the embedder, and must not outlast an erase meanwhile."""
        return begin_run(self.keep).call(write, *args) if self._search.is_on else write(*args)

    def _expiry(self, item: Item) -> Expiry | None:
        entry = self._keep_at(self._path()).store.entry(key_of(item.namespace, item.key), raw=True)
        return Expiry(entry.expires_at, entry.value["ttl"]) if entry else None

    def _reindex(self, keep: Keep) -> int:
        found, done = every_record(keep.store, ()), 0
        while page := dict(islice(found, _BATCH)):
            new = {key: self._search.marked(page[key], page[key].get(INDEX)) for key in page}
            new = {key: new[key] for key in self._search.outdated(keep, new)}
            old = {key: entry for key in new if (entry := keep.store.entry(key, raw=True))}
            new = {key: new[key] for key in old}
            self._search.add(keep, new, {key: _left(old[key].expires_at) for key in old})
            for key, entry in old.items():
                if INDEX not in page[key] and entry.value["updated_at"] == new[key]["updated_at"]:
                    _replace(keep, key, new[key], entry, _left(entry.expires_at))
            self._settle(keep, new)
            done += len(new)
        return done

    def _copy(self, copies: Iterator[Copy]) -> int:
        (keep, index), written = self._for_writing(self._path()), 0
        while page := list(islice(copies, _BATCH)):
            new, old, ends, expired = {}, {}, {}, []
            for item, (end, ttl) in page:
                entry = keep.store.entry(key := key_of(item.namespace, item.key), raw=True)
                if entry and entry.value["updated_at"] > item.updated_at:
                    continue
                if entry and entry.value["updated_at"] == item.updated_at:
                    # A read here may have restarted its TTL since it was first copied.
                    end = end and max(end, entry.expires_at or end)
                if end is None or end > datetime.now(UTC):
                    op = PutOp(item.namespace, item.key, item.value, ttl=ttl)
                    record = new_record(op, item.created_at, item.updated_at)
                    new[key], old[key], ends[key] = self._search.marked(record, None), entry, end
                elif entry:
                    with suppress(ConflictError):
                        keep.store.delete(key, if_version=entry.version)
                        expired += [key] if entry.value.get(INDEX) else []
            self._search.remove(keep, expired)
            self._search.add(keep, new, {key: _left(end) for key, end in ends.items()})
            index.add(new.values())
            written += sum(_replace(keep, k, new[k], old[k], _left(ends[k])) for k in new)
            self._settle(keep, new)
        return written

    def _read(self, keep: Keep, op: Op) -> Result:
        if isinstance(op, GetOp):
            if (entry := keep.store.entry(key := key_of(op.namespace, op.key))) and op.refresh_ttl:
                self._refresh(keep, key, entry)
            return Item(**item_fields(entry.value)) if entry else None
        if isinstance(op, SearchOp | ListNamespacesOp):
            if op.limit < 0 or op.offset < 0:
                raise ConfigError("limit and offset must be at least 0.")
            return self._items(keep, op) if isinstance(op, SearchOp) else _namespaces(keep, op)
        if isinstance(op, PutOp):
            return None
        raise ConfigError(f"Unknown operation type: {type(op).__name__}.")

    def _put(self, path: tuple[str, ...], puts: Mapping[str, PutOp]) -> None:
        keep, index = self._for_writing(path)
        # A put is also how a damaged item is replaced.
        old = {key: each for key, each in records(keep.store, puts, raw=True).items() if each}
        now, new = datetime.now(UTC), {}
        by_ttl = defaultdict[timedelta | None, dict[str, Any]](dict)
        for key, op in puts.items():
            if op.value is not None and (op.ttl is None or op.ttl > 0):
                record = new_record(op, created_at(old[key]) if key in old else now, now)
                new[key] = record = self._search.marked(record, op.index)
                by_ttl[lifetime(record)][key] = as_stored(record)
        # First, so that an embedder that fails leaves nothing half stored.
        self._search.add(keep, new)
        unindexed = [k for k in old if old[k].get(INDEX) and not new.get(k, {}).get(INDEX)]
        self._search.remove(keep, unindexed)
        index.add(new.values())
        for ttl, values in by_ttl.items():
            keep.store.set_many(values, ttl=ttl)
        for key in puts.keys() - new.keys():
            keep.store.delete(key)
        index.remove(each for each in old.values() if each["updated_at"] != now)
        self._settle(keep, new)

    def _settle(self, keep: Keep, written: Mapping[str, Record]) -> None:
        """Another put may have come between an item's memory and the item itself."""
        if keys := self._search.outdated(keep, written):
            self._search.add(
                keep, {k: each for k, each in records(keep.store, keys).items() if each}
            )

    def _for_writing(self, path: tuple[str, ...]) -> tuple[Keep, ItemIndex]:
        keep = self._keep_at(path)
        index = ItemIndex(keep)
        # So that the first search of a new store need not read all that was put into it.
        if path not in self._was_indexed:
            index.ensure(always=True)
            self._was_indexed.note(path, True)
        return keep, index

    def _items(self, keep: Keep, op: SearchOp) -> list[SearchItem]:
        test, stop = compile_filter(op.filter or {}), op.offset + op.limit
        listed = _newest_first(keep, op.namespace_prefix, max(stop, 1))
        rest: Iterable[_Found] = ((k, each, None) for k, each in listed if test(each["value"]))
        ranked: list[_Found] = []
        if op.query and op.query.strip() and stop:
            if self._search.is_on:
                ranked = self._by_index(keep, op, test)
            else:
                rest = list(rest)
                ranks = by_words(op.query, (record for _, record, _ in rest))
                rest = [rest[at] for at in sorted(range(len(rest)), key=lambda at: -ranks[at])]
        # As in LangGraph's stores, items without a score fill the page.
        seen = {key for key, _, _ in ranked}
        unranked = islice(
            (each for each in rest if each[0] not in seen), max(0, stop - len(ranked))
        )
        page = [*ranked, *unranked][op.offset : stop]
        for key, record, _ in page:
            if op.refresh_ttl and record["ttl"] and (entry := keep.store.entry(key)):
                self._refresh(keep, key, entry)
        return [SearchItem(**item_fields(record), score=score) for _, record, score in page]

    def _by_index(self, keep: Keep, op: SearchOp, test: Callable[[Any], bool]) -> list[_Found]:
        stop = wanted = op.offset + op.limit
        where, prefix = op.filter and {"value": op.filter}, readable(path_of(op.namespace_prefix))
        while True:
            hits = self._search.memories(keep).search(
                op.query or "", where, prefix, wanted, raw=True
            )
            found = records(keep.store, (hit.key for hit in hits))
            # Words count in the order, but programs hold the score against a threshold.
            ranked: list[_Found] = [
                (hit.key, record, hit.similarity)
                for hit in hits
                if (record := found.get(hit.key))
                and record.get(INDEX)
                and is_below(record, op.namespace_prefix)
                and test(record["value"])
            ]
            if len(ranked) >= stop or len(hits) < wanted:
                return ranked
            wanted *= 4

    def _refresh(self, keep: Keep, key: str, entry: Entry) -> None:
        def refresh(ttl: timedelta) -> None:
            if _replace(keep, key, entry.value, entry, ttl):
                self._search.add(keep, {key: entry.value})
                self._settle(keep, {key: entry.value})

        if ttl := lifetime(entry.value):
            with suppress(ErasedError):  # a run that may not write any more may still read
                self._as_run(refresh, ttl)


def _index_for_reading(keep: Keep) -> ItemIndex | None:
    """None for a role or a run that may not write an index that is missing."""
    with suppress(BackendError, ErasedError):
        (index := ItemIndex(keep)).ensure()
        return index
    return None


def _newest_first(keep: Keep, prefix: tuple[str, ...], size: int) -> Iterator[tuple[str, Record]]:
    if index := _index_for_reading(keep):
        yield from index.newest_first(prefix, size)
    else:
        found = every_record(keep.store, prefix)
        yield from sorted(found, key=lambda pair: pair[1]["updated_at"], reverse=True)


def _namespaces(keep: Keep, op: ListNamespacesOp) -> list[tuple[str, ...]]:
    conditions, stop = op.match_conditions or (), op.offset + op.limit
    start = next((c.path for c in conditions if c.match_type == "prefix"), ())
    fixed = tuple(takewhile(lambda label: label != "*", start))

    def is_wanted(labels: tuple[str, ...]) -> bool:
        return all(meets(labels, condition) for condition in conditions)

    if index := _index_for_reading(keep):
        return index.namespaces(fixed, is_wanted, op.max_depth, stop)[op.offset :]
    found = {tuple(each["namespace"]) for _, each in every_record(keep.store, fixed, raw=True)}
    return sorted({name[: op.max_depth] for name in found if is_wanted(name)})[op.offset : stop]


def _left(end: datetime | None) -> timedelta | None:
    return None if end is None else max(end - datetime.now(UTC), timedelta(milliseconds=1))


def _replace(
    keep: Keep, key: str, record: Record, old: Entry | None, ttl: timedelta | None
) -> bool:
    """Write `record`, unless someone has changed the item since `old` was read."""
    with losing_a_race():
        keep.store.set(key, as_stored(record), ttl=ttl, if_version=old.version if old else None)
        return True
    return False
