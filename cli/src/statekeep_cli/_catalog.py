"""Finding threads and keys, and summarizing a thread in one line."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from statekeep import (
    ConfigError,
    CorruptDataError,
    Entry,
    Keep,
    NewerDataError,
    NotFoundError,
    ThreadSummary,
)
from statekeep_cli import _langgraph
from statekeep_cli._states import Track
from statekeep_cli._transcript import Transcript, mentions

T = TypeVar("T")

UNREADABLE = (CorruptDataError, NewerDataError)

_NOTICEABLE_SECONDS = 0.1
_LARGEST_PAGE = 1000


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
    #: "interrupted" or "failed", if a graph stopped before its end.
    status: str | None = None
    damage: str | None = None
    #: Says so if a newer release wrote some of the thread. That is not damage.
    newer: str | None = None


def thread_ids(
    keep: Keep, prefix: str = "", after: str | None = None, search: str = "", *, deep: bool = True
) -> Iterator[str]:
    """Ids in order. `search` looks in ids and info and, if `deep`, in messages and states."""
    ids = _all_ids(keep, prefix, after)
    if not search:
        return ids
    try:
        found = keep.checkpointer.find_threads(search=search, raw=True)
        by_record = {info.thread_id for info in found}
    except UNREADABLE:
        by_record = None
    return matching(keep, ids, search, by_record, deep=deep)


def matching(
    keep: Keep,
    ids: Iterable[str],
    search: str,
    by_record: set[str] | None = None,
    *,
    deep: bool = True,
) -> Iterator[str]:
    """Those of `ids` that hold `search`. Without `by_record`, each one's info is read in turn."""

    def matches(thread_id: str) -> bool:
        if mentions(thread_id, search) or thread_id in (by_record or ()):
            return True
        try:
            info = keep.checkpointer.get_thread(thread_id, raw=True) if by_record is None else None
            if info and mentions([info.name, info.owner, info.metadata], search):
                return True
            return deep and _holds(keep, thread_id, search)
        except UNREADABLE:
            return True  # it may hold the text, and its line will say why it cannot be read

    if not deep:
        return filter(matches, ids)
    return filter(None, _side_by_side(lambda name: name if matches(name) else "", ids))


def has_catalog(keep: Keep) -> bool:
    """False on a store of format 1, and on one whose upgrade has not finished."""
    try:
        with suppress(*UNREADABLE):
            keep.checkpointer.recent_threads(limit=1, raw=True)
    except ConfigError:
        return False
    return True


def require_catalog(keep: Keep, option: str) -> None:
    if not has_catalog(keep):
        raise ConfigError(
            f"{option} needs format 2, and this store has format 1 or has not finished its "
            "upgrade. Run `statekeep upgrade`."
        )


def recent(keep: Keep, owner: str | None, first_page: int | None) -> Iterator[ThreadSummary]:
    """The catalog, latest activity first. A page is only read once it is needed."""
    cursor, size = None, min(first_page or _LARGEST_PAGE, _LARGEST_PAGE)
    while True:
        page = keep.checkpointer.recent_threads(owner, limit=size, cursor=cursor, raw=True)
        yield from page.threads
        if page.cursor is None:
            return
        cursor, size = page.cursor, min(size * 8, _LARGEST_PAGE)


def summaries(keep: Keep, ids: Iterable[str]) -> Iterator[Summary]:
    return _side_by_side(partial(summary, keep), ids)


def summary(keep: Keep, thread_id: str) -> Summary:
    result = Summary(thread_id)
    times = []
    try:
        if info := keep.checkpointer.get_thread(thread_id, raw=True):
            result.name, result.owner, result.metadata = info.name, info.owner, info.metadata
            times.append(info.updated_at)
        track = Track(keep, thread_id)
        if latest := track.latest:
            result.checkpoint, result.state_bytes = latest.id, latest.size
            times.append(latest.created_at)
        transcript = Transcript(keep, thread_id, track)
        result.status = _langgraph.status(transcript.saved) if transcript.saved else None
        result.messages = transcript.count
        for line in transcript.lines(max(0, transcript.count - 1), 1):
            turn = line.turn()
            result.last_role, result.last_message = turn.role, turn.summary
            times.append(line.created_at)
    except CorruptDataError as error:
        result.damage = str(error)
    except NewerDataError as error:
        result.newer = str(error)
    result.updated_at = max(filter(None, times), default=None)
    return result


def exists(keep: Keep, thread_id: str) -> bool:
    keep.conversation(thread_id)  # refuses what cannot be an id
    return keep.checkpointer.list_threads(prefix=thread_id, limit=1) == [thread_id]


def require(keep: Keep, thread_id: str) -> None:
    if not exists(keep, thread_id):
        raise NotFoundError(f"There is no thread {thread_id!r}.")


def entry(keep: Keep, key: str) -> Entry:
    if found := keep.store.entry(key, raw=True):
        return found
    raise NotFoundError(f"There is no key {key!r}.")


def _holds(keep: Keep, thread_id: str, search: str) -> bool:
    if keep.conversation(thread_id).list_messages(search=search, limit=1, raw=True):
        return True
    saved = Track(keep, thread_id).read()
    return saved is not None and mentions(saved.state, search)


def _all_ids(keep: Keep, prefix: str, after: str | None) -> Iterator[str]:
    size = 200
    while True:
        page = keep.checkpointer.list_threads(prefix=prefix, after=after, limit=size)
        yield from page
        if len(page) < size:
            return
        after, size = page[-1], min(size * 8, 50_000)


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
