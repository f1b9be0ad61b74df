"""Re-encrypting a store in place. Each record names its key, so no progress need be kept."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from statekeep_core import ConfigError, CorruptDataError, connect, scan_all
from statekeep_encryption._layer import EncryptedLogs, EncryptedStore


def rotate(uri: str | os.PathLike[str] | None = None, **options: Any) -> int:
    """Re-encrypt everything with the first key, and return how many items and logs that changed.

    `uri` and `options` are those of `statekeep.open`. The store may be in use, and writers that
    have the first key switch to it. If this is interrupted, call it again. Once it has returned,
    the other keys no longer open the store, and only older backups need them.
    """
    with closing(connect(uri, **{**options, "create": False})) as connection:
        store, logs = connection.store, connection.checkpointer
        if not isinstance(store, EncryptedStore):
            raise ConfigError(f"{connection.uri} does not start with encrypted+.")
        backends: list[EncryptedStore | EncryptedLogs]
        backends = [logs, store] if isinstance(logs, EncryptedLogs) else [store]
        # If data needs a key that was not given, fail before that key's writers are shut out.
        renewed = _renew_all(backends) if store.keyring.lacks_a_key() else 0
        old_keys = store.keyring.begin_rotation()
        renewed += _renew_all(backends)
        store.keyring.end_rotation(old_keys)
        return renewed


def _renew_all(backends: Sequence[EncryptedStore | EncryptedLogs]) -> int:
    renewed, damaged = 0, 0
    for backend in backends:
        for key in scan_all(backend):
            try:
                renewed += backend.renew(key)
            except CorruptDataError:
                damaged += 1
        backend.sweep()
    if damaged:
        raise CorruptDataError(
            f"{damaged} damaged items or logs could not be re-encrypted; all others were. "
            "keep.verify() names them. Repair or delete them, then rotate again."
        )
    return renewed
