"""threads."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Annotated, NamedTuple

import typer

from statekeep import Keep
from statekeep_cli import _catalog
from statekeep_cli._arguments import Json, Limit, Namespace, Uri, opened, point_below
from statekeep_cli._catalog import Summary
from statekeep_cli._terminal import note, progress_bar, safe, say_json, say_table
from statekeep_cli._wording import clipped, relative, size, within

_HEADINGS = "THREAD", "NAME", "OWNER", "MESSAGES", "STATE", "UPDATED", "STATUS", "LAST MESSAGE"


class _Query(NamedTuple):
    search: str
    prefix: str
    after: str | None
    owner: str | None
    recent: bool
    limit: int | None


def threads(
    search: Annotated[
        str, typer.Option("--search", "-s", help="Look in ids, info, messages and states.")
    ] = "",
    prefix: Annotated[str, typer.Option(help="Only ids that start with this.")] = "",
    after: Annotated[str | None, typer.Option(help="Start after this id.")] = None,
    owner: Annotated[str | None, typer.Option(help="Only this owner's threads.")] = None,
    recent: Annotated[bool, typer.Option("--recent", help="Latest activity first.")] = False,
    limit: Limit = None,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """List and search threads."""
    with opened(uri, namespace) as keep:
        rows = _find(keep, _Query(search, prefix, after, owner, recent, limit))
        if as_json:
            return say_json([vars(row) for row in rows])
        say_table(_HEADINGS, map(_cells, rows), right="345")
        if not rows and limit != 0:
            is_narrowed = search or prefix or after or owner
            nothing = "No threads match" if is_narrowed else "There are no threads"
            note(f"{nothing}{within(namespace)}.")
        if any(row.newer for row in rows):
            note("NEWER: a newer release wrote to the thread. Install that release to read it.")
        point_below(keep, "threads")
    return None


def _find(keep: Keep, query: _Query) -> list[Summary]:
    if query.owner is not None:
        _catalog.require_catalog(keep, "--owner")
    if query.owner is not None or (query.recent and _catalog.has_catalog(keep)):
        try:
            return _from_catalog(keep, query)
        except _catalog.UNREADABLE as error:
            note(safe(f"{error} Reading every thread instead of the catalog."))
    elif query.recent:
        note(("--recent reads every thread until you run `statekeep upgrade`.", "dim"))
    return _from_threads(keep, query)


def _from_catalog(keep: Keep, query: _Query) -> list[Summary]:
    active_at: dict[str, datetime] = {}

    def listed() -> Iterator[str]:
        for thread in _catalog.recent(keep, query.owner, query.limit if query.recent else None):
            name = thread.thread_id
            if name.startswith(query.prefix) and name > (query.after or ""):
                active_at[name] = thread.active_at
                yield name

    ids = listed() if query.recent else iter(sorted(listed()))
    if query.search:
        ids = _catalog.matching(keep, ids, query.search)
    rows = _read(keep, islice(ids, query.limit))
    if query.recent:
        # Show the time that they are sorted by. A change to a thread's info is not activity.
        for row in rows:
            row.updated_at = active_at[row.thread_id]
    return rows


def _from_threads(keep: Keep, query: _Query) -> list[Summary]:
    ids = _catalog.thread_ids(keep, query.prefix, query.after, query.search)
    needs_all = query.recent or query.owner is not None
    rows = _read(keep, islice(ids, None if needs_all else query.limit))
    if query.recent:
        rows.sort(key=lambda row: -row.updated_at.timestamp() if row.updated_at else 0)
    return [row for row in rows if query.owner in (None, row.owner)][: query.limit]


def _read(keep: Keep, found: Iterator[str]) -> list[Summary]:
    rows = []
    with progress_bar("Reading") as progress:
        ids = list(found)
        for row in _catalog.summaries(keep, ids):
            rows.append(row)
            if progress:
                progress(len(rows), len(ids))
    return rows


def _cells(row: Summary) -> list[str]:
    last = clipped(f"{row.last_role}: {row.last_message}", 60) if row.messages else ""
    return [
        row.thread_id,
        clipped(row.name or "", 32),
        row.owner or "",
        f"{row.messages:,}" if row.messages else "",
        "" if row.state_bytes is None else size(row.state_bytes),
        relative(row.updated_at),
        "DAMAGED" if row.damage else "NEWER" if row.newer else row.status or "",
        last,
    ]
