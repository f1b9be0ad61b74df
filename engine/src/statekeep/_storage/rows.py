"""Encoded values by name, with versions and expiry: the Store's keys and each thread's info."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from xxhash import xxh3_64_digest

from statekeep._errors import (
    ConfigError,
    ConflictError,
    CorruptDataError,
    ErasedError,
    StaleError,
    StatekeepError,
    WrongTypeError,
)
from statekeep._runtime import clock
from statekeep._runtime.error_context import name_subject
from statekeep._storage.bulk import pages
from statekeep._storage.checksum import seal, seed_of, unseal
from statekeep._storage.compression import compress, decompress
from statekeep._storage.namespace import Namespace
from statekeep_core import ANY, Excerpt, Expected, Item

T = TypeVar("T")

NEVER = 0
_NO_EXPIRY = bytes(8)
_PAGE = 64
_PEEK_BYTES = 256
# A large row that expires has this byte and a checksum of its expiry before the payload, so that
# its start alone can prove that it has expired. No MessagePack value starts with the byte.
_CHECK, _CHECK_END = b"\xc1", 17
_LARGE = 32_000


class Row(NamedTuple):
    payload: memoryview
    version: str
    expires: int

    @property
    def is_live(self) -> bool:
        return _is_live(self.expires)

    @property
    def data(self) -> bytes:
        return decompress(self.payload)


class _Outline(NamedTuple):
    """A row without its payload."""

    size: int
    version: str
    is_live: bool


class Rows:
    def __init__(self, namespace: Namespace, space: str) -> None:
        self._namespace = namespace
        self._space = space
        self._engine = namespace.engine

    def stored(self, name: str) -> Row | None:
        """A row, even if it has expired."""
        key = self._namespace.key(self._space, name)
        try:
            return open_row(key, self._engine.store.get(key))
        except CorruptDataError as error:
            name_subject(self._namespace.subject(self._space, name), error)
            raise

    def decode(self, name: str, row: Row, as_type: Any = None, raw: bool = False) -> Any:
        try:
            return self._namespace.codec.decode(row.data, as_type, raw)
        except StatekeepError as error:
            name_subject(self._namespace.subject(self._space, name), error)
            raise

    def value(self, name: str, default: Any, as_type: Any, raw: bool) -> Any:
        """`get` and then `decode`, without making a `Row`, which is a sixth of a quick read."""
        namespace = self._namespace
        key = namespace.key(self._space, name)
        try:
            if (item := self._engine.store.get(key)) is None:
                return default
            content = unseal(seed_of(key), item.data)
            if content[:8] == _NO_EXPIRY:
                payload = content[8:]
            elif _is_live(_expiry(content)):
                payload = content[_payload_start(key, content) :]
            else:
                return default
            return namespace.codec.decode(decompress(payload), as_type, raw)
        except StatekeepError as error:
            name_subject(namespace.subject(self._space, name), error)
            raise

    def get(self, name: str) -> Row | None:
        row = self.stored(name)
        return row if row and row.is_live else None

    def each(self, names: Iterable[str], *, expired: bool = False) -> Iterator[tuple[str, Row]]:
        """The rows that exist, fetched a page at a time."""
        places = ((self._namespace, name) for name in names)
        for (_, name), row in rows_at(self._space, places):
            if expired or row.is_live:
                yield name, row

    def each_or_error(
        self, names: Iterable[str], *, expired: bool = False
    ) -> Iterator[tuple[str, Row | StatekeepError]]:
        """As `each`, with the error in place of a row that is damaged or cannot be decrypted."""
        pending = iter(names)
        while page := list(islice(pending, _PAGE)):
            try:
                found: list[tuple[str, Row | StatekeepError]] = list(
                    self.each(page, expired=expired)
                )
            except (ConfigError, CorruptDataError) as error:
                singly = (p for name in page for p in self.each_or_error([name], expired=expired))
                found = list(singly) if page[1:] else [(page[0], error)]
            yield from found

    def has(self, name: str) -> bool:
        found = self._outline(name, needs_version=False)
        return found is not None and found.is_live

    def live(self, names: Iterable[str]) -> Iterator[str]:
        """The names of the rows that exist and have not expired, without reading their payloads."""
        for page in pages(names):
            found = self._outlines(page)
            yield from (n for n in page if (found[n].is_live if n in found else self.has(n)))

    def live_sizes(self, names: Sequence[str]) -> dict[str, int]:
        """The size of each payload, or 0 if it has expired. Read those left out singly."""
        return {name: row.size if row.is_live else 0 for name, row in self._outlines(names).items()}

    def put(self, name: str, data: bytes, expires: int, if_version: Expected) -> str:
        if if_version is ANY:
            key = self._namespace.key(self._space, name)
            version = self._put(key, data, expires, ANY)
            self._engine.fairness.wrote(key)
            return version

        def attempt() -> str:
            return self.replace(name, self._expect(name, if_version), data, expires)

        return self.contend(name, attempt)

    def contend(self, name: str, attempt: Callable[[], T]) -> T:
        """Run a read and the write that depends on it, until nobody gets in between."""
        key, fairness = self._namespace.key(self._space, name), self._engine.fairness
        result = fairness.contend(key, attempt)
        fairness.wrote(key)
        return result

    def replace(self, name: str, row: Row | _Outline | None, data: bytes, expires: int) -> str:
        """Within `contend`, write over what `stored` gave: an expired row has a version too."""
        try:
            key = self._namespace.key(self._space, name)
            return self._put(key, data, expires, row.version if row else None)
        except ErasedError:
            raise
        except ConflictError:
            raise StaleError from None

    def put_many(self, values: Mapping[str, bytes], expires: int) -> None:
        keys = {self._namespace.key(self._space, name): data for name, data in values.items()}
        if items := {key: seal_row(key, data, expires) for key, data in keys.items()}:
            self._namespace.put_many(items)

    def delete(self, name: str, if_version: Expected) -> bool:
        key, store = self._namespace.key(self._space, name), self._engine.store

        def attempt() -> bool:
            try:
                row = self._expect(name, if_version)
            except CorruptDataError:
                if if_version is not ANY:
                    raise
                return store.delete(key, ANY)
            try:
                return row is not None and store.delete(key, row.version) and row.is_live
            except ConflictError:
                raise StaleError from None

        return self.contend(name, attempt)

    def sweep(self) -> int:
        freed = 0
        for page in pages(self._namespace.names(self._space)):
            found = self._outlines(page)
            for name in page:
                # One that has changed is no longer expired, and a damaged one may be wanted yet.
                with suppress(ConflictError, CorruptDataError):
                    row = found.get(name)
                    if not row or not (row.is_live or row.version):
                        row = self._outline(name)
                    if row and not row.is_live:
                        key = self._namespace.key(self._space, name)
                        freed += self._engine.store.delete(key, row.version)
        return freed

    def _outlines(self, names: Sequence[str]) -> dict[str, _Outline]:
        """By name, those that the start of the row is enough for. Read the others singly."""
        keys = [self._namespace.key(self._space, name) for name in names]
        try:
            found = zip(names, keys, self._engine.store.peek_many(keys, _PEEK_BYTES), strict=True)
        except CorruptDataError:
            return {}
        return {name: row for name, key, start in found if start and (row := _outline(key, start))}

    def _outline(self, name: str, *, needs_version: bool = True) -> _Outline | None:
        """As `stored`, but from the start of the row if that is enough."""
        key = self._namespace.key(self._space, name)
        # Reading it whole gives the error that names the key.
        with suppress(ConfigError, CorruptDataError):
            [start] = self._engine.store.peek_many([key], _PEEK_BYTES)
            if start is None:
                return None
            if (start.version or not needs_version) and (found := _outline(key, start)):
                return found
        row = self.stored(name)
        return row and _Outline(len(row.payload), row.version, row.is_live)

    def _put(self, key: str, data: bytes, expires: int, stored_version: Expected) -> str:
        return self._namespace.put(key, seal_row(key, data, expires), stored_version)

    def _expect(self, name: str, if_version: Expected) -> _Outline | None:
        row = self._outline(name)
        subject = self._namespace.subject(self._space, name)
        check_condition(subject, row.version if row and row.is_live else None, if_version)
        return row


def rows_at(
    space: str, places: Iterable[tuple[Namespace, str]]
) -> Iterator[tuple[tuple[Namespace, str], Row]]:
    """The stored rows with these names in these namespaces, fetched a page at a time."""
    pending = iter(places)
    while page := list(islice(pending, _PAGE)):
        keys = [namespace.key(space, name) for namespace, name in page]
        try:
            rows = list(map(open_row, keys, page[0][0].engine.store.get_many(keys)))
        except CorruptDataError:
            # Singly, so that the error names the key.
            rows = [Rows(namespace, space).stored(name) for namespace, name in page]
        yield from ((place, row) for place, row in zip(page, rows, strict=True) if row)


def check_condition(subject: str, current: str | None, expected: Expected) -> None:
    if expected is ANY or expected == current:
        return
    if not isinstance(expected, str | None):
        raise WrongTypeError(
            f"A condition is a string, None or ANY, not {type(expected).__name__}."
        )
    if expected is None:
        raise ConflictError(f"{subject} already exists.")
    raise ConflictError(f"{subject} {'has changed since it was read' if current else 'is gone'}.")


def seal_row(key: str, data: bytes, expires: int) -> bytes:
    front, payload = expires.to_bytes(8, "little"), compress(data)
    if expires != NEVER and len(payload) >= _LARGE:
        front += _expiry_check(key, front)
    return seal(seed_of(key), front + payload)


def open_row(key: str, item: Item | None) -> Row | None:
    if item is None:
        return None
    content = unseal(seed_of(key), item.data)
    return Row(content[_payload_start(key, content) :], item.version, _expiry(content))


def _outline(key: str, start: Excerpt) -> _Outline | None:
    """None if the row may be damaged: it fails its checksum, or nothing proves that it expired."""
    content, is_whole = start.data[8:], len(start.data) >= start.size
    if is_whole:
        try:
            unseal(seed_of(key), start.data)
        except CorruptDataError:
            return None
    front, is_live = _payload_start(key, content), _is_live(_expiry(content))
    if is_live or is_whole or front == _CHECK_END:
        return _Outline(start.size - 8 - front, start.version, is_live)
    return None


def _payload_start(key: str, content: bytes | memoryview) -> int:
    has_check = content[8:9] == _CHECK and content[8:_CHECK_END] == _expiry_check(key, content[:8])
    return _CHECK_END if has_check else 8


def _expiry_check(key: str, expiry: bytes | memoryview) -> bytes:
    return _CHECK + xxh3_64_digest(expiry, seed_of(key))


def _expiry(content: bytes | memoryview) -> int:
    return int.from_bytes(content[:8], "little")


def _is_live(expires: int) -> bool:
    return expires == NEVER or expires > clock.now()
