"""Stores that the first release made, and what a move by logical replication does to them."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import statekeep
from statekeep.backend import Append, NewerDataError, Put, connect
from support.format_archives import restore_dump, unpacked
from support.programs import but_slow_calls
from support.proxy import proxy_to

THREADS = ["a", "b", "c"]


@pytest.fixture
def old_uri(postgres, tmp_path):
    """A store of the first release, whose sequence is back at 1."""
    uri = restore_dump(postgres, unpacked("format-1-postgres", tmp_path) / "threads.sql")
    postgres.sql("ALTER TABLE statekeep_logs ALTER id RESTART", uri=uri)
    return uri


def schema_of(uri):
    return uri.partition("schema=")[2]


def dump(postgres, uri, *options):
    text = postgres.run("pg_dump", f"--schema={schema_of(uri)}", *options, postgres.uri)
    # Lines that start with a backslash are for psql.
    return re.sub(r"(?m)^\\.*", "", text)


def function_of(postgres, uri):
    """The text of `statekeep_write`, and the transaction that last changed it."""
    return postgres.sql(
        "SELECT pg_get_functiondef(oid), xmin FROM pg_proc WHERE oid = 'statekeep_write'::regproc",
        uri=uri,
    )[0]


def add_threads(uri, **options):
    with statekeep.open(uri, **options) as keep:
        keep.checkpointer.fork("a", "fork")
        keep.checkpointer.copy_state("b", "copy")
        keep.conversation("new").add_messages(["new"])


def check_all_threads(uri):
    with statekeep.open(uri, create=False) as keep:
        assert keep.verify() == []
        for name in [*THREADS, "new"]:
            assert keep.conversation(name).list_messages() == [name]
        for name, of in zip([*THREADS, "fork", "copy"], "abcab", strict=True):
            assert keep.checkpointer.load_state(name) == {"of": of}


def test_a_move_by_logical_replication(postgres, old_uri):
    name = schema_of(old_uri)
    target = f"{postgres.new_database()}?schema={name}"
    postgres.sql(dump(postgres, old_uri, "--schema-only"), uri=target)
    tables = ", ".join(f"statekeep_{table}" for table in ("items", "logs", "records", "receipts"))
    postgres.sql(f"CREATE PUBLICATION {name} FOR TABLE {tables}", uri=old_uri)
    # Within one server, a subscription cannot make its own slot.
    postgres.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [name])
    postgres.sql(
        f"CREATE SUBSCRIPTION {name} CONNECTION '{postgres.uri}' PUBLICATION {name} "
        "WITH (create_slot = false)",
        uri=target,
    )
    try:
        # This updates the source's schema while it is being replicated.
        with statekeep.open(old_uri) as keep:
            keep.conversation("during").add_messages(["during"])
            keep.store["last"] = 1
        ((items,),) = postgres.sql("SELECT count(*) FROM statekeep_items", uri=old_uri)
        postgres.wait_for("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel", uri=target)
        postgres.wait_for("SELECT count(*) = %s FROM statekeep_items", [items], uri=target)
    finally:
        postgres.sql(f"DROP SUBSCRIPTION {name}", uri=target)
    assert postgres.sql("SELECT is_called FROM statekeep_logs_id_seq", uri=target) == [(False,)]
    add_threads(target)
    check_all_threads(target)
    with statekeep.open(target) as keep:
        assert keep.conversation("during").list_messages() == ["during"]


@pytest.mark.parametrize("how", ["no rights", "create=False"])
def test_writes_are_safe_where_the_schema_is_not_updated(postgres, old_uri, how, caplog):
    before = function_of(postgres, old_uri)
    if how == "no rights":
        add_threads(postgres.new_worker(old_uri))
    else:
        add_threads(old_uri, create=False)
    check_all_threads(old_uri)
    assert function_of(postgres, old_uri) == before
    assert but_slow_calls(caplog.text) == ""


def test_a_new_log_in_the_old_schema_counts_once(postgres, old_uri):
    # On the backend itself, since a Keep writes to the catalog before it appends.
    with (
        proxy_to(postgres.port, b"statekeep_write") as proxy,
        closing(connect(proxy.reroute(old_uri), create=False)) as connection,
        closing(connect(old_uri, create=False)) as other,
    ):
        logs = connection.checkpointer
        logs.append("other/first", [b"1"], None)
        proxy.lose_reply(lambda: other.checkpointer.delete("new/deleted", statekeep.ANY))
        logs.append("new/deleted", [b"1"], None)
        proxy.lose_reply()
        logs.append("new/lost", [b"1"], None)
        deliver = proxy.delay_request()
        logs.append("new/late", [b"1"], None)
        other.checkpointer.delete("new/late", statekeep.ANY)
        deliver()
        assert other.checkpointer.scan("new/", "", 9) == ["new/lost"]
        assert other.checkpointer.read("new/lost", 0, 9).records == [b"1"]


@pytest.fixture
def version_2_uri(postgres, postgres_uri):
    with statekeep.open(postgres_uri) as keep:
        keep.conversation("t").add_messages([0])
    function = Path(__file__).with_name("postgres_write_2.sql").read_text()
    postgres.sql(f"DROP FUNCTION statekeep_read; {function}", uri=postgres_uri)
    return postgres_uri


def test_version_2_is_updated_under_a_worker_that_cannot_update_it(postgres, version_2_uri):
    worker_uri = postgres.new_worker(version_2_uri)
    postgres.sql(
        "REVOKE ALL ON FUNCTION statekeep_write FROM PUBLIC;"
        f"GRANT EXECUTE ON FUNCTION statekeep_write TO {urlsplit(worker_uri).username}",
        uri=version_2_uri,
    )
    with statekeep.open(worker_uri) as early:
        assert not early._engine.store.can_commit
        early.conversation("t").add_messages([1])
        early.conversation("early").add_messages([1])
        statekeep.open(version_2_uri).close()
        with statekeep.open(worker_uri) as late:
            assert late._engine.store.can_commit
            late.conversation("t").add_messages([2])
            early.conversation("t").add_messages([3])
            assert late.conversation("t").list_messages() == [0, 1, 2, 3]
            assert (late.checkpointer.list_threads(), late.verify()) == (["early", "t"], [])
    rights = "SELECT proacl FROM pg_proc WHERE oid = %s::regproc"
    read, write = (
        postgres.sql(rights, [f"statekeep_{name}"], uri=version_2_uri) for name in ("read", "write")
    )
    assert set(read[0][0]) == set(write[0][0])


def test_a_commit_changes_nothing_on_a_server_with_an_older_schema(postgres, old_uri):
    (old_function, _) = function_of(postgres, old_uri)
    with closing(connect(old_uri)) as connection:
        store, logs = connection.store, connection.checkpointer
        version = logs.append("logs/a", [b"1"], None)
        postgres.sql(old_function, uri=old_uri)
        with pytest.raises(statekeep.StatekeepError):
            store.commit([Put("keys/a", b"")], [], Append("logs/a", [b"2"], version))
        assert (store.get("keys/a"), logs.read("logs/a", 0, 9)) == (None, ([b"1"], 1, version))


def test_a_read_only_session_opens_the_old_schema(old_uri, caplog):
    with statekeep.open(old_uri, options="-c default_transaction_read_only=on") as keep:
        assert keep.checkpointer.list_threads() == THREADS
    assert but_slow_calls(caplog.text) == ""


def test_an_update_that_the_server_refuses_is_logged_and_left(postgres, old_uri, caplog):
    import psycopg  # noqa: PLC0415 (not every environment has it)

    with psycopg.connect(postgres.uri) as slow_worker:
        slow_worker.execute("SELECT pg_advisory_xact_lock(%s)", [int.from_bytes(b"statekee")])
        add_threads(old_uri, options="-c lock_timeout=50")
    assert re.search("stays at version 1.*lock timeout", caplog.text)
    check_all_threads(old_uri)


def test_workers_update_at_once_while_others_write(postgres, old_uri, caplog):
    start = threading.Barrier(8)

    def work(worker):
        start.wait()
        with statekeep.open(old_uri, create=worker > 1) as keep:
            for step in range(5):
                keep.conversation(f"{worker} {step}").add_messages([worker])
        return function_of(postgres, old_uri)

    with ThreadPoolExecutor(8) as pool:
        ((text, _),) = set(list(pool.map(work, range(8)))[2:])
    assert "Schema version 3" in text
    assert but_slow_calls(caplog.text) == ""
    with statekeep.open(old_uri) as keep:
        assert keep.verify() == []
        assert len(keep.checkpointer.list_threads()) == len(THREADS) + 8 * 5


def test_logs_that_came_to_share_an_id_are_separated(postgres, tmp_path):
    old_uri = restore_dump(postgres, unpacked("format-1-postgres", tmp_path) / "shared-id.sql")
    with statekeep.open(old_uri) as keep:
        assert {damage.name for damage in keep.verify(repair=True)} == {"a"}
        keep.checkpointer.delete_thread("a")
        assert keep.checkpointer.load_state("copy") == {"of": "c"}
        assert keep.verify() == []


def test_a_newer_schema_is_used_if_it_allows_and_never_changed(postgres, postgres_uri):
    def claim(versions):
        text = function_of(postgres, postgres_uri)[0]
        postgres.sql(re.sub(r"Schema version .*", versions, text))
        return function_of(postgres, postgres_uri)

    statekeep.open(postgres_uri).close()
    newer = claim("Schema version 10, usable by releases that know version 2.")
    with statekeep.open(postgres_uri) as keep:
        keep.conversation("t").add_messages([1])
    assert function_of(postgres, postgres_uri) == newer
    newer = claim("Schema version 11, usable by releases that know version 10.")
    with pytest.raises(NewerDataError, match=r"version 11.*Upgrade statekeep"):
        statekeep.open(postgres_uri)
    assert function_of(postgres, postgres_uri) == newer
