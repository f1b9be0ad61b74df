"""The keys of one store, checked against its register."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from statekeep_core import ConfigError, CorruptDataError, StatekeepError, StoreBackend
from statekeep_encryption import _register
from statekeep_encryption._cipher import BackupCipher, Key, seal, unseal, unseal_start
from statekeep_encryption._register import Register

#: How long a writer trusts the register before it reads it again. A rotation waits this out.
TRUSTED_SECONDS = 1.0


class Keyring:
    def __init__(self, keys: Sequence[Key], store: StoreBackend, *, create: bool) -> None:
        self._keys = keys
        self._store = store
        self._read_at = time.monotonic()
        self._register, _ = _register.read(store)
        self._check(self._register)
        if create and not self._register.active:
            self._enrol(keys[0])

    def seal(self, place: str, contents: Iterable[bytes]) -> list[bytes]:
        """Encrypt with the first key that is not retired. The results open only at `place`."""
        while (key := self.writing_key()).fingerprint not in self._register.active:
            self._enrol(key)
        return seal(key, place, contents)

    def open(self, place: str, records: Iterable[bytes]) -> list[bytes]:
        return unseal(self._keys, place, records, self._no_key)

    def open_start(self, place: str, start: bytes) -> bytes:
        return unseal_start(self._keys, place, start, self._no_key)

    def cipher(self) -> BackupCipher:
        return BackupCipher(list(dict.fromkeys([self.writing_key(), *self._keys])))

    def is_current(self, record: bytes) -> bool:
        return record.startswith(self.writing_key().header)

    def lacks_a_key(self) -> bool:
        """Whether data may be under a key that was not given."""
        return not self._register.active <= {key.fingerprint for key in self._keys}

    def begin_rotation(self) -> frozenset[str]:
        """Retire all keys but the first, and return those that data may still be under."""
        first = {self._keys[0].fingerprint}

        def close(old: Register) -> Register:
            self._check(old)
            return Register(old.active | first, (old.retired | old.active) - first)

        self._register = _register.update(self._store, close)
        if old_keys := self._register.active - first:
            time.sleep(TRUSTED_SECONDS * 1.1)
        return old_keys

    def end_rotation(self, old_keys: frozenset[str]) -> None:
        """Stop these keys from opening the store."""

        def remove(old: Register) -> Register:
            if self._keys[0].fingerprint in old.retired:
                raise ConfigError("Another rotation, to another key, began during this one.")
            return Register(old.active - old_keys, old.retired | old_keys)

        _register.update(self._store, remove)

    def writing_key(self) -> Key:
        """Return the first key that was not retired a second ago."""
        if (now := time.monotonic()) - self._read_at >= TRUSTED_SECONDS:
            # Damage there is for `open` to report. Here it would be blamed on the caller's data.
            try:
                self._register, self._read_at = _register.read(self._store)[0], now
            except CorruptDataError:
                self._read_at = now
        register = self._register
        for key in self._keys:
            if key.fingerprint not in register.retired:
                return key
        raise ConfigError(
            "The encryption keys were retired by a rotation, so nothing was written. This store "
            f"needs the key with id {_ids(register.active - register.retired, ' or ')}."
        )

    def _enrol(self, key: Key) -> None:
        """List a key as one in use, which must come before any data under it."""

        def add(old: Register) -> Register:
            self._check(old)
            return old._replace(active=old.active | ({key.fingerprint} - old.retired))

        self._register = _register.update(self._store, add)

    def _check(self, register: Register) -> None:
        given = {key.fingerprint for key in self._keys}
        if register.active and not given & register.active:
            reason = "were retired by a rotation" if given & register.retired else "are wrong"
            raise ConfigError(
                f"The encryption keys {reason}: this store needs the key with id "
                f"{_ids(register.active, ' or ')}, and was given {_ids(given, ', ')}."
            )

    def _no_key(self, wanted: str) -> StatekeepError:
        with suppress(CorruptDataError):
            register, _ = _register.read(self._store)
            if any(known.startswith(wanted) for known in register.active | register.retired):
                return ConfigError(
                    f"Some data was encrypted with the key with id {wanted}, which was not given. "
                    "Add that key after the others."
                )
        return CorruptDataError("it names an encryption key that this store has never had")


def _ids(fingerprints: Iterable[str], joiner: str) -> str:
    return joiner.join(sorted(fingerprint[:8] for fingerprint in fingerprints))
