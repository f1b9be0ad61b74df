"""Undoing default privileges, which can open new tables to roles that nobody chose for them.

Supabase's give every table in `public` to `anon`, which is anyone with the project's public key.
"""

import logging
from collections.abc import Collection

from statekeep_postgres._connection import PgConnection

STORE = "items", "logs", "logs_id_seq", "records", "receipts"
SEARCH = "documents", "vectors", "search"
#: The roles of Supabase's data API.
_API_ROLES = {"anon", "authenticated"}
_FUNCTION = "statekeep_write(bigint, bigint, integer, text, text[], bytea[], text, text)"
_READER = "statekeep_read(text, bigint, bigint, text, bytea)"
_GRANTS = """
    SELECT DISTINCT oid::regclass::text,
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    FROM pg_catalog.pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE oid IN (SELECT to_regclass(name) FROM unnest(%s::text[]) AS name)
        AND (%s OR grantee <> relowner)
"""
_CALLERS = """
    SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    FROM pg_catalog.pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
    WHERE oid = to_regprocedure(%s) AND (%s OR grantee <> proowner)
"""


def close_new_store(conn: PgConnection, schema: str) -> None:
    roles = _revoke(conn, schema, STORE)
    callers = _callers(conn, schema, _FUNCTION) - {"PUBLIC"}
    if roles | callers:
        # Elsewhere PUBLIC keeps this right. It gives nothing, as the caller's own rights apply.
        everyone = ", ".join(["PUBLIC", *callers])
        conn.execute(f"REVOKE ALL ON FUNCTION {schema}.{_FUNCTION} FROM {everyone}")
        _report(schema, roles | callers)


def open_reads_to_writers(conn: PgConnection, schema: str) -> None:
    """Let the same roles call `statekeep_read` as may call `statekeep_write`."""
    wanted = _callers(conn, schema, _FUNCTION, with_owner=True)
    if others := _callers(conn, schema, _READER) - wanted:
        conn.execute(f"REVOKE ALL ON FUNCTION {schema}.{_READER} FROM {', '.join(others)}")
    if wanted:
        conn.execute(f"GRANT EXECUTE ON FUNCTION {schema}.{_READER} TO {', '.join(wanted)}")


def close_search_tables(conn: PgConnection, schema: str) -> None:
    """Default privileges stay for the roles that were given the store."""
    trusted = {role for _, role in _grants(conn, schema, ["items"], with_owner=True)}
    found = {role for _, role in _grants(conn, schema, SEARCH)}
    _revoke(conn, schema, SEARCH, only=found - trusted)


def close_to_the_api(conn: PgConnection, schema: str) -> None:
    """In a store that exists, other roles may have been given their rights on purpose."""
    _report(schema, _revoke(conn, schema, STORE + SEARCH, only=_API_ROLES))


def _callers(
    conn: PgConnection, schema: str, function: str, *, with_owner: bool = False
) -> set[str]:
    return {role for (role,) in conn.execute(_CALLERS, [f"{schema}.{function}", with_owner])}


def _grants(
    conn: PgConnection, schema: str, tables: Collection[str], *, with_owner: bool = False
) -> list[tuple[str, str]]:
    """Pairs of a table and a role that has rights on it, both quoted."""
    names = [f"{schema}.statekeep_{table}" for table in tables]
    return conn.execute(_GRANTS, [names, with_owner]).fetchall()


def _revoke(
    conn: PgConnection, schema: str, tables: Collection[str], only: set[str] | None = None
) -> set[str]:
    grants = [pair for pair in _grants(conn, schema, tables) if only is None or pair[1] in only]
    for table, role in grants:
        conn.execute(f"REVOKE ALL ON {table} FROM {role}")
    return {role for _, role in grants}


def _report(schema: str, roles: set[str]) -> None:
    if roles:
        logging.getLogger("statekeep").warning(
            "Default privileges opened the store in the schema %s to %s, so those rights were "
            "revoked. GRANT a role that needs the store the rights in docs/backends.md.",
            schema,
            ", ".join(sorted(roles)),
        )
