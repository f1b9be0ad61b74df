"""What a plugin needs to keep data of its own: rows, logs, and a few services of the Keep.

The engine copies, encrypts, counts, verifies and erases that data without the plugin.
"""

import hashlib
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, Self, TypeVar

from statekeep._api import owner_checks
from statekeep._api.log_gauge import LogGauge
from statekeep._api.owner_checks import OwnerGoneError
from statekeep._api.store import expiry
from statekeep._errors import (
    ConfigError,
    ConflictError,
    CorruptDataError,
    NotFoundError,
)
from statekeep._keep import Keep
from statekeep._limits import check_name
from statekeep._messages.log import MessageLog
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._runtime.twins import stream_twin, twin
from statekeep._runtime.waiting import Waiter
from statekeep._runtime.watching import watch
from statekeep._runtime.workers import Workers
from statekeep._storage import redactions, row_ownership, rows, shared_rows
from statekeep._storage.compression import compress, decompress
from statekeep._storage.held_locks import outside_locks, subject_of
from statekeep._storage.journal import Body, Journal
from statekeep._storage.row_ownership import Owner, RowLinks
from statekeep._storage.run_starts import RunStart, current_starts
from statekeep._storage.saved_index import Head, SavedIndex, index_of
from statekeep._storage.secret import hashing_secret
from statekeep._storage.shared_rows import ALIAS, GUARD, HOLD, TRIAL
from statekeep._storage.spaces import INDEXES, LIVES, LOOKUPS, MESSAGES, Declared
from statekeep._storage.thread_records import Lease, ThreadRecords, digest
from statekeep._storage.thread_rows import remove_rows
from statekeep_core import ANY, Expected, Put, SearchBackend, in_parallel

__all__ = [
    "Head",
    "Host",
    "Lease",
    "Logs",
    "Owner",
    "OwnerGoneError",
    "Row",
    "Rows",
    "SavedIndex",
    "SharedRows",
    "Trial",
    "Workers",
    "stream_twin",
    "twin",
    "watch",
]

T = TypeVar("T")
_Ttl = float | timedelta | None

# By a Keep's cache, which goes when the Keep is closed or forked.
_shared: "weakref.WeakKeyDictionary[object, dict[object, Any]]" = weakref.WeakKeyDictionary()


class Row(NamedTuple):
    """A value, with what the engine knows of it."""

    value: Any
    #: The thread or message that it goes with, or None if it is the namespace's.
    owner: Owner | None = None
    #: Microseconds since 1970, or 0 for never.
    expires: int = 0
    version: str = ""


class Trial(NamedTuple):
    """Makes a hold depend on a later write, which a crash may prevent.

    Unless the hold is confirmed before it `expires`, a sweep looks for `text` in the row that has
    this `Rows.store_key`, and releases the hold if it is not there.
    """

    store_key: str
    text: str
    expires: int


