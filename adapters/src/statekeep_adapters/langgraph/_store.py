"""LangGraph's store interface: each item is one key of the Keep's Store."""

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
    validate_op_namespace,
)

from statekeep import ConfigError, ConflictError, Entry
from statekeep.adapter import twin
from statekeep_adapters._setup import Where
from statekeep_adapters.langgraph._filters import compile_filter, meets
from statekeep_adapters.langgraph._owner import KeepOwner
from statekeep_adapters.langgraph._values import storable

# Keys longer than this end in a digest, to stay within statekeep's 400 bytes.
_READABLE_BYTES = 320
_NO_SEMANTIC_SEARCH = (
    "StatekeepStore has no semantic search, so it cannot rank by query= or build an index=. "
    "Search with filter=, or use a store with a vector index."
)

_Record = dict[str, Any]


class StatekeepStore(KeepOwner, BaseStore):
    """Memory across threads. `where` is a `Keep` or a URI, and `ttl` counts in minutes."""

    supports_ttl = True

    def __init__(
        self, where: Where = None, *, ttl: TTLConfig | None = None, index: None = None
    ) -> None:
        if index is not None:
            raise ConfigError(_NO_SEMANTIC_SEARCH)
        super().__init__(where)
        self.ttl_config = ttl
        self._store = self.keep.store

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, the reads of a batch come before its writes."""
        ops = list(ops)
        for op in ops:
            validate_op_namespace(op)
        results = [self._read(op) for op in ops]
        puts = {_key(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}
        for key, put in puts.items():
            self._put(key, put)
        return results

    abatch = twin(batch)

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
        record = {
            "namespace": list(op.namespace),
            "key": op.key,
            "value": dict(op.value),
            "updated_at": datetime.now(UTC),
            "ttl": op.ttl,
        }
        self._store.set(key, storable(record), ttl=_lifetime(record))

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
        for key, record in self._store.items(_readable(_path(prefix)), raw=raw):
            if record["namespace"][: len(prefix)] == list(prefix):
                yield key, record

    def _refresh(self, key: str, entry: Entry) -> None:
        if lifetime := _lifetime(entry.value):
            # Whoever changed the item in the meantime has decided its expiry.
            with suppress(ConflictError):
                self._store.set(key, storable(entry.value), ttl=lifetime, if_version=entry.version)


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


def _item_fields(record: _Record) -> dict[str, Any]:
    # A put replaces an item, its creation time too, as in the SQLite and in-memory stores.
    fields = {name: record[name] for name in ("namespace", "key", "value", "updated_at")}
    return {**fields, "created_at": record["updated_at"]}


def _check_page(op: SearchOp | ListNamespacesOp) -> None:
    if op.limit < 0 or op.offset < 0:
        raise ConfigError("limit and offset must be at least 0.")
