"""Strands' storage. A session's snapshots are a thread's checkpoints, and so are deltas."""

import builtins
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, cast
from weakref import WeakValueDictionary

import statekeep
from statekeep_adapters._reading import skipping_unreadable
from statekeep_adapters._setup import KeepOwner, Where, needs_extra, optional

with needs_extra("strands"):
    from strands.storage import Storage
    from strands.types.exceptions import StorageError

__all__ = ["StatekeepStorage"]

# Strands files snapshots under the first, and what it moves out of the context under the second.
_ROOTS = ("session", "context")
_SESSION_KEY = re.compile(
    rf"(?P<outer>.*?/)??(?P<root>(?:{'|'.join(_ROOTS)})/)?(?P<session>[^/]+)/"
    r"(?P<rest>scopes/(?:agent|multiAgent)/.*)",
    re.DOTALL,
)
_HISTORY = "/immutable_history/"
# Before the keys that belong to no session, in the Keep's store.
_OTHER = "strands/"
_View = optional("strands.storage.storage:_NamespacedStorage", None)


class _Place(NamedTuple):
    """Where a session's key is. Without a checkpoint id, its value is the track's latest."""

    thread_id: str
    track: str
    checkpoint_id: str | None


class StatekeepStorage(KeepOwner, Storage):
    """For `SnapshotSessionManager(storage=...)` and `Agent(storage=...)`."""

    def __init__(self, where: Where = None) -> None:
        super().__init__(where)
        self._deleting: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._doomed: dict[object, _Place] = {}

    async def write(self, key: str, data: bytes) -> None:
        key = _normalize_key(key)
        with _as_storage_error():
            if place := _place(key):
                thread_id, track, name = place
                save = partial(self.keep.checkpointer.save_state, track=track, checkpoint_id=name)
                await self._queued(
                    thread_id, self._guarded(thread_id, save, thread_id, bytes(data))
                )
            else:
                await self.keep.store.aset(_OTHER + key, bytes(data))

    async def read(self, key: str) -> bytes | None:
        key = _normalize_key(key)
        with _as_storage_error():
            if place := _place(key):
                thread_id, track, name = place
                load = self.keep.checkpointer.load_state
                read = partial(load, thread_id, track=track, checkpoint_id=name)
                # A run begins with a snapshot. It reads what it has archived as it goes along.
                run = self._queued if track.startswith("context/") else self._begin_run
                found = await run(thread_id, read)
            else:
                found = await self.keep.store.aget(_OTHER + key)
        return cast(bytes | None, found)

    async def delete(self, key: str) -> None:
        key = _normalize_key(key)
        with _as_storage_error():
            if place := _place(key):
                self._doomed[ticket := object()] = place
                try:
                    lock = self._deleting.setdefault(place.thread_id, threading.Lock())
                    await self._queued(place.thread_id, self._delete, ticket, lock)
                finally:
                    self._doomed.pop(ticket, None)
            else:
                await self.keep.store.adelete(_OTHER + key)

    async def list(self, query: str = "") -> builtins.list[str]:
        prefix = _normalize_prefix(query)
        with _as_storage_error():
            return await self.keep.arun(lambda: sorted(self._keys(prefix)))

    # Without this method, Strands makes the views that it needs itself.
    if _View:

        def namespace(self, prefix: str) -> Storage:
            """A view that puts `prefix` before each key, and so before each session's thread id."""
            return cast(Storage, _View(self, prefix))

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
            for done in batch:
                self._doomed.pop(done, None)

    def _keys(self, prefix: str) -> Iterator[str]:
        checkpointer = self.keep.checkpointer
        if place := _place(prefix):
            threads = {place.thread_id}
        else:
            starts = _thread_prefixes(prefix)
            threads = {name for start in starts for name in checkpointer.list_threads(prefix=start)}
            yield from (key.removeprefix(_OTHER) for key in self.keep.store.keys(_OTHER + prefix))
        for thread_id in threads:
            with skipping_unreadable(thread_id):
                yield from self._keys_of(thread_id, prefix)

    def _keys_of(self, thread_id: str, prefix: str) -> Iterator[str]:
        checkpointer = self.keep.checkpointer
        for track in checkpointer.tracks(thread_id):
            stem = _stem(thread_id, track)
            if not _place(stem) or not (stem.startswith(prefix) or prefix.startswith(stem)):
                continue
            keys = [stem]
            if track.endswith(_HISTORY):
                keys = [stem + c.id for c in checkpointer.history(thread_id, track=track)]
            yield from (key for key in keys if key.startswith(prefix))


def _normalize_prefix(prefix: str) -> str:
    """As Strands' own storages do."""
    *folders, last = prefix.split("/")
    if "\\" in prefix or ".." in (*folders, last):
        raise StorageError(f"A storage key cannot hold a backslash or a '..' segment: {prefix!r}")
    return "/".join([*filter(None, folders), last])


def _normalize_key(key: str) -> str:
    if not (normal := _normalize_prefix(key).rstrip("/")):
        raise StorageError("A storage key cannot be empty.")
    return normal


def _place(key: str) -> _Place | None:
    if not (match := _SESSION_KEY.fullmatch(key)):
        return None
    outer, root, session, rest = match.groups("")
    folder, history, name = rest.partition(_HISTORY)
    return _Place(outer + session, root + folder + history, name or None)


def _stem(thread_id: str, track: str) -> str:
    """The key that `_place` took apart, without its checkpoint id."""
    outer, slash, session = thread_id.rpartition("/")
    root, scopes, rest = track.partition("scopes/")
    return f"{outer}{slash}{root}{session}/{scopes}{rest}"


def _thread_prefixes(prefix: str) -> set[str]:
    """The id of each thread that has a key with this prefix starts with one of these."""
    parts = prefix.split("/")[:-1]
    if parts[-1:] == ["scopes"]:
        parts.pop()
    rootless = (parts[:at] + parts[at + 1 :] for at, part in enumerate(parts) if part in _ROOTS)
    return set(map("/".join, [parts, *rootless]))


@contextmanager
def _as_storage_error() -> Iterator[None]:
    try:
        yield
    except statekeep.StatekeepError as error:
        raise StorageError(str(error)) from error
