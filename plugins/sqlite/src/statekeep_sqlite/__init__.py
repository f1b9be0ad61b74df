"""`sqlite://`: one file, durable and safe for the threads and processes of one machine."""

from statekeep_core import Options, hookimpl
from statekeep_sqlite._database import Database
from statekeep_sqlite._file import find_file
from statekeep_sqlite._options import SqliteOptions
from statekeep_sqlite._schema import set_up
from statekeep_sqlite._tables import SqliteLogs, SqliteStore

__all__: list[str] = []


@hookimpl
def statekeep_options() -> type[Options]:
    return SqliteOptions


@hookimpl
def statekeep_open_store(options: SqliteOptions, create: bool) -> SqliteStore:
    find_file(options.path, create=create)
    database = Database(options)
    try:
        set_up(database, create=create)
    except BaseException:
        database.close()
        raise
    return SqliteStore(database, vacuum=options.vacuum)


@hookimpl
def statekeep_open_checkpointer(store: SqliteStore) -> SqliteLogs:
    return SqliteLogs(store.database)
