"""Encrypting bytes with a user's keys, for a store and for its backups.

Sealed bytes are a format byte, a key's id, a random nonce, then AES-256-GCM's output.
"""

import hmac
import os
from collections.abc import Callable, Iterable, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from statekeep_core import ConfigError, CorruptDataError, StatekeepError

_FORMAT = b"\xe1"
_HEADER, _NONCE, _TAG = 5, 12, 16
#: How many bytes sealing adds.
OVERHEAD = _HEADER + _NONCE + _TAG


class Key:
    """A user's key. It encrypts nothing itself: each name gets a key derived from it."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        #: Identifies the key in the clear, and gives nothing of it away.
        self.fingerprint = self._derive(b"fingerprint")[:16].hex()
        self.id = bytes.fromhex(self.fingerprint)[:4]
        #: How all that it encrypts starts.
        self.header = _FORMAT + self.id

    def cipher(self, place: str) -> AESGCM:
        # GCM's limit of 2**32 random nonces thus holds for each name, not for the whole store.
        return AESGCM(self._derive(b"data " + place.encode()))

    def _derive(self, purpose: bytes) -> bytes:
        return hmac.digest(self._secret, b"statekeep 1 " + purpose, "sha256")


def seal(key: Key, place: str, contents: Iterable[bytes]) -> list[bytes]:
    """Encrypt each of `contents`. The results open only at the same `place`."""
    header, encrypt = key.header, key.cipher(place).encrypt
    return [
        header + (nonce := os.urandom(_NONCE)) + encrypt(nonce, content, header)
        for content in contents
    ]


def unseal(
    keys: Sequence[Key],
    place: str,
    records: Iterable[bytes],
    no_key: Callable[[str], StatekeepError],
) -> list[bytes]:
    """Decrypt each of `records`. `no_key` makes the error for the id of a key not in `keys`."""
    contents = []
    header = decrypt = None
    for record in records:
        try:
            if decrypt is None or record[:_HEADER] != header:
                header = record[:_HEADER]
                decrypt = _key_for(header, keys, no_key).cipher(place).decrypt
            if len(record) < OVERHEAD:
                raise InvalidTag
            nonce, body = record[_HEADER : _HEADER + _NONCE], memoryview(record)
            contents.append(decrypt(nonce, body[_HEADER + _NONCE :], header))
        except InvalidTag:
            raise CorruptDataError(
                "it fails authentication, so it was changed, or moved from another name"
            ) from None
    return contents


def unseal_start(
    keys: Sequence[Key], place: str, start: bytes, no_key: Callable[[str], StatekeepError]
) -> bytes:
    """Decrypt the start of a record, less `OVERHEAD`. Only a whole one can be authenticated."""
    cipher = _key_for(start[:_HEADER], keys, no_key).cipher(place)
    nonce, body = start[_HEADER : _HEADER + _NONCE], start[_HEADER + _NONCE : -_TAG]
    # GCM is a stream cipher, so encrypting again decrypts. The new tag must never be shown.
    return cipher.encrypt(nonce, body, None)[:-_TAG]


def _key_for(header: bytes, keys: Sequence[Key], no_key: Callable[[str], StatekeepError]) -> Key:
    for key in keys:
        if header == key.header:
            return key
    if len(header) < _HEADER or not header.startswith(_FORMAT):
        raise CorruptDataError("it is not encrypted, so it was not written through encrypted+")
    raise no_key(header[1:].hex())


class BackupCipher:
    """It needs no store, and takes any key that is given, even one that a rotation retired."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._keys = keys

    def encrypt(self, place: str, data: bytes) -> bytes:
        return seal(self._keys[0], place, [data])[0]

    def decrypt(self, place: str, data: bytes) -> bytes:
        return unseal(self._keys, place, [data], self._no_key)[0]

    def _no_key(self, wanted: str) -> ConfigError:
        given = ", ".join(key.id.hex() for key in self._keys)
        return ConfigError(
            f"The backup was encrypted with the key with id {wanted}, and the keys given are "
            f"{given}. Add that key after the others, in STATEKEEP_KEYS or keys=."
        )
