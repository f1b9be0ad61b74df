"""`redis://` and `rediss://`: Redis or Valkey, on a server that is set to keep its data."""

from statekeep_core import Options, hookimpl
from statekeep_redis._keys import RedisLogs, RedisStore
from statekeep_redis._options import RedisOptions
from statekeep_redis._server import Server

__all__: list[str] = []


@hookimpl
def statekeep_options() -> type[Options]:
    return RedisOptions


@hookimpl
def statekeep_open_store(options: RedisOptions) -> RedisStore:
    return RedisStore(Server(options))


@hookimpl
def statekeep_open_checkpointer(store: RedisStore) -> RedisLogs:
    return RedisLogs(store.server)


@hookimpl
def statekeep_pin_store(store: RedisStore, key: str, content: bytes) -> None:
    store.server.pin(key, content)
