"""LangGraph's store interface: each item is one key of the Keep's Store."""

import asyncio
import hashlib
import heapq
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from statekeep import ConfigError, ConflictError, CorruptDataError, Entry, Lenient, Store
from statekeep.adapter import compile_filter, twin
from statekeep_adapters._setup import Where
from statekeep_adapters.langgraph._copying import blocking
from statekeep_adapters.langgraph._filters import check_labels, meets
from statekeep_adapters.langgraph._owner import KeepOwner
from statekeep_adapters.langgraph._store_source import every_item
from statekeep_adapters.langgraph._tenants import NamespaceSource
from statekeep_adapters.langgraph._unreadable import UNREADABLE, report
from statekeep_adapters.langgraph._values import storable

# Keys longer than this end in a digest, to stay within statekeep's 400 bytes.
_READABLE_BYTES = 320
_NO_SEMANTIC_SEARCH = (
    "StatekeepStore has no semantic search, so it cannot rank by query= or build an index=. "
    "Search with filter=, or use a store with a vector index."
)

_Record = dict[str, Any]


class StatekeepStore(KeepOwner, BaseStore):
    """Memory across threads. `where` is a `Keep` or a URI, and `ttl` counts in minutes.

    `namespace` and `store_excluded` are as for `StatekeepSaver`.
    """

    supports_ttl = True

    def __init__(
        self,
        where: Where = None,
        *,
        ttl: TTLConfig | None = None,
        index: None = None,
        namespace: NamespaceSource | None = None,
        store_excluded: bool = True,
    ) -> None:
        if index is not None:
            raise ConfigError(_NO_SEMANTIC_SEARCH)
        super().__init__(where, store_excluded, namespace)
        self.ttl_config = ttl

    @property
    def _store(self) -> Store:
        return self._keep_at(self._path()).store

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, the reads of a batch come before its writes."""
        ops = list(ops)
        for op in ops:
            check_labels(op)
        results = [self._read(op) for op in ops]
        puts = {_key(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}
        for key, put in puts.items():
            self._put(key, put)
        return results

    abatch = twin(batch)

    def copy_from(self, source: BaseStore, namespace_prefix: tuple[str, ...] = ()) -> int:
        """Copy another store's items with their times, and return how many were written.

        An item that was updated here more recently is left alone, so it is safe to call again.
        Stores do not give out an item's TTL, so each gets this store's `default_ttl`.
        """
        ttl = (self.ttl_config or {}).get("default_ttl")
        written = 0
        for item in every_item(source, namespace_prefix):
            key = _key(item.namespace, item.key)
            op = PutOp(item.namespace, item.key, item.value, ttl=ttl)
            record = _record(op, item.created_at, item.updated_at)
            entry = self._store.entry(key, raw=True)
            if entry is None or entry.value["updated_at"] <= item.updated_at:
                written += self._replace(key, record, entry)
        return written

    async def acopy_from(self, source: BaseStore, namespace_prefix: tuple[str, ...] = ()) -> int:
        """As `copy_from`, through the source's async methods."""
        # Not on the Keep's threads, which the source may need in order to answer.
        return await asyncio.to_thread(self.copy_from, blocking(source), namespace_prefix)

    def sweep_ttl(self) -> int:
        """Free the space of the Keep's expired keys, which no read gives, and count them."""
        return self.keep.sweep()

    def _read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            return self._get(op)
        if isinstance(op, SearchOp):
            return self._search(op)
        if isinstance(op, ListNamespacesOp):
            return self._namespaces(op)
        if isinstance(op, PutOp):
            return None
        raise ConfigError(f"Unknown operation type: {type(op).__name__}.")

    def _put(self, key: str, op: PutOp) -> None:
        if op.value is None or (op.ttl is not None and op.ttl <= 0):
            self._store.delete(key)
            return
        now = created = datetime.now(UTC)
        # A put is also how a damaged item is replaced.
        with suppress(CorruptDataError):
            if old := self._store.get(key, raw=True):
                created = _created(old)
        record = _record(op, created, now)
        self._store.set(key, _storable(record), ttl=_lifetime(record))

    def _get(self, op: GetOp) -> Item | None:
        key = _key(op.namespace, op.key)
        if (entry := self._store.entry(key)) is None:
            return None
        if op.refresh_ttl:
            self._refresh(key, entry)
        return Item(**_item_fields(entry.value))

    def _search(self, op: SearchOp) -> list[SearchItem]:
        if op.query:
            raise ConfigError(_NO_SEMANTIC_SEARCH)
        _check_page(op)
        test = compile_filter(op.filter or {})
        found = heapq.nlargest(
            op.offset + op.limit,
            (pair for pair in self._below(op.namespace_prefix) if test(pair[1]["value"])),
            key=lambda pair: pair[1]["updated_at"],
        )[op.offset :]
        for key, record in found:
            if op.refresh_ttl and record["ttl"] and (entry := self._store.entry(key)):
                self._refresh(key, entry)
        return [SearchItem(**_item_fields(record)) for _, record in found]

    def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        _check_page(op)
        conditions = op.match_conditions or ()
        start = next((c.path for c in conditions if c.match_type == "prefix"), ())
        fixed = tuple(takewhile(lambda label: label != "*", start))
        found = {tuple(record["namespace"]) for _, record in self._below(fixed, raw=True)}
        cut = {name[: op.max_depth] for name in found if all(meets(name, c) for c in conditions)}
        return sorted(cut)[op.offset : op.offset + op.limit]

    def _below(self, prefix: tuple[str, ...], raw: bool = False) -> Iterator[tuple[str, _Record]]:
        for key, record in self._records(_readable(_path(prefix)), raw):
            if record["namespace"][: len(prefix)] == list(prefix):
                yield key, record

    def _records(self, start: str, raw: bool) -> Iterator[tuple[str, _Record]]:
        last = ""
        with suppress(*UNREADABLE):
            for last, record in self._store.items(start, raw=raw):
                yield last, record
            return
        # An item that cannot be read ends that listing, so the rest are read one by one.
        for key in self._store.keys(start):
            try:
                if key > last and (record := self._store.get(key, raw=raw)):
                    yield key, record
            except UNREADABLE as error:
                report(error)

    def _refresh(self, key: str, entry: Entry) -> None:
        if _lifetime(entry.value):
            self._replace(key, entry.value, entry)

    def _replace(self, key: str, record: _Record, old: Entry | None) -> bool:
        """Write `record`, unless someone has changed the item since `old` was read."""
        try:
            version = old.version if old else None
            self._store.set(key, _storable(record), ttl=_lifetime(record), if_version=version)
        except ConflictError:
            return False
        return True


