"""`postgresql://` and `postgres://`: durable, and safe for many machines."""

from contextlib import ExitStack

from statekeep_core import Options, hookimpl
from statekeep_postgres._options import PostgresOptions
from statekeep_postgres._schema import set_up
from statekeep_postgres._search import PostgresSearch
from statekeep_postgres._server import Server
from statekeep_postgres._tables import PostgresLogs, PostgresStore

__all__: list[str] = []


@hookimpl
def statekeep_options() -> type[Options]:
    return PostgresOptions


@hookimpl
def statekeep_open_store(options: PostgresOptions, create: bool) -> PostgresStore:
    server = Server(options)
    with ExitStack() as undo:
        undo.callback(server.close)
        schema = set_up(server, options.schema_name, create=create)
        undo.pop_all()
    return PostgresStore(server, schema)


@hookimpl
def statekeep_open_checkpointer(store: PostgresStore) -> PostgresLogs:
    return store.logs


@hookimpl
def statekeep_pin_store(store: PostgresStore, key: str, content: bytes) -> None:
    store.server.pin = key, content


@hookimpl
def statekeep_open_search(store: PostgresStore, create: bool) -> PostgresSearch:
    return PostgresSearch(store.server, store.schema.quoted_name, create)
