"""Finding the store's schema, and setting it up while other workers do the same."""

from importlib.resources import files
from typing import Any

from psycopg import Connection, sql

from statekeep.backend import ConfigError, NotFoundError

_SET_UP_LOCK = int.from_bytes(b"statekee")
_FIND = """
    SELECT name FROM unnest(coalesce(%s::name[], current_schemas(false)))
        WITH ORDINALITY AS path (name, place)
    JOIN pg_catalog.pg_namespace AS schema ON nspname = name
    JOIN pg_catalog.pg_class ON relnamespace = schema.oid AND relname = 'statekeep_items'
    ORDER BY place
"""


def set_up(link: Connection[Any], wanted: str | None, *, create: bool) -> str:
    """The quoted name of the schema that holds the store. One that is set up needs no DDL."""
    name = _find(link, wanted)
    if name is None and not create:
        where = f"the schema {wanted!r}" if wanted else "the search path"
        raise NotFoundError(
            f"There is no statekeep store in {where} of the database {link.info.dbname!r}."
        )
    if name is None:
        # Under a stricter default, the second look would not see what the lock waited for.
        link.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        link.execute("SELECT pg_advisory_xact_lock(%s)", [_SET_UP_LOCK])
        name = _find(link, wanted) or _create(link, wanted)
        link.execute("COMMIT")
    return sql.Identifier(name).as_string(link)


def _find(link: Connection[Any], wanted: str | None) -> str | None:
    found = link.execute(_FIND, [wanted and [wanted]]).fetchone()
    return found[0] if found else None


def _create(link: Connection[Any], wanted: str | None) -> str:
    name = wanted or link.execute("SELECT current_schema()").fetchall()[0][0]
    if name is None:
        raise ConfigError("No schema of the search path exists. Name one with ?schema=.")
    schema = sql.Identifier(name)
    # IF NOT EXISTS would need the right to create schemas even for one that is there.
    if not link.execute("SELECT FROM pg_catalog.pg_namespace WHERE nspname = %s", [name]).rowcount:
        link.execute(sql.SQL("CREATE SCHEMA {}").format(schema))
    link.execute(sql.SQL("SET LOCAL search_path = {}, pg_temp").format(schema))
    link.execute(files(__package__).joinpath("schema.sql").read_bytes())
    return str(name)
