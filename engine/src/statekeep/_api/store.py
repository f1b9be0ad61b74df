"""Key-value data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any, TypeVar, overload

from statekeep._api.opening import reopen
from statekeep._errors import (
    ConfigError,
    CorruptDataError,
    EncodingError,
    NotFoundError,
    StatekeepError,
)
from statekeep._limits import check_many, check_mapping
from statekeep._records import Entry
from statekeep._runtime import clock
from statekeep._runtime.twins import Twins, off_loop
from statekeep._runtime.watching import watch
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import NEVER, Row, Rows
from statekeep._storage.spaces import KEYS
from statekeep_core import ANY, Expected

T = TypeVar("T")
D = TypeVar("D")
_MISSING = object()
_reads = Twins()
_queued = Twins(lambda _, key: (KEYS, key))


class Store:
    """Values by key. It reads like a dict, but is never falsy. Get one from `Keep.store`."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._codec = namespace.codec
        self._rows = Rows(namespace, KEYS)
        watch(self, "store")

    @overload
    def get(self, key: str, *, as_type: type[T]) -> T | None: ...
    @overload
    def get(self, key: str, default: D, *, as_type: type[T]) -> T | D: ...
    @overload
    def get(
        self, key: str, default: Any = None, *, as_type: Any = None, raw: bool = False
    ) -> Any: ...
    def get(self, key: str, default: Any = None, *, as_type: Any = None, raw: bool = False) -> Any:
        """The value of `key`, or `default` if it is missing or has expired.

        Raises:
            EncodingError: A stored class is missing or has changed, or `as_type` does not fit.
        """
        return self._rows.value(key, default, as_type, raw)

    @overload
    def entry(self, key: str, *, as_type: type[T]) -> Entry[T] | None: ...
    @overload
    def entry(self, key: str, *, as_type: Any = None, raw: bool = False) -> Entry | None: ...
    def entry(self, key: str, *, as_type: Any = None, raw: bool = False) -> Entry | None:
        """The value of `key` with its version and expiry."""
        row = self._rows.get(key)
        return None if row is None else self._entry(key, row, as_type, raw)

    def has(self, key: str) -> bool:
        """Whether `key` exists and has not expired."""
        return self._rows.has(key)

    def set(
        self,
        key: str,
        value: Any,
        *,
        ttl: float | timedelta | None = None,
        if_version: Expected = ANY,
    ) -> str:
        """Store `value` and return its version. `if_version=None` means that it must be new.

        Raises:
            ConflictError: `if_version` is not the stored version.
            EncodingError: A value cannot be stored exactly.
            LimitError: A name or a value is too large.
        """
        return self._rows.put(key, self._codec.encode(value), expiry(ttl), if_version)

    def delete(self, key: str, *, if_version: Expected = ANY) -> bool:
        """Remove `key`, and say whether it was there.

        Raises:
            ConflictError: `if_version` is not the stored version.
        """
        return self._rows.delete(key, if_version)

    def modify(self, key: str, fn: Callable[[Any], Any], default: Any = None) -> Any:
        """Replace the value by `fn(value)` atomically, keeping its expiry, and return it.

        `fn` runs again if another writer gets in between. A missing key gives it a copy
        of `default`.

        Raises:
            EncodingError: A value cannot be stored exactly.
            BackendError: Other writers kept getting in first for two minutes.
        """
        codec, rows = self._codec, self._rows

        def attempt() -> Any:
            row = rows.stored(key)
            if row and row.is_live:
                old, expires = rows.decode(key, row), row.expires
            else:
                old, expires = codec.decode(codec.encode(default, "default")), NEVER
            value = fn(old)
            rows.replace(key, row, codec.encode(value), expires)
            return value

        return rows.contend(key, attempt)

    def keys(self, prefix: str = "") -> Iterator[str]:
        """The keys that start with `prefix`, lazily, in code point order."""
        yield from self._rows.live(self._namespace.names(KEYS, prefix))

    @overload
    def items(self, prefix: str = "", *, as_type: type[T]) -> Iterator[tuple[str, T]]: ...
    @overload
    def items(
        self, prefix: str = "", *, as_type: Any = None, raw: bool = False
    ) -> Iterator[tuple[str, Any]]: ...
    def items(
        self, prefix: str = "", *, as_type: Any = None, raw: bool = False
    ) -> Iterator[tuple[str, Any]]:
        """The keys that start with `prefix` and their values, lazily, in key order."""
        for key, row in self._rows.each(self._namespace.names(KEYS, prefix)):
            yield key, self._rows.decode(key, row, as_type, raw)

    def entries(
        self, prefix: str = "", *, after: str | None = None, raw: bool = False
    ) -> Iterator[tuple[str, Entry | StatekeepError]]:
        """As `items`, with each key's `Entry`, and without stopping at a key that cannot be read.

        Such a key comes with its error in place of an entry: it is damaged, newer than this
        release, under an encryption key that was not given, or of a class that is missing.
        With `after`, it starts after that key.
        """
        for key, row in self._rows.each_or_error(self._namespace.names(KEYS, prefix, after)):
            try:
                found = self._entry(key, row, None, raw) if isinstance(row, Row) else row
            except (ConfigError, CorruptDataError, EncodingError) as error:
                found = error
            yield key, found

    def count(self, prefix: str = "") -> int:
        """How many keys start with `prefix`."""
        return sum(1 for _ in self.keys(prefix))

    @overload
    def get_many(self, keys: Iterable[str], *, as_type: type[T]) -> dict[str, T]: ...
    @overload
    def get_many(
        self, keys: Iterable[str], *, as_type: Any = None, raw: bool = False
    ) -> dict[str, Any]: ...
    def get_many(
        self, keys: Iterable[str], *, as_type: Any = None, raw: bool = False
    ) -> dict[str, Any]:
        """The values of those `keys` that exist."""
        rows = self._rows.each(check_many(keys, "keys"))
        return {key: self._rows.decode(key, row, as_type, raw) for key, row in rows}

    def set_many(self, mapping: Mapping[str, Any], *, ttl: float | timedelta | None = None) -> None:
        """Store many values in few round trips. It is not a transaction.

        Raises:
            EncodingError: A value cannot be stored exactly.
            LimitError: A name or a value is too large.
        """
        values = check_mapping(mapping, "mapping").items()
        encoded = {key: self._codec.encode(value, f"mapping[{key!r}]") for key, value in values}
        self._rows.put_many(encoded, expiry(ttl))

    def to_dict(self) -> dict[str, Any]:
        """How another process reconnects to this Store. It holds no data and no secrets."""
        return self._namespace.to_dict()

    @classmethod
    def recreate(
        cls, config: Mapping[str, Any], *, types: Iterable[type] = (), **options: Any
    ) -> Store:
        """Reconnect from `to_dict`. Secrets come from the environment or from `options`.

        It stays connected until it is collected. To choose when, use `Keep.recreate(config).store`.
        """
        return cls(reopen(config, types, options))

    @classmethod
    async def arecreate(
        cls, config: Mapping[str, Any], *, types: Iterable[type] = (), **options: Any
    ) -> Store:
        """`recreate`, without blocking the event loop."""
        return await off_loop(lambda: cls.recreate(config, types=types, **options))

    aget = _reads.twin(get)
    aentry = _reads.twin(entry)
    ahas = _reads.twin(has)
    aset = _queued.twin(set)
    adelete = _queued.twin(delete)
    amodify = _queued.twin(modify)
    akeys = _reads.stream_twin(keys)
    aitems = _reads.stream_twin(items)
    aentries = _reads.stream_twin(entries)
    acount = _reads.twin(count)
    aget_many = _reads.twin(get_many)
    aset_many = _reads.twin(set_many)

    def __getitem__(self, key: str) -> Any:
        value = self.get(key, _MISSING)
        if value is _MISSING:
            raise self._not_found(key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self.set(key, value)

    def __delitem__(self, key: str) -> None:
        if not self.delete(key):
            raise self._not_found(key)

    def __contains__(self, key: str) -> bool:
        return self.has(key)

    def __iter__(self) -> Iterator[str]:
        return self.keys()

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        # `store or default` would otherwise swap an empty store for another.
        return True

    def __repr__(self) -> str:
        return f"Store({self._namespace})"

    def _entry(self, key: str, row: Row, as_type: Any, raw: bool) -> Entry:
        return Entry(
            value=self._rows.decode(key, row, as_type, raw),
            version=row.version,
            expires_at=clock.to_datetime(row.expires) if row.expires else None,
        )

    def _not_found(self, key: str) -> NotFoundError:
        return NotFoundError(f"{self._namespace.subject(KEYS, key)} does not exist.")


def expiry(ttl: float | timedelta | None) -> int:
    if ttl is None:
        return NEVER
    if not (microseconds := clock.duration(ttl, "ttl")):
        raise ConfigError("ttl must be more than 0. Use None for a key that never expires.")
    return clock.now() + microseconds
