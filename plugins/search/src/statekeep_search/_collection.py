"""A collection's rows and settings: embedding, storing and deleting memories."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from statekeep import ConfigError
from statekeep.adapter import Retry
from statekeep.plugin import Owner, Row
from statekeep_search import _checks, _settings
from statekeep_search._embedder import Embedder, pieces
from statekeep_search._fields import strings_in
from statekeep_search._index import Index, OutdatedError
from statekeep_search._memory_rows import MemoryRows
from statekeep_search._records import Record, pages, short
from statekeep_search._settings import Model, Settings, are_alike

Text = str | Sequence[str] | None
Ttl = float | timedelta | None


class Draft(NamedTuple):
    record: Record
    ttl: Ttl
    #: If it is None, the thread that the record names.
    owner: Owner | None = None


@dataclass
class MemoryCollection:
    rows: MemoryRows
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
        return {name: cast(Record, row.value) for name, row in self.rows.get_many(names).items()}

    def records(
        self, start: str, page_size: int = 500, after: str | None = None
    ) -> Iterator[Record]:
        for page in pages(self.rows.names(start, after), page_size):
            yield from self.read(page).values()

    def index(self, settings: Settings) -> Index:
        return Index(self.rows, self.name, settings)

    def settings(self, change: Callable[[Settings], Settings] = lambda old: old) -> Settings:
        def with_language(old: Settings) -> Settings:
            return change(old._replace(language=self.language or old.language))

        return _settings.update(self.rows, self.name, with_language)

    def model_of(self, embedder: Embedder, dims: int) -> Model:
        if self.dims not in (None, dims):
            raise ConfigError(f"dims is {self.dims}, but the embedder gave {dims} dimensions.")
        # An embedder's own name proves nothing: Azure's deployments all have the same.
        return Model.of(dims, self.model or embedder.name, b"" if self.model else embedder.probe())

    def draft(
        self, key: str, value: Any, what: str, text: Text, ttl: Ttl, thread_id: str | None
    ) -> Draft:
        key, data = _checks.name(key, "key"), self.rows.host.encode(value, what)
        if text is None:
            text = "\n".join(strings_in(self.rows.decode(key, data, raw=True)))
        self.rows.host.expiry(ttl)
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
        if not drafts:
            return
        by_name = {self.row_name(draft.record["key"]): draft for draft in drafts}
        # Before the embedder runs, so that a thread which is erased meanwhile refuses its memories.
        threads = {
            t: self.rows.owner(t) for t in {d.record["thread_id"] for d in drafts if not d.owner}
        }
        stored = self.rows.get_many(by_name, skip_damaged=True)
        old = [cast(Record, row.value) for row in stored.values()]
        settings = self._embed([draft.record for draft in drafts], old)
        ends = {draft.ttl: self.rows.host.expiry(draft.ttl) for draft in drafts}
        for page in pages(by_name):
            new = {}
            for name in page:
                record, ttl, owner = by_name[name]
                new[name] = Row(record, owner or threads[record["thread_id"]], ends[ttl])
            # The saved index may have the words of a row that has expired, too.
            removes = any(name in stored for name in page) or self.rows.has_any(page)
            self.index(settings).change(page, partial(self.rows.put_many, new), removes=removes)
            # If the model is still the same, any `reembed` has yet to list the rows.
            settings = self.settings()
            if any(r.value["vectors"] and r.value["model"] != settings.tag for r in new.values()):
                self.settings(lambda now: now._replace(is_reembedding=now.is_reembedding + 1))
                raise ConfigError(
                    f"reembed() changed the model of {self.name!r} to {settings.model} during this "
                    "call, which stored only some memories. Put them again with the new embedder."
                )
        self.index(settings).after_changes()

    def add_rows(self, rows: Mapping[str, Row]) -> None:
        """Store records as they are, with their vectors and expiry, unless they are there."""
        stored = self.rows.get_many(rows, skip_damaged=True)
        if new := {name: row for name, row in rows.items() if name not in stored}:
            write = partial(self.rows.put_many, new)
            self.index(self.settings()).change(list(new), write, removes=True)

    def delete(self, names: list[str]) -> int:
        index, counts = self.index(self.settings()), []

        def delete(page: list[str]) -> None:
            counts.append(self.rows.delete_many(page))

        for page in pages(names):
            index.change(page, partial(delete, page), removes=True)
        index.after_changes()
        return sum(counts)

    def reembed(self, progress: Callable[[int, int], object] | None) -> int:
        if (embedder := self.embedder) is None:
            raise ConfigError("reembed needs an embedder: keep.memories(embed).reembed().")
        count = sum(1 for _ in self.rows.names(self.start))
        # The embedder must be seen to work before the old one is given up.
        records = self.records(self.start, 16)
        sample = next((pieces(r["texts"])[0] for r in records if r["texts"]), "No memories")
        known = {sample: embedder.documents([sample], 1)[0]}
        model = self.model_of(embedder, len(known[sample]))
        is_refuted = self._is_refuted(embedder, model, self.settings())

        def begin(old: Settings) -> Settings:
            if old.model and old.model.is_same(model) and not is_refuted:
                return old
            return old._replace(model=model.replacing(old.model), is_reembedding=1)

        settings, done, total = self.settings(begin), 0, 0
        # A writer that has stored the old model's vectors meanwhile calls for another pass.
        for _ in Retry():
            for page in pages(self.rows.names(self.start)):
                total += self._reembed(embedder, page, settings, known)
                done += len(page)
                if progress:
                    progress(done, max(done, count))
            now = self.settings(partial(_finished, settings))
            if now.tag != settings.tag:
                raise now.refusal(model, self.name)
            if not (settings := now).is_reembedding:
                break
        with suppress(OutdatedError):
            self.index(settings).searcher()
        return total

    def _is_refuted(self, embedder: Embedder, model: Model, settings: Settings) -> bool:
        """Whether a stored vector shows `model` to be another, where only its name is stored."""
        if not (settings.model and model.probe and settings.model.is_same(model)):
            return False
        for record in () if settings.model.probe else self.records(self.start, 16):
            if record["model"] == settings.tag and (vectors := _vectors_by_piece(record)):
                text, vector = next(iter(vectors.items()))
                return not are_alike(embedder.documents([text], 1).tobytes(), vector)
        return False

    def _admit(self, embedder: Embedder, dims: int, settings: Settings) -> Settings:
        """Refuse an embedder of another model, and store what is not yet known of this one."""
        model = self.model_of(embedder, dims)
        if self._is_refuted(embedder, model, settings):
            raise settings.refusal(model, self.name)

        def admit(now: Settings) -> Settings:
            known = now.with_model(model, self.name).model or model
            return now._replace(model=known._replace(probe=known.probe or model.probe))

        return self.settings(admit)

    def _embed(self, records: list[Record], old: list[Record]) -> Settings:
        """Give the records their vectors, taking those that the ones they replace have."""
        settings = self.settings()
        tag, known = settings.tag, dict[str, bytes]()
        for record in old:
            if record["model"] == tag:
                known |= _vectors_by_piece(record)
        wanted = [pieces(record["texts"]) for record in records]
        new = list({text: 0 for texts in wanted for text in texts if text not in known})
        if self.embedder and new:
            vectors = self.embedder.documents(new, self.batch_size)
            settings = self._admit(self.embedder, vectors.shape[1], settings)
            if known and settings.tag != tag:
                return self._embed(records, [])
            known |= zip(new, map(np.ndarray.tobytes, vectors), strict=True)
        for record, texts in zip(records, wanted, strict=True):
            if texts and all(text in known for text in texts):
                record["vectors"], record["model"] = [known[text] for text in texts], settings.tag
        return settings

    def _reembed(
        self,
        embedder: Embedder,
        names: list[str],
        settings: Settings,
        known: Mapping[str, Any],
    ) -> int:
        tag, index, done = settings.tag, self.index(settings), set()

        def write(rows: Mapping[str, Row], vectors: Mapping[str, Any]) -> None:
            for name, row in rows.items():
                own = [vectors[text].tobytes() for text in pieces(row.value["texts"])]
                record = row.value | {"model": tag, "vectors": own}
                if self.rows.replace(name, row._replace(value=record)):
                    done.add(name)

        for _ in Retry():
            rows = self.rows.get_many(names)
            rows = {n: r for n, r in rows.items() if r.value["texts"] and r.value["model"] != tag}
            if not rows:
                break
            every = pieces(text for row in rows.values() for text in row.value["texts"])
            texts = list({text: 0 for text in every if text not in known})
            vectors = dict(known)
            if texts:
                found = embedder.documents(texts, self.batch_size)
                self.settings().with_model(self.model_of(embedder, found.shape[1]), self.name)
                vectors |= zip(texts, found, strict=True)
            index.change(list(rows), partial(write, rows, vectors), removes=True)
            # One that was put again meanwhile is looked at once more.
            if not (names := [name for name in rows if name not in done]):
                break
        return len(done)


def _finished(began: Settings, now: Settings) -> Settings:
    return now._replace(is_reembedding=0) if now == began else now


def _vectors_by_piece(record: Record) -> dict[str, bytes]:
    """Nothing for a record whose long texts were embedded whole."""
    texts = pieces(record["texts"])
    is_by_piece = len(texts) == len(record["vectors"])
    return dict(zip(texts, record["vectors"], strict=True)) if is_by_piece else {}
