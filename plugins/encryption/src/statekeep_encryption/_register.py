"""The store's list of its keys, by fingerprint, so that a wrong key is refused before any write."""

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from statekeep_core import ConflictError, CorruptDataError, Retry, StoreBackend

_KEY = "meta/encryption"


class Register(NamedTuple):
    #: The keys that data may be encrypted with.
    active: frozenset[str] = frozenset()
    #: Those that must not encrypt. One stays active too until its rotation has finished.
    retired: frozenset[str] = frozenset()


def read(store: StoreBackend) -> tuple[Register, str | None]:
    """The register, which is empty in a new store, and its version."""
    item = store.get(_KEY)
    if item is None:
        return Register(), None
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        fields = json.loads(item.data)
        register = Register(frozenset(fields["active"]), frozenset(fields["retired"]))
        if _dump(register) == item.data:
            return register, item.version
    raise CorruptDataError(f"The store's list of encryption keys, {_KEY}, is damaged.")


def update(store: StoreBackend, change: Callable[[Register], Register]) -> Register:
    retry = Retry()
    while True:
        old, version = read(store)
        with suppress(ConflictError):
            if (new := change(old)) != old:
                store.put(_KEY, _dump(new), version)
            return new
        retry.after_conflict()


def _dump(register: Register) -> bytes:
    fields = {"active": sorted(register.active), "retired": sorted(register.retired)}
    return json.dumps({**fields, "check": zlib.crc32(json.dumps(fields).encode())}).encode()
