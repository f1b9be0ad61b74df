"""Finding content that is stored already, by a keyed hash of it.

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
from statekeep.plugin import Owner, Row, Rows
from statekeep_files._content import UPLOAD_TTL, new_id


class Hashes:
    def __init__(self, keep: Keep) -> None:
        self._rows = Rows(keep, "filehashes")

    def tags(self, sha256: str) -> list[str]:
        """Return the content's hash under each key. A copy from elsewhere may have added keys."""
        while not (keys := self._keys()):
            with self._claim("key", new := [new_id(), secrets.token_bytes(32)]) as rival:
                if not self._keys():
                    name, key = rival or new
                    self._rows.put(f"key/{name}", key)
        return [hashlib.blake2b(sha256.encode(), key=k, digest_size=16).hexdigest() for k in keys]

    @contextmanager
    def others(self, tags: list[str], content_id: str) -> Iterator[list[str]]:
        """Give the ids of other contents that may be the same, stored or being stored right now."""
        with self._claim(tags[0], content_id) as rival:
            stored = [n.split("/")[1] for tag in tags for n in self._rows.names(f"{tag}/")]
            yield list(dict.fromkeys([*stored, rival] if rival else stored))

    def add(self, tag: str, link: str, owner: Owner | None) -> None:
        self._rows.put_row(f"{tag}/{link}", Row(None, owner))

    def remove(self, tag: str, link: str) -> None:
        self._rows.delete(f"{tag}/{link}")

    def _keys(self) -> list[bytes]:
        found = self._rows.get_many(self._rows.names("key/"), skip_damaged=True)
        return [found[name].value for name in sorted(found)]

    @contextmanager
    def _claim(self, subject: str, value: object) -> Iterator[Any]:
        """Propose a value for the block. Give an earlier proposal that is still open, or None."""
        name, version, rival = f"claim/{subject}", None, None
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
