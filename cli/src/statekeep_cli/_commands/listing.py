"""threads."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Annotated, NamedTuple

import typer

from statekeep import Keep
from statekeep_cli import _catalog
from statekeep_cli._arguments import Json, Limit, Namespace, Uri
from statekeep_cli._catalog import Status, Summary
from statekeep_cli._opening import note_if_missing, opened, point_below
from statekeep_cli._terminal import note, progress_bar, safe, say_json, say_table
from statekeep_cli._wording import clipped, relative, size, within

_HEADINGS = "THREAD", "NAME", "OWNER", "MESSAGES", "STATE", "UPDATED", "STATUS"


class _Query(NamedTuple):
    search: str
    prefix: str
    after: str | None
    owner: str | None
    status: str | None
    recent: bool
    limit: int | None


def threads(
    search: Annotated[
        str, typer.Option("--search", "-s", help="Look in ids, info, messages and states.")
    ] = "",
    prefix: Annotated[str, typer.Option(help="Only ids that start with this.")] = "",
    after: Annotated[str | None, typer.Option(help="Start after this id.")] = None,
    owner: Annotated[str | None, typer.Option(help="Only this owner's threads.")] = None,
    status: Annotated[Status | None, typer.Option(help="Only threads whose run is so.")] = None,
    recent: Annotated[bool, typer.Option("--recent", help="Latest activity first.")] = False,
    limit: Limit = None,
    uri: Uri = None,
    namespace: Namespace = None,
    as_json: Json = False,
) -> None:
    """List and search threads."""
    with opened(uri, namespace) as keep:
        rows = _find(keep, _Query(search, prefix, after, owner, status, recent, limit))
        if as_json:
            return say_json(list(map(_as_json, rows)))
        say_table(
            (*_HEADINGS, "MATCH" if search.strip() else "LAST MESSAGE"),
            map(_cells, rows),
            right="345",
        )
        if not rows and limit != 0:
            is_narrowed = search or prefix or after or owner or status
            nothing = "No threads match" if is_narrowed else "There are no threads"
            note(f"{nothing}{within(namespace)}.")
            note_if_missing(uri, namespace)
        if any(row.newer for row in rows):
            note("NEWER: a newer release wrote to the thread. Install that release to read it.")
        point_below(keep, "threads")
    return None


def _find(keep: Keep, query: _Query) -> list[Summary]:
    if query.owner is not None or query.recent:
        try:
            return _from_catalog(keep, query)
        except _catalog.UNREADABLE as error:
            note(safe(f"{error} Reading every thread instead of the catalog."))
    return _from_threads(keep, query)


def _from_catalog(keep: Keep, query: _Query) -> list[Summary]:
    active_at: dict[str, datetime] = {}

    def listed() -> Iterator[str]:
        for thread in _catalog.recent(keep, query.owner, query.limit if query.recent else None):
            name = thread.thread_id
            if name.startswith(query.prefix) and name > (query.after or ""):
                active_at[name] = thread.active_at
                yield name

    rows = _read(keep, listed() if query.recent else iter(sorted(listed())), query, query.limit)
    if query.recent:
        # Show the time that they are sorted by. A change to a thread's info is not activity.
        for row in rows:
            row.updated_at = active_at[row.thread_id]
    return rows


def _from_threads(keep: Keep, query: _Query) -> list[Summary]:
    ids = _catalog.thread_ids(keep, query.prefix, query.after)
    rows = _read(keep, ids, query, None if query.recent or query.owner is not None else query.limit)
    if query.recent:
        rows.sort(key=lambda row: -row.updated_at.timestamp() if row.updated_at else 0)
    return [row for row in rows if query.owner in (None, row.owner)][: query.limit]


def _read(keep: Keep, found: Iterator[str], query: _Query, limit: int | None) -> list[Summary]:
    with progress_bar("Reading") as progress:
        is_filtered = query.search or query.status
        ids = found if is_filtered and limit is not None else list(islice(found, limit))

        def counted() -> Iterator[str]:
            for done, thread_id in enumerate(ids, 1):
                yield thread_id
                if progress and isinstance(ids, list):
                    progress(done, len(ids))

        return list(islice(_catalog.summaries(keep, counted(), query.search, query.status), limit))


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
    return [
        row.thread_id,
        clipped(row.name or "", 32),
        row.owner or "",
        f"{row.messages:,}" if row.messages else "",
        "" if row.state_bytes is None else size(row.state_bytes),
        relative(row.updated_at),
        "DAMAGED" if row.damage else "NEWER" if row.newer else row.run.state if row.run else "",
        last,
    ]
