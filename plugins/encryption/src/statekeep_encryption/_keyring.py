"""Sealing and opening bytes with the keys of one store.

Sealed bytes are a format byte, a key's id, a random nonce, then AES-256-GCM's output.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from cryptography.exceptions import InvalidTag

from statekeep.backend import ConfigError, CorruptDataError, StatekeepError, StoreBackend
from statekeep_encryption import _register
from statekeep_encryption._keys import Key
from statekeep_encryption._register import Register

_FORMAT = b"\xe1"
_HEADER, _NONCE, _TAG = 5, 12, 16


class Keyring:
    def __init__(self, keys: Sequence[Key], store: StoreBackend, *, create: bool) -> None:
        self._keys = keys
        self._store = store
        self._header = _FORMAT + keys[0].id
        register, _ = _register.read(store)
        self._check(register)
        self._enrolled = keys[0].fingerprint in register.active
        if create and not register.active:
            self.enrol()

    def seal(self, place: str, contents: Iterable[bytes]) -> list[bytes]:
        """Encrypt with the first key. The results open only at the same `place`."""
        if not self._enrolled:
            self.enrol()
        header, encrypt = self._header, self._keys[0].cipher(place).encrypt
        return [
            header + (nonce := os.urandom(_NONCE)) + encrypt(nonce, content, header)
            for content in contents
        ]

    def open(self, place: str, records: Iterable[bytes]) -> list[bytes]:
        contents = []
        header = decrypt = None
        for record in records:
            try:
                if decrypt is None or record[:_HEADER] != header:
                    header = record[:_HEADER]
                    decrypt = self._key_for(header).cipher(place).decrypt
                if len(record) < _HEADER + _NONCE + _TAG:
                    raise InvalidTag
                nonce, body = record[_HEADER : _HEADER + _NONCE], memoryview(record)
                contents.append(decrypt(nonce, body[_HEADER + _NONCE :], header))
            except InvalidTag:
                raise CorruptDataError(
                    "it fails authentication, so it was changed, or moved from another name"
                ) from None
        return contents

    def is_current(self, record: bytes) -> bool:
        return record.startswith(self._header)

    def enrol(self) -> Register:
        """List the first key as one in use, which must come before any data under it."""
        first = {self._keys[0].fingerprint}

        def add(old: Register) -> Register:
            self._check(old)
            return Register(old.active | first, old.retired - first)

        register = _register.update(self._store, add)
        self._enrolled = True
        return register

    def retire(self, fingerprints: frozenset[str]) -> None:
        """Stop these keys, other than the first, from opening the store."""
        old_keys = fingerprints - {self._keys[0].fingerprint}

        def remove(old: Register) -> Register:
            if self._keys[0].fingerprint not in old.active:
                raise ConfigError("Another rotation, to another key, finished during this one.")
            return Register(old.active - old_keys, old.retired | old_keys)

        _register.update(self._store, remove)

    def _check(self, register: Register) -> None:
        given = {key.fingerprint for key in self._keys}
        if register.active and not given & register.active:
            reason = "were retired by a rotation" if given & register.retired else "are wrong"
            raise ConfigError(
                f"The encryption keys {reason}: this store needs the key with id "
                f"{_ids(register.active, ' or ')}, and was given {_ids(given, ', ')}."
            )

    def _key_for(self, header: bytes) -> Key:
        for key in self._keys:
            if header == _FORMAT + key.id:
                return key
        raise self._no_key(header)

    def _no_key(self, header: bytes) -> StatekeepError:
        if len(header) < _HEADER or not header.startswith(_FORMAT):
            return CorruptDataError("it is not encrypted, so it was not written through encrypted+")
        wanted = header[1:].hex()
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
