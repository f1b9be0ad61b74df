"""A database whose default privileges are Supabase's: all of `public` goes to its API's roles."""

import uuid

import pytest

import statekeep
from support.embedders import Topics
from support.postgres import PASSWORD
from support.programs import but_slow_calls

RIGHTS = """
    SELECT relname::text FROM pg_class WHERE relname LIKE 'statekeep%%' AND relkind IN ('r', 'S')
        AND has_table_privilege(%(role)s, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')
    UNION SELECT proname FROM pg_proc WHERE proname LIKE 'statekeep%%'
        AND has_function_privilege(%(role)s, oid, 'EXECUTE')
"""


@pytest.fixture
def uri(pgvector):
    uri = pgvector.new_database()
    for role in ("anon", "authenticated"):
        if not pgvector.sql("SELECT 1 FROM pg_roles WHERE rolname = %s", [role]):
            pgvector.sql(f"CREATE ROLE {role}")
    for kind in ("TABLES", "FUNCTIONS", "SEQUENCES"):
        default = f"ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON {kind}"
        pgvector.sql(f"{default} TO anon, authenticated", uri=f"{uri}?schema=public")
    return uri


@pytest.fixture
def sql(pgvector, uri):
    return lambda *given: pgvector.sql(*given, uri=f"{uri}?schema=public")


def rights(sql, role):
    return {name for (name,) in sql(RIGHTS, {"role": role})}


def remember(uri):
    with statekeep.open(uri) as keep:
        keep.conversation("chat").add_messages(["hello"])
        memories = keep.memories(embed=Topics())
        memories.put("pet", "Ann has a kitten")
        assert [hit.key for hit in memories.search("kitten")] == ["pet"]


def test_a_new_store_and_its_search_tables_are_closed_to_them(uri, sql, caplog):
    remember(uri)
    assert sql("SELECT count(*) FROM statekeep_vectors") == [(1,)]
    assert rights(sql, "anon") == rights(sql, "authenticated") == set()
    assert "anon, authenticated" in caplog.text
    assert "GRANT" in caplog.text


def test_a_role_that_was_given_the_store_keeps_its_default_privileges(uri, sql):
    role = f"Worker {uuid.uuid4().hex}"
    sql(f"CREATE ROLE \"{role}\" LOGIN PASSWORD '{PASSWORD}'")
    sql(f'ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO "{role}"')
    statekeep.open(uri).close()
    assert rights(sql, role) == set()
    sql(f'GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO "{role}"')
    sql(f'GRANT EXECUTE ON FUNCTION statekeep_write TO "{role}"')
    remember(uri)
    assert "statekeep_vectors" in rights(sql, role)
    with statekeep.open(uri, user=role) as keep:
        keep.conversation("chat").add_messages(["from the worker"])


def test_a_store_that_is_open_to_them_is_found_and_closed(uri, sql, caplog):
    remember(uri)
    sql("GRANT ALL ON ALL TABLES IN SCHEMA public TO anon, authenticated")
    caplog.clear()
    statekeep.open(uri, create=False).close()
    assert "anon can read" in caplog.text
    assert "statekeep_items" in rights(sql, "anon")
    with statekeep.open(uri) as keep:
        assert keep.conversation("chat").list_messages() == ["hello"]
    assert rights(sql, "anon") == rights(sql, "authenticated") == set()
    caplog.clear()
    statekeep.open(uri).close()
    assert but_slow_calls(caplog.text) == ""
