"""Finding threads and keys, and summarizing a thread in one line."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial, reduce
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar

from statekeep import (
    ANY,
    ConfigError,
    CorruptDataError,
    Entry,
    Keep,
    NewerDataError,
    NotFoundError,
    ThreadSummary,
)
from statekeep.adapter import get_status
from statekeep.reading import Match, RunStatus, ThreadView, find, texts_in
from statekeep_cli import _runs
from statekeep_cli._turns import gist
from statekeep_cli._wording import around

T = TypeVar("T")
U = TypeVar("U")

Status = Literal["running", "waiting", "failed", "crashed", "cancelled", "finished", "stopped"]
#: A read raises `ConfigError` if it lacks an encryption key.
UNREADABLE = (CorruptDataError, NewerDataError, ConfigError)

_NOTICEABLE_SECONDS = 0.1
_LARGEST_PAGE = 1000
_STATUSES = {"running": "running", "waiting": "interrupted", "failed": "failed"}
# A thread's state can show these, whether or not the catalog does.
_IN_STATES = "waiting", "failed", "finished", "stopped"
# How many of the last messages may be a framework's bookkeeping.
_LAST_MESSAGES = 5


class Listed(NamedTuple):
    """A thread that a listing has named, and has yet to read."""

    #: Below the one that is listed.
    namespace: tuple[str, ...]
    thread_id: str
    #: Its latest activity, if the listing is in that order.
    active_at: datetime | None = None


@dataclass
class Summary:
    thread_id: str
    #: Below the one that is listed.
    namespace: tuple[str, ...] = ()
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
    #: Names the encryption key that it needs, if that was not given.
    missing_key: str | None = None
    #: The first thing that a search found in it.
    match: Match | None = None

    @property
    def problem(self) -> str | None:
        return self.damage or self.newer or self.missing_key


@dataclass
class Selection:
    """Which threads to take from the catalog."""

    owner: str | None = None
    status: str | None = None
    recursive: bool = True
    #: Also take those that may have the status, though the catalog does not say so.
    with_unrecorded: bool = False

    def page(self, keep: Keep, size: int, cursor: str | None) -> tuple[list[ThreadSummary], str]:
        """Some threads, latest activity first, and the cursor of the rest or else ""."""
        # The catalog is not told of a run that stops without a word.
        is_stopped = self.status == "stopped"
        must_read = is_stopped or (self.with_unrecorded and self.status in _IN_STATES)
        page = keep.checkpointer.recent_threads(
            ANY if self.owner is None else self.owner,
            limit=size,
            cursor=cursor or None,
            status=None if must_read else self.status,
            recursive=self.recursive,
            raw=True,
        )
        allowed = None, "finished" if is_stopped else self.status
        threads = [each for each in page.threads if not must_read or each.status in allowed]
        return threads, page.cursor or ""

    def all(self, keep: Keep, first_page: int | None) -> Iterator[ThreadSummary]:
        """A page is only read once it is needed."""
        cursor, size = None, min(first_page or _LARGEST_PAGE, _LARGEST_PAGE)
        while cursor != "":
            threads, cursor = self.page(keep, size, cursor)
            yield from threads
            size = min(size * 8, _LARGEST_PAGE)


def below(keep: Keep, path: Iterable[str]) -> Keep:
    return reduce(Keep.namespace, path, keep)


def by_id(
    keep: Keep, prefix: str = "", after: Listed | None = None, *, recursive: bool = True
) -> Iterator[Listed]:
    """The namespace's own threads, and then those of each below. It needs no catalog."""
    start, waiting = after.namespace if after else (), [tuple[str, ...]()]
    while waiting:
        here = below(keep, path := waiting.pop())
        if path >= start:
            ids = _thread_ids(here, prefix, after.thread_id if after and path == start else None)
            yield from (Listed(path, name) for name in ids)
        children = [(*path, name) for name in here.namespaces()] if recursive else []
        waiting += (child for child in reversed(children) if child >= start[: len(child)])


def _thread_ids(keep: Keep, prefix: str, after: str | None) -> Iterator[str]:
    size = 200
    while True:
        page = keep.checkpointer.list_threads(prefix=prefix, after=after, limit=size)
        yield from page
        if len(page) < size:
            return
        after, size = page[-1], min(size * 8, 50_000)


def first_match(values: Iterable[Any], query: str) -> tuple[str, int, int] | None:
    """The first text of these values that holds `query`, and where."""
    texts = (text for value in values for text in texts_in(value, as_data=True))
    return next(((text, *span) for text in texts for span in find(text, query)), None)


def mentions(values: Iterable[Any], query: str) -> bool:
    return not query.strip() or first_match(values, query) is not None


def summaries(
    keep: Keep, threads: Iterable[Listed], search: str = "", status: str | None = None
) -> Iterator[Summary]:
    """Lazily, those that hold `search` anywhere and have this status.

    One that cannot be read is among them, since it might, and its line says why it cannot.
    """
    return filter(None, _side_by_side(partial(_if_wanted, keep, search, status), threads))


def _if_wanted(top: Keep, search: str, status: str | None, listed: Listed) -> Summary | None:
    keep = below(top, listed.namespace)
    view, match = keep.view(listed.thread_id), None
    with suppress(*UNREADABLE):
        if search.strip() and not (match := _search(view, listed, search)):
            return None
    row = summary(keep, listed.thread_id, view)
    # Show the time that they are sorted by. A change to a thread's info is not activity.
    row.updated_at = listed.active_at or row.updated_at
    row.namespace, row.match = listed.namespace, match
    return row if status in (None, row.run and row.run.state) or row.problem else None


def _search(view: ThreadView, listed: Listed, query: str) -> Match | None:
    """Also in what a list shows beside the thread: its namespace, and its run's error."""
    name = listed.thread_id
    if match := next(view.search(query, everywhere=True), None):
        return match
    where: Literal["info", "status"] = "info"
    found = first_match([" / ".join(listed.namespace), "/".join(listed.namespace)], query)
    if not found and get_status(view.keep, name) in _runs.WITH_A_REASON:
        status = _runs.explained(view.keep, name, view.status())
        where, found = (
            "status",
            first_match([status.reason, status.detail] if status else [], query),
        )
    return Match(name, where, *around(*found)) if found else None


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
        result.run = _runs.explained(keep, thread_id, view.status())
        result.status = _STATUSES.get(result.run.state) if result.run else None
        result.messages = view.count()
        offsets = reversed(range(result.messages)[-_LAST_MESSAGES:])
        for message in next(filter(None, (view.messages(at, 1) for at in offsets)), [])[-1:]:
            result.last_role, result.last_message = message.role, gist(message)
            times.append(message.created_at)
    except CorruptDataError as error:
        result.damage = str(error)
    except NewerDataError as error:
        result.newer = str(error)
    except ConfigError as error:
        result.missing_key = str(error)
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


def _side_by_side(work: Callable[[U], T], items: Iterable[U]) -> Iterator[T]:
    """A lazy `map` that runs calls in parallel if they spend most of their time waiting."""
    pending = iter(items)
    # On a local store, OS threads would only compete for the GIL.
    working = waiting = 0.0
    for item in pending:
        wall, cpu = time.perf_counter(), time.thread_time()
        result = work(item)
        busy = time.thread_time() - cpu
        working, waiting = working + busy, waiting + time.perf_counter() - wall - busy
        yield result
        if waiting > working + _NOTICEABLE_SECONDS:
            break
    with ThreadPoolExecutor(8) as pool:
        while batch := list(islice(pending, 64)):
            yield from pool.map(work, batch)
