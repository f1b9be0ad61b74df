"""Finding the search plugin, and the storage that it is given."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import importlib_metadata

from statekeep._api.store import expiry
from statekeep._codec import PLAIN
from statekeep._errors import ConflictError, CorruptDataError, ErasedError, PluginError, StaleError
from statekeep._messages.log import ADD, MessageLog, StoredMessage, parse_record
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._runtime.workers import Workers
from statekeep._storage import memories
from statekeep._storage.bulk import pages
from statekeep._storage.compression import decompress
from statekeep._storage.memories import Cursor, Head, IndexRows
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import Rows
from statekeep._storage.run_starts import RunStart, current_starts
from statekeep._storage.spaces import MEMORIES, MESSAGES
from statekeep_core import ANY, Expected, Retry, SearchBackend, in_parallel

__all__ = ["Head", "Shelf", "Stored", "Workers", "search_plugin"]

T = TypeVar("T")

# By a Keep's cache, which goes when the Keep is closed or forked.
_shared: "weakref.WeakKeyDictionary[object, dict[object, Any]]" = weakref.WeakKeyDictionary()


@cache
def search_plugin() -> Callable[..., Any]:
    for entry in importlib_metadata.entry_points(group="statekeep.features", name="memories"):
        try:
            plugin: Callable[..., Any] = entry.load()
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise PluginError(f"The search plugin, {entry.value}, is broken: {cause}") from error
        return plugin
    raise PluginError(
        "keep.memories() comes with statekeep[search]: in statekeep's checkout, "
        'run pip install ".[search]".'
    )


class Stored(NamedTuple):
    record: dict[str, Any]
    version: str
    expires: int


class Shelf:
    """The rows that hold one namespace's memories. It is for the search plugin alone.

    A memory is named `collection/key`, and a row that is not to be indexed `collection:name`.
    A record is a dict of plain data. If it has a `thread_id`, it goes when that thread does.
    """

    Head = Head

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._engine = namespace.engine
        self._rows = Rows(namespace, MEMORIES)
        self._engine.spaces.setdefault(MEMORIES, memories.SPACES[0].space)

    @property
    def server(self) -> SearchBackend | None:
        """The backend's own search, if it has one and every layer wraps it."""
        return self._engine.connection.search

    @property
    def workers(self) -> Workers:
        """The threads of the Keep's async calls."""
        return self._engine.workers

    def check(self, *, writing: bool = False) -> None:
        """Call this before each use."""
        self._engine.require_catalog("keep.memories()")
        if writing:
            memories.declare(self._namespace)

    def as_run(self, fn: Callable[..., T], /, *args: Any) -> T:
        """Call `fn`. Once its namespace has been erased, its writes raise `ErasedError`.

        It costs one read, unless the caller is within a run already.
        """
        self.check()
        starts = current_starts(self._engine)
        return (starts[0] if starts else RunStart(self._engine)).call(partial(fn, *args))

    def now(self) -> int:
        """Microseconds since 1970."""
        return clock.now()

    def expiry(self, ttl: float | timedelta | None) -> int:
        """When a row that is written now expires, or 0."""
        return expiry(ttl)

    def encode(self, value: Any, what: str) -> bytes:
        """A user's value as bytes. An error calls it `what`."""
        return self._namespace.codec.encode(value, what)

    def decode(self, key: str, data: bytes, as_type: Any = None, raw: bool = False) -> Any:
        """The value of the memory `key`."""
        with Naming(f"The memory {key!r}"):
            return self._namespace.codec.decode(data, as_type, raw)

    def store_key(self, name: str) -> str:
        """The backend's key for a row. It ends in the name's UTF-8, as hex."""
        return self._namespace.key(MEMORIES, name)

    def names(self, prefix: str) -> Iterator[str]:
        """The names of rows, in order, whether or not they have expired."""
        return self._namespace.names(MEMORIES, prefix)

    def collections(self) -> list[str]:
        """The collections that have a row."""
        return sorted(set(memories.collections(self._namespace)))

    def read(self, names: Iterable[str]) -> dict[str, Stored]:
        """The rows that exist and have not expired."""
        return {
            name: Stored(PLAIN.decode(row.data), row.version, row.expires)
            for name, row in self._rows.each(names)
        }

    def read_undamaged(self, names: Iterable[str]) -> dict[str, Stored]:
        """`read`, without the rows that are damaged."""
        found: dict[str, Stored] = {}
        for page in pages(names):
            try:
                found |= self.read(page)
            except CorruptDataError:
                for name in page:
                    with suppress(CorruptDataError):
                        found |= self.read([name])
        return found

    def write(self, records: Mapping[str, dict[str, Any]], expires: Mapping[str, int]) -> None:
        """Store rows, each with its time of expiry."""
        by_expiry: dict[int, dict[str, bytes]] = {}
        for name, record in records.items():
            by_expiry.setdefault(expires[name], {})[name] = PLAIN.encode(record)

        def write() -> None:
            for moment, values in by_expiry.items():
                self._rows.put_many(values, moment)

        threads = {name: record.get("thread_id") for name, record in records.items()}
        memories.write_linked(self._namespace, threads, write)

    def replace(self, name: str, record: dict[str, Any], old: Stored | None) -> bool:
        """Write over `old`, keeping its expiry, unless it has changed. Say whether that worked."""
        version: Expected = old.version if old else None
        try:
            self._rows.put(name, PLAIN.encode(record), old.expires if old else 0, version)
        except ErasedError:
            raise
        except (ConflictError, StaleError):
            return False
        return True

    def modify(self, name: str, change: Callable[[dict[str, Any] | None], Any]) -> Any:
        """Store what `change` makes of a row, or of None, if that differs. Return it."""
        retry = Retry()
        while True:
            row = self.read([name]).get(name)
            new = change(old := row.record if row else None)
            if new == old or self._replace_linked(name, new, row):
                return new
            retry.after_conflict()

    def delete(self, names: Iterable[str]) -> int:
        """Remove rows, and return how many were there."""
        return sum(in_parallel(lambda name: self._rows.delete(name, ANY), names))

    def remove_thread(self, thread_id: str) -> None:
        """Remove the rows that came from a thread."""
        memories.remove_thread(self._namespace, thread_id)

    def linked(self, thread_id: str) -> set[str]:
        """The names of the rows that came from a thread. Some may have gone."""
        return {n for names in memories.linked(self._namespace, thread_id).values() for n in names}

    def unlink(self, thread_id: str, names: Iterable[str]) -> None:
        """Forget that these rows, which have been deleted, came from a thread."""
        memories.unlink(self._namespace, thread_id, set(names))

    def cursor(self, collection: str, thread_id: str) -> Cursor:
        """Where a collection notes how far it has read a thread."""
        return Cursor(self._namespace, collection, thread_id)

    def messages_since(self, thread_id: str, since: Any) -> tuple[list[tuple[str, Any]], bool, Any]:
        """A conversation's ids and plain messages, whether those are all, and the next `since`.

        If messages have only been added since an earlier call, it reads just those.
        """
        log, codec = MessageLog.of(self._namespace, thread_id), self._namespace.codec
        lines, is_whole, position = log.read(_lines_since, log, since, tail=8)
        with Naming(self._namespace.subject(MESSAGES, thread_id)):
            values = codec.decode_each((decompress(line.payload) for line in lines), None, True)
        return list(zip((line.id for line in lines), values, strict=True)), is_whole, position

    def index_rows(self, collection: str) -> IndexRows:
        """Where a collection's index is saved, and where its changes are noted."""
        return IndexRows.of(self._namespace, collection)

    def cached(self, key: object, make: Callable[[], T]) -> T:
        """What this Keep remembers under `key`, in any namespace, or else a new `make()`."""
        cache = self._engine.cache.get()
        found: T = cache.get((MEMORIES, key)) or cache.setdefault((MEMORIES, key), make(), 1000)
        return found

    def shared(self, make: Callable[[], T]) -> T:
        """This Keep's one `make()`, which it keeps until it is closed."""
        found: T = _shared.setdefault(self._engine.cache.get(), {}).setdefault(make, make())
        return found

    def weigh(self, key: object, value: object, weight: int) -> None:
        """Count `weight` bytes against the cache. A larger one counts as three quarters of it."""
        cache = self._engine.cache.get()
        cache.put((MEMORIES, key), value, min(weight, cache.budget * 3 // 4 or weight))

    def _replace_linked(self, name: str, record: dict[str, Any], old: Stored | None) -> bool:
        done: list[bool] = []
        is_linked = old is not None and old.record.get("thread_id") == record.get("thread_id")
        threads = {} if is_linked else {name: record.get("thread_id")}
        self.check(writing=True)
        memories.write_linked(
            self._namespace, threads, lambda: done.append(self.replace(name, record, old))
        )
        return done[0]


def _lines_since(log: MessageLog, since: Any) -> tuple[list[StoredMessage], bool, Any]:
    journal = log.journal

    def position_at(length: int) -> list[Any]:
        # A record's frame starts with random stamps, so no other log has the same there.
        return [length, bytes(journal._content(length - 1)[:16]) if length else b""]

    position = position_at(journal.length)
    if since and since[0] <= journal.length and position_at(since[0]) == since:
        kinds = [parse_record(body)[0] for _, body in journal.forward(since[0], journal.length)]
        if all(kind == ADD for kind in kinds):
            return log.lines(-len(kinds)) if kinds else [], False, position
    return log.lines(), True, position
