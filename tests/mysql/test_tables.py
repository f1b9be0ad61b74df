"""What is stored, under the settings that servers have."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import statekeep
from statekeep import BackendError, ConfigError, CorruptDataError
from statekeep.backend import ANY, connect
from statekeep_files import Files
from statekeep_runs import Runs
from support.mysql import table


def test_names_that_collations_confuse_stay_apart(uri):
    names = ["a", "A", "á", "a "]
    with statekeep.open(uri) as keep:
        for name in names:
            keep.store[name] = name
            keep.conversation(name).add_messages([name])
        assert dict(keep.store.items()) == {name: name for name in names}
        assert [keep.conversation(name).list_messages() for name in names] == [[n] for n in names]


def test_values_records_and_batches_pass_the_packet_limit(server, uri):
    large = random.Random(0).randbytes(3_000_001)
    keys = [f"keys/{number:z>800}" for number in range(1500)]
    with server.setting("max_allowed_packet", 2**20), closing(connect(uri)) as connection:
        store, logs = connection.store, connection.checkpointer
        version = store.put("keys/a", large, None)
        assert store.get("keys/a") == (large, version)
        assert store.peek_many(["keys/a"], 9) == [(large[:9], len(large), version)]
        store.put("keys/a", b"small", ANY)
        assert store.get("keys/a").data == b"small"
        records = [b"first", large, *(b"%d" % number * 200 for number in range(3000))]
        logs.append("logs/a", records[1:], logs.append("logs/a", records[:1], None))
        assert logs.read("logs/a", 0, None).records == records
        store.put_many(dict.fromkeys(keys, b"x"), None)
        assert all(store.get_many(keys))
        store.discard([*keys, "keys/a"])
        logs.delete("logs/a", ANY)
    assert server.sql(f"SELECT name FROM {table(uri, 'items')}") == [(b"meta/format",)]
    assert server.sql(f"SELECT 1 FROM {table(uri, 'records')}") == []


def test_values_of_mixed_sizes_in_one_write_stay_whole(uri):
    sizes = [0, 10, 65_535, 300, 65_536, 20_000, 70_000, 1, 250_000, 40_000, 250_001]
    values = {f"keys/{n:02}": random.Random(n).randbytes(size) for n, size in enumerate(sizes)}
    with closing(connect(uri)) as connection:
        connection.store.put_many(values, ANY)
        connection.checkpointer.append("logs/a", list(values.values()), None)
        assert [item.data for item in connection.store.get_many([*values])] == [*values.values()]
        assert connection.checkpointer.read("logs/a", 0, None).records == [*values.values()]


def test_eight_workers_set_up_one_store(uri):
    barrier = threading.Barrier(8)

    def work(number):
        barrier.wait()
        with statekeep.open(uri) as keep:
            keep.store[str(number)] = number

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    with statekeep.open(uri) as keep:
        assert len(keep.store) == 8


def check_refusal(server, uri, name, value):
    with statekeep.open(uri) as keep:
        keep.store["k"] = "durable"
        with server.setting(name, value):
            for write in (lambda: keep.store.set("k", 1), lambda: statekeep.open(server.new_uri())):
                with pytest.raises(BackendError, match=f"Set {name}=1 .* sync=false"):
                    write()
            assert keep.store["k"] == "durable"
            with statekeep.open(uri, sync=False) as daring:
                daring.store["k"] = "at risk"
        assert keep.store.modify("k", str.upper) == "AT RISK"


@pytest.mark.parametrize("value", [0, 2])
def test_a_server_that_does_not_sync_its_commits_is_refused(server, uri, value):
    check_refusal(server, uri, "innodb_flush_log_at_trx_commit", value)


def test_a_binary_log_that_is_not_synced_is_refused(server, uri):
    if server.sql("SELECT @@log_bin") == [(0,)]:  # as MariaDB has it by default
        server.stop()
        server.start("--log-bin=binary", "--sync-binlog=1")
    check_refusal(server, uri, "sync_binlog", 0)


def test_the_servers_defaults_for_sessions_change_nothing(server, uri):
    with (
        server.setting("sql_mode", "ANSI,NO_BACKSLASH_ESCAPES"),
        server.setting("sql_select_limit", 4),
        server.setting("sql_safe_updates", 1),
        server.setting("completion_type", "CHAIN"),
        server.setting("default_storage_engine", "MyISAM"),
        statekeep.open(uri) as keep,
        statekeep.open(uri) as other,
    ):
        keep.store.set_many(values := dict.fromkeys("abcdefgh", "\\'\0"))
        assert other.store.get_many(list(values)) == values


def test_tables_of_another_engine_or_a_newer_release_are_refused(server, uri):
    statekeep.open(uri).close()
    server.sql(f"ALTER TABLE {table(uri, 'receipts')} ENGINE = MyISAM")
    with pytest.raises(ConfigError, match="MyISAM, which could lose writes"):
        statekeep.open(uri)
    server.sql(f"ALTER TABLE {table(uri, 'receipts')} COMMENT = 'statekeep schema 2'")
    with pytest.raises(statekeep.NewerDataError):
        statekeep.open(uri)


@pytest.mark.parametrize("how", ["TRUNCATE", "DROP"])
def test_a_store_that_goes_under_a_keep_is_an_error(server, uri, how):
    with statekeep.open(uri) as keep:
        keep.store["k"] = 1
        server.sql(f"{how} TABLE {table(uri, 'items')}")
        for _ in ("emptied", "replaced"):
            for call in (lambda: keep.store.get("k"), lambda: keep.store.set("k", 2)):
                with pytest.raises(BackendError, match="open it again"):
                    call()
            with statekeep.open(uri) as new:
                assert list(new.store) == []


def test_a_missing_row_is_damage_and_the_rest_can_be_saved(server, uri):
    with closing(connect(uri)) as connection:
        logs = connection.checkpointer
        logs.append("logs/a", [b"a", b"b", b"c"], None)
        server.sql(f"DELETE FROM {table(uri, 'records')} WHERE position = 1")
        with pytest.raises(CorruptDataError):
            logs.read("logs/a", 0, None)
        assert logs.remains("logs/a").records == [(0, b"a"), (2, b"c")]


def test_a_call_reads_only_the_rows_that_it_needs(server, uri):
    def rows_read():
        return sum(int(n) for _, n in server.sql("SHOW GLOBAL STATUS LIKE 'Handler_read_%next'"))

    with closing(connect(uri)) as connection:
        store, logs = connection.store, connection.checkpointer
        version = logs.append("logs/a", [b"x"] * 3000, None)
        store.put_many({f"keys/{number}": b"" for number in range(3000)}, None)
        for call in (
            lambda: logs.read("logs/a", -2, None),
            lambda: logs.read("logs/a", 0, 0),
            lambda: logs.read("logs/a", 1500, 1502),
            lambda: logs.append("logs/a", [b"y"], version),
            lambda: store.scan("keys/", "keys/5", 2),
            lambda: store.put_many({"keys/1": b"", "keys/2": b""}, ANY),
            lambda: store.discard(["keys/1", "keys/2"]),
        ):
            first, before = rows_read(), rows_read()
            call()
            assert rows_read() - before - (before - first) < 50


def test_old_receipts_are_removed(server, uri):
    statekeep.open(uri).close()
    receipts, last = table(uri, "receipts"), 2**63 - 1
    server.sql(f"INSERT INTO {receipts} VALUES ({last}, 1, 1, 0, 1), ({last - 1}, 1, 1, 0, {last})")
    with statekeep.open(uri) as keep:
        keep.store["k"] = 1
    assert server.sql(f"SELECT writer FROM {receipts} WHERE writer > {last - 2}") == [(last - 1,)]


def test_the_pool_keeps_to_its_size(server, uri):
    limited = server.new_user(uri, "ALL", "WITH MAX_USER_CONNECTIONS 2")
    with statekeep.open(limited, pool_size=2, timeout=5) as keep, ThreadPoolExecutor(8) as pool:
        list(pool.map(keep.store.set, map(str, range(80)), range(80)))
        assert len(keep.store) == 80
        assert dict(keep.stats().pool) == {"limit": 2, "open": 2, "in_use": 0, "waiting": 0}


@pytest.mark.parametrize("layer", ["", "encrypted+"])
def test_runs_files_and_search_work(server, uri, layer, encryption_key):
    upload = random.Random(0).randbytes(1_500_000)
    with statekeep.open(layer + uri) as keep:
        ann = keep.namespace("ann")
        with Runs(ann).start("t") as run:
            run.emit("word")
            ann.conversation("t").add_messages(["a private remark"])
        assert [event.kind for event in Runs(ann).follow("t")] == ["start", "data", "end"]
        with Files(ann).open(Files(ann).put(upload, name="a.bin", thread_id="t").id) as stream:
            assert stream.read() == upload
        ann.memories().put("pet", {"text": "Ann has a kitten"})
        assert ann.memories().search("kittens")[0].key == "pet"
        plain = f"SELECT 1 FROM {table(uri, 'records')} WHERE INSTR(data, 'private remark')"
        assert bool(server.sql(plain)) == (not layer)
        ann.erase()
    assert server.sql(f"SELECT 1 FROM {table(uri, 'records')}") == []