def _path(namespace: tuple[str, ...]) -> str:
    return "langgraph/" + "".join(f"{label}." for label in namespace)


def _key(namespace: tuple[str, ...], key: str) -> str:
    # A label is never empty and has no period, so the first two periods end the namespace.
    whole = f"{_path(namespace)}.{key}"
    if (start := _readable(whole)) == whole:
        return whole
    # Padded, so that no short key can equal it.
    padding = "#" * (_READABLE_BYTES - len(_utf8(start)))
    return start + padding + hashlib.sha256(_utf8(whole)).hexdigest()


def _readable(text: str) -> str:
    text = text[:_READABLE_BYTES]
    while len(_utf8(text)) > _READABLE_BYTES:
        text = text[:-1]
    return text


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _lifetime(record: _Record) -> timedelta | None:
    return None if record["ttl"] is None else timedelta(minutes=record["ttl"])


def _record(op: PutOp, created: datetime, updated: datetime) -> _Record:
    return {
        "namespace": list(op.namespace),
        "key": op.key,
        "value": dict(op.value or {}),
        "created_at": created,
        "updated_at": updated,
        "ttl": op.ttl,
    }


def _storable(record: _Record) -> Lenient:
    return storable(record, "value", ["value"])


def _created(record: _Record) -> datetime:
    # The first release stored only `updated_at`.
    created: datetime = record.get("created_at") or record["updated_at"]
    return created


def _item_fields(record: _Record) -> dict[str, Any]:
    fields = {name: record[name] for name in ("namespace", "key", "value", "updated_at")}
    return {**fields, "created_at": _created(record)}


def _check_page(op: SearchOp | ListNamespacesOp) -> None:
    if op.limit < 0 or op.offset < 0:
        raise ConfigError("limit and offset must be at least 0.")
