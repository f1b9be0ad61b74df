"""`mysql://` and `mariadb://`: a store and its logs in four InnoDB tables."""

from contextlib import ExitStack

from statekeep_core import Options, hookimpl
from statekeep_mysql._backend import MysqlLogs, MysqlStore
from statekeep_mysql._database import Database
from statekeep_mysql._options import MysqlOptions

__all__: list[str] = []


@hookimpl
def statekeep_options() -> type[Options]:
    return MysqlOptions


@hookimpl
def statekeep_open_store(options: MysqlOptions, create: bool) -> MysqlStore:
    database = Database(options)
    with ExitStack() as undo:
        undo.callback(database.close)
        database.set_up(create)
        undo.pop_all()
    return MysqlStore(database)


@hookimpl
def statekeep_open_checkpointer(store: MysqlStore) -> MysqlLogs:
    return MysqlLogs(store.database)


@hookimpl
def statekeep_pin_store(store: MysqlStore, key: str, content: bytes) -> None:
    store.database.pin(key, content)
