"""`encrypted+` before any URI: authenticated encryption of everything but names."""

from statekeep_core import CheckpointerBackend, Options, StoreBackend, hookimpl
from statekeep_encryption._keyring import Keyring
from statekeep_encryption._keys import EncryptionOptions, generate_key
from statekeep_encryption._layer import EncryptedLogs, EncryptedStore
from statekeep_encryption._rotation import rotate

__all__ = ["generate_key", "rotate"]


@hookimpl
def statekeep_options() -> type[Options]:
    return EncryptionOptions


@hookimpl
def statekeep_wrap_store(
    options: EncryptionOptions, store: StoreBackend, create: bool
) -> EncryptedStore:
    return EncryptedStore(store, Keyring(options.keys, store, create=create))


@hookimpl
def statekeep_wrap_checkpointer(
    checkpointer: CheckpointerBackend, store: EncryptedStore
) -> EncryptedLogs:
    store.logs = EncryptedLogs(checkpointer, store.keyring)
    return store.logs
