"""Strands' storage. A session's snapshots are a thread's checkpoints, and so are deltas."""

import builtins
import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast
from weakref import WeakValueDictionary

import statekeep
from statekeep_adapters._reading import skipping_unreadable
from statekeep_adapters._setup import KeepOwner, Where, needs_extra, optional

with needs_extra("strands"):
    from strands.storage import Storage
    from strands.types.exceptions import StorageError

from statekeep_adapters.strands._keys import (
    HISTORY,
    Place,
    normalize_key,
    normalize_prefix,
    place_of,
    stem_of,
    thread_prefixes,
)
from statekeep_adapters.strands._sessions import Sessions

if TYPE_CHECKING:
    from strands.storage.search import SearchStrategy

__all__ = ["StatekeepStorage"]

# Before the keys that belong to no session, in the Keep's store.
_OTHER = "strands/"
# With the first, Strands adds no prefix of its own. With the second, it copies an archive that is
# in this storage into each snapshot.
_NAMESPACED = optional("strands.storage.storage:_NAMESPACED", None)
_EPHEMERAL = optional("strands.storage.storage:_EPHEMERAL", None)


class StatekeepStorage(KeepOwner, Storage):
    """For `SnapshotSessionManager(storage=...)` and `Agent(storage=...)`."""

    def __init__(
        self, where: Where = None, *, search_strategy: "SearchStrategy[Any] | None" = None
    ) -> None:
        super().__init__(where)
        self._search_strategy = search_strategy
        self._prefix = ""
        self._namespaced: object = None
        self._sessions = Sessions()
        self._deleting: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._doomed: dict[object, Place] = {}

    async def write(self, key: str, data: bytes) -> None:
        key = normalize_key(key)
        with _as_storage_error():
            if place := place_of(self._prefix + key):
                save = self._sessions.writer(self.keep, place, bytes(data))
                await self._queued(place.thread_id, save)
            else:
                await self.keep.store.aset(_OTHER + self._prefix + key, bytes(data))
        if self._search_strategy:
            try:
                await self._search_strategy.index(self, key, data)
            except Exception as error:
                raise StorageError(f"{key!r} was written, but could not be indexed.") from error

    async def read(self, key: str) -> bytes | None:
        key = self._prefix + normalize_key(key)
        with _as_storage_error():
            if place := place_of(key):
                load = partial(self._queued, place.thread_id)
                return await self._sessions.read(self.keep, self._runs, place, load)
            return cast(bytes | None, await self.keep.store.aget(_OTHER + key))

    async def delete(self, key: str) -> None:
        key = self._prefix + normalize_key(key)
        with _as_storage_error():
            if place := place_of(key):
                self._doomed[ticket := object()] = place
                try:
                    lock = self._deleting.setdefault(place.thread_id, threading.Lock())
                    await self._queued(place.thread_id, self._delete, ticket, lock)
                finally:
                    self._doomed.pop(ticket, None)
                self._sessions.deleted(place)
            else:
                await self.keep.store.adelete(_OTHER + key)

    async def list(self, query: str = "") -> builtins.list[str]:
        prefix = self._prefix + normalize_prefix(query)
        self._sessions.listing()
        with _as_storage_error():
            keys = await self.keep.arun(lambda: sorted(self._keys(prefix)))
        return [key.removeprefix(self._prefix) for key in keys]

    # Old releases have no search.
    if hasattr(Storage, "search"):

        async def search(self, query: str) -> builtins.list[Any]:
            """Search with `search_strategy`, or else by Strands' own scan for keywords."""
            if self._search_strategy:
                return await self._search_strategy.search(self, query)
            return await super().search(query)

    def namespace(self, prefix: str) -> Self:
        """A view that puts `prefix` before each key, and so before each session's thread id."""
        view = copy.copy(self)
        view._prefix = normalize_prefix(f"{self._prefix}{prefix}/")
        view._namespaced, view._opened = _NAMESPACED, False
        return view

    @property
    def _ephemeral(self) -> object:
        try:
            self.keep.to_dict()
        except statekeep.ConfigError:  # it is in this process's memory
            return _EPHEMERAL
        return None

    def _delete(self, ticket: object, lock: "threading.Lock") -> None:
        """Each removal rewrites the thread, so take along those that wait on the same track."""
        checkpointer = self.keep.checkpointer
        with lock:
            waiting = self._doomed.copy()
            if ticket not in waiting:
                return
            thread_id, track, _ = waiting[ticket]
            batch = {t: place for t, place in waiting.items() if place[:2] == (thread_id, track)}
            ids = [place.checkpoint_id for place in batch.values() if place.checkpoint_id]
            ids = ids or [saved.id for saved in checkpointer.history(thread_id, track=track)]
            checkpointer.delete_checkpoints(thread_id, ids, track=track)
            # Older saves of the latest may have stayed only since an immutable one held the same.
            latest = waiting[ticket].latest.track
            if latest != track and (older := checkpointer.history(thread_id, track=latest)[1:]):
                checkpointer.delete_checkpoints(thread_id, [c.id for c in older], track=latest)
            for done in batch:
                self._doomed.pop(done, None)

    def _keys(self, prefix: str) -> Iterator[str]:
        checkpointer = self.keep.checkpointer
        if place := place_of(prefix):
            threads = {place.thread_id}
        else:
            starts = thread_prefixes(prefix)
            threads = {name for start in starts for name in checkpointer.list_threads(prefix=start)}
            yield from (key.removeprefix(_OTHER) for key in self.keep.store.keys(_OTHER + prefix))
        for thread_id in threads:
            with skipping_unreadable(thread_id):
                yield from self._keys_of(thread_id, prefix)

    def _keys_of(self, thread_id: str, prefix: str) -> Iterator[str]:
        checkpointer = self.keep.checkpointer
        for track in checkpointer.tracks(thread_id):
            stem = stem_of(thread_id, track)
            if not place_of(stem) or not (stem.startswith(prefix) or prefix.startswith(stem)):
                continue
            keys = [stem]
            if track.endswith(HISTORY):
                keys = [stem + c.id for c in checkpointer.history(thread_id, track=track)]
            yield from (key for key in keys if key.startswith(prefix))


class _ConflictError(StorageError, statekeep.ConflictError):
    pass


class _ErasedError(_ConflictError, statekeep.ErasedError):
    pass


class _LockedError(_ConflictError, statekeep.LockedError):
    pass


@contextmanager
def _as_storage_error() -> Iterator[None]:
    """Strands expects a `StorageError`. A refused write is also statekeep's own error."""
    try:
        yield
    except statekeep.StatekeepError as error:
        kinds = (_ErasedError, _LockedError, _ConflictError)
        kind = next((kind for kind in kinds if isinstance(error, kind.__bases__[1])), StorageError)
        raise kind(str(error)) from error
