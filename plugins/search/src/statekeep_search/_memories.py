"""The handle that `keep.memories()` returns."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from statekeep import ConfigError, Keep
from statekeep.adapter import Retry, compile_filter, twin, watch
from statekeep.backend import Query
from statekeep_search import _checks, _settings
from statekeep_search._embedder import Embedder, Vectors, callers_loop
from statekeep_search._fields import bounds_of, strings_in
from statekeep_search._index import Index
from statekeep_search._ranking import fused
from statekeep_search._records import Record, digest, from_hex, pages, short, short_prefix, to_hex
from statekeep_search._settings import Model, Settings
from statekeep_search._threads import said_in
from statekeep_search._words import check_language, query_terms

if TYPE_CHECKING:
    from statekeep._api.memories import Shelf, Stored

P = ParamSpec("P")
T = TypeVar("T")
Text = str | Sequence[str] | None
Ttl = float | timedelta | None

# Scores are scaled among the candidates. So pages agree with each other up to this many hits.
_CANDIDATES = 50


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


class _Draft(NamedTuple):
    record: Record
    ttl: Ttl


def _twin(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """`twin`, with an async embedder run on the caller's event loop."""
    plain = twin(method)

    @wraps(method)
    async def run(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _on_this_loop(plain(self, *args, **kwargs))

    return run


async def _on_this_loop(call: Coroutine[Any, Any, T]) -> T:
    token = callers_loop.set(asyncio.get_running_loop())
    try:
        return await call
    finally:
        callers_loop.reset(token)


class Memories:
    """Values by key that can be searched by words and by meaning. Get one from `Keep.memories`."""

    def __init__(
        self,
        keep: Keep,
        shelf: Shelf,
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
        self._shelf = shelf
        self._collection = collection
        self._start = f"{collection}/"
        self._model = None if model is None else _checks.name(model, "model")
        self._dims = None if dims is None else _checks.count(dims, "dims", 1)
        self._language = None if language is None else check_language(language)
        self._batch_size = _checks.count(batch_size, "batch_size", 1)
        self._embedder = None
        watch(self, "memories")
        if embed is not None:
            # A bound method is a new object each time. The cache keeps what these are ids of.
            identity = id(getattr(embed, "__self__", None)), id(getattr(embed, "__func__", embed))
            self._embedder = shelf.cached(identity, partial(Embedder, embed))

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

        `text` may be a list, and each is then embedded by itself. With an empty list it is never
        found. A memory with a `thread_id` is removed when that thread is.

        Raises:
            ConfigError: The embedder is not the collection's, or gave something other than vectors.
            EncodingError: The value cannot be stored exactly.
        """
        self._store([self._draft(key, value, "value", text, ttl, thread_id)])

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
        self._store(
            [
                self._draft(key, value, f"mapping[{key!r}]", *(given(o, key) for o in options))
                for key, value in _checks.mapping(mapping, "mapping").items()
            ]
        )

    def get(self, key: str, default: Any = None, *, as_type: Any = None, raw: bool = False) -> Any:
        """The value of `key`, or `default` if it is missing or has expired."""
        return self.get_many([key], as_type=as_type, raw=raw).get(key, default)

    def get_many(
        self, keys: Iterable[str], *, as_type: Any = None, raw: bool = False
    ) -> dict[str, Any]:
        """The values of those `keys` that exist."""
        names = [self._name(key) for key in _checks.many(keys, "keys")]
        self._shelf.check()
        return {
            record["key"]: self._shelf.decode(record["key"], record["value"], as_type, raw)
            for record in self._read(names).values()
        }

    def keys(self, prefix: str = "") -> list[str]:
        """The keys that start with `prefix`, in code point order."""
        start = self._start + short_prefix(_checks.text(prefix, "prefix"))
        self._shelf.check()
        records = (r for page in pages(self._shelf.names(start)) for r in self._read(page).values())
        return sorted(record["key"] for record in records if record["key"].startswith(prefix))

    def delete(self, key: str) -> bool:
        """Remove `key`, and say whether it was there."""
        return bool(self.delete_many([key]))

    def delete_many(self, keys: Iterable[str]) -> int:
        """Remove these keys, and return how many were there."""
        names = sorted({self._name(key) for key in _checks.many(keys, "keys")})
        self._shelf.check(writing=True)
        index, counts = self._index(self._settings()), []

        def delete(page: list[str]) -> None:
            counts.append(self._shelf.delete(page))

        for page in pages(names):
            index.change(page, partial(delete, page), removes=True)
        index.after_changes()
        return sum(counts)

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
        `role` and `text`. One that you delete, or that expires, is not added again.
        """
        self._shelf.check()
        roles = _checks.many(roles, "roles")
        messages = said_in(self.keep, thread_id, track, roles)
        name = f"{self._collection}:seen:{digest(thread_id)}"
        row = self._shelf.read_undamaged([name]).get(name)
        seen, drafts, previous = set(row.record["ids"] if row else ()), [], ""
        for id, role, text in messages:
            key = f"thread/{thread_id}/{id}"
            if id not in seen:
                value = {"thread_id": thread_id, "role": role, "text": text}
                drafts.append(self._draft(key, value, "value", text, ttl, thread_id))
                drafts[-1].record["previous"] = previous
            previous = key
        if drafts:
            self._store(drafts)
            ids = sorted(seen.union(message.id for message in messages))
            self._shelf.write({name: {"thread_id": thread_id, "ids": ids}}, {name: 0})
            # An erase while they were embedded would have found nothing to remove.
            if not self.keep.view(thread_id).count():
                self._shelf.remove_thread(thread_id)
        return len(drafts)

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
        self._shelf.check()
        if not _checks.text(query, "query").strip() or not limit:
            return []
        settings, vector = self._settings_and_vector(query)
        search = self._index(settings).searcher()
        asked = Query(
            query_terms(query, settings.language),
            None if vector is None else vector.tobytes(),
            max(_CANDIDATES, min(stop, 2**31 - 1)),
            start,
            list(bounds_of(where or {})),
            self._shelf.now(),
        )

        def passes(record: Record) -> bool:
            if not (record["key"].startswith(prefix) and record["texts"]):
                return False
            return not matches or matches(self._shelf.decode("", record["value"], raw=True))

        return [
            Hit(
                record["key"],
                self._shelf.decode(record["key"], record["value"], as_type, raw),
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
        if (embedder := self._embedder) is None:
            raise ConfigError("reembed needs an embedder: keep.memories(embed).reembed().")
        self._shelf.check(writing=True)
        names = list(self._shelf.names(self._start))
        texts = (
            t for page in pages(names, 16) for r in self._read(page).values() for t in r["texts"]
        )
        # The embedder must be seen to work before the old one is given up.
        sample = next(texts, "An empty collection")
        known = {sample: embedder.documents([sample], 1)[0]}
        model = self._model_of(embedder, len(known[sample]))

        def begin(old: Settings) -> Settings:
            is_same = old.model is not None and old.model.is_same(model)
            return old if is_same else old._replace(model=model, is_reembedding=True)

        settings, done, total = self._settings(begin), 0, 0
        index = self._index(settings)
        for page in pages(self._shelf.names(self._start)):
            total += self._reembed(embedder, page, settings, index, known)
            done += len(page)
            if progress:
                progress(done, max(done, len(names)))
        self._settings(lambda s: s._replace(is_reembedding=False) if s.tag == settings.tag else s)
        index.searcher()
        return total

    def collections(self) -> list[str]:
        """The names of this namespace's collections."""
        self._shelf.check()
        return self._shelf.collections()

    def runs_on_server(self) -> bool:
        """Whether the backend searches. If not, the index is in this process's memory."""
        self._shelf.check()
        return self._index(self._settings()).server() is not None

    async def arun(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """`Keep.arun`, during which an async embedder runs on the caller's event loop."""
        return await _on_this_loop(self.keep.arun(fn, *args, **kwargs))

    aput = _twin(put)
    aput_many = _twin(put_many)
    aget = _twin(get)
    aget_many = _twin(get_many)
    akeys = _twin(keys)
    adelete = _twin(delete)
    adelete_many = _twin(delete_many)
    aadd_thread = _twin(add_thread)
    asearch = _twin(search)
    areembed = _twin(reembed)
    acollections = _twin(collections)
    aruns_on_server = _twin(runs_on_server)

    def __repr__(self) -> str:
        return f"Memories({self.keep!r}, collection={self._collection!r})"

    def _name(self, key: str) -> str:
        return self._start + short(_checks.name(key, "key"))

    def _read(self, names: Iterable[str]) -> dict[str, Record]:
        return {name: cast(Record, row.record) for name, row in self._shelf.read(names).items()}

    def _index(self, settings: Settings) -> Index:
        return Index(self._shelf, self._collection, settings)

    def _settings(self, change: Callable[[Settings], Settings] = lambda old: old) -> Settings:
        def with_language(old: Settings) -> Settings:
            return change(old._replace(language=self._language or old.language))

        return _settings.update(self._shelf, self._collection, with_language)

    def _model_of(self, embedder: Embedder, dims: int) -> Model:
        if self._dims not in (None, dims):
            raise ConfigError(f"dims is {self._dims}, but the embedder gave {dims} dimensions.")
        name = self._model or embedder.name
        return Model(dims, name, b"" if name else embedder.probe())

    def _settings_and_vector(self, query: str) -> tuple[Settings, Vectors | None]:
        settings = self._settings()
        if self._embedder is None or settings.model is None:
            return settings, None
        [vector] = self._embedder.query(query)
        settings.with_model(self._model_of(self._embedder, len(vector)), self._collection)
        if settings.is_reembedding:
            logging.getLogger("statekeep").warning(
                "reembed() has not finished, so some memories in %r are found by words alone.",
                self._collection,
            )
        return settings, vector

    def _draft(
        self, key: str, value: Any, what: str, text: Text, ttl: Ttl, thread_id: str | None
    ) -> _Draft:
        key, data = _checks.name(key, "key"), self._shelf.encode(value, what)
        if text is None:
            text = "\n".join(strings_in(self._shelf.decode(key, data, raw=True)))
        self._shelf.expiry(ttl)
        record = Record(
            key=key,
            value=data,
            texts=_checks.texts(text),
            vectors=[],
            model="",
            thread_id=None if thread_id is None else _checks.name(thread_id, "thread id"),
            previous="",
        )
        return _Draft(record, ttl)

    def _store(self, drafts: list[_Draft]) -> None:
        self._shelf.check(writing=True)
        if not drafts:
            return
        by_name = {self._name(draft.record["key"]): draft for draft in drafts}
        stored = self._shelf.read_undamaged(by_name)
        old = [cast(Record, row.record) for row in stored.values()]
        settings = self._embed([draft.record for draft in drafts], old)
        index, ends = self._index(settings), {d.ttl: self._shelf.expiry(d.ttl) for d in drafts}
        for page in pages(by_name):
            records = {name: dict(by_name[name].record) for name in page}
            write = partial(self._shelf.write, records, {n: ends[by_name[n].ttl] for n in page})
            index.change(page, write, removes=any(name in stored for name in page))
        index.after_changes()

    def _embed(self, records: list[Record], old: list[Record]) -> Settings:
        """Give the records their vectors, taking those that the ones they replace have."""
        settings = self._settings()
        tag, known = settings.tag, dict[str, bytes]()
        for record in old:
            if record["model"] == tag:
                known |= zip(record["texts"], record["vectors"], strict=False)
        wanted = dict.fromkeys(text for record in records for text in record["texts"])
        if self._embedder and (new := [text for text in wanted if text not in known]):
            vectors = self._embedder.documents(new, self._batch_size)
            model = self._model_of(self._embedder, vectors.shape[1])
            settings = self._settings(lambda now: now.with_model(model, self._collection))
            if known and settings.tag != tag:
                return self._embed(records, [])
            known |= zip(new, map(np.ndarray.tobytes, vectors), strict=True)
        tag = settings.tag
        for record in records:
            if record["texts"] and all(text in known for text in record["texts"]):
                record["vectors"], record["model"] = [known[t] for t in record["texts"]], tag
        return settings

    def _reembed(
        self,
        embedder: Embedder,
        names: list[str],
        settings: Settings,
        index: Index,
        known: Mapping[str, Any],
    ) -> int:
        tag, done = settings.tag, set()

        def write(rows: Mapping[str, Stored], vectors: Mapping[str, Any]) -> None:
            for name, row in rows.items():
                new = {"model": tag, "vectors": [vectors[t].tobytes() for t in row.record["texts"]]}
                if self._shelf.replace(name, row.record | new, row):
                    done.add(name)

        for _ in Retry():
            rows = self._shelf.read(names)
            rows = {n: r for n, r in rows.items() if r.record["texts"] and r.record["model"] != tag}
            if not rows:
                break
            texts = list({t: 0 for r in rows.values() for t in r.record["texts"] if t not in known})
            vectors = dict(known)
            if texts:
                found = embedder.documents(texts, self._batch_size)
                settings.with_model(self._model_of(embedder, found.shape[1]), self._collection)
                vectors |= zip(texts, found, strict=True)
            index.change(list(rows), partial(write, rows, vectors), removes=True)
            # One that was put again meanwhile is looked at once more.
            if not (names := [name for name in rows if name not in done]):
                break
        return len(done)

    def _best(
        self,
        search: Callable[[Query], Any],
        query: Query,
        passes: Callable[[Record], bool],
        count: int,
    ) -> list[tuple[Record, float]]:
        """The index rules out most. The rows have the last word, so ask for more until it fills."""
        checked: dict[str, Record | None] = {}
        while True:
            candidates = search(query)
            best: list[tuple[Record, float]] = []
            ranked = [(self._start + from_hex(name), score) for name, score in fused(candidates)]
            for page in pages(ranked, min(max(count, 10), 500)):
                unread = [name for name, _ in page if name not in checked]
                found = self._read(unread)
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
