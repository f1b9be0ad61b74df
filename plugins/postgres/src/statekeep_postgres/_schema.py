"""Finding the store's schema, and setting it up or updating it while other workers do the same.

A schema is only ever added to. Its version is stated in the text of `statekeep_write`.
"""

import logging
import re
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import NamedTuple

from psycopg import sql

from statekeep_core import BackendError, ConfigError, NewerDataError, NotFoundError
from statekeep_postgres._connection import PgConnection
from statekeep_postgres._grants import close_new_store, close_to_the_api, open_reads_to_writers
from statekeep_postgres._server import Server

VERSION = 3

_VERSIONS = re.compile(r"Schema version (\d+), usable by releases that know version (\d+)")
SET_UP_LOCK = int.from_bytes(b"statekee")
_FIND = """
    SELECT name, prosrc,
        pg_has_role(coalesce(proowner, relowner), 'USAGE')
            AND has_schema_privilege(schema.oid, 'CREATE')
            AND NOT current_setting('transaction_read_only')::boolean,
        EXISTS (SELECT FROM aclexplode(relacl) WHERE grantee = to_regrole('anon')),
        EXISTS (SELECT FROM pg_catalog.pg_proc AS reader WHERE pronamespace = schema.oid
            AND proname = 'statekeep_read' AND has_function_privilege(reader.oid, 'EXECUTE'))
    FROM unnest(coalesce(%s::name[], current_schemas(false))) WITH ORDINALITY AS path (name, place)
    JOIN pg_catalog.pg_namespace AS schema ON nspname = name
    JOIN pg_catalog.pg_class ON relnamespace = schema.oid AND relname = 'statekeep_items'
    LEFT JOIN pg_catalog.pg_proc ON pronamespace = schema.oid AND proname = 'statekeep_write'
        AND pronargs = 8
    ORDER BY place
"""


class Schema(NamedTuple):
    quoted_name: str
    version: int
    #: Whether this role, on this server, has what it takes to update the schema.
    may_update: bool
    #: Whether Supabase's anonymous role has rights on it.
    is_exposed: bool = False
    #: Whether `statekeep_read` is there, and this role may call it.
    has_reader: bool = True


def set_up(server: Server, wanted: str | None, *, create: bool) -> Schema:
    """The schema that holds the store. One that is up to date costs one statement."""
    found = server.run(partial(_find, wanted, must_exist=not create))
    if found is None:
        return server.run(partial(_create_or_update, wanted))
    if found.is_exposed:
        _protect(server, found, may_change=create and found.may_update)
    if create and found.version < VERSION and found.may_update:
        try:
            return server.run(partial(_create_or_update, wanted))
        except BackendError as error:
            logging.getLogger("statekeep").warning(
                "The schema %s works, but stays at version %d until an open can update it. %s",
                found.quoted_name,
                found.version,
                str(error),
            )
    return found


def _protect(server: Server, found: Schema, *, may_change: bool) -> None:
    if may_change:
        with suppress(BackendError):
            server.run(partial(_close_to_the_api, found.quoted_name))
            return
    logging.getLogger("statekeep").warning(
        "The role anon can read and delete the store in the schema %s. To revoke that, open the "
        "store once as the role that set it up.",
        found.quoted_name,
    )


def _close_to_the_api(quoted_name: str, conn: PgConnection) -> None:
    _begin_set_up(conn)
    close_to_the_api(conn, quoted_name)
    conn.execute("COMMIT")


def _find(wanted: str | None, conn: PgConnection, *, must_exist: bool = False) -> Schema | None:
    row = conn.execute(_FIND, [wanted and [wanted]]).fetchone()
    if row is None:
        if must_exist:
            where = f"the schema {wanted!r}" if wanted else "the search path"
            raise NotFoundError(
                f"There is no statekeep store in {where} of the database {conn.info.dbname!r}."
            )
        return None
    name, source, *rights = row
    stated = _VERSIONS.search(source or "")
    version, oldest = map(int, stated.groups()) if stated else (1, 1)
    if oldest > VERSION:
        raise NewerDataError(
            f"A newer release has updated the schema {name!r} to version {version}, and this "
            f"release knows version {VERSION}. Upgrade statekeep."
        )
    return Schema(sql.Identifier(name).as_string(conn), version, *rights)


def _begin_set_up(conn: PgConnection) -> None:
    # Under a stricter default, the second look would not see what the lock waited for.
    conn.execute(
        f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({SET_UP_LOCK})"
    )


def _create_or_update(wanted: str | None, conn: PgConnection) -> Schema:
    _begin_set_up(conn)
    found = _find(wanted, conn)
    if found is None:
        found = _install(conn, _make_schema(conn, wanted), "tables.sql")
        close_new_store(conn, found.quoted_name)
        open_reads_to_writers(conn, found.quoted_name)
    elif found.version < VERSION and found.may_update:
        repairs = ["separate_logs.sql"] if found.version < 2 else []
        found = _install(conn, found.quoted_name, *repairs)
        open_reads_to_writers(conn, found.quoted_name)
    conn.execute("COMMIT")
    return found


def _make_schema(conn: PgConnection, wanted: str | None) -> str:
    name = wanted or conn.execute("SELECT current_schema()").fetchall()[0][0]
    if name is None:
        raise ConfigError("No schema of the search path exists. Name one with ?schema=.")
    quoted = sql.Identifier(name).as_string(conn)
    # IF NOT EXISTS would need the right to create schemas even for one that is there.
    if not conn.execute("SELECT FROM pg_catalog.pg_namespace WHERE nspname = %s", [name]).rowcount:
        conn.execute(f"CREATE SCHEMA {quoted}")
    return quoted


def _install(conn: PgConnection, quoted_name: str, *scripts: str) -> Schema:
    """Run these scripts, and then make or replace the functions."""
    names = *scripts, "write.sql", "read.sql"
    texts = [files(__package__).joinpath(name).read_text("utf-8") for name in names]
    conn.execute("\n".join([f"SET LOCAL search_path = {quoted_name}, pg_temp;", *texts]))
    return Schema(quoted_name, VERSION, may_update=True)
