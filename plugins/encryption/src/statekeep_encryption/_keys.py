"""Keys: making them, and taking them from the environment or the `keys` option."""

import base64
import os
import re
from typing import Any

from pydantic import ConfigDict, Field, model_validator

from statekeep_core import ConfigError, Options, Uri
from statekeep_encryption._cipher import BackupCipher, Key

_HOW = "Make one with statekeep_encryption.generate_key()"


def generate_key() -> str:
    """A new key: 32 random bytes in URL-safe base64."""
    return base64.urlsafe_b64encode(os.urandom(32)).decode()


class EncryptionOptions(Options):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    keys: tuple[Key, ...] = Field(
        repr=False, description="In place of STATEKEEP_KEYS, and never in the URI"
    )

    @model_validator(mode="before")
    @classmethod
    def _or_environment(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("keys") is None:
            return {"keys": _parse(os.environ.get("STATEKEEP_KEYS", ""), "STATEKEEP_KEYS")}
        return {"keys": _parse(given["keys"], "keys=")}

    @classmethod
    def from_uri(cls, uri: Uri) -> dict[str, Any]:
        if "keys" in uri.query:
            raise ConfigError(
                "Keys do not go in a URI, which ends up in logs. Set STATEKEEP_KEYS, or pass keys=."
            )
        return {}

    def cipher(self) -> BackupCipher:
        return BackupCipher(self.keys)


def _parse(given: object, source: str) -> list[Key]:
    if isinstance(given, str):
        # A file may give a key a line, a byte order mark, or quotes that `--env-file` leaves on.
        given = re.findall(r"""[^\s,"'\ufeff]+""", given)
    entries = [given] if isinstance(given, bytes) else given
    if not isinstance(entries, list | tuple):
        raise ValueError("keys= takes a key, or a list of keys with the one that encrypts first")
    if not entries:
        raise ValueError(f"encrypted+ needs a key, in STATEKEEP_KEYS or keys=. {_HOW}")
    return [_key(entry, f"key {place} of {source}") for place, entry in enumerate(entries, 1)]


def _key(entry: object, what: str) -> Key:
    if isinstance(entry, bytes) and len(entry) == 32:
        return Key(entry)
    text = entry.decode("latin-1") if isinstance(entry, bytes) else entry
    if isinstance(text, str) and re.fullmatch(r"[\w+/-]{43}=?", text.strip(), re.ASCII):
        return Key(base64.urlsafe_b64decode(text.strip().rstrip("=") + "="))
    raise ValueError(f"{what} is not 32 bytes in URL-safe base64. {_HOW}")
