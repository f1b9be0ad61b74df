"""`redis://` and `rediss://`: Redis or Valkey, as durable as the server is set to be."""

from statekeep.backend import Options, hookimpl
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
