"""Finding threads and keys, and summarizing a thread in one line."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, Literal, TypeVar

from statekeep import (
    ANY,
    CorruptDataError,
    Entry,
    Keep,
    NewerDataError,
    NotFoundError,
    ThreadSummary,
)
from statekeep.reading import Match, RunStatus, ThreadView, find, texts_in
from statekeep_cli._turns import gist

T = TypeVar("T")

Status = Literal["running", "waiting", "failed", "finished"]
UNREADABLE = (CorruptDataError, NewerDataError)

_NOTICEABLE_SECONDS = 0.1
_LARGEST_PAGE = 1000
_STATUSES = {"running": "running", "waiting": "interrupted", "failed": "failed"}


@dataclass
class Summary:
    thread_id: str
    name: str | None = None
    owner: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    messages: int = 0
    last_role: str = ""
    last_message: str = ""
    #: The latest checkpoint's id, and the encoded size of its state.
    checkpoint: str | None = None
    state_bytes: int | None = None
    updated_at: datetime | None = None
    #: "running", "interrupted" or "failed". `run` says more.
    status: str | None = None
    run: RunStatus | None = None
    damage: str | None = None
    #: Says so if a newer release wrote some of the thread. That is not damage.
    newer: str | None = None
    #: The first thing that a search found in it.
    match: Match | None = None


def thread_ids(keep: Keep, prefix: str = "", after: str | None = None) -> Iterator[str]:
    size = 200
    while True:
        page = keep.checkpointer.list_threads(prefix=prefix, after=after, limit=size)
        yield from page
        if len(page) < size:
            return
        after, size = page[-1], min(size * 8, 50_000)


def mentions(value: Any, query: str) -> bool:
    return not query.strip() or any(find(text, query) for text in texts_in(value))


def summaries(
    keep: Keep, ids: Iterable[str], search: str = "", status: str | None = None
) -> Iterator[Summary]:
    """Lazily, those that hold `search` anywhere and have this status.

    One that cannot be read is among them, since it might, and its line says why it cannot.
    """
    return filter(None, _side_by_side(partial(_if_wanted, keep, search, status), ids))


def _if_wanted(keep: Keep, search: str, status: str | None, thread_id: str) -> Summary | None:
    view, match = keep.view(thread_id), None
    with suppress(*UNREADABLE):
        if search.strip() and not (match := next(view.search(search, everywhere=True), None)):
            return None
    row = summary(keep, thread_id, view)
    row.match = match
    return row if status in (None, row.run and row.run.state) or row.damage or row.newer else None


def recent(keep: Keep, owner: str | None, first_page: int | None) -> Iterator[ThreadSummary]:
    """The catalog, latest activity first. A page is only read once it is needed."""
    cursor, size = None, min(first_page or _LARGEST_PAGE, _LARGEST_PAGE)
    whose = ANY if owner is None else owner
    while True:
        page = keep.checkpointer.recent_threads(whose, limit=size, cursor=cursor, raw=True)
        yield from page.threads
        if page.cursor is None:
            return
        cursor, size = page.cursor, min(size * 8, _LARGEST_PAGE)


def summary(keep: Keep, thread_id: str, view: ThreadView) -> Summary:
    result = Summary(thread_id)
    times = []
    try:
        if info := keep.checkpointer.get_thread(thread_id, raw=True):
            result.name, result.owner, result.metadata = info.name, info.owner, info.metadata
            times.append(info.updated_at)
        if latest := view.latest():
            result.checkpoint, result.state_bytes = latest.id, latest.size
            times.append(latest.created_at)
        result.run = view.status()
        result.status = _STATUSES.get(result.run.state) if result.run else None
        result.messages = view.count()
        for message in view.messages(max(0, result.messages - 1), 1)[-1:]:
            result.last_role, result.last_message = message.role, gist(message)
            times.append(message.created_at)
    except CorruptDataError as error:
        result.damage = str(error)
    except NewerDataError as error:
        result.newer = str(error)
    result.updated_at = max(filter(None, times), default=None)
    return result


def exists(keep: Keep, thread_id: str) -> bool:
    keep.conversation(thread_id)  # refuses what cannot be an id
    return keep.checkpointer.list_threads(prefix=thread_id, limit=1) == [thread_id]


def require(keep: Keep, thread_id: str, track: str | None = None) -> ThreadView:
    """The view of a thread that must exist."""
    if not exists(keep, thread_id):
        raise NotFoundError(f"There is no thread {thread_id!r}.")
    return keep.view(thread_id, track)


def entry(keep: Keep, key: str) -> Entry:
    if found := keep.store.entry(key, raw=True):
        return found
    raise NotFoundError(f"There is no key {key!r}.")


def _side_by_side(work: Callable[[str], T], ids: Iterable[str]) -> Iterator[T]:
    """A lazy `map` that runs calls in parallel if they spend most of their time waiting."""
    pending = iter(ids)
    # On a local store, OS threads would only compete for the GIL.
    working = waiting = 0.0
    for name in pending:
        wall, cpu = time.perf_counter(), time.thread_time()
        result = work(name)
        busy = time.thread_time() - cpu
        working, waiting = working + busy, waiting + time.perf_counter() - wall - busy
        yield result
        if waiting > working + _NOTICEABLE_SECONDS:
            break
    with ThreadPoolExecutor(8) as pool:
        while batch := list(islice(pending, 64)):
            yield from pool.map(work, batch)
