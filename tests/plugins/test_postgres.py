import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

import statekeep
from statekeep import BackendError, ConfigError
from support.postgres import PASSWORD, USER
from support.rows import check_damage_is_reported


def unique(stem):
    return f"{stem}_{uuid.uuid4().hex[:12]}"


def work_together(uri, workers=8, steps=10):
    """Open the store from several threads at one instant, write from all, and check the result."""
    start = threading.Barrier(workers)

    def work(worker):
        start.wait()
        with statekeep.open(uri) as keep:
            for step in range(steps):
                keep.conversation("t").add_messages([(worker, step)])
                keep.store.modify("count", lambda count: count + 1, 0)
            keep.store.set_many(dict.fromkeys("abcdef"[:: 1 if worker % 2 else -1], worker))

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))
    with statekeep.open(uri) as keep:
        said = keep.conversation("t").list_messages()
        assert keep.store["count"] == len(said) == workers * steps
        assert all([s for by, s in said if by == w] == [*range(steps)] for w in range(workers))


@pytest.mark.parametrize(
    "form",
    [
        "postgres://{login}@127.0.0.1:{port}/postgres?{schema}",
        "POSTGRESQL://{login}@127.0.0.1:{port}/postgres?{schema}",
        "postgresql+psycopg2://{login}@127.0.0.1:{port}/postgres?sslmode=disable&{schema}",
        "postgresql+asyncpg://{login}@127.0.0.1:{port}/postgres?ssl=prefer&{schema}",
        "postgresql://{login}@127.0.0.1:9,127.0.0.1:{port}/postgres?{schema}",
        "postgresql://{login}@127.0.0.1/postgres?port={port}&connect_timeout=3&{schema}",
        "postgres://{login}@127.0.0.1:{port}/postgres?pgbouncer=true&connection_limit=1&{schema}",
        "postgres://{login}@127.0.0.1:{port}/postgres?sslmode=prefer&supa=base-pooler.x&{schema}",
        "postgresql://?host=127.0.0.1&port={port}&dbname=postgres&user={user}&password={pw}&{schema}",
    ],
)
def test_the_uris_that_users_have(postgres, postgres_uri, monkeypatch, form):
    monkeypatch.delenv("PGPASSWORD")
    parts = {"user": USER, "pw": PASSWORD, "login": f"{USER}:{PASSWORD}", "port": postgres.port}
    with statekeep.open(form.format(schema=postgres_uri.partition("?")[2], **parts)) as keep:
        keep.store["k"] = form
    with statekeep.open(postgres_uri) as keep:
        assert keep.store["k"] == form


def test_libpq_fills_in_from_the_environment(postgres, monkeypatch):
    values = {"HOST": "127.0.0.1", "PORT": postgres.port, "USER": USER, "PASSWORD": PASSWORD}
    for name, value in {**values, "DATABASE": "postgres", "APPNAME": "from_env"}.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    with statekeep.open("postgresql://", schema=unique("s")):
        monkeypatch.delenv("PGAPPNAME")
        assert postgres.sql("SELECT 1 FROM pg_stat_activity WHERE application_name = 'from_env'")


def test_a_password_is_decoded_once(postgres, postgres_uri):
    role = unique("role")
    postgres.sql(f"CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'p@ss/#%40 +'")
    uri = postgres_uri.replace(f"{USER}:{PASSWORD}", f"{role}:p%40ss%2F%23%2540%20+")
    with statekeep.open(uri) as keep:
        assert len(keep.store) == 0


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"sslmode": "sometimes"}, ConfigError, "sslmode"),
        ({"connect_timeout": "soon"}, ConfigError, "connect_timeout"),
        ({"sslmod": "require"}, ConfigError, "Did you mean 'sslmode'"),
        ({"schema": "s" * 64}, ConfigError, "schema: .*63 bytes"),
        ({"schema": ""}, ConfigError, "schema: .*63 bytes"),
        ({"dbname": "postgres\0x"}, ConfigError, "NUL"),
        ({"dbname": "absent"}, BackendError, '"absent" does not exist'),
        ({"ssl": True}, BackendError, "SSL was required"),
    ],
)
def test_bad_options_are_named(postgres_uri, options, error, words):
    with pytest.raises(error, match=words):
        statekeep.open(postgres_uri, **options)


