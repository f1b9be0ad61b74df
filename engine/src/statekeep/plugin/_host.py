"""The services of a Keep that a plugin may use."""

import hashlib
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from statekeep._api import owner_checks
from statekeep._api.store import expiry
from statekeep._errors import (
    NotFoundError,
)
from statekeep._keep import Keep
from statekeep._limits import check_name
from statekeep._messages.log import MessageLog
from statekeep._runtime import clock
from statekeep._runtime.error_context import Naming
from statekeep._runtime.twins import twin
from statekeep._runtime.workers import Workers
from statekeep._storage import redactions, row_ownership
from statekeep._storage.compression import decompress
from statekeep._storage.held_locks import outside_locks, subject_of
from statekeep._storage.row_ownership import Owner
from statekeep._storage.run_starts import RunStart, current_starts
from statekeep._storage.secret import hashing_secret
from statekeep._storage.spaces import MESSAGES
from statekeep._storage.thread_records import Lease, ThreadRecords, digest
from statekeep_core import SearchBackend

T = TypeVar("T")

# By a Keep's cache, which goes when the Keep is closed or forked.
_shared: "weakref.WeakKeyDictionary[object, dict[object, Any]]" = weakref.WeakKeyDictionary()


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
