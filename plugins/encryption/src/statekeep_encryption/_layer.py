"""Both contracts, over another backend's. Names, versions and conditions pass through."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from statekeep_core import (
    Anything,
    Append,
    BackendError,
    CheckpointerBackend,
    CheckpointerLayer,
    ConfigError,
    ConflictError,
    CorruptDataError,
    Excerpt,
    Expected,
    Item,
    LogExcerpt,
    LogSlice,
    Put,
    Remains,
    Retry,
    StatekeepError,
    StoreBackend,
    StoreLayer,
)
from statekeep_encryption._cipher import OVERHEAD, BackupCipher
from statekeep_encryption._keyring import Keyring

T = TypeVar("T")

CLEAR_SPACE = "meta/"


class _Encrypting:
    keyring: Keyring

    def renew(self, key: str) -> bool:
        """Encrypt an item or a log again with the current key, and say whether it needed that."""
        retry = Retry()
        while True:
            with suppress(ConflictError):
                return self._try_to_renew(key)
            # Writers do not wait for a rotation, so a long pause would only let a busy log grow.
            try:
                retry.after_conflict(hurry=True)
            except BackendError:
                message = "A thread kept changing while it was re-encrypted. Rotate again."
                raise BackendError(message, retryable=True) from None

    @abstractmethod
    def _try_to_renew(self, key: str) -> bool: ...

    def _write(
        self, keys: Iterable[str], write: Callable[[], T], also: Callable[[], object] | None = None
    ) -> T:
        """Call `write`. A rotation that began meanwhile may have missed it, so renew it then."""
        used = self.keyring.writing_key()
        result = write()
        try:
            if self.keyring.writing_key() is not used:
                for key in keys:
                    self.renew(key)
                if also:
                    also()
        except BackendError as error:
            error.outcome_unknown = True
            raise
        except ConfigError:
            raise ConfigError(
                "A rotation began during this write, and this process lacks the new key. The write "
                "may be stored under the old key: rotate again before you drop that."
            ) from None
        return result


class EncryptedStore(_Encrypting, StoreLayer):
    #: The plugin's own logs, if it has any, for the append of a commit.
    logs: "EncryptedLogs"

    def __init__(self, inner: StoreBackend, keyring: Keyring) -> None:
        super().__init__(inner)
        self.keyring = keyring

    def get(self, key: str) -> Item | None:
        item = self.inner.get(key)
        return item and self.opened(key, item)

    def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        found = zip(keys, self.inner.get_many(keys), strict=True)
        return [item and self.opened(key, item) for key, item in found]

    def peek_many(self, keys: Sequence[str], width: int) -> list[Excerpt | None]:
        """A value that is cut short is not authenticated, so never return its start to a user."""

        def opened(key: str, found: Excerpt) -> Excerpt:
            if key.startswith(CLEAR_SPACE):
                return found._replace(data=found.data[:width])
            if len(found.data) < found.size:
                data = self.keyring.open_start(f"item {key}", found.data)
            else:
                [data] = self.keyring.open(f"item {key}", [found.data])
            return Excerpt(data, found.size - OVERHEAD, found.version)

        starts = zip(keys, self.inner.peek_many(keys, width + OVERHEAD), strict=True)
        return [found and opened(key, found) for key, found in starts]

    def put(self, key: str, data: bytes, if_version: Expected) -> str:
        if key.startswith(CLEAR_SPACE):
            return self.inner.put(key, data, if_version)
        return self._write([key], lambda: self.inner.put(key, self._sealed(key, data), if_version))

    def put_many(self, items: Mapping[str, bytes], if_version: Anything | None) -> None:
        self._write(items, lambda: self.inner.put_many(self._all_sealed(items), if_version))

    def commit(
        self, puts: Sequence[Put], discards: Sequence[str], append: Append | None = None
    ) -> str:
        def write() -> str:
            sealed = [Put(key, self._sealed(key, data), version) for key, data, version in puts]
            added = append and append._replace(records=self.logs._sealed(*append[:2]))
            return self.inner.commit(sealed, discards, added)

        keys = (put.key for put in puts)
        return self._write(keys, write, lambda: append and self.logs.renew(append.key))

    def remains(self, key: str) -> Remains | None:
        try:
            item = self.inner.get(key)
        except CorruptDataError:
            return self.inner.remains(key)
        return item and Remains(item.data)

    def cipher(self) -> BackupCipher:
        return self.keyring.cipher()

    def opened(self, key: str, item: Item) -> Item:
        if key.startswith(CLEAR_SPACE):
            return item
        return Item(self.keyring.open(f"item {key}", [item.data])[0], item.version)

    def _try_to_renew(self, key: str) -> bool:
        stored = None if key.startswith(CLEAR_SPACE) else self.inner.get(key)
        if not stored or self.keyring.is_current(stored.data):
            return False
        self.put(key, self.opened(key, stored).data, stored.version)
        return True

    def _all_sealed(self, items: Mapping[str, bytes]) -> dict[str, bytes]:
        return {key: self._sealed(key, data) for key, data in items.items()}

    def _sealed(self, key: str, data: bytes) -> bytes:
        return data if key.startswith(CLEAR_SPACE) else self.keyring.seal(f"item {key}", [data])[0]


class EncryptedLogs(_Encrypting, CheckpointerLayer):
    """A record cannot be moved within its log, since the checksum inside it covers its position."""

    def __init__(self, inner: CheckpointerBackend, keyring: Keyring) -> None:
        super().__init__(inner)
        self.keyring = keyring

    def read(self, key: str, start: int, stop: int | None) -> LogSlice | None:
        found = self.inner.read(key, start, stop)
        return found and found._replace(records=self.opened(key, found.records))

    def read_many(
        self, keys: Sequence[str], start: int, limit: int, width: int | None
    ) -> dict[str, LogExcerpt]:
        found = {}
        # Only a whole record can be opened.
        for key, log in self.inner.read_many(keys, start, limit, None).items():
            with suppress(StatekeepError):
                opened = self.opened(key, [record.data for record in log.records])
                found[key] = log._replace(records=[Excerpt(data, len(data)) for data in opened])
        return found

    def append(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        append = self.inner.append
        return self._write([key], lambda: append(key, self._sealed(key, records), if_version))

    def rewrite(self, key: str, records: Sequence[bytes], if_version: str | None) -> str:
        rewrite = self.inner.rewrite
        return self._write([key], lambda: rewrite(key, self._sealed(key, records), if_version))

    def remains(self, key: str) -> Remains | None:
        try:
            found = self.inner.read(key, 0, None)
            sealed = found and Remains.of_log(enumerate(found.records))
        except CorruptDataError:
            sealed = self.inner.remains(key)
        if sealed is None:
            return None
        readable = []
        for position, record in sealed.records:
            with suppress(CorruptDataError):
                readable.append((position, self.opened(key, [record])[0]))
        return Remains(sealed.data, readable)

    def opened(self, key: str, records: Sequence[bytes]) -> list[bytes]:
        return self.keyring.open(f"log {key}", records)

    def _try_to_renew(self, key: str) -> bool:
        stored = self.inner.read(key, 0, None)
        if not stored or all(map(self.keyring.is_current, stored.records)):
            return False
        self.rewrite(key, self.opened(key, stored.records), stored.version)
        return True

    def _sealed(self, key: str, records: Sequence[bytes]) -> list[bytes]:
        return self.keyring.seal(f"log {key}", records)
