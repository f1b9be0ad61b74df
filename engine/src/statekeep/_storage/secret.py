"""The secret that keys hashes in stored names, so that nobody can test a guess against one."""

import os
from contextlib import suppress

from statekeep._errors import ConflictError
from statekeep._runtime.error_context import Naming
from statekeep._storage.checksum import seal, seed_of, unseal
from statekeep._storage.engine import Engine
from statekeep._storage.spaces import SECRET

SECRET_KEY = f"{SECRET}/catalog"


def hashing_secret(engine: Engine, *, create: bool = True) -> bytes:
    """Return the store's secret, which is empty if it has no layer to hide its values.

    With `create=False` it is also empty while nothing has been hashed with it.
    """
    if not engine.marker.layers:
        return b""
    cache = engine.cache.get()
    secret: bytes | None
    while (secret := cache.get(SECRET_KEY)) is None:
        with Naming("The thread catalog's secret"):
            if item := engine.store.get(SECRET_KEY):
                secret = bytes(unseal(seed_of(SECRET_KEY), item.data))
                cache.put(SECRET_KEY, secret, 200)
                break
        if not create:
            return b""
        with suppress(ConflictError):
            engine.store.put(SECRET_KEY, seal(seed_of(SECRET_KEY), os.urandom(32)), None)
    return secret
