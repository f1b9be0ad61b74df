"""Re-encrypting a store in place. Each record names its key, so no progress need be kept."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from statekeep.backend import (
    BackendError,
    ConfigError,
    ConflictError,
    CorruptDataError,
    Retry,
    connect,
    scan_all,
)
from statekeep_encryption._layer import CLEAR_SPACE, EncryptedLogs, EncryptedStore


def rotate(uri: str | os.PathLike[str] | None = None, **options: Any) -> int:
    """Re-encrypt everything with the first key, and return how many items and logs that changed.

    `uri` and `options` are those of `statekeep.open`. The store may be in use, by writers that
    have the same first key. If this is interrupted, call it again. Once it has returned, the
    other keys are not needed and no longer open the store.
    """
    with closing(connect(uri, **{**options, "create": False})) as connection:
        store, logs = connection.store, connection.checkpointer
        if not isinstance(store, EncryptedStore):
            raise ConfigError(f"{connection.uri} does not start with encrypted+.")
        in_use = store.keyring.enrol().active
        passes: list[tuple[EncryptedStore | EncryptedLogs, Callable[[str], bool]]]
        passes = [(store, partial(_renew_item, store))]
        if isinstance(logs, EncryptedLogs):
            passes.insert(0, (logs, partial(_renew_log, logs)))

        renewed, damaged = 0, 0
        for backend, renew in passes:
            for key in scan_all(backend):
                try:
                    renewed += _until_it_lands(renew, key)
                except CorruptDataError:
                    damaged += 1
            backend.sweep()
        if damaged:
            raise CorruptDataError(
                f"{damaged} damaged items or logs could not be re-encrypted; all others were. "
                "keep.verify() names them. Repair or delete them, then rotate again."
            )
        store.keyring.retire(in_use)
        return renewed


def _until_it_lands(renew: Callable[[str], bool], key: str) -> bool:
    retry = Retry()
    while True:
        with suppress(ConflictError):
            return renew(key)
        # Nobody yields to a rotation, so long pauses would only let a busy thread grow.
        try:
            retry.after_conflict(hurry=True)
        except BackendError:
            message = "A thread kept changing while it was re-encrypted. Rotate again."
            raise BackendError(message, retryable=True) from None


def _renew_item(store: EncryptedStore, key: str) -> bool:
    stored = None if key.startswith(CLEAR_SPACE) else store.inner.get(key)
    if not stored or store.keyring.is_current(stored.data):
        return False
    store.put(key, store.opened(key, stored).data, stored.version)
    return True


def _renew_log(logs: EncryptedLogs, key: str) -> bool:
    stored = logs.inner.read(key, 0, None)
    if not stored or all(map(logs.keyring.is_current, stored.records)):
        return False
    logs.rewrite(key, logs.opened(key, stored.records), stored.version)
    return True
