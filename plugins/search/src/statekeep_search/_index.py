"""Keeping a collection's index level with its rows, in this process or on the server.

Writers leave notes of the rows that they change. A note is discarded only once the index that
the head names has taken it in. So list the notes first and then read the head, and nothing is
missed. To build an index anew, put a head of its kind first and then read the rows.
"""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, cast

from statekeep import BackendError, ConfigError, ConflictError, CorruptDataError, ErasedError
from statekeep.adapter import Retry
from statekeep.backend import ANY, Candidate, Document, Expected, Query, SearchBackend
from statekeep.plugin import Head, Row
from statekeep_search import _settings, _words
from statekeep_search._fields import fields_of
from statekeep_search._local import LocalIndex
from statekeep_search._memory_rows import MemoryRows
from statekeep_search._records import Record, pages, short, to_hex
from statekeep_search._segment import Segment
from statekeep_search._settings import Settings

Searcher = Callable[[Query], list[Candidate]]

_log = logging.getLogger("statekeep")

_PART_BYTES = 4_000_000
# The index is saved again after this many changes, and one more for each 32 memories.
_CHANGES_TO_SAVE = 64
_PAUSE_AFTER_FAILED_SAVE = 300


class OutdatedError(Exception):
    """The collection's model has changed since its settings were read."""


class _MovedError(Exception):
    """Another process has saved or dropped the index meanwhile."""


class _Loaded(NamedTuple):
    local: LocalIndex
    kind: str
    stamp: str
    #: The notes that it has taken in since it was saved, and how many rows they named.
    notes: frozenset[str] = frozenset()
    changes: int = 0


class _Remembered:
    """What a Keep knows of a collection. Threads may overwrite each other: each state is sound."""

    loaded: _Loaded | None = None
    writes = 0
    save_after = 0.0
    #: The names and versions of the rows that unfinished notes name, as last sent to the server.
    sent: frozenset[tuple[str, str]] = frozenset()


class _Server:
    refusal: str | None = None


