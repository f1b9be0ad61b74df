"""The two contracts. Backends move bytes, and know nothing of what is in them.

Rules for both:

- A key or log name is `space/name`: up to 64 and up to 800 characters of `0-9a-z`.
- A version is a non-empty string that never recurs for its key, even after a delete.
- `if_version` is the version that must be current, None for "must not exist", or `ANY`.
  When it does not hold, the call raises `ConflictError` and changes nothing.
- A write is atomic, durable once it returns, and seen by every read that starts later.
- Any thread may call at any time, also after a fork.
- A failure is a `BackendError`. If a write may have landed, it has `outcome_unknown`.
  If it is `retryable`, the core tries again, and reads back to learn whether a write landed.
- Send each write once, unless the server drops a repeat. The core can only guard against a
  request that arrives late if it hears that the request got no answer.
- The core checksums what it stores. Damage that a backend notices is `CorruptDataError`,
  never "absent", and a write or delete with `ANY` still works on it.
"""

import enum
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, Final, NamedTuple, TypeAlias

import pydantic

from statekeep_core._errors import ConflictError, PluginError
from statekeep_core._parallel import in_parallel


class Anything(enum.Enum):
    """The type of `ANY`, for annotations."""

    ANY = "ANY"

    def __repr__(self) -> str:
        return "ANY"


#: In place of a condition: whatever is stored, or nothing, will do.
ANY: Final = Anything.ANY
#: A condition on a write: a version, None for "must not exist", or `ANY`.
Expected: TypeAlias = str | Anything | None


class Item(NamedTuple):
    """The bytes under a key, and their version."""

    data: bytes
    version: str


class LogSlice(NamedTuple):
    """Some records of a log, with the whole log's length and version at the same instant."""

    records: Sequence[bytes]
    length: int
    version: str


class Put(NamedTuple):
    """The arguments of a `put`, as one part of a `commit`."""

    key: str
    data: bytes
    if_version: Expected = ANY


class Append(NamedTuple):
    """The arguments of an `append`, as one part of a `commit`."""

    key: str
    records: Sequence[bytes]
    if_version: str | None


class Excerpt(NamedTuple):
    """The first bytes of a value or a record, and the size of all of it."""

    data: bytes
    size: int
    #: A value's version. Without it, the value is read whole before it is deleted.
    version: str = ""


class LogExcerpt(NamedTuple):
    """A `LogSlice` whose records may be cut short."""

    records: Sequence[Excerpt]
    length: int
    version: str


class Remains(NamedTuple):
    """What is left of a damaged key or log."""

    #: All its stored bytes, as they are.
    data: bytes
    #: Of a log, each position and record that can still be made out. The core checks them.
    records: Sequence[tuple[int, bytes]] = ()

    @classmethod
    def of_log(cls, records: Iterable[tuple[int, bytes]]) -> "Remains":
        """Return the remains of a log, from each position and record that could be read."""
        listed = list(records)
        return cls(b"".join(record for _, record in listed), listed)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a store's service can take. The core keeps within it."""

    #: The most `data` in one `put`, or None for any size. The core splits larger values.
    max_value_bytes: int | None = None
    #: The most keys in one `get_many`, `put_many` or `discard`, or None for any number.
    max_batch: int | None = None
    #: About how large a log's head should grow. Each append rewrites it, so set this low if
    #: bytes cost more than requests. The default suits object storage.
    head_bytes: int | None = None
    #: For how many seconds the core retries a request.
    patience: float = 8

    def __post_init__(self) -> None:
        for name, least in (("max_value_bytes", 8000), ("max_batch", 1), ("head_bytes", 1000)):
            if (value := getattr(self, name)) is not None and value < least:
                raise PluginError(f"A backend's {name} must be at least {least}, not {value}.")


class PoolStats(pydantic.BaseModel, frozen=True, defer_build=True):
    """A backend's connections."""

    #: The most that it will open, or None if it opens one for each call under way.
    limit: int | None
    open: int
    in_use: int
    #: Calls that wait for a connection.
    waiting: int


class _Backend(ABC):
    #: Set this if an interrupt can spoil your client library, as by leaving a lock held. The core
    #: then makes no request on the main thread, unless the store `is_self_sufficient`.
    needs_shielding: ClassVar[bool] = False

    @abstractmethod
    def delete(self, key: str, if_version: Expected) -> bool:
        """Remove `key`, and say whether it was there."""

    @abstractmethod
    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        """The first `limit` keys, in ASCII order, that start with `prefix` and follow `after`.

        Fewer than `limit` means that there are no more. Either string may be empty, and
        neither need be a whole key.
        """

    def remains(self, key: str) -> Remains | None:
        """For repairs: what is left of a key whose read raises `CorruptDataError`.

        Only a backend that raises it needs this. Without it, a repair leaves the key alone.
        """
        return None

    def sweep(self, places: Sequence[str] | None = None) -> Iterable[str] | None:
        """Free what crashed writers and deleted data left behind, while others write.

        Leave no copy of deleted content that is in your reach. An erase gives the `places` that it
        deleted from: keys, and spaces with their slash. You may sweep only those.

        Returns:
            If you keep tombstones, the deleted keys in the spaces among `places`, and otherwise
            None. They lead an erase to what an interrupted one left. This may be a lazy iterator.
        """
        return None

    def upgrade(self) -> None:  # noqa: B027
        """Rearrange a store that the first release made, before the first write to it.

        Others read and write meanwhile. It may be killed at any point, and is called again.
        """

    def close(self) -> None:  # noqa: B027
        """Release connections and files."""


