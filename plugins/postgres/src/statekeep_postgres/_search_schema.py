"""Setting up the tables for search, on the first search or put and not on opening."""

from importlib.resources import files
from typing import NamedTuple

import psycopg

from statekeep_core import ConfigError, new_version
from statekeep_postgres._connection import PgConnection
from statekeep_postgres._grants import close_search_tables
from statekeep_postgres._schema import SET_UP_LOCK

_FIND = """
    SELECT extnamespace::regnamespace::text, string_to_array(extversion, '.')::integer[] >= '{0,8}',
        to_regclass(%(schema)s || '.statekeep_search') IS NOT NULL,
        (SELECT bool_and(has_table_privilege(to_regclass(%(schema)s || name), 'SELECT'))
         FROM unnest('{.statekeep_documents,.statekeep_vectors,.statekeep_search}'::text[]) name),
        to_regclass(%(schema)s || '.statekeep_vectors_' || %(dims)s::integer) IS NOT NULL
    FROM pg_catalog.pg_extension WHERE extname = 'vector'
"""
# The most dimensions that pgvector's HNSW takes in each type.
_TYPES = (2000, "vector"), (4000, "halfvec")


class Prepared(NamedTuple):
    name: str
    #: The schema of pgvector, quoted.
    extension: str
    #: The type that the HNSW index has, if there is one.
    indexed_as: str | None


def prepare(schema: str, dims: int | None, may_create: bool, conn: PgConnection) -> Prepared:
    kind = next((kind for most, kind in _TYPES if dims and dims <= most), None)
    row = conn.execute(_FIND, {"schema": schema, "dims": dims}).fetchone()
    if may_create and not (row and row[2] and (row[4] or not kind)):
        try:
            with conn.transaction():
                _create(schema, dims, kind, conn)
        except (
            psycopg.NotSupportedError,
            psycopg.ProgrammingError,
            psycopg.InternalError,
        ) as error:
            if not (row and row[2]):
                cause = (error.diag.message_primary or "").rstrip(".")
                raise ConfigError(f"PostgreSQL cannot search with pgvector: {cause}.") from None
        row = conn.execute(_FIND, {"schema": schema, "dims": dims}).fetchone()
    if not (row and row[2]):
        raise ConfigError("PostgreSQL's tables for search with pgvector have not been set up.")
    extension, is_recent, _, may_read, has_index = row
    if not is_recent:
        raise ConfigError("PostgreSQL's pgvector is older than 0.8, which search needs.")
    if not may_read:
        raise ConfigError("This role has no rights on PostgreSQL's tables for search.")
    find_name = f"SELECT min(name) FROM {schema}.statekeep_search"
    if (name := conn.execute(find_name).fetchall()[0][0]) is None:
        conn.execute(f"INSERT INTO {schema}.statekeep_search VALUES ('{new_version()}')")
        name = conn.execute(find_name).fetchall()[0][0]
    return Prepared(name, extension, kind if has_index else None)


def _create(schema: str, dims: int | None, kind: str | None, conn: PgConnection) -> None:
    conn.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
    conn.execute(f"SELECT pg_advisory_xact_lock({SET_UP_LOCK})")
    if not (row := conn.execute(_FIND, {"schema": schema, "dims": dims}).fetchone()):
        conn.execute("CREATE EXTENSION IF NOT EXISTS vector")
        row = conn.execute(_FIND, {"schema": schema, "dims": dims}).fetchall()[0]
    conn.execute(f"SET LOCAL search_path = {schema}, {row[0]}, pg_temp")
    if not row[2]:
        conn.execute(files(__package__).joinpath("search.sql").read_text("utf-8"))
        conn.execute("INSERT INTO statekeep_search VALUES (%s)", [new_version()])
        close_search_tables(conn, schema)
    if kind and not row[4]:
        conn.execute(
            f"CREATE INDEX statekeep_vectors_{dims} ON statekeep_vectors "
            f"USING hnsw ((embedding::{kind}({dims})) {kind}_ip_ops) WHERE dims = {dims}"
        )
