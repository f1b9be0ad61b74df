"""Thread ids for imported chats that have none. They come from the messages, and are visible.

So an encrypted store keys them. Each key is a row beside its threads, which copies and backups
carry along, so that importing the file again finds those threads in any store.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from statekeep._codec import PLAIN
from statekeep._errors import ConflictError
from statekeep._storage.namespace import Namespace
from statekeep._storage.rows import NEVER, Rows
from statekeep._storage.secret import hashing_secret
from statekeep._storage.spaces import Declared

CHAT_KEYS = Declared("chatkeys", ())


class ChatIds:
    """Turns the plain ids of one import into those of one namespace."""

    def __init__(self, namespace: Namespace) -> None:
        engine, rows = namespace.engine, Rows(namespace, CHAT_KEYS.name)
        self._keys = [b""]
        if secret := hashing_secret(engine):
            # Not the secret itself, which one namespace's backup would then give away.
            own = _digest(f"{namespace.prefix(CHAT_KEYS.name)}key", secret)
            self._keys.insert(0, own)
            engine.declare(CHAT_KEYS)
            with suppress(ConflictError):
                rows.put(_digest("name", own)[:8].hex(), PLAIN.encode(own), NEVER, None)
        if CHAT_KEYS in engine.declared():
            stored = rows.each(namespace.names(CHAT_KEYS.name))
            self._keys += (PLAIN.decode(row.data) for _, row in stored)
        # Listed, since asking for a plain id would show it to the backend.
        self._threads = set(namespace.thread_ids("chat-"))

    def stored(self, plain_id: str) -> str:
        """Return the id that this chat has from an earlier import, or else its new one."""
        return next(self.existing([plain_id]), self._forms(plain_id)[0])

    def existing(self, plain_ids: Iterable[str]) -> Iterator[str]:
        """Yield the threads that earlier imports made for any of these ids."""
        for plain_id in plain_ids if self._threads else ():
            yield from filter(self._threads.__contains__, self._forms(plain_id))

    def _forms(self, plain_id: str) -> list[str]:
        return [f"chat-{_digest(plain_id, k)[:8].hex()}" if k else plain_id for k in self._keys]


def _digest(text: str, key: bytes) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=32, key=key).digest()
