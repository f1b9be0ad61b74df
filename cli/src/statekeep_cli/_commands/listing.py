"""threads."""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Annotated, NamedTuple

import typer

from statekeep import Keep
from statekeep_cli import _catalog
from statekeep_cli._arguments import Json, Limit, Namespace, Uri
from statekeep_cli._catalog import Listed, Selection, Status, Summary
from statekeep_cli._opening import note_if_missing, opened, point_below
from statekeep_cli._terminal import note, progress_bar, safe, say_json_list, say_table
from statekeep_cli._wording import clipped, relative, size, within

_HEADINGS = "NAMESPACE", "THREAD", "NAME", "OWNER", "MESSAGES", "STATE", "UPDATED", "STATUS"
_PAGE = 50
_MOST_NOTES = 5
_NEWER = "NEWER: a newer release wrote to the thread. Install that release to read it."


class _Query(NamedTuple):
    search: str
    prefix: str
    after: str | None
    selection: Selection
    recent: bool
    limit: int | None


def threads(
    search: Annotated[
        str, typer.Option("--search", "-s", help="Look in ids, info, messages and states.")
    ] = "",
    prefix: Annotated[str, typer.Option(help="Only ids that start with this.")] = "",
    after: Annotated[
        str | None, typer.Option(help="Start after this id, and stay in one namespace.")
    ] = None,
    owner: Annotated[str | None, typer.Option(help="Only this owner's threads.")] = None,
    status: Annotated[Status | None, typer.Option(help="Only threads whose run is so.")] = None,
    recent: Annotated[bool, typer.Option("--recent", help="Latest activity first.")] = False,
    recorded: Annotated[
        bool, typer.Option("--recorded", help="With --status, use only the catalog's index.")
    ] = False,
    recursive: Annotated[bool, typer.Option(help="Include the namespaces below.")] = True,
    limit: Limit = None,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """List and search threads, here and in the namespaces below."""
    # An id says where to go on only within one namespace.
    selection = Selection(owner, status, recursive and after is None, not recorded)
    with opened(uri, namespace) as keep:
        query = _Query(search, prefix, after, selection, recent, limit)
        found = islice(_find(keep, query), limit)
        with progress_bar("Reading"):
            first = list(islice(found, _PAGE + 1))
        # A person gets one page. A program gets every thread, each as soon as it is read.
        is_cut = len(first) > _PAGE and limit is None and not as_json and sys.stdout.isatty()
        rows = first[:_PAGE] if is_cut else chain(first, found)
        if as_json:
            return say_json_list(map(_as_json, rows))
        legend: dict[str, None] = {}

        def cells(row: Summary) -> list[str]:
            if row.newer or row.missing_key:
                legend[_NEWER if row.newer else f"NO KEY: {row.missing_key}"] = None
            return _cells(row)

        headings = *_HEADINGS, "MATCH" if search.strip() else "LAST MESSAGE"
        say_table(headings, map(cells, rows), right="456", page=_PAGE)
        if is_cut:
            note(f"These are the first {_PAGE} threads. For more, add --limit, or pipe to a pager.")
        if not first and limit != 0:
            is_narrowed = search or prefix or after or owner or status
            nothing = "No threads match" if is_narrowed else "There are no threads"
            note(f"{nothing}{within(namespace)}.")
            note_if_missing(uri, namespace)
        for line in islice(legend, _MOST_NOTES):
            note(safe(line))
        if not selection.recursive:
            point_below(keep, "threads")
    return None


def _find(keep: Keep, query: _Query) -> Iterator[Summary]:
    shown = set()
    if query.selection.owner is not None or query.selection.status or query.recent:
        try:
            for row in _from_catalog(keep, query):
                shown.add((row.namespace, row.thread_id))
                yield row
            return
        except _catalog.UNREADABLE as error:
            note(safe(f"{error} Reading every thread instead of the catalog."))
    rows = _from_threads(keep, query)
    yield from (row for row in rows if (row.namespace, row.thread_id) not in shown)


def _from_catalog(keep: Keep, query: _Query) -> Iterator[Summary]:
    first_page = (query.limit or _PAGE + 1) if query.recent else None
    listed = (
        Listed(thread.namespace, thread.thread_id, thread.active_at if query.recent else None)
        for thread in query.selection.all(keep, first_page)
        if thread.thread_id.startswith(query.prefix) and thread.thread_id > (query.after or "")
    )
    return _read(keep, listed if query.recent else sorted(listed), query)


def _from_threads(keep: Keep, query: _Query) -> Iterable[Summary]:
    after = Listed((), query.after) if query.after else None
    listed = _catalog.by_id(keep, query.prefix, after, recursive=query.selection.recursive)
    rows = (row for row in _read(keep, listed, query) if query.selection.owner in (None, row.owner))
    if query.recent:
        return sorted(rows, key=lambda row: -row.updated_at.timestamp() if row.updated_at else 0)
    return rows


def _read(keep: Keep, threads: Iterable[Listed], query: _Query) -> Iterator[Summary]:
    return _catalog.summaries(keep, threads, query.search, query.selection.status)


def _as_json(row: Summary) -> dict[str, object]:
    match = row.match and {
        **{name: getattr(row.match, name) for name in ("where", "before", "text", "after")},
        "message": row.match.place and row.match.place.message.id,
    }
    return vars(row) | {"match": match}


def _cells(row: Summary) -> list[str]:
    last = clipped(f"{row.last_role}: {row.last_message}", 60) if row.messages else ""
    if match := row.match:
        last = " ".join(
            f"{match.where}: {match.before[-24:]}{match.text}{match.after[:24]}".split()
        )
    problem = "DAMAGED" if row.damage else "NEWER" if row.newer else "NO KEY"
    return [
        "/".join(row.namespace),
        row.thread_id,
        row.name or "",
        row.owner or "",
        f"{row.messages:,}" if row.messages else "",
        "" if row.state_bytes is None else size(row.state_bytes),
        relative(row.updated_at),
        problem if row.problem else row.run.state if row.run else "",
        last,
    ]
