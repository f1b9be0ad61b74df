"""Threads as wholes: listing and deleting them, and their records."""

import heapq
from collections.abc import Iterator
from itertools import groupby

from statekeep._errors import NewerDataError, WrongTypeError
from statekeep._limits import check_counts
from statekeep._messages.search import matcher, page
from statekeep._records import ThreadInfo
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._runtime.twins import twin
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import NEVER, Row, Rows
from statekeep._storage.spaces import LOGS, THREADS
from statekeep.backend import ANY, Expected


def _queue(_: object, thread: ThreadInfo | str) -> object:
    return THREADS, thread.thread_id if isinstance(thread, ThreadInfo) else thread


class Threads:
    """The half of `Checkpointer` that never opens a checkpoint."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._codec = namespace.codec
        self._infos = Rows(namespace, THREADS)

    def list_threads(
        self, *, prefix: str = "", after: str | None = None, limit: int | None = None
    ) -> list[str]:
        """The ids of threads with state, messages or a record, in code point order."""
        check_counts(limit=limit)
        return page(thread_ids(self._namespace, prefix, after, limit or 1000), 0, limit)

    def delete_thread(self, thread_id: str) -> None:
        """Remove a thread's state, messages and record. If interrupted, call it again."""
        for space in (*LOGS, THREADS):
            self._namespace.remove(space, thread_id)

    def put_thread(self, info: ThreadInfo, *, if_version: Expected = ANY) -> str:
        """Store a thread's record, and return its version."""
        if not isinstance(info, ThreadInfo):
            raise WrongTypeError(f"put_thread takes a ThreadInfo, not {type(info).__name__}.")
        chosen = None if info.updated_at == info._stored_time else info.updated_at
        time = chosen or clock.to_datetime(clock.now())
        record = {"name": info.name, "metadata": info.metadata, "updated_at": time}
        data = self._codec.encode(record, "thread")
        return self._infos.put(info.thread_id, data, NEVER, if_version)

    def get_thread(self, thread_id: str, *, raw: bool = False) -> ThreadInfo | None:
        """A thread's record, or None if `put_thread` has not stored one."""
        row = self._infos.get(thread_id)
        return self._info(thread_id, row, raw) if row else None

    def find_threads(
        self,
        *,
        search: str | None = None,
        offset: int = 0,
        limit: int | None = None,
        raw: bool = False,
    ) -> list[ThreadInfo]:
        """Thread records in id order. `search` looks in ids, names and metadata, ignoring case."""
        check_counts(offset=offset, limit=limit)
        if search:
            matches = matcher(search)
            rows = page(
                (
                    (name, row)
                    for name, row in self._infos.each(self._namespace.names(THREADS))
                    if matches([name, self._infos.decode(name, row, raw=True)])
                ),
                offset,
                limit,
            )
        else:
            names = self._namespace.names(THREADS, page=offset + (limit or 1000))
            rows = list(self._infos.each(page(names, offset, limit)))
        return [self._info(name, row, raw) for name, row in rows]

    alist_threads = twin(list_threads)
    adelete_thread = twin(delete_thread, queue=_queue)
    aput_thread = twin(put_thread, queue=_queue)
    aget_thread = twin(get_thread)
    afind_threads = twin(find_threads)

    def _info(self, thread_id: str, row: Row, raw: bool) -> ThreadInfo:
        record = self._infos.decode(thread_id, row, None, raw)
        check_record(self._namespace, thread_id, record)
        info = ThreadInfo.model_construct(thread_id=thread_id, **record)
        info._version, info._stored_time = row.version, info.updated_at
        return info


def check_record(namespace: Namespace, thread_id: str, record: object) -> None:
    if type(record) is not dict or record.keys() != {"name", "metadata", "updated_at"}:
        with Naming(namespace.subject(THREADS, thread_id)):
            raise NewerDataError("it has fields that this release does not know")


def thread_ids(
    namespace: Namespace, prefix: str, after: str | None, page_size: int
) -> Iterator[str]:
    # One more than a page, so that merging a full page does not ask for the next.
    listings = (namespace.names(space, prefix, after, page_size + 1) for space in (*LOGS, THREADS))
    return (name for name, _ in groupby(heapq.merge(*listings)))
