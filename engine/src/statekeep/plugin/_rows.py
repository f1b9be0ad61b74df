"""A plugin's rows, each of which belongs to the namespace, a thread or a message."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

from statekeep._api import owner_checks
from statekeep._api.store import expiry
from statekeep._errors import (
    ConfigError,
    CorruptDataError,
)
from statekeep._keep import Keep
from statekeep._limits import check_name
from statekeep._runtime.error_context import Naming
from statekeep._runtime.twins import stream_twin, twin
from statekeep._storage import row_ownership, rows
from statekeep._storage.row_ownership import Owner, RowLinks
from statekeep._storage.saved_index import SavedIndex, index_of
from statekeep._storage.spaces import INDEXES, LIVES, LOOKUPS, Declared
from statekeep._storage.thread_rows import remove_rows
from statekeep.plugin._host import Host
from statekeep_core import ANY, Expected, in_parallel

T = TypeVar("T")
Ttl = float | timedelta | None


class Row(NamedTuple):
    """A value, with what the engine knows of it."""

    value: Any
    #: The thread or message that it goes with, or None if it is the namespace's.
    owner: Owner | None = None
    #: Microseconds since 1970, or 0 for never.
    expires: int = 0
    version: str = ""


class Space:
    def __init__(self, keep: Keep, space: str, thread_id: str | None, **traits: bool) -> None:
        self.keep = keep
        self._space = Declared.of(space, [trait for trait in traits if traits[trait]])
        if not self._space.is_valid or space in (INDEXES.name, LIVES.name, LOOKUPS):
            raise ConfigError(
                f"A space's name is 1 to 24 letters from a to z that statekeep itself does not "
                f"use, not {space!r}."
            )
        self._namespace = keep._namespace
        self._engine = keep._namespace.engine
        if self._engine.spaces.setdefault(space, self._space.space) != self._space.space:
            raise ConfigError(f"The space {space!r} cannot hold both rows and logs.")
        self._thread_id = thread_id
        self._thread: Owner | None = None
        self._start = ""
        if thread_id is not None:
            check_name(thread_id, "thread id")
            self._start = row_ownership.thread_prefix(thread_id)

    def names(self, prefix: str = "", after: str | None = None, page: int = 1000) -> Iterator[str]:
        """Yield names in code point order, `page` to a request. Some may have gone already."""
        # Threads' own names sort first, and are no part of the namespace's.
        cursor = self._start + after if after else self._start or "\0g"
        for name in self._namespace.names(self._space.name, self._start + prefix, cursor, page):
            yield name[len(self._start) :]

    def pinned(self, thread: Owner) -> Self:
        """Make this handle write for the thread as `Host.owner` gave it, and return the handle."""
        self._thread = thread
        return self

    def _name(self, name: str) -> str:
        if check_name(name, "name").startswith(b"\0"):
            raise ConfigError("The name of a row or a log must not start with a null character.")
        return self._start + name

    def _owner(self, message_id: str | None = None) -> Owner | None:
        """A handle writes for the life that its thread had at its first write."""
        if self._thread_id is None:
            if message_id is not None:
                raise ConfigError("A message's row needs its thread: pass thread_id to Rows.")
            return None
        if message_id is None and self._thread:
            return self._thread
        owner = Host(self.keep).owner(self._thread_id, message_id)
        self._thread = self._thread or Owner(self._thread_id, life=owner.life)
        return owner._replace(life=self._thread.life)

    anames = stream_twin(names)


class Rows(Space):
    """Values by name in a plugin's `space`: the namespace's, or with `thread_id` that thread's.

    A `derived` space can be built again, so it is not copied. An `indexed` one has `index`.
    A write for a thread or message that has gone raises `NotFoundError` or `OwnerGoneError`, and
    one under a lock that was lost raises `LockedError`.
    """

    def __init__(
        self,
        keep: Keep,
        space: str,
        thread_id: str | None = None,
        *,
        derived: bool = False,
        indexed: bool = False,
    ) -> None:
        super().__init__(keep, space, thread_id, derived=derived, indexed=indexed)
        self._rows = rows.Rows(self._namespace, space)

    def get(self, name: str) -> Row | None:
        """Return a row, unless it is missing, has expired, or its owner has gone."""
        return self.get_many([name]).get(name)

    def get_many(self, names: Iterable[str], *, skip_damaged: bool = False) -> dict[str, Row]:
        """Return by name those rows that `get` would."""
        found = {}
        for name, row in self._rows.each_or_error(map(self._name, names)):
            if isinstance(row, rows.Row):
                found[name[len(self._start) :]] = self._open(name, row)
            elif not (skip_damaged and isinstance(row, CorruptDataError)):
                raise row
        dead = owner_checks.gone(self._namespace, (row.owner for row in found.values()))
        return {name: row for name, row in found.items() if row.owner not in dead}

    def put(
        self,
        name: str,
        value: Any,
        *,
        message_id: str | None = None,
        ttl: Ttl = None,
        if_version: Expected = ANY,
    ) -> str:
        """Store a value, and return its version. With `message_id`, it goes with that message.

        Raises:
            ConflictError: The row does not have `if_version`, or exists though that is None.
        """
        return self.put_row(name, Row(value, self._owner(message_id), expiry(ttl)), if_version)

    def put_row(self, name: str, row: Row, if_version: Expected = ANY) -> str:
        """`put`, with any owner and time of expiry."""
        name, row = self._name(name), row._replace(owner=row.owner or self._owner())
        data = self._encode(row)

        def attempt() -> str:
            old, version = self._rows.stored(name), None
            if old and old.is_live:
                owner = row_ownership.unwrap(self._space.name, old.data)[0]
                # The new row's owner is checked around the write.
                is_gone = owner != row.owner and owner_checks.gone(self._namespace, [owner])
                version = None if is_gone else old.version
            rows.check_condition(self._subject(name), version, if_version)
            return self._rows.replace(name, old, data, row.expires)

        if if_version is ANY:
            return self._write({name: row}, partial(self._rows.put, name, data, row.expires, ANY))
        return self._write({name: row}, partial(self._rows.contend, name, attempt))

    def put_many(self, new: Mapping[str, Row]) -> None:
        """Store rows in few requests. The writes are no transaction."""
        named = {self._name(n): r._replace(owner=r.owner or self._owner()) for n, r in new.items()}
        by_expiry: dict[int, dict[str, bytes]] = {}
        for name, row in named.items():
            by_expiry.setdefault(row.expires, {})[name] = self._encode(row)
        self._write(named, lambda: list(map(self._rows.put_many, by_expiry.values(), by_expiry)))

    def delete(self, name: str, if_version: Expected = ANY) -> bool:
        """Remove a row, and say whether it was there."""
        name, owner = self._name(name), None
        with suppress(CorruptDataError):
            if row := self._rows.stored(name):
                owner = row_ownership.unwrap(self._space.name, row.data)[0]
        owner_checks.check_locks(self._namespace, [owner.thread_id] if owner else [])
        was_stored = self._rows.delete(name, if_version)
        if owner:
            RowLinks(self._namespace).remove(self._space.name, name, owner)
        return was_stored and not owner_checks.gone(self._namespace, [owner])

    def delete_many(self, names: Iterable[str]) -> int:
        """Remove rows, and return how many were there."""
        return sum(in_parallel(self.delete, names))

    def owned_by(self, thread_id: str) -> set[str]:
        """Return the names of the namespace's rows that a thread or its messages own."""
        links = RowLinks(self._namespace).each(thread_id)
        return {name for link in links if link.space == self._space.name for name in link.rows}

    def has_any(self, names: Iterable[str]) -> bool:
        """Whether the store holds any of these rows, even one that waits for a sweep."""
        return any(self._rows.each_or_error(map(self._name, names), expired=True))

    def index(self, folder: str) -> SavedIndex:
        """Return where to save an index of the rows named `folder/...`, and note their changes."""
        if not self._space.is_indexed:
            raise ConfigError("Only a space with indexed=True has indexes.")
        return index_of(self._namespace, self._space.name, folder)

    def store_key(self, name: str) -> str:
        """Return the backend's key for a row. It ends in the name's UTF-8, as hex."""
        return self._namespace.key(self._space.name, self._name(name))

    def _subject(self, name: str) -> str:
        return self._namespace.subject(self._space.name, name[len(self._start) :])

    def _encode(self, row: Row) -> bytes:
        data = self._namespace.codec.encode(row.value, "value")
        return row_ownership.wrap(row.owner or Owner(""), data)

    def _open(self, name: str, row: rows.Row) -> Row:
        with Naming(self._subject(name)):
            owner, data = row_ownership.unwrap(self._space.name, row.data)
            return Row(self._namespace.codec.decode(data), owner, row.expires, row.version)

    def _write(self, new: Mapping[str, Row], write: Callable[[], T]) -> T:
        namespace, space = self._namespace, self._space
        by_name = {name: row.owner for name, row in new.items() if row.owner}
        link = partial(RowLinks(namespace).add, space.name, owner_checks.threads_of(by_name))

        def write_linked() -> T:
            self._engine.declare(space)
            link()
            result = write()
            link()  # a delete or a sweep in between would have found no row, and taken the link
            return result

        def undo() -> None:
            dead = owner_checks.gone(namespace, by_name.values())
            remove_rows(namespace, space, by_name, lambda _, now: bool(now and now[1] in dead))
            for name, owner in by_name.items():
                RowLinks(namespace).remove(space.name, name, owner)

        return owner_checks.write_for(namespace, by_name.values(), write_linked, undo)

    aget = twin(get)
    aget_many = twin(get_many)
    aput = twin(put)
    aput_row = twin(put_row)
    aput_many = twin(put_many)
    adelete = twin(delete)
    adelete_many = twin(delete_many)
    aowned_by = twin(owned_by)
    ahas_any = twin(has_any)