class Index:
    def __init__(self, rows: MemoryRows, collection: str, settings: Settings) -> None:
        self._rows = rows
        self._settings = settings
        self._collection = collection
        self._start = f"{collection}/"
        self._place = rows.store_key(self._start)
        self._saved = rows.index(collection)
        self._known = rows.host.cached(self._place, _Remembered)
        self._dims = settings.model.dims if settings.model else 0
        self._recipe = f"{_words.VERSION} {settings.language} {settings.tag}"

    def server(self, *, ask_again: bool = False) -> tuple[SearchBackend, str] | None:
        """The backend's own search, if it can be used, and the kind of index that it keeps."""
        if (server := self._rows.host.server) is None:
            return None
        known = self._rows.host.cached(("server", self._dims), _Server)
        if known.refusal is None or ask_again:
            try:
                name = server.prepare(self._dims or None)
            except ConfigError as error:
                if known.refusal is None:
                    _log.warning("%s Memories are searched in this process instead.", error)
                known.refusal = str(error)
            else:
                known.refusal = None
                return server, f"server {name} {self._recipe}"
        return None

    def change(self, names: list[str], write: Callable[[], object], *, removes: bool) -> None:
        """Call `write`, which changes these rows, so that every later search sees it."""
        on_server = self.server()

        def write_and_index() -> bool:
            write()
            if on_server is None:
                return False
            # The rows are stored. If this fails, the note has the next search index them.
            with suppress(BackendError, OutdatedError):
                self._send(on_server[0], names)
                head = self._saved.head()[0]
                return head is not None and head.kind == on_server[1]
            return False

        self._saved.change(names, write_and_index, removes)
        self._known.writes += len(names)

    def after_changes(self) -> None:
        """Do now what would otherwise fall to the next search, which may have no right to write."""
        loaded = self._known.loaded
        if self.server() or self._known.writes >= _enough(loaded.local if loaded else None):
            self._known.writes = 0
            with suppress(BackendError, OutdatedError):
                self.searcher()

    def searcher(self) -> Searcher:
        """A function that searches, and sees every write that returned before this call.

        This is where an index is loaded or built, and saved. So call it within `as_run`.
        """
        retry = Retry()
        while True:
            notes = self._saved.notes()
            head, version = self._saved.head()
            if head is None and not notes and not any(self._rows.names(self._start)):
                self._known.loaded = None
                return lambda _: []
            on_server = self.server(ask_again=bool(head and head.kind.startswith("server")))
            try:
                if on_server:
                    # A run that may not write any more searches the rows in this process.
                    with suppress(ErasedError):
                        self._level_server(*on_server, notes, head, version)
                        return partial(on_server[0].search, self._place)
                return self._level_local(notes, head, version).search
            except (_MovedError, ConflictError):
                retry.after_conflict()

    def _level_server(
        self,
        server: SearchBackend,
        kind: str,
        notes: dict[str, bool],
        head: Head | None,
        version: Expected,
    ) -> None:
        over = [note for note, is_over in notes.items() if is_over]
        names = self._noted(over) if head and head.kind == kind and head.parts == [] else None
        if names is not None:
            self._send(server, names)
            self._send_unfinished(server, [note for note in notes if not notes[note]])
        else:
            if not head or head.kind != kind:
                self._check_model()
                head = Head(kind, _stamp(), None)
                version = self._saved.set_head(head, version)
            self._send(server, self._rows.names(self._start))
            self._finish(head, version)
        self._saved.discard(over)

    def _send_unfinished(self, server: SearchBackend, notes: list[str]) -> None:
        """Their writer indexes its own rows, unless it has died."""
        sent = set[tuple[str, str]]()
        for documents in self._documents(self._noted([], notes) or ()):
            # A role that may only read is not held up by a write that has not returned.
            with suppress(BackendError):
                if new := [d for d in documents if (d.name, d.version) not in self._known.sent]:
                    server.index(self._place, new)
                sent.update((document.name, document.version) for document in documents)
        self._known.sent = frozenset(sent)

    def _finish(self, head: Head, version: Expected) -> None:
        strays = self._saved.parts()
        try:
            self._saved.set_head(head._replace(parts=[]), version)
        except ErasedError:
            raise
        except ConflictError:
            now, version = self._saved.head()
            if not now or now.stamp != head.stamp:
                raise
            self._saved.set_head(head._replace(parts=[]), version)
        self._saved.discard(strays)

    def _level_local(
        self, notes: dict[str, bool], head: Head | None, version: Expected
    ) -> LocalIndex:
        kind, loaded = f"local {self._recipe}", self._known.loaded
        stamp = head.stamp if head else ""
        if not loaded or (loaded.kind, loaded.stamp) != (kind, stamp):
            loaded = self._load(head, version) if head and head.kind == kind else None
        elif not (head and head.kind == kind) and self._may_save():
            # No head vouches for it, so it may hold the words of memories that were erased.
            loaded = None
        loaded = loaded and self._caught_up(loaded, notes)
        must_save = not head or head.kind != kind or not head.parts
        if loaded is None:
            if not head or head.kind != kind:
                self._check_model()
                with self._optional_write():
                    if self._may_save():
                        claim = Head(kind, _stamp(), None)
                        version, stamp = self._saved.set_head(claim, version), claim.stamp
            index = LocalIndex.built(self._documents(self._rows.names(self._start)), self._dims)
            over = frozenset(note for note, is_over in notes.items() if is_over)
            loaded, must_save = _Loaded(index, kind, stamp, over), True
        if (must_save or loaded.changes >= _enough(loaded.local)) and self._may_save():
            with self._optional_write(), suppress(ConflictError, _MovedError):
                loaded = self._save(loaded, version)
        if loaded is not self._known.loaded:
            self._known.loaded = loaded
            weight = loaded.local.saved.weight + loaded.local.recent.weight
            self._rows.host.weigh(self._place, self._known, weight + 1000)
        return loaded.local

    def _load(self, head: Head, version: Expected) -> _Loaded | None:
        if not head.parts:
            return None
        with suppress(CorruptDataError):
            parts = [part.data for part in self._saved.read(head.parts) if part]
            if len(parts) == len(head.parts):
                return _Loaded(LocalIndex.of(Segment.loads(b"".join(parts))), head.kind, head.stamp)
        if self._saved.head()[1] != version:
            raise _MovedError
        return None

    def _caught_up(self, loaded: _Loaded, notes: dict[str, bool]) -> _Loaded | None:
        """None if a note is damaged."""
        if not (new := [note for note in notes if note not in loaded.notes]):
            return loaded
        over = [note for note in new if notes[note]]
        names = self._noted(over, [note for note in new if not notes[note]])
        if names is None:
            return None
        index = loaded.local.changed(list(map(self._document_name, names)), self._documents(names))
        changes = loaded.changes + (len(names) if over else 0)
        return loaded._replace(local=index, notes=loaded.notes.union(over), changes=changes)

    def _save(self, loaded: _Loaded, version: Expected) -> _Loaded:
        # An erase notes its rows and then changes the head. With the notes listed after the head
        # was read, either it is among them or the write of the head below fails.
        level = self._caught_up(loaded, self._saved.notes()) or loaded
        index, strays = level.local.compacted(self._rows.host.now()), self._saved.parts()
        data, parts = index.saved.dumps(), []
        for start in range(0, len(data), _PART_BYTES):
            parts.append(self._saved.add_part(data[start : start + _PART_BYTES]))
        head = Head(level.kind, _stamp(), parts)
        try:
            self._saved.set_head(head, None if version is ANY else version)
        except ConflictError:
            self._saved.discard(parts)
            raise
        self._saved.discard([*strays, *level.notes])
        return _Loaded(index, head.kind, head.stamp)

    def _may_save(self) -> bool:
        return time.monotonic() >= self._known.save_after

    @contextmanager
    def _optional_write(self) -> Iterator[None]:
        """A search works for a role that may only read, and in a run whose namespace was erased."""
        try:
            yield
        except ErasedError:
            pass
        except BackendError as error:
            self._known.save_after = time.monotonic() + _PAUSE_AFTER_FAILED_SAVE
            _log.warning("The index of memories was not saved, so a new process is slow. %s", error)

    def _noted(self, over: list[str], begun: Sequence[str] = ()) -> list[str] | None:
        """The rows that these notes name, or None if one is damaged."""
        try:
            found = self._saved.noted([*over, *begun])
        except CorruptDataError:
            return None
        if None in found[: len(over)]:
            raise _MovedError
        return sorted({name for names in found for name in names or ()})

    def _send(self, server: SearchBackend, names: Iterable[str]) -> None:
        for documents in filter(None, self._documents(names)):
            server.index(self._place, documents)

    def _documents(self, names: Iterable[str]) -> Iterator[list[Document]]:
        """A damaged row is left out, so that the rest can be searched. `verify` reports it."""
        tag = self._settings.tag
        for page in pages(names):
            rows = self._rows.get_many(page, skip_damaged=True)
            # Or a newer model's vectors would be left out, and taken from the server's index.
            if any(row.value["model"] not in ("", tag) for row in rows.values()):
                self._check_model()
            yield [self._document(*row, tag) for row in rows.items()]

    def _check_model(self) -> None:
        if _settings.update(self._rows, self._collection).tag != self._settings.tag:
            raise OutdatedError

    def _document(self, name: str, row: Row, tag: str) -> Document:
        record = cast(Record, row.value)
        return Document(
            self._document_name(name),
            row.version,
            _words.count_terms(record["texts"], self._settings.language),
            record["vectors"] if record["model"] == tag else (),
            fields_of(self._rows.decode(record["key"], record["value"], raw=True)),
            row.expires,
            to_hex(short(record["previous"])),
        )

    def _document_name(self, row_name: str) -> str:
        return to_hex(row_name.removeprefix(self._start))


def _enough(index: LocalIndex | None) -> int:
    return _CHANGES_TO_SAVE + (len(index.saved.names) // 32 if index else 0)


def _stamp() -> str:
    return os.urandom(8).hex()
