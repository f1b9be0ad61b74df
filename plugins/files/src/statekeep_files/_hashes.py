"""The keyed hashes by which content that is stored already is found.

The keys are rows, so they travel with copies and backups, and an encrypted store hides them. With
the store's own secret, a copy would not recognise its content, and a plain store's names would
still confirm a guess after a move to an encrypted one.
"""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from statekeep import ConflictError, ErasedError, Keep, StatekeepError
from statekeep.plugin import Host, Rows
from statekeep_files._content import UPLOAD_TTL, new_id


class Hashes:
    def __init__(self, keep: Keep) -> None:
        self._rows, self._host = Rows(keep, "filehashes"), Host(keep)

    def tags(self, sha256: str) -> list[str]:
        """Return the content's hash under each key. A copy from elsewhere may have added keys."""
        while not (keys := self._keys()):
            with self._claim(new := [new_id(), secrets.token_bytes(32)]) as rival:
                if not self._keys():
                    name, key = rival or new
                    self._rows.put(f"key/{name}", key)
        return [hashlib.blake2b(sha256.encode(), key=k, digest_size=16).hexdigest() for k in keys]

    def _keys(self) -> list[bytes]:
        """A key's name is random and its value never changes, so each is read only once."""
        names = tuple(self._rows.names("key/"))
        keys: list[bytes] = self._host.cached((Hashes, names), list)
        if not keys:
            found = self._rows.get_many(names, skip_damaged=True)
            keys[:] = [found[name].value for name in sorted(found)]
        return keys

    @contextmanager
    def _claim(self, value: object) -> Iterator[Any]:
        """Propose a value for the block. Give an earlier proposal that is still open, or None."""
        name, version, rival = "claim/key", None, None
        try:
            version = self._rows.put(name, value, ttl=UPLOAD_TTL, if_version=None)
        except ErasedError:
            raise
        except ConflictError:
            rival = self._rows.get(name)
        try:
            yield rival and rival.value
        finally:
            if version:
                with suppress(StatekeepError):  # it expires
                    self._rows.delete(name, version)
