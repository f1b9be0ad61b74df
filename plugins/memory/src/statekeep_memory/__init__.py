"""`memory://`: private to one Keep. `memory://name`: shared within the process."""

from typing import Any

from statekeep_core import NotFoundError, Options, Uri, hookimpl
from statekeep_memory._backend import MemoryLogs, MemoryStore

__all__: list[str] = []

_named: dict[str, MemoryStore] = {}


class _Options(Options):
    address_fields = frozenset({"name"})
    portable = False

    name: str = ""

    @classmethod
    def from_uri(cls, uri: Uri) -> dict[str, Any]:
        return {"name": (uri.host + uri.path).strip("/")}


@hookimpl
def statekeep_options() -> type[Options]:
    return _Options


@hookimpl
def statekeep_open_store(options: _Options, create: bool) -> MemoryStore:
    if not create and options.name not in _named:
        raise NotFoundError(f"There is no statekeep store at memory://{options.name}.")
    return _named.setdefault(options.name, MemoryStore()) if options.name else MemoryStore()


@hookimpl
def statekeep_open_checkpointer(store: MemoryStore) -> MemoryLogs:
    return store.logs
