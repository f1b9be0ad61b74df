"""`postgresql://` and `postgres://`: durable, and safe for many machines."""

from statekeep.backend import Options, hookimpl
from statekeep_postgres._options import PostgresOptions
from statekeep_postgres._schema import set_up
from statekeep_postgres._server import Server, connect_once
from statekeep_postgres._tables import PostgresLogs, PostgresStore

__all__: list[str] = []


@hookimpl
def statekeep_options() -> type[Options]:
    return PostgresOptions


@hookimpl
def statekeep_open_store(options: PostgresOptions, create: bool) -> PostgresStore:
    schema = connect_once(options, lambda link: set_up(link, options.schema_name, create=create))
    return PostgresStore(Server(options), schema)


@hookimpl
def statekeep_open_checkpointer(store: PostgresStore) -> PostgresLogs:
    return PostgresLogs(store.server, store.schema)