class StoreBackend(_Backend):
    """Versioned bytes by key. A plugin with this contract alone gets every feature."""

    #: Set this on the class, or on the store before it is returned from its hook.
    limits: Limits = Limits()
    #: Set this only if the plugin itself retries and never applies a write twice, as with
    #: `Resender`. The core then calls it directly, and `limits` and `spaces` have no effect.
    is_self_sufficient: ClassVar[bool] = False
    #: Whether `commit` may be called. It is read before each use, so it may be a property.
    can_commit: bool = False

    @abstractmethod
    def get(self, key: str) -> Item | None:
        """The bytes and version of `key`, or None if it does not exist."""

    @abstractmethod
    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        """Store `data`, and return its new version."""

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        """`get` for each key, in order. Override it to save round trips."""
        return [self.get(key) for key in keys]

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        """As `get_many`, but only the first `width` bytes of each value, with its size.

        The default reads whole values, a few at a time. Override it if you can read less.
        """

        def peek(start: int) -> list[Excerpt | None]:
            items = self.get_many(keys[start : start + 16])
            return [it and Excerpt(it.data[:width], len(it.data), it.version) for it in items]

        return list(chain.from_iterable(in_parallel(peek, range(0, len(keys), 16), 4)))

    def put_many(self, items: Mapping[str, bytes], if_version: Anything | None) -> None:
        """`put` for each item. It need not be a transaction."""
        for key, data in items.items():
            self.put(key, data, if_version)

    def discard(self, keys: Sequence[str]) -> None:
        """Delete keys that nobody will use again, so no race need be guarded against."""
        for key in keys:
            self.delete(key, ANY)

    def spaces(self) -> Iterable[str] | None:
        """Every space that has a key, in any order, without its slash.

        If you implement this, each `prefix` that `scan` is given starts with a space and its slash.
        """
        return None

    def pool_stats(self) -> PoolStats | None:
        """This process's connections, for `Keep.stats`. It must not wait for the server."""
        return None

    def commit(
        self, puts: Sequence[Put], discards: Sequence[str], append: Append | None = None
    ) -> str:
        """Put, discard, and append to the plugin's own log, all or nothing, in one request.

        No key of the store is named twice. Return one new version, which each key that was put and
        the log then have. Only a store that `is_self_sufficient` and `can_commit` gets this call.
        """
        raise PluginError(f"{type(self).__name__} does not implement commit.")


class CheckpointerBackend(_Backend):
    """Named logs of records, apart from the Store's keys. A log is never empty."""

    @abstractmethod
    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        """`records[start:stop]`, as Python slices, or None if the log does not exist."""

    @abstractmethod
    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        """Add all of `records` or none, and return the log's new version."""

    @abstractmethod
    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        """Replace the whole log in one step, and return its new version."""

    def read_many(
        self, keys: Sequence[str], start: int, limit: int, width: int | None
    ) -> dict[str, LogExcerpt]:
        """`read(key, start, None)` for many logs in one round trip.

        With a `width`, records may be cut to that many bytes. Leave out a log that is missing or
        damaged, or for which you would return more than `limit` bytes. The core calls `read`
        for whatever is left out, so the default leaves out all. It does the same for all the
        logs if this raises `CorruptDataError`.
        """
        return {}

    def notify(self, topic: str) -> None:
        """Send 32 hex digits to each `watch` on this store. Try once: a loss only costs time."""

    def watch(self, hear: Callable[[Sequence[str]], bool]) -> None:
        """Pass the topics of `notify` to `hear` until it returns False. This has its own thread.

        Also call it with none, once you listen and about ten times a second. If you cannot listen,
        return. If the connection fails, raise `BackendError`, and this is called again.
        """


def new_version() -> str:
    """A random version of 24 hex digits, which needs no counter that outlives a delete."""
    return os.urandom(12).hex()


def check_version(current: str | None, if_version: Expected) -> None:
    """Raise `ConflictError` unless the condition holds. `current` is None for a missing key."""
    if if_version is not ANY and if_version != current:
        raise ConflictError("The stored version is not the expected one.")


def span(start: int, stop: int | None, length: int) -> range:
    """The positions that `read(key, start, stop)` asks of a log with `length` records."""
    return range(length)[start:stop]


def batches(items: Mapping[str, bytes]) -> Iterator[dict[str, bytes]]:
    """The items of a `put_many`, in parts that are small enough for one request each."""
    batch: dict[str, bytes] = {}
    size = 0
    for key, data in items.items():
        if batch and (len(batch) == 1000 or size + len(data) > 8_000_000):
            yield batch
            batch, size = {}, 0
        batch[key] = data
        size += len(data)
    if batch:
        yield batch


def scan_all(
    backend: StoreBackend | CheckpointerBackend, prefix: str = "", after: str = "", page: int = 1000
) -> Iterator[str]:
    """Every key of a scan, lazily. Pages grow, since a folder lists all its names for each."""
    while True:
        keys = backend.scan(prefix, after, page)
        yield from keys
        if len(keys) < page:
            return
        after, page = keys[-1], min(page * 4, 64_000)
