"""The lists of namespaces, keys and memories."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from flask import g, request

from statekeep import Entry, NewerDataError, NotFoundError, PluginError, StatekeepError
from statekeep.reading import MemoryItem, read_item
from statekeep_cli._catalog import first_match, mentions
from statekeep_cli._inspector.links import given, name
from statekeep_cli._inspector.paging import cursor, page_of, render
from statekeep_cli._wording import around


def namespaces() -> str:
    after, query = cursor(), given("q")
    found = (each for each in g.keep.namespaces() if each > after and mentions([each], query))
    names, paging = page_of(found, str)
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
    query, levels = given("q").strip(), tuple(map(name, request.args.getlist("level")))

    def rows() -> Iterator[KeyRow]:
        for key, entry in g.keep.store.entries(after=cursor() or None, raw=True):
            if not isinstance(entry, Entry):
                yield KeyRow(key, problem=entry)  # it may hold the text
                continue
            memory = read_item(key, entry.value)
            if levels and not (memory and memory.namespace[: len(levels)] == levels):
                continue
            context = _context([memory.content if memory else entry.value], query)
            names = [" / ".join([*memory.namespace, memory.key])] if memory else [key]
            if context or mentions(names, query):
                yield KeyRow(key, entry, memory, context)

    found, paging = page_of(rows(), lambda row: row.key)
    return render("keys.html", rows=found, paging=paging, levels=levels)


def memories() -> str:
    """A search reads them one by one, since a ranked search would store its index."""
    query, wanted = given("q").strip(), given("collection")
    try:
        collections = g.keep.memories().collections()
    except PluginError as error:
        return render("memories.html", problem=str(error))
    if wanted and wanted not in collections:
        raise NotFoundError(f"There is no collection {wanted!r}.")
    if not collections:
        return render("memories.html")
    collection = wanted or collections[0]
    entries = g.keep.memories(collection=collection).entries(after=cursor() or None, raw=True)
    rows, paging = page_of(
        (
            (memory, context)
            for memory in entries
            if (context := _context([memory.text, memory.value], query))
            or mentions([memory.key, memory.thread_id], query)
        ),
        lambda row: row[0].key,
    )
    return render(
        "memories.html", rows=rows, paging=paging, collections=collections, collection=collection
    )


def _context(values: list[Any], query: str) -> str:
    found = first_match(values, query) if query else None
    return "".join(around(*found)) if found else ""


PAGES = {"/namespaces": namespaces, "/keys": keys, "/memories": memories}