def test_any_schema_name_is_a_store_of_its_own(postgres):
    names = [unique("a"), 'Q"; DROP --', "%s {} $$ 100%", "Ünï.code", "UP", "up"]
    for _ in range(2):
        for name in names:
            with statekeep.open(f"{postgres.uri}?schema={quote(name)}") as keep:
                assert keep.store.get("k", name) == name
                keep.store["k"] = name
                keep.conversation("t").add_messages([name])
                assert set(keep.conversation("t").list_messages()) == {name}
    assert set(names) <= {name for (name,) in postgres.sql("SELECT nspname FROM pg_namespace")}


def test_without_a_schema_the_search_path_decides(postgres):
    first, second = unique("first"), unique("second")
    postgres.sql(f"CREATE SCHEMA {first}; CREATE SCHEMA {second}")
    with statekeep.open(postgres.uri, options=f"-c search_path={second}") as keep:
        keep.store["k"] = 1
    with statekeep.open(postgres.uri, options=f"-c search_path={first},{second}") as keep:
        assert keep.store["k"] == 1
    with pytest.raises(ConfigError, match="schema="):
        statekeep.open(postgres.uri, options="-c search_path=absent")


@pytest.mark.parametrize(
    "options",
    [
        "-c+search_path%3D{}",
        "-c+search_path={}",
        "-c%20search_path%3D{}",
        "-csearch_path={}",
        "-c+TimeZone%3DEtc/GMT%2B3+-c+search_path%3D{}+--work_mem%3D8MB",
        r"-c+default_transaction_isolation=read\+committed+-c+search_path={}",
    ],
)
def test_a_plus_in_options_is_a_space_only_between_arguments(postgres, options):
    schema = unique("a+b")
    postgres.sql(f'CREATE SCHEMA "{schema}"')
    with statekeep.open(f"{postgres.uri}?options={options.format(schema)}") as keep:
        keep.store["k"] = 1
    with statekeep.open(postgres.uri, schema=schema, create=False) as keep:
        assert keep.store["k"] == 1


@pytest.mark.parametrize("level", ["read committed", "serializable"])
def test_workers_set_up_at_once_under_any_isolation(postgres_uri, level):
    setting = "-c default_transaction_isolation=" + level.replace(" ", "\\ ")
    work_together(f"{postgres_uri}&options={quote(setting)}")


def test_behind_a_transaction_pooler(pooled_uri):
    work_together(pooled_uri)


def test_a_role_without_ddl_rights(postgres, postgres_uri):
    role = unique("role")
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    with pytest.raises(BackendError, match=r"permission denied.*rights"):
        statekeep.open(postgres_uri, user=role)
    statekeep.open(postgres_uri).close()
    restricted = postgres.new_worker(postgres_uri)
    work_together(restricted, workers=2)
    with statekeep.open(restricted) as keep:
        keep.erase(everything=True)
    assert postgres.sql("SELECT count(*) FROM statekeep_records", uri=postgres_uri) == [(0,)]


def test_the_owner_of_a_schema_sets_up_without_rights_on_the_database(postgres):
    role = unique("role")
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    postgres.sql(f"CREATE SCHEMA AUTHORIZATION {role}")
    work_together(f"{postgres.uri}?user={role}&schema={role}", workers=2)


@pytest.mark.parametrize(
    "settings", ["LOCALE_PROVIDER icu ICU_LOCALE 'da-u-kn-true'", "ENCODING 'SQL_ASCII'"]
)
def test_names_sort_the_same_in_any_database(postgres, settings):
    # That collation sorts "aa" after "z", and digits as numbers.
    names = sorted(["a", "B", "10", "9", "\xaa", "\xab", "\xa9z", "é", "_", "a b", "😀"])
    with statekeep.open(postgres.new_database(settings)) as keep:
        for name in names:
            keep.store[name] = 1
            keep.conversation(name).add_messages([1])
        assert list(keep.store) == keep.checkpointer.list_threads() == names
        assert keep.checkpointer.list_threads(after="9") == names[2:]


def test_connections_that_the_server_dropped_are_replaced(postgres, postgres_uri):
    name = unique("app")
    with statekeep.open(postgres_uri, application_name=name) as keep:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(keep.store.get, map(str, range(200))))
        for count in (1, 2):
            assert postgres.sql(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE application_name = %s",
                [name],
            )
            assert keep.store.modify("count", lambda count: count + 1, 0) == count