class Host:
    """The services of a Keep that are not storage."""

    now = staticmethod(clock.now)
    to_datetime = staticmethod(clock.to_datetime)
    expiry = staticmethod(expiry)

    def __init__(self, keep: Keep) -> None:
        self.keep = keep
        self._namespace = keep._namespace
        self._engine = keep._namespace.engine

    @property
    def server(self) -> SearchBackend | None:
        """The backend's own search, if it has one and every layer wraps it."""
        return self._engine.connection.search

    @property
    def workers(self) -> Workers:
        """The OS threads of the Keep's async calls."""
        return self._engine.workers

    def as_run(self, fn: Callable[..., T], /, *args: Any) -> T:
        """Call `fn`. Once its namespace has been erased, its writes raise `ErasedError`."""
        starts = current_starts(self._engine)
        return (starts[0] if starts else RunStart(self._engine)).call(partial(fn, *args))

    def outside_locks(self, fn: Callable[..., T], /, *args: Any) -> T:
        """Call `fn`. No lock that this process holds, or has lost, can refuse its writes."""
        return outside_locks(partial(fn, *args))

    def is_erased(self) -> bool:
        """Whether this namespace was erased within the last 30 days, and not written to since."""
        chain = self._namespace.chain
        if not chain or self._engine.listings.exists(chain[0]):
            return False
        return self._engine.erasure_times.last_of(chain) > 0

    def redacted_at(self, thread_id: str) -> int:
        """Return when a thread's messages or state were last redacted, or 0. It lasts 30 days.

        Ask after you store what you made from them, in case you read them before that time.
        """
        return redactions.last_time(self._namespace, thread_id)

    def lease(self, thread_id: str) -> Lease | None:
        """Return the lease on a thread's lock, which may have lapsed, or None if there is none."""
        record = ThreadRecords(self._namespace).get(digest(thread_id))
        return record and record.lease

    def owner(
        self, thread_id: str, message_id: str | None = None, *, must_exist: bool = True
    ) -> Owner:
        """Return a thread or a message as it is now. Nothing can be written for it once it goes.

        Raises:
            NotFoundError: There is no such message, or the thread has no data and no lock.
        """
        namespace, subject = self._namespace, subject_of(self._namespace, thread_id)
        check_name(thread_id, "thread id")
        if message_id is not None:
            check_name(message_id, "message id")
            log = MessageLog.of(namespace, thread_id)
            if (line := log.read(log.find, message_id, tail=4)) is None:
                raise NotFoundError(f"There is no message {message_id!r} in {subject}.")
            life = row_ownership.begin_life(namespace, thread_id)
            return Owner(thread_id, message_id, owner_checks.content_hash(line), life)
        exists = partial(owner_checks.thread_exists, namespace, thread_id)
        # Before, so as to store nothing for no thread. After, since a removal may come between.
        if (known := row_ownership.lives(namespace, [thread_id])[0]) or not must_exist or exists():
            life = known or row_ownership.begin_life(namespace, thread_id)
            if not must_exist or exists():
                return Owner(thread_id, life=life)
        raise NotFoundError(f"There is no {subject}.")

    def messages(self, thread: Owner, since: Any) -> tuple[list[tuple[Owner, Any]], bool, Any]:
        """Return a conversation's messages as plain data, whether those are all, and a `since`.

        Given an earlier call's `since`, it reads only what was added, if nothing else has changed.
        """
        log, codec = MessageLog.of(self._namespace, thread.thread_id), self._namespace.codec
        lines, is_whole, position = log.read(log.lines_since, since, tail=8)
        with Naming(self._namespace.subject(MESSAGES, thread.thread_id)):
            values = codec.decode_each((decompress(line.payload) for line in lines), None, True)
        each = (
            thread._replace(message_id=m.id, content=owner_checks.content_hash(m)) for m in lines
        )
        return list(zip(each, values, strict=True)), is_whole, position

    def hasher(self) -> "hashlib.blake2b":
        """Return a hash for names that come from content, since names are never encrypted.

        An encrypted store keys it. It differs between namespaces, and may between stores.
        """
        start = self._namespace.prefix("").encode()
        return hashlib.blake2b(start, digest_size=32, key=hashing_secret(self._engine))

    def encode(self, value: Any, what: str) -> bytes:
        """Return a user's value as bytes. An error calls it `what`."""
        return self._namespace.codec.encode(value, what)

    def decode(self, data: bytes, what: str, as_type: Any = None, raw: bool = False) -> Any:
        """Return the value that `encode` was given. An error calls it `what`."""
        with Naming(what):
            return self._namespace.codec.decode(data, as_type, raw)

    def cached(self, key: object, make: Callable[[], T]) -> T:
        """Return what this Keep's cache has under `key`, in any namespace, or a new `make()`."""
        cache = self._engine.cache.get()
        found: T = cache.get((Host, key)) or cache.setdefault((Host, key), make(), 1000)
        return found

    def weigh(self, key: object, value: object, weight: int) -> None:
        """Count `weight` bytes against the cache. A larger one counts as three quarters of it."""
        cache = self._engine.cache.get()
        cache.put((Host, key), value, min(weight, cache.budget * 3 // 4 or weight))

    def shared(self, make: Callable[[], T]) -> T:
        """Return this Keep's one `make()`, which it keeps until it is closed."""
        found: T = _shared.setdefault(self._engine.cache.get(), {}).setdefault(make, make())
        return found

    ais_erased = twin(is_erased)
    aredacted_at = twin(redacted_at)
    alease = twin(lease)
    aowner = twin(owner)
    amessages = twin(messages)
    ahasher = twin(hasher)


class _Space:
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


class Rows(_Space):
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
        ttl: _Ttl = None,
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


class SharedRows(Rows):
    """Rows that several threads share, in groups. A group stays for as long as it has a hold.

    A group's name is letters and digits, and is never used again. Its rows are named `group/...`,
    and have no owner or expiry. A hold is a row that may have both.
    """

    def __init__(self, keep: Keep, space: str) -> None:
        _Space.__init__(self, keep, space, None, shared=True)
        self._rows = rows.Rows(self._namespace, space)

    def hold(
        self,
        group: str,
        name: str,
        row: Row,
        *,
        new: bool = False,
        if_version: Expected = ANY,
        trial: Trial | None = None,
    ) -> None:
        """Add or replace the hold `group/name`. Begin a group with `new`, before its first row.

        Raises:
            NotFoundError: The group has been freed, or is being freed.
            ConflictError: The hold does not have `if_version`, or exists though that is None.
        """
        for trial_name, note in self._notes(_checked(group), name, trial).items():
            self.put_row(trial_name, note)
        self.put_row(f"{HOLD}{group}/{name}", row, if_version)
        try:
            self._rewrite_guard(group, new=new)
        except NotFoundError:
            self.release(group, name)
            raise

    def create(
        self,
        group: str,
        values: Mapping[str, Any],
        hold: tuple[str, Row],
        alias: tuple[str, Expected],
        trial: Trial | None = None,
    ) -> None:
        """Store a small group whole: the rows `group/...`, a named hold, and as in `set_alias`.

        On a database that is one commit. If it raises, `release` the hold.

        Raises:
            ConflictError: The alias does not have that version.
            NotFoundError: A sweep came between two of the writes. Try again with a new group.
        """
        namespace, space, (name, row) = self._namespace, self._space, hold
        members = {f"{group}/{n}": Row(value) for n, value in values.items()}
        members |= self._notes(group, name, trial)
        guard = {f"{_checked(group)}/{GUARD}": Row(alias[0])}
        alias_put = self._as_put(ALIAS + alias[0], Row(group))._replace(if_version=alias[1])
        if not self._engine.can_commit:
            # The guard is first, so a sweep that finds the rest without a hold fails the hold.
            self.put_many(guard)
            self.put_many(members)
            namespace.put(*alias_put)
            try:
                return self.hold(group, name, row)
            except NotFoundError:
                shared_rows.remove_alias(namespace, space.name, alias[0])
                raise
        held = f"{HOLD}{group}/{name}"
        new = members | guard | {held: row}
        undo = partial(self.release, group, name)

        def commit() -> None:
            self._engine.declare(space)
            threads = owner_checks.threads_of({held: row.owner})
            links = RowLinks(namespace).items(space.name, threads).items()
            puts = [alias_put, *starmap(self._as_put, new.items()), *starmap(Put, links)]
            namespace.before_create()
            self._engine.store.commit(puts, ())
            namespace.after_create(undo)

        owners = [row.owner] if row.owner else []
        return owner_checks.write_for(namespace, owners, commit, undo, is_new=True)

    def set_alias(self, group: str, alias: str, if_version: Expected) -> None:
        """Give a group that you hold its one alias, to `find` it by. That goes with the group.

        Raises:
            ConflictError: The alias does not have `if_version`, or exists though that is None.
            NotFoundError: The group has been freed.
        """
        put = self._as_put(ALIAS + alias, Row(_checked(group)))
        self._rewrite_guard(group, alias=alias)
        self._namespace.put(put.key, put.data, if_version)

    def find(self, alias: str) -> tuple[str | None, Expected]:
        """Return an alias's group, which may have been freed, or None. And the alias's version."""
        return shared_rows.read(self._namespace, self._space.name, ALIAS + alias)

    def confirm(self, group: str, name: str) -> bool:
        """End a hold's trial. False means that a sweep did so first, and may release the hold."""
        return self._engine.store.delete(self.store_key(f"{TRIAL}{group}/{name}"), ANY)

    def release(self, group: str, name: str, if_version: Expected = ANY) -> bool:
        """Remove a hold, and say whether it was there. Free the group if it has no other."""
        was_there = self.delete(f"{HOLD}{group}/{name}", if_version)
        shared_rows.free(self._namespace, self._space.name, group)
        return was_there

    def hold_names(self, prefix: str = "", thread_id: str | None = None) -> list[str]:
        """List holds as `group/name`, or only a thread's. Some may have gone already."""
        start = HOLD + prefix
        names = self.names(start) if thread_id is None else sorted(self.owned_by(thread_id))
        return [name.removeprefix(HOLD) for name in names if name.startswith(start)]

    def holds(self, names: Iterable[str]) -> dict[str, Row]:
        """Return by `group/name` those holds that are in force, on a group that is all there."""
        guards = {name: f"{shared_rows.group_of(name)}/{GUARD}" for name in names}
        found = self.get_many([*(HOLD + name for name in guards), *set(guards.values())])
        return {n: found[HOLD + n] for n in guards if HOLD + n in found and guards[n] in found}

    def _notes(self, group: str, name: str, trial: Trial | None) -> dict[str, Row]:
        if not trial:
            return {}
        if not re.fullmatch(f"[a-z]+{self._namespace.digest}/[0-9a-f]+", str(trial.store_key)):
            raise ConfigError(f"{trial.store_key!r} is not the store_key of a row of this Keep.")
        return {f"{TRIAL}{group}/{name}": Row([*map(str, trial[:2])], None, trial.expires)}

    def _as_put(self, name: str, row: Row) -> Put:
        key = self.store_key(name)
        return Put(key, rows.seal_row(key, self._encode(row), row.expires))

    def _rewrite_guard(self, group: str, *, new: bool = False, alias: str | None = None) -> None:
        guard = f"{group}/{GUARD}"

        def attempt() -> None:
            if not (old := self._rows.stored(guard)) and not new:
                raise NotFoundError(f"{self._subject(group)} has been freed.")
            data = old.data if old and alias is None else self._encode(Row(alias))
            self._rows.replace(guard, old, data, rows.NEVER)

        self._rows.contend(guard, attempt)

    ahold = twin(hold)
    acreate = twin(create)
    aset_alias = twin(set_alias)
    afind = twin(find)
    aconfirm = twin(confirm)
    arelease = twin(release)
    ahold_names = twin(hold_names)
    aholds = twin(holds)


def _checked(group: str) -> str:
    if not (group.isascii() and group.isalnum()):
        raise ConfigError(f"A group's name must be letters and digits, not {group!r}.")
    return group


class Logs(_Space):
    """Lists that only grow, by name in a plugin's `space`. They are owned as `Rows` are.

    With `watched`, each write notifies those who `wait_past`, which costs one more request on
    PostgreSQL and Redis. Give it to the writers and the waiters alike.
    """

    def __init__(
        self, keep: Keep, space: str, thread_id: str | None = None, *, watched: bool = False
    ) -> None:
        super().__init__(keep, space, thread_id, log=True)
        self._is_watched = watched

    def append(
        self, name: str, values: Iterable[Any], *, ttl: _Ttl = None, if_length: int | None = None
    ) -> int:
        """Add all of the values or none, and return the log's length.

        The whole log expires by the `ttl` of its last append.

        Raises:
            ConflictError: The log does not have `if_length` values.
        """
        namespace = self._namespace
        payloads = [compress(namespace.codec.encode(value, "value")) for value in values]
        header = owner_checks.log_header(owner := self._owner(), expiry(ttl))
        bodies = [Body(header, payload) for payload in payloads]

        def append(journal: Journal) -> int:
            length = self._length(journal)
            if if_length not in (None, length):
                raise ConflictError(f"The log {name!r} has {length} values, not {if_length}.")
            if bodies:
                self._engine.declare(self._space)
                namespace.before_create()
                (journal.append if length else journal.rewrite)(bodies)
                namespace.after_create(None if length else partial(journal.rewrite, []))
            return length + len(bodies)

        def undo(journal: Journal) -> None:
            if journal.length and not self._length(journal):
                journal.rewrite([])

        write, undoing = lambda: self._run(name, append), lambda: self._run(name, undo)
        length = owner_checks.write_for(namespace, [owner] if owner else [], write, undoing)
        if bodies:
            self._notify(name)
        return length

    def read(self, name: str, start: int = 0, limit: int | None = None) -> list[Any]:
        """Return up to `limit` values from position `start` on, and read no earlier ones."""
        if start < 0 or (limit or 0) < 0:
            raise ConfigError("start and limit must not be negative.")

        def read(journal: Journal) -> list[bytes]:
            length = self._length(journal) if start < journal.length else 0
            return journal.payloads(start, length if limit is None else min(length, start + limit))

        payloads = map(decompress, self._run(name, read))
        return list(self._namespace.codec.decode_each(payloads, None, False))

    def length(self, name: str) -> int:
        """Return how many values a log has, which is 0 once it has expired or gone."""
        return self._run(name, self._length)

    def delete(self, name: str) -> None:
        """Remove a log."""
        owner_checks.check_locks(self._namespace, [self._thread_id] if self._thread_id else [])
        self._namespace.remove(self._space.name, self._name(name))
        self._notify(name)

    def wait_past(self, name: str, length: int, timeout: _Ttl = None) -> int:
        """Wait while a log has `length` values, for at most `timeout`, and return its length.

        That is 0 if it has expired or gone. The waiters on one log share a poll, which backs off
        while the log is idle, so after a timeout the length may be a few seconds old.
        """
        waiter, seconds = self._waiter(name, length, timeout)
        found = self._engine.waiters.get().wait(waiter, seconds)
        return self.length(name) if found is None else found

    async def await_past(self, name: str, length: int, timeout: _Ttl = None) -> int:
        """The async form of `wait_past`. It holds no worker while it waits."""
        waiter, seconds = self._waiter(name, length, timeout)
        found = await self._engine.waiters.get().await_(waiter, seconds)
        return await self.alength(name) if found is None else found

    def _waiter(self, name: str, length: int, timeout: _Ttl) -> tuple[Waiter, float | None]:
        if not isinstance(length, int) or length < 0:
            raise ConfigError(f"length must be a whole number from 0 up, not {length!r}.")
        seconds = None if timeout is None else clock.duration(timeout, "timeout") / 1e6
        self._engine.check_open()
        key, subject = self._key(name), self._namespace.subject(self._space.name, name)
        gauge = LogGauge(self._namespace, key, subject)
        return Waiter(self._topic(key), length, gauge, self._is_watched), seconds

    def _notify(self, name: str) -> None:
        if self._is_watched:
            self._engine.waiters.get().notify(self._topic(self._key(name)))

    def _topic(self, key: str) -> str:
        """A server may let anyone listen. Without the store's id, they cannot even test a guess."""
        return hashlib.blake2b(
            f"{self._engine.marker.id} {key}".encode(), digest_size=16
        ).hexdigest()

    def _key(self, name: str) -> str:
        return self._namespace.key(self._space.name, self._name(name))

    def _length(self, journal: Journal) -> int:
        last = journal.length and journal.body(journal.length - 1)
        return (
            journal.length if last and not owner_checks.is_dead_log(self._namespace, last[0]) else 0
        )

    def _run(self, name: str, operation: Callable[[Journal], T]) -> T:
        """Run an operation on the log as it is stored, again if another writer gets in between."""
        key = self._key(name)

        def attempt() -> T:
            (journal := Journal(key, self._engine.logs)).refresh(1)
            return operation(journal)

        with Naming(self._namespace.subject(self._space.name, name)):
            return self._engine.fairness.contend(key, attempt)

    aappend = twin(append)
    aread = twin(read)
    alength = twin(length)
    adelete = twin(delete)
