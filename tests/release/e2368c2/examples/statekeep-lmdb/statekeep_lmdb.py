"""`lmdb:///path`: a statekeep backend with the Store contract alone."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, islice, takewhile
from pathlib import Path
from typing import Any

import lmdb

from statekeep import backend

# LMDB's keys end at 511 bytes. A longer one keeps its start, for order, and adds a digest.
_KEPT = 470
# LMDB must be opened once in each process, however many Keeps use it.
_opened: dict[Path, tuple[int, lmdb.Environment]] = {}
_opening = backend.PerProcess(threading.Lock)


class LmdbOptions(backend.Options):
    address_fields = frozenset({"path"})

    path: Path
    max_bytes: int = 2**36

    @classmethod
    def from_uri(cls, uri: backend.Uri) -> dict[str, Any]:
        return {"path": uri.local_path().resolve()}

    def to_uri(self, uri: backend.Uri) -> str:
        return self.path.as_uri().replace("file", "lmdb", 1)


class LmdbStore(backend.StoreBackend):
    """Each value is the whole key, the version and the data, with a space between them."""

    def __init__(self, options: LmdbOptions) -> None:
        self._options = options

    def get(self, key: str) -> backend.Item | None:
        with self._transaction() as transaction:
            return _item(transaction.get(_slot(key)))

    def put(self, key: str, data: bytes, if_version: backend.Expected) -> str:
        version = backend.new_version()
        with self._transaction(write=True) as transaction:
            _check(transaction, key, if_version)
            transaction.put(_slot(key), f"{key} {version} ".encode() + data)
        return version

    def delete(self, key: str, if_version: backend.Expected) -> bool:
        with self._transaction(write=True) as transaction:
            _check(transaction, key, if_version)
            return bool(transaction.delete(_slot(key)))

    def scan(self, prefix: str, after: str, limit: int) -> list[str]:
        with self._transaction() as transaction:
            cursor = transaction.cursor()
            rows = cursor if cursor.set_range(max(prefix, after)[:_KEPT].encode()) else ()
            keys = (value[: value.index(b" ")].decode() for _, value in rows)
            keys_near = takewhile(lambda key: key.startswith(prefix[:_KEPT]), keys)
            ordered = (
                k for _, same in groupby(keys_near, lambda k: k[:_KEPT]) for k in sorted(same)
            )
            return list(islice((k for k in ordered if k > after and k.startswith(prefix)), limit))

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[Any]:
        try:
            with _environment(self._options).begin(write=write) as transaction:
                yield transaction
        except lmdb.Error as error:
            raise backend.BackendError(f"LMDB failed: {error}") from error


def _environment(options: LmdbOptions) -> lmdb.Environment:
    with _opening.get():
        process, environment = _opened.get(options.path, (0, None))
        if environment is None or process != os.getpid():
            if environment is not None:
                environment.close()  # the parent's, from before a fork
            environment = lmdb.open(str(options.path), map_size=options.max_bytes)
            _opened[options.path] = os.getpid(), environment
        return environment


def _slot(key: str) -> bytes:
    whole = key.encode()
    return whole if len(whole) <= _KEPT else whole[:_KEPT] + hashlib.sha256(whole).digest()


def _item(value: bytes | None) -> backend.Item | None:
    if value is None:
        return None
    _, version, data = value.split(b" ", 2)
    return backend.Item(data, version.decode())


def _check(transaction: Any, key: str, if_version: backend.Expected) -> None:
    item = _item(transaction.get(_slot(key)))
    backend.check_version(item.version if item else None, if_version)


@backend.hookimpl
def statekeep_options() -> type[backend.Options]:
    return LmdbOptions


@backend.hookimpl
def statekeep_open_store(options: LmdbOptions, create: bool) -> LmdbStore:
    if not create and not (options.path / "data.mdb").exists():
        raise backend.NotFoundError(f"There is no statekeep store at {options.path}.")
    os.makedirs(options.path, exist_ok=True)
    return LmdbStore(options)
