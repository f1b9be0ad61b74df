"""The handle that `keep.memories()` returns."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from statekeep import ConfigError, ErasedError, Keep
from statekeep.adapter import Retry, compile_filter, stream_twin, twin, watch
from statekeep.backend import Query
from statekeep_search import _checks, _settings
from statekeep_search._collection import MemoryCollection, Text, Ttl
from statekeep_search._embedder import Embedder, Vectors
from statekeep_search._fields import bounds_of
from statekeep_search._index import OutdatedError, Searcher
from statekeep_search._loops import Caller, Loops, current_caller
from statekeep_search._memory_rows import MemoryRows
from statekeep_search._ranking import fused
from statekeep_search._records import Record, digest, from_hex, pages, short_prefix, to_hex
from statekeep_search._settings import Settings
from statekeep_search._thread_memories import ThreadMemories
from statekeep_search._words import check_language, query_terms

P = ParamSpec("P")
T = TypeVar("T")

# Scores are scaled among the candidates. So pages agree with each other up to this many hits.
_CANDIDATES = 50
# Calls that embed spend their time waiting for a provider, so more of them may run at once.
_EMBEDDING_THREADS = 128


@dataclass(frozen=True)
class Hit:
    """A memory that a search found."""

    key: str
    value: Any
    #: From 0 to 1. It compares the hits of one search, and says nothing across searches.
    score: float
    #: The thread that it came from, if any.
    thread_id: str | None
    #: The cosine of the query and its nearest text, or None without an embedder.
    similarity: float | None
    #: What was indexed. Several texts are joined by line breaks.
    text: str


@dataclass(frozen=True)
class Memory:
    """A memory as `Memories.entries` lists it."""

    key: str
    value: Any
    #: The thread that it came from, if any.
    thread_id: str | None
    #: What was indexed. Several texts are joined by line breaks.
    text: str


def _embedding_twin(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """`twin`, for a method that may call the embedder."""

    @wraps(method)
    async def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = await self.arun(partial(getattr(self, method.__name__), *args, **kwargs))
        return result

    return run


class Memories:
    """Values by key that can be searched by words and by meaning. Get one from `Keep.memories`."""

    def __init__(
        self,
        keep: Keep,
        embed: Any,
        collection: str,
        model: str | None,
        dims: int | None,
        language: str | None,
        batch_size: int,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", _checks.text(collection, "collection")):
            raise ConfigError(
                f"A collection's name is 1 to 64 letters, digits, dots, hyphens and underscores, "
                f"not {collection[:80]!r}."
            )
        _checks.embedder(embed)
        self.keep = keep
        self._rows = rows = MemoryRows(keep)
        self._collection = MemoryCollection(
            rows,
            collection,
            None if embed is None else Embedder(embed, partial(rows.host.shared, Loops)),
            None if model is None else _checks.name(model, "model"),
            None if dims is None else _checks.count(dims, "dims", 1),
            None if language is None else check_language(language),
            _checks.count(batch_size, "batch_size", 1),
        )
        watch(self, "memories")

    def put(
        self,
        key: str,
        value: Any,
        text: Text = None,
        ttl: Ttl = None,
        *,
        thread_id: str | None = None,
    ) -> None:
        """Store `value`, to be found by `text`, or else by the strings and numbers in it.

        `text` may be a list, and each is then embedded by itself. A long one is embedded in
        pieces. With an empty list it is never found. A memory with a `thread_id` is removed when
        that thread is.

        Raises:
            ConfigError: The embedder is not the collection's, or gave something other than vectors.
            EncodingError: The value cannot be stored exactly.
            ErasedError: The namespace or the thread was erased during this call, or the namespace
                during the caller's run.
        """
        draft = self._collection.draft(key, value, "value", text, ttl, thread_id)
        self._rows.host.as_run(self._collection.store, [draft])

    def put_many(
        self,
        mapping: Mapping[str, Any],
        *,
        texts: Mapping[str, Text] | None = None,
        ttl: Ttl | Mapping[str, Ttl] = None,
        thread_id: str | Mapping[str, str | None] | None = None,
    ) -> None:
        """`put` for many. `texts` is by key, and `ttl` and `thread_id` may be.

        All are encoded and embedded before the first is stored. The writes are no transaction.
        """

        def given(option: Any, key: str) -> Any:
            return option.get(key) if isinstance(option, Mapping) else option

        options = _checks.mapping({} if texts is None else texts, "texts"), ttl, thread_id
        drafts = [
            self._collection.draft(
                key, value, f"mapping[{key!r}]", *(given(o, key) for o in options)
            )
            for key, value in _checks.mapping(mapping, "mapping").items()
        ]
        self._rows.host.as_run(self._collection.store, drafts)

    def get(self, key: str, default: Any = None, *, as_type: Any = None, raw: bool = False) -> Any:
        """The value of `key`, or `default` if it is missing or has expired."""
        return self.get_many([key], as_type=as_type, raw=raw).get(key, default)

    def get_many(
        self, keys: Iterable[str], *, as_type: Any = None, raw: bool = False
    ) -> dict[str, Any]:
        """The values of those `keys` that exist."""
        names = [self._collection.row_name(key) for key in _checks.many(keys, "keys")]
        return {
            record["key"]: self._rows.decode(record["key"], record["value"], as_type, raw)
            for record in self._collection.read(names).values()
        }

    def keys(self, prefix: str = "") -> list[str]:
        """The keys that start with `prefix`, in code point order."""
        start = self._collection.start + short_prefix(_checks.text(prefix, "prefix"))
        records = self._collection.records(start)
        return sorted(record["key"] for record in records if record["key"].startswith(prefix))

    def entries(
        self, prefix: str = "", *, after: str | None = None, raw: bool = False
    ) -> Iterator[Memory]:
        """The memories whose keys start with `prefix`, lazily. Pass a key as `after` to go on."""
        start = self._collection.start + short_prefix(_checks.text(prefix, "prefix"))
        cursor = None if after is None else self._collection.row_name(after)
        for record in self._collection.records(start, 64, cursor):
            if (key := record["key"]).startswith(prefix):
                value = self._rows.decode(key, record["value"], raw=raw)
                yield Memory(key, value, record["thread_id"], "\n".join(record["texts"]))

    def delete(self, key: str) -> bool:
        """Remove `key`, and say whether it was there."""
        return bool(self.delete_many([key]))

    def delete_many(self, keys: Iterable[str]) -> int:
        """Remove these keys, and return how many were there."""
        names = {self._collection.row_name(key) for key in _checks.many(keys, "keys")}
        return self._rows.host.as_run(self._collection.delete, sorted(names))

    def add_thread(
        self,
        thread_id: str,
        *,
        track: str | None = None,
        roles: Collection[str] = ("user", "assistant", "tool"),
        ttl: Ttl = None,
    ) -> int:
        """Index the thread's messages that it has not seen before, and return how many.

        Each has a key that starts with `thread/<thread_id>/`, and a value with `thread_id`,
        `role` and `text`. One that you delete, or that expires, is not added again. A memory goes
        when its thread does, or when its message leaves the conversation or is replaced.
        """
        thread = ThreadMemories(self.keep, self._collection, _checks.name(thread_id, "thread id"))
        return self._rows.host.as_run(thread.add, track, _checks.many(roles, "roles"), ttl)

    def modify_state(
        self, name: str, fn: Callable[[Any], Any], *, thread_id: str | None = None
    ) -> Any:
        """Replace some plain data that is kept beside the memories by `fn(data)`, and return it.

        It is for what a program must know to keep them up to date, such as what it has added.
        The data is None at first, and `fn` runs again if another writer gets in between. No search
        finds it, and copies carry it. With a `thread_id` it is removed when that thread is.
        """
        owner = None if thread_id is None else _checks.name(thread_id, "thread id")

        def change(row: dict[str, Any] | None) -> dict[str, Any] | None:
            data = fn(row and self._rows.decode(name, row["data"], raw=True))
            if row is None and data is None:
                return None
            return {"thread_id": owner, "data": self._rows.host.encode(data, "The result of fn")}

        row_name = f"{self._collection.name}:state:{digest(_checks.text(name, 'name'))}"
        row = self._rows.host.as_run(
            self._rows.modify, row_name, change, partial(self._rows.owner, owner)
        )
        return row and self._rows.decode(name, row["data"], raw=True)

    def search(
        self,
        query: str,
        where: Mapping[str, Any] | None = None,
        prefix: str = "",
        limit: int = 10,
        *,
        offset: int = 0,
        as_type: Any = None,
        raw: bool = False,
    ) -> list[Hit]:
        """The best memories for `query`, among those whose key and value pass the filters.

        `where` is held against the value, as in `{"role": "user", "year": {"$gte": 2024}}`.
        Without an embedder, a hit shares a word with the query, or is a message next to one that
        does.

        Raises:
            ConfigError: The embedder is not the collection's, or the filter is wrong.
        """
        stop = _checks.count(offset, "offset") + _checks.count(limit, "limit")
        where = None if where is None else _checks.mapping(where, "where")
        matches = compile_filter(where) if where else None
        start = to_hex(short_prefix(_checks.text(prefix, "prefix")))
        if not _checks.text(query, "query").strip() or not limit:
            return []
        settings, vector, search = self._rows.host.as_run(self._prepare_search, query)
        asked = Query(
            query_terms(query, settings.language),
            None if vector is None else vector.tobytes(),
            max(_CANDIDATES, min(stop, 2**31 - 1)),
            start,
            list(bounds_of(where or {})),
            self._rows.host.now(),
        )

        def passes(record: Record) -> bool:
            if not (record["key"].startswith(prefix) and record["texts"]):
                return False
            return not matches or matches(self._rows.decode("", record["value"], raw=True))

        return [
            Hit(
                record["key"],
                self._rows.decode(record["key"], record["value"], as_type, raw),
                score,
                record["thread_id"],
                _similarity(vector, record, settings),
                "\n".join(record["texts"]),
            )
            for record, score in self._best(search, asked, passes, stop)[offset:]
        ]

    def reembed(self, *, progress: Callable[[int, int], object] | None = None) -> int:
        """Make this embedder the collection's, and return how many memories it had to embed.

        It embeds those that another model embedded, or none. Until then they are found by words
        alone. If it is interrupted, call it again. `progress` gets the number done and the total.
        """
        return self._rows.host.as_run(self._collection.reembed, progress)

    def collections(self) -> list[str]:
        """The names of this namespace's collections."""
        return sorted(set(self._rows.collections()))

    def runs_on_server(self) -> bool:
        """Whether the backend searches. If not, the index is in this process's memory."""
        return self._collection.index(self._settings_for_reading()).server() is not None

    async def arun(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `fn`, which may call the embedder, on threads apart from the Keep's workers.

        An async embedder then runs on the caller's event loop.
        """
        workers = self._rows.host.workers
        pool = (
            workers.apart("embedder", _EMBEDDING_THREADS) if self._collection.embedder else workers
        )
        caller = Caller(asyncio.get_running_loop(), workers)

        def call() -> T:
            current_caller.set(caller)
            return fn(*args, **kwargs)

        return await pool.submit(call)

    aput = _embedding_twin(put)
    aput_many = _embedding_twin(put_many)
    aget = twin(get)
    aget_many = twin(get_many)
    akeys = twin(keys)
    aentries = stream_twin(entries)
    adelete = twin(delete)
    adelete_many = twin(delete_many)
    aadd_thread = _embedding_twin(add_thread)
    amodify_state = twin(modify_state)
    asearch = _embedding_twin(search)
    areembed = _embedding_twin(reembed)
    acollections = twin(collections)
    aruns_on_server = twin(runs_on_server)

    def __repr__(self) -> str:
        return f"Memories({self.keep!r}, collection={self._collection.name!r})"

    def _prepare_search(self, query: str) -> tuple[Settings, Vectors | None, Searcher]:
        retry = Retry()
        while True:
            settings, vector = self._settings_and_vector(query)
            with suppress(OutdatedError):
                return settings, vector, self._collection.index(settings).searcher()
            retry.after_conflict()

    def _settings_for_reading(self) -> Settings:
        try:
            return self._collection.settings()
        except ErasedError:  # this handle's language could not be stored
            return _settings.update(self._rows, self._collection.name)

    def _settings_and_vector(self, query: str) -> tuple[Settings, Vectors | None]:
        collection, settings = self._collection, self._settings_for_reading()
        if collection.embedder is None or settings.model is None:
            return settings, None
        [vector] = collection.embedder.query(query)
        settings.with_model(collection.model_of(collection.embedder, len(vector)), collection.name)
        if settings.is_reembedding:
            logging.getLogger("statekeep").warning(
                "reembed() has not finished, so some memories in %r are found by words alone.",
                self._collection.name,
            )
        return settings, vector

    def _best(
        self,
        search: Searcher,
        query: Query,
        passes: Callable[[Record], bool],
        count: int,
    ) -> list[tuple[Record, float]]:
        """The index rules out most. The rows have the last word, so ask for more until it fills."""
        checked: dict[str, Record | None] = {}
        while True:
            candidates = search(query)
            best: list[tuple[Record, float]] = []
            ranked = [
                (self._collection.start + from_hex(name), score)
                for name, score in fused(candidates)
            ]
            for page in pages(ranked, min(max(count, 10), 500)):
                unread = [name for name, _ in page if name not in checked]
                found = self._collection.read(unread)
                for name in unread:
                    checked[name] = found[name] if name in found and passes(found[name]) else None
                best += [(record, score) for name, score in page if (record := checked[name])]
                if len(best) >= count:
                    return best[:count]
            if len(candidates) < query.limit:
                return best
            query = query._replace(limit=query.limit * 4)


def _similarity(vector: Vectors | None, record: Record, settings: Settings) -> float | None:
    if vector is None or not record["vectors"] or record["model"] != settings.tag:
        return None
    return max(float(np.frombuffer(own, "<f4") @ vector) for own in record["vectors"])