def test_writers_carry_on_through_a_crash_of_the_server(postgres, postgres_uri):
    under_way, restarted = threading.Barrier(4), threading.Event()

    def write(worker):
        steps = 0
        while not (last := restarted.is_set()) or not steps:
            keep.store.modify(str(worker), lambda count: count + 1, 0)
            keep.conversation(str(worker)).add_messages([steps])
            if (steps := steps + 1) == 3:
                under_way.wait()
        keep.store.set("after", last)
        return steps

    with statekeep.open(postgres_uri, timeout=90) as keep, ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, worker) for worker in range(3)]
        under_way.wait()
        postgres.stop()
        postgres.start()
        restarted.set()
        for worker, writer in enumerate(writers):
            steps = writer.result()
            assert keep.store[str(worker)] == steps
            assert keep.conversation(str(worker)).list_messages() == list(range(steps))


def test_more_threads_than_connections(postgres_uri):
    with statekeep.open(postgres_uri, pool_size=1) as keep, ThreadPoolExecutor(16) as pool:
        list(pool.map(keep.store.set, map(str, range(100)), range(100)))
        assert len(keep.store) == 100


def test_old_receipts_are_cleared(postgres, postgres_uri):
    for _ in range(3):
        with statekeep.open(postgres_uri) as keep:
            keep.store.set_many({"a": 1, "b": 2})
            keep.store.delete("a")
        assert postgres.sql("UPDATE statekeep_receipts SET expires = now()", uri=postgres_uri) == 1


def test_a_first_write_reads_few_receipts_however_many_there_are(postgres, postgres_uri):
    statekeep.open(postgres_uri).close()
    postgres.sql(
        "INSERT INTO statekeep_receipts SELECT n, 1, 1, now() + (n % 2) * interval '1 hour' "
        "FROM generate_series(2, 20000) AS n WHERE n <> 9000",
        uri=postgres_uri,
    )
    ((read, cleared),) = postgres.sql(
        "SELECT pg_stat_get_xact_tuples_returned(receipts) "
        "+ pg_stat_get_xact_tuples_fetched(receipts) + pg_stat_get_xact_tuples_fetched(by_writer), "
        "pg_stat_get_xact_tuples_deleted(receipts) "
        "FROM statekeep_write(9000, 1, 60, 'set', '{k}', '{v}', NULL, 'v'), "
        "CAST('statekeep_receipts' AS regclass) AS receipts, "
        "CAST('statekeep_receipts_pkey' AS regclass) AS by_writer",
        uri=postgres_uri,
    )
    assert cleared == 16
    assert cleared < read < 200


@pytest.mark.parametrize("action", ["apend", None])
def test_an_unknown_action_is_an_error(postgres, postgres_uri, action):
    statekeep.open(postgres_uri).close()
    write = "SELECT statekeep_write(1, 1, 60, %s, '{k}', '{v}', NULL, 'v')"
    with pytest.raises(Exception, match="unknown action"):
        postgres.sql(write, [action], uri=postgres_uri)
    assert postgres.sql("SELECT key FROM statekeep_logs", uri=postgres_uri) == []


def test_pruning_deletes_the_rows(postgres, postgres_uri):
    with statekeep.open(postgres_uri) as keep:
        for step in range(20):
            keep.checkpointer.save_state("t", step)
        keep.checkpointer.prune("t", keep_last=1)
    assert postgres.sql("SELECT count(*) FROM statekeep_records", uri=postgres_uri) == [(1,)]


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM statekeep_records WHERE position = 2",
        "DELETE FROM statekeep_records WHERE position = 1",
        "UPDATE statekeep_records SET data = ''",
        "UPDATE statekeep_records SET data = set_byte(data, 30, get_byte(data, 30) # 1)",
    ],
)
def test_damage_is_reported(postgres, postgres_uri, damage):
    check_damage_is_reported(postgres_uri, lambda: postgres.sql(damage, uri=postgres_uri))


@pytest.mark.parametrize(
    ("setting", "sync", "expected"),
    [("off", True, "on"), ("off", False, "off"), ("remote_apply", True, "remote_apply")],
)
def test_a_commit_is_synchronous_unless_the_uri_says_not(postgres, setting, sync, expected):
    statekeep.open(uri := postgres.new_uri()).close()
    # A deferred trigger runs as the transaction commits.
    postgres.sql(
        """CREATE TABLE commits (setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS
            'BEGIN INSERT INTO commits SELECT current_setting(''synchronous_commit'');
            RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER note AFTER INSERT ON statekeep_items INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION note()""",
        uri=uri,
    )
    with statekeep.open(uri, sync=sync, options=f"-c synchronous_commit={setting}") as keep:
        keep.store["k"] = 1
    assert postgres.sql("SELECT DISTINCT setting FROM commits", uri=uri) == [(expected,)]
