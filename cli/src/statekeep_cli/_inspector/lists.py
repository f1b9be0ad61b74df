"""The lists of threads, namespaces and keys."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple, get_args

from flask import abort, g

from statekeep import Entry, NewerDataError, StatekeepError
from statekeep.reading import MemoryItem, find, read_item, texts_in
from statekeep_cli import _catalog
from statekeep_cli._catalog import mentions
from statekeep_cli._inspector.links import given
from statekeep_cli._inspector.paging import ROWS, page_of, render

_STATUSES = get_args(_catalog.Status)
_CONTEXT = 40


def threads() -> str:
    query, owner, status = given("q").strip(), given("owner").strip(), given("status")
    if status and status not in _STATUSES:
        abort(400, f"A status is one of: {', '.join(_STATUSES)}.")
    deep, active_at = bool(given("deep")), dict[str, datetime]()

    def from_catalog() -> Iterator[str]:
        for thread in _catalog.recent(g.keep, owner or None, ROWS + 1):
            active_at[thread.thread_id] = thread.active_at
            about = [thread.thread_id, thread.name, thread.owner, thread.metadata]
            if deep or mentions(about, query):
                yield thread.thread_id

    def from_ids() -> Iterator[str]:
        for name in _catalog.thread_ids(g.keep):
            try:
                info = g.keep.checkpointer.get_thread(name, raw=True) if query or owner else None
            except _catalog.UNREADABLE:
                yield name
                continue
            about = [name, *([info.name, info.owner, info.metadata] if info else ())]
            if (deep or mentions(about, query)) and owner in ("", info and info.owner):
                yield name

    def listing(ids: Iterator[str], unordered: str = "") -> str:
        if status or (deep and query):
            rows, paging = page_of(_catalog.summaries(g.keep, ids, query * deep, status or None))
        else:
            names, paging = page_of(ids)
            rows = list(_catalog.summaries(g.keep, names))
        for row in rows:
            row.updated_at = row.updated_at if unordered else active_at[row.thread_id]
        filters = {"deep": int(deep), "owner": owner, "status": status}
        return render(
            "threads.html",
            rows=rows,
            paging=paging,
            filters=filters,
            statuses=_STATUSES,
            unordered=unordered,
        )

    try:
        return listing(from_catalog())
    except _catalog.UNREADABLE as error:
        return listing(from_ids(), str(error))


def namespaces() -> str:
    names, paging = page_of(name for name in g.keep.namespaces() if mentions(name, given("q")))
    return render("namespaces.html", names=names, paging=paging)


class KeyRow(NamedTuple):
    key: str
    entry: Entry | None = None
    memory: MemoryItem | None = None
    #: The text around what a search found in its value.
    context: str = ""
    problem: StatekeepError | None = None

    @property
    def is_newer(self) -> bool:
        return isinstance(self.problem, NewerDataError)


def keys() -> str:
    query = given("q").strip()

    def rows() -> Iterator[KeyRow]:
        for key, entry in g.keep.store.entries(raw=True):
            if not isinstance(entry, Entry):
                yield KeyRow(key, problem=entry)  # it may hold the text
                continue
            memory = read_item(key, entry.value)
            context = _context(memory.content if memory else entry.value, query) if query else ""
            if context or mentions([*memory.namespace, memory.key] if memory else key, query):
                yield KeyRow(key, entry, memory, context)

    found, paging = page_of(rows())
    return render("keys.html", rows=found, paging=paging)


def _context(value: Any, query: str) -> str:
    for text in texts_in(value):
        for start, stop in find(text, query):
            return "…" * (start > _CONTEXT) + text[max(0, start - _CONTEXT) : stop + 3 * _CONTEXT]
    return ""


PAGES = {"/": threads, "/namespaces": namespaces, "/keys": keys}
