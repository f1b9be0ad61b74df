"""A collection's rows and settings: embedding, storing and deleting memories."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from statekeep import ConfigError
from statekeep.adapter import Retry
from statekeep_search import _checks, _settings
from statekeep_search._embedder import Embedder
from statekeep_search._fields import strings_in
from statekeep_search._index import Index
from statekeep_search._records import Record, pages, short
from statekeep_search._settings import Model, Settings

if TYPE_CHECKING:
    from statekeep._api.memories import Shelf, Stored

Text = str | Sequence[str] | None
Ttl = float | timedelta | None


class Draft(NamedTuple):
    record: Record
    ttl: Ttl


@dataclass
class MemoryCollection:
    shelf: Shelf
    name: str
    embedder: Embedder | None
    model: str | None
    dims: int | None
    language: str | None
    batch_size: int

    @property
    def start(self) -> str:
        """What the name of each memory's row starts with."""
        return f"{self.name}/"

    def row_name(self, key: str) -> str:
        return self.start + short(_checks.name(key, "key"))

    def read(self, names: Iterable[str]) -> dict[str, Record]:
        return {name: cast(Record, row.record) for name, row in self.shelf.read(names).items()}

    def index(self, settings: Settings) -> Index:
        return Index(self.shelf, self.name, settings)

    def settings(self, change: Callable[[Settings], Settings] = lambda old: old) -> Settings:
        def with_language(old: Settings) -> Settings:
            return change(old._replace(language=self.language or old.language))

        return _settings.update(self.shelf, self.name, with_language)

    def model_of(self, embedder: Embedder, dims: int) -> Model:
        if self.dims not in (None, dims):
            raise ConfigError(f"dims is {self.dims}, but the embedder gave {dims} dimensions.")
        name = self.model or embedder.name
        return Model(dims, name, b"" if name else embedder.probe())

    def draft(
        self, key: str, value: Any, what: str, text: Text, ttl: Ttl, thread_id: str | None
    ) -> Draft:
        key, data = _checks.name(key, "key"), self.shelf.encode(value, what)
        if text is None:
            text = "\n".join(strings_in(self.shelf.decode(key, data, raw=True)))
        self.shelf.expiry(ttl)
        record = Record(
            key=key,
            value=data,
            texts=_checks.texts(text),
            vectors=[],
            model="",
            thread_id=None if thread_id is None else _checks.name(thread_id, "thread id"),
            previous="",
        )
        return Draft(record, ttl)

    def store(self, drafts: list[Draft]) -> None:
        self.shelf.check(writing=True)
        if not drafts:
            return
        by_name = {self.row_name(draft.record["key"]): draft for draft in drafts}
        stored = self.shelf.read_undamaged(by_name)
        old = [cast(Record, row.record) for row in stored.values()]
        settings = self._embed([draft.record for draft in drafts], old)
        index, ends = self.index(settings), {d.ttl: self.shelf.expiry(d.ttl) for d in drafts}
        for page in pages(by_name):
            records = {name: dict(by_name[name].record) for name in page}
            write = partial(self.shelf.write, records, {n: ends[by_name[n].ttl] for n in page})
            index.change(page, write, removes=any(name in stored for name in page))
        index.after_changes()

    def add_rows(self, rows: Mapping[str, Stored]) -> None:
        """Store records as they are, with their vectors and expiry, unless they are there."""
        stored = self.shelf.read_undamaged(rows)
        if records := {name: row.record for name, row in rows.items() if name not in stored}:
            write = partial(self.shelf.write, records, {n: rows[n].expires for n in records})
            self.index(self.settings()).change(list(records), write, removes=False)

    def delete(self, names: list[str]) -> int:
        self.shelf.check(writing=True)
        index, counts = self.index(self.settings()), []

        def delete(page: list[str]) -> None:
            counts.append(self.shelf.delete(page))

        for page in pages(names):
            index.change(page, partial(delete, page), removes=True)
        index.after_changes()
        return sum(counts)

    def reembed(self, progress: Callable[[int, int], object] | None) -> int:
        if (embedder := self.embedder) is None:
            raise ConfigError("reembed needs an embedder: keep.memories(embed).reembed().")
        self.shelf.check(writing=True)
        names = list(self.shelf.names(self.start))
        texts = (
            t for page in pages(names, 16) for r in self.read(page).values() for t in r["texts"]
        )
        # The embedder must be seen to work before the old one is given up.
        sample = next(texts, "An empty collection")
        known = {sample: embedder.documents([sample], 1)[0]}
        model = self.model_of(embedder, len(known[sample]))

        def begin(old: Settings) -> Settings:
            is_same = old.model is not None and old.model.is_same(model)
            return old if is_same else old._replace(model=model, is_reembedding=True)

        settings, done, total = self.settings(begin), 0, 0
        index = self.index(settings)
        for page in pages(self.shelf.names(self.start)):
            total += self._reembed(embedder, page, settings, index, known)
            done += len(page)
            if progress:
                progress(done, max(done, len(names)))
        self.settings(lambda s: s._replace(is_reembedding=False) if s.tag == settings.tag else s)
        index.searcher()
        return total

    def _embed(self, records: list[Record], old: list[Record]) -> Settings:
        """Give the records their vectors, taking those that the ones they replace have."""
        settings = self.settings()
        tag, known = settings.tag, dict[str, bytes]()
        for record in old:
            if record["model"] == tag:
                known |= zip(record["texts"], record["vectors"], strict=False)
        wanted = dict.fromkeys(text for record in records for text in record["texts"])
        if self.embedder and (new := [text for text in wanted if text not in known]):
            vectors = self.embedder.documents(new, self.batch_size)
            model = self.model_of(self.embedder, vectors.shape[1])
            settings = self.settings(lambda now: now.with_model(model, self.name))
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
                if self.shelf.replace(name, row.record | new, row):
                    done.add(name)

        for _ in Retry():
            rows = self.shelf.read(names)
            rows = {n: r for n, r in rows.items() if r.record["texts"] and r.record["model"] != tag}
            if not rows:
                break
            texts = list({t: 0 for r in rows.values() for t in r.record["texts"] if t not in known})
            vectors = dict(known)
            if texts:
                found = embedder.documents(texts, self.batch_size)
                settings.with_model(self.model_of(embedder, found.shape[1]), self.name)
                vectors |= zip(texts, found, strict=True)
            index.change(list(rows), partial(write, rows, vectors), removes=True)
            # One that was put again meanwhile is looked at once more.
            if not (names := [name for name in rows if name not in done]):
                break
        return len(done)
