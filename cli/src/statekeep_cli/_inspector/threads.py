"""The list of threads, in a namespace and all below it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from flask import abort, g

from statekeep import ThreadSummary
from statekeep.reading import count_by_status
from statekeep_cli import _catalog
from statekeep_cli._catalog import Listed, Selection, Summary, mentions
from statekeep_cli._inspector.links import given
from statekeep_cli._inspector.paging import ROWS, Paging, continued, cursor, page_of, render

_STATUSES = get_args(_catalog.Status)
_MOST_COUNTED = 1000


def threads() -> str:
    query, owner, status = given("q").strip(), given("owner").strip(), given("status")
    if status and status not in _STATUSES:
        abort(400, f"A status is one of: {', '.join(_STATUSES)}.")
    deep, unrecorded = bool(given("deep")), bool(given("unrecorded"))
    selection = Selection(owner or None, status or None, with_unrecorded=unrecorded)
    counts, unordered = {}, ""
    try:
        rows, paging = _latest_first(selection, query, deep)
    except _catalog.UNREADABLE as error:
        (rows, paging), unordered = _by_id(selection, query, deep), str(error)
    with suppress(*_catalog.UNREADABLE):  # the list has said why
        counts = count_by_status(g.keep, _MOST_COUNTED)
    return render(
        "threads.html",
        rows=rows,
        paging=paging,
        filters={
            "deep": int(deep),
            "owner": owner,
            "status": status,
            "unrecorded": int(unrecorded),
        },
        statuses=_STATUSES,
        counts=counts,
        most_counted=_MOST_COUNTED,
        unordered=unordered,
    )


def _latest_first(selection: Selection, query: str, deep: bool) -> tuple[list[Summary], Paging]:
    """Only whole pages of the catalog have a cursor, so a search may give more than `ROWS`."""
    rows: list[Summary] = []
    after = cursor()
    while True:
        found, after = selection.page(g.keep, ROWS, after)
        listed = [
            Listed(each.namespace, each.thread_id, each.active_at)
            for each in found
            if deep or _is_named(each, query)
        ]
        rows += _catalog.summaries(g.keep, listed, query * deep, selection.status)
        if len(rows) >= ROWS or not after:
            return rows, continued(after)


def _by_id(selection: Selection, query: str, deep: bool) -> tuple[list[Summary], Paging]:
    """For when the catalog cannot be read."""

    def rows() -> Iterator[Summary]:
        listed = _catalog.by_id(g.keep, after=_as_listed(cursor()))
        for row in _catalog.summaries(g.keep, listed, query * deep, selection.status):
            is_wanted = (deep or _is_named(row, query)) and selection.owner in (None, row.owner)
            if is_wanted or row.problem:
                yield row

    return page_of(rows(), lambda row: json.dumps([*row.namespace, row.thread_id]))


def _as_listed(text: str) -> Listed | None:
    with suppress(ValueError, TypeError, RecursionError):
        *path, thread_id = map(str, json.loads(text))
        return Listed(tuple(path), thread_id)
    return None


def _is_named(thread: ThreadSummary | Summary, query: str) -> bool:
    about = thread.thread_id, thread.name, thread.owner, thread.metadata
    return mentions([*about, " / ".join(thread.namespace)], query)


PAGES = {"/": threads}
