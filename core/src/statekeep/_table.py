"""Encoded values by name, with versions and expiry: the Store's keys and the thread records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from statekeep import _clock
from statekeep._checksum import damaged, seal, seed_of, unseal
from statekeep._compression import compress, decompress
from statekeep._errors import ConflictError, CorruptDataError, WrongTypeError
from statekeep._retry import attempts
from statekeep._scope import Scope
from statekeep.backend import ANY, Expected, Item

NEVER = 0
_PAGE = 64


class Row(NamedTuple):
    payload: memoryview
    version: str
    expires: int

    @property
    def is_live(self) -> bool:
        return self.expires == NEVER or self.expires > _clock.now()

    @property
    def data(self) -> bytes:
        return decompress(self.payload)


class Table:
    def __init__(self, scope: Scope, space: str) -> None:
        self._scope = scope
        self._space = space
        self._engine = scope.engine

    def stored(self, name: str) -> Row | None:
        """A row, even if it has expired."""
        key = self._scope.key(self._space, name)
        try:
            return _open(key, self._engine.store.get(key))
        except CorruptDataError as error:
            raise damaged(self._scope.subject(self._space, name), error) from error

    def get(self, name: str) -> Row | None:
        row = self.stored(name)
        return row if row and row.is_live else None

    def rows(self, names: Iterable[str], *, expired: bool = False) -> Iterator[tuple[str, Row]]:
        """The rows that exist, fetched a page at a time."""
        pending = iter(names)
        while page := list(islice(pending, _PAGE)):
            for name, row in zip(page, self._fetch(page), strict=True):
                if row and (expired or row.is_live):
                    yield name, row

    def put(self, name: str, data: bytes, expires: int, if_version: Expected) -> str:
        if if_version is ANY:
            return self.swap(name, data, expires, ANY)
        for _ in attempts():
            row = self._expect(name, if_version)
            # An expired row counts as absent, yet the backend needs its version.
            with suppress(ConflictError):
                return self.swap(name, data, expires, row.version if row else None)
        raise AssertionError

    def swap(self, name: str, data: bytes, expires: int, stored_version: Expected) -> str:
        key = self._scope.key(self._space, name)
        sealed = _seal(key, data, expires)
        return self._scope.creating(self._engine.store.put, key, sealed, stored_version)

    def put_many(self, values: Mapping[str, bytes], expires: int) -> None:
        keys = {self._scope.key(self._space, name): data for name, data in values.items()}
        if items := {key: _seal(key, data, expires) for key, data in keys.items()}:
            self._scope.creating(self._engine.store.put_many, items, ANY)

    def delete(self, name: str, if_version: Expected) -> bool:
        key = self._scope.key(self._space, name)
        for _ in attempts():
            try:
                row = self._expect(name, if_version)
            except CorruptDataError:
                if if_version is not ANY:
                    raise
                return self._engine.store.delete(key, ANY)
            with suppress(ConflictError):
                return (
                    row is not None and self._engine.store.delete(key, row.version) and row.is_live
                )
        raise AssertionError

    def sweep(self) -> int:
        freed = 0
        for name in self._scope.names(self._space):
            # A damaged row may be wanted yet, and one that changed is no longer expired.
            with suppress(ConflictError, CorruptDataError):
                if (row := self.stored(name)) and not row.is_live:
                    key = self._scope.key(self._space, name)
                    freed += self._engine.store.delete(key, row.version)
        return freed

    def _expect(self, name: str, if_version: Expected) -> Row | None:
        row = self.stored(name)
        subject = self._scope.subject(self._space, name)
        check_condition(subject, row.version if row and row.is_live else None, if_version)
        return row

    def _fetch(self, names: Sequence[str]) -> list[Row | None]:
        keys = [self._scope.key(self._space, name) for name in names]
        try:
            return list(map(_open, keys, self._engine.store.get_many(keys)))
        except CorruptDataError:
            # Singly, so that the error names the key.
            return [self.stored(name) for name in names]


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


def _seal(key: str, data: bytes, expires: int) -> bytes:
    return seal(seed_of(key), expires.to_bytes(8, "little") + compress(data))


def _open(key: str, item: Item | None) -> Row | None:
    if item is None:
        return None
    content = unseal(seed_of(key), item.data)
    return Row(content[8:], item.version, int.from_bytes(content[:8], "little"))
