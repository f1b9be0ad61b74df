"""Threads as wholes: listing and deleting them, and their info."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, TypeVar

from statekeep._api.thread_owner import owner_changed
from statekeep._errors import CorruptDataError, WrongTypeError
from statekeep._limits import check_counts, check_id, check_mapping
from statekeep._messages.readers import readers
from statekeep._records import ThreadInfo, ThreadPage
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._runtime.twins import twin
from statekeep._runtime.watching import watch
from statekeep._storage.catalog import NO_TIMES, RecordUpdater, info_times
from statekeep._storage.guards import guards_of
from statekeep._storage.namespace import Namespace
from statekeep._storage.removal import remove_parts, remove_thread
from statekeep._storage.rows import Row, Rows, check_condition
from statekeep._storage.spaces import THREADS
from statekeep._storage.thread_info import check_info, owners_in
from statekeep_core import ANY, Anything, Expected

T = TypeVar("T")


def _queue(_: object, thread: ThreadInfo | str) -> object:
    return THREADS, thread.thread_id if isinstance(thread, ThreadInfo) else thread


class Threads:
    """The half of `Checkpointer` that never opens a checkpoint."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._codec = namespace.codec
        self._infos = Rows(namespace, THREADS)
        watch(self, "checkpointer")

    def list_threads(
        self, *, prefix: str = "", after: str | None = None, limit: int | None = None
    ) -> list[str]:
        """The ids of threads with state, messages or info, in code point order."""
        check_counts(limit=limit)
        return _page(self._namespace.thread_ids(prefix, after, limit or 1000), 0, limit)

    def delete_thread(self, thread_id: str) -> None:
        """Remove a thread's state, messages and info. If interrupted, call it again.

        A run that holds the thread's lock loses it, unless this call is within its own block.
        """
        remove_thread(self._namespace, thread_id)

    def recent_threads(
        self,
        owner: str | Anything = ANY,
        where: Mapping[str, Any] | None = None,
        limit: int = 50,
        cursor: str | None = None,
        *,
        status: str | None = None,
        recursive: bool = False,
        raw: bool = False,
    ) -> ThreadPage:
        """A page of threads, the one with the latest activity first.

        Any write to a thread's messages or state is activity, and the order is right to within
        a second. `owner` lists only that owner's, and `where` filters on their metadata.
        Leave `owner` out to list everyone's: None is refused, since a missing user id gives it.
        A thread that is written to while you page moves to the first page, and is never repeated.

        `status` is "running", "waiting", "failed", "crashed", "cancelled" or "finished".
        `recursive` includes the namespaces below. The first call that needs the store-wide index
        builds it, which reads every thread's record.

        Raises:
            ConfigError: The owner, the status, the cursor or filter is not valid.
        """
        from statekeep._api.recent import recent_page  # noqa: PLC0415 (many never list)

        if owner is None:
            raise WrongTypeError(
                "recent_threads was given owner=None. To list everyone's threads, leave owner out."
            )
        wanted = None if owner is ANY else owner
        return recent_page(self._namespace, wanted, where, limit, cursor, status, recursive, raw)

    def update_thread(
        self,
        thread_id: str,
        *,
        name: str | Anything | None = ANY,
        owner: str | Anything | None = ANY,
        metadata: Mapping[str, Any] | None = None,
    ) -> ThreadInfo:
        """Change a thread's name, owner or metadata atomically, and return its info.

        What you leave out stays as it is, None removes a name or an owner, and `metadata` is
        merged key by key. It is not activity. A thread that does not exist yet is made.
        """
        changes: dict[str, Any] = {}
        if name is not ANY:
            changes["name"] = None if name is None else check_id(name, "thread name", empty=True)
        if owner is not ANY:
            changes["owner"] = self._checked_owner(owner)
        more = {} if metadata is None else check_mapping(metadata, "metadata")

        def attempt() -> ThreadInfo:
            row = self._infos.stored(thread_id)
            old = self._info(thread_id, row, False) if row else ThreadInfo(thread_id=thread_id)
            new = old.model_copy(update={**changes, "metadata": {**old.metadata, **more}})
            if row and self._encode(new) == row.data:
                return old
            new.updated_at = new._stored_time = clock.to_datetime(clock.now())
            new._version = self._store(new, row)
            return new

        return self._infos.contend(thread_id, attempt)

    def put_thread(self, info: ThreadInfo, *, if_version: Expected = ANY) -> str:
        """Store a thread's info whole, and return its version. `update_thread` changes a part.

        Raises:
            ConflictError: `if_version` is not the stored version.
        """
        if not isinstance(info, ThreadInfo):
            raise WrongTypeError(f"put_thread takes a ThreadInfo, not {type(info).__name__}.")
        name, owner = info.thread_id, self._checked_owner(info.owner)
        chosen = None if info.updated_at == info._stored_time else info.updated_at
        new = info.model_copy(update={"updated_at": chosen or clock.to_datetime(clock.now())})

        def attempt() -> str:
            try:
                row = self._infos.stored(name)
            except CorruptDataError:
                if if_version is not ANY:
                    raise
                remove_parts(self._namespace, name, [THREADS])
                row = None
            subject = self._namespace.subject(THREADS, name)
            check_condition(subject, row.version if row else None, if_version)
            keeps_owner = "owner" not in info.model_fields_set
            new.owner = self._info(name, row, True).owner if row and keeps_owner else owner
            return self._store(new, row)

        return self._infos.contend(name, attempt)

    def get_thread(self, thread_id: str, *, raw: bool = False) -> ThreadInfo | None:
        """A thread's info, or None if neither `update_thread` nor `put_thread` has stored any."""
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
        """The stored infos in id order. `search` looks in ids, names and metadata, ignoring case.

        Threads that have no info are left out. `recent_threads` lists them all.
        """
        check_counts(offset=offset, limit=limit)
        if search:
            matches = readers.matcher(search)
            rows = _page(
                (
                    (name, row)
                    for name, row in self._infos.each(self._namespace.names(THREADS))
                    if (info := self._info(name, row, True))
                    and matches([name, info.name, info.owner, *_values_in(info.metadata)])
                ),
                offset,
                limit,
            )
        else:
            names = self._namespace.names(THREADS, page=offset + (limit or 1000))
            rows = list(self._infos.each(_page(names, offset, limit)))
        return [self._info(name, row, raw) for name, row in rows]

    alist_threads = twin(list_threads)
    adelete_thread = twin(delete_thread, queue=_queue)
    arecent_threads = twin(recent_threads)
    aupdate_thread = twin(update_thread, queue=_queue)
    aput_thread = twin(put_thread, queue=_queue)
    aget_thread = twin(get_thread)
    afind_threads = twin(find_threads)

    def _info(self, thread_id: str, row: Row, raw: bool) -> ThreadInfo:
        with Naming(self._namespace.subject(THREADS, thread_id)):
            fields = check_info(self._codec.decode(row.data, None, raw))
        info = ThreadInfo.model_construct(thread_id=thread_id, **{"owner": None, **fields})
        info._version, info._stored_time = row.version, info.updated_at
        return info

    def _checked_owner(self, owner: str | None) -> str | None:
        return None if owner is None else check_id(owner, "thread's owner")

    def _encode(self, info: ThreadInfo) -> bytes:
        fields = {"name": info.name, "metadata": info.metadata, "updated_at": info.updated_at}
        owner = {} if info.owner is None else {"owner": info.owner}
        return self._codec.encode(fields | owner, "thread")

    def _store(self, info: ThreadInfo, row: Row | None) -> str:
        # A thread that is brought in with its own `updated_at` is at least that old.
        times = NO_TIMES if row else info_times(info.updated_at)
        guards = guards_of(self._namespace, info.thread_id, only_in_context=True)
        updater = RecordUpdater(self._namespace, info.thread_id, times, guards)
        version = updater.put_info(self._encode(info), row)
        if row and any(owner != info.owner for owner in owners_in(row.data)):
            owner_changed(self._namespace, info.thread_id)
        return version


def _values_in(metadata: Any) -> list[Any]:
    """Without its keys, which all the threads of a program tend to share."""
    if isinstance(metadata, dict):
        metadata = list(metadata.values())
    return (
        [v for each in metadata for v in _values_in(each)] if type(metadata) is list else [metadata]
    )


def _page(items: Iterable[T], offset: int, limit: int | None) -> list[T]:
    return list(islice(items, offset, None if limit is None else offset + limit))
