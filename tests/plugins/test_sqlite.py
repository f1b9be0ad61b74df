import gc
import multiprocessing
import os
import random
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import statekeep
from statekeep import BackendError, ConfigError, CorruptDataError, NotFoundError
from support.rows import check_damage_is_reported

fork = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def outsider(path, sqlite_uri):
    """Another program's connection."""
    statekeep.open(sqlite_uri).close()
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as outsider:
        yield outsider


def on_disk(path):
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


def in_a_fork(target, *arguments):
    child = multiprocessing.get_context("fork").Process(target=target, args=arguments, daemon=True)
    child.start()
    return child


@pytest.mark.parametrize(
    ("uri", "file"),
    [
        ("sqlite:///a.db", "work/a.db"),
        ("sqlite://./a.db", "work/a.db"),
        ("SQLite:///new/folder/a.db", "work/new/folder/a.db"),
        ("sqlite+aiosqlite:///../a.db", "a.db"),
        ("sqlite:///{root}/a.db", "a.db"),
        ("sqlite:///~/a.db", "home/a.db"),
        ("sqlite:///a b%20c%2520%3F%23é.db", "work/a b c%20?#é.db"),
        ("sqlite:///file:a.db%3Fmode=memory", "work/file:a.db?mode=memory"),
    ],
)
def test_paths(tmp_path, monkeypatch, uri, file):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with statekeep.open(uri.format(root=tmp_path)) as keep:
        monkeypatch.chdir("/")
        keep.store["k"] = 1
        config = keep.to_dict()
    assert [found for found in tmp_path.rglob("*") if found.is_file()] == [tmp_path / file]
    with statekeep.Keep.recreate(config, create=False) as again:
        assert again.store["k"] == 1


@pytest.mark.parametrize(
    ("uri", "words"),
    [
        ("sqlite://", "sqlite:///relative.db"),
        ("sqlite://a.db", "sqlite:///relative.db"),
        ("sqlite:///a%00.db", "sqlite:///relative.db"),
        ("sqlite:///:memory:", "memory://"),
        ("sqlite:///.", "is a folder"),
        ("sqlite:///a.db?sync=maybe", "sync"),
    ],
)
def test_bad_uris_create_nothing(tmp_path, monkeypatch, uri, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=words):
        statekeep.open(uri)
    assert not list(tmp_path.iterdir())


def test_create_false_creates_nothing(sqlite_uri, path):
    with pytest.raises(NotFoundError):
        statekeep.open(sqlite_uri, create=False)
    assert not path.exists()
    path.touch()
    with pytest.raises(NotFoundError):
        statekeep.open(sqlite_uri, create=False)
    assert on_disk(path) == 0


def test_a_path_that_cannot_be_made_is_named(sqlite_uri, path):
    path.touch()
    with pytest.raises(BackendError, match=r"store\.db/a\.db cannot be created"):
        statekeep.open(f"{sqlite_uri}/a.db")


def test_another_kind_of_file_is_left_alone(sqlite_uri, path):
    path.write_text(text := "not a database\n" * 100)
    with pytest.raises(CorruptDataError, match=r"store\.db"):
        statekeep.open(sqlite_uri)
    assert path.read_text() == text


def test_it_shares_a_file_with_an_application(sqlite_uri, path):
    with closing(sqlite3.connect(path)) as application:
        application.executescript("CREATE TABLE items (a); INSERT INTO items VALUES (1)")
        with statekeep.open(sqlite_uri) as keep:
            keep.store["k"] = 1
            keep.erase(everything=True)
        assert application.execute("SELECT a FROM items").fetchall() == [(1,)]


@pytest.mark.parametrize(("sync", "level"), [(True, 2), (False, 1)])
def test_it_is_durable_unless_told_otherwise(sqlite_uri, sync, level):
    with closing(statekeep.backend.connect(sqlite_uri + "?sync=false" * (not sync))) as connection:
        pragmas = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
        assert connection.store.database.query(pragmas) == [("wal", level)]


def test_a_writer_waits_out_a_lock_of_six_seconds(sqlite_uri, outsider):
    # sqlite3 itself gives up after five.
    outsider.execute("BEGIN IMMEDIATE")
    threading.Timer(6, outsider.rollback).start()
    with statekeep.open(sqlite_uri) as keep:
        assert keep.store.get("k") is None
        assert outsider.in_transaction
        keep.store["k"] = 1
        assert keep.store["k"] == 1


def test_past_the_timeout_every_waiting_writer_gets_a_retryable_error(sqlite_uri, outsider):
    with statekeep.open(sqlite_uri, timeout=0.1) as keep, ThreadPoolExecutor(4) as pool:
        outsider.execute("BEGIN IMMEDIATE")
        writes = [pool.submit(keep.conversation(name).add_messages, [1]) for name in "abc"]
        for write in [*writes, pool.submit(keep.store.set, "k", 1)]:
            with pytest.raises(BackendError, match=r"locked for 0\.1 seconds") as caught:
                write.result()
            assert (caught.value.retryable, caught.value.outcome_unknown) == (True, False)
        outsider.rollback()
        keep.conversation("d").add_messages([1])
        assert keep.checkpointer.list_threads() == ["d"]


@fork
def test_processes_set_up_a_new_file_at_once(tmp_path):
    def work(start, worker):
        for attempt in range(5):
            start.wait(60)
            with statekeep.open(f"sqlite:///{tmp_path}/{attempt}/a.db?sync=false") as keep:
                keep.store[str(worker)] = 1

    start = multiprocessing.get_context("fork").Barrier(8)
    for child in [in_a_fork(work, start, worker) for worker in range(8)]:
        child.join()
        assert child.exitcode == 0
    for attempt in range(5):
        with closing(sqlite3.connect(tmp_path / f"{attempt}/a.db")) as outsider:
            query = "SELECT count(*), auto_vacuum FROM statekeep_items, pragma_auto_vacuum"
            assert outsider.execute(query).fetchall() == [(9, 1)]


@fork
def test_a_child_keeps_its_writes_after_the_parent_has_closed(sqlite_uri):
    turn = multiprocessing.get_context("fork").Barrier(2)

    def child():
        keep.store["before"] = 1
        turn.wait(60)
        turn.wait(60)
        keep.store["after"] = 2

    gc.disable()
    try:
        statekeep.open(sqlite_uri).store["never closed"] = 0
        with statekeep.open(sqlite_uri) as keep:
            process = in_a_fork(child)
            turn.wait(60)
    finally:
        gc.enable()
    gc.collect()
    turn.wait(60)
    process.join()
    with statekeep.open(sqlite_uri) as keep:
        assert dict(keep.store.items()) == {"never closed": 0, "before": 1, "after": 2}


@fork
def test_a_fork_while_other_threads_write(sqlite_uri):
    done = threading.Event()

    def write(name):
        count = 0
        while not done.is_set():
            count = keep.store.modify(name, lambda count: count + 1, 0)
        return count

    with statekeep.open(sqlite_uri, sync=False) as keep, ThreadPoolExecutor(2) as pool:
        writers = {name: pool.submit(write, name) for name in "ab"}
        children = [in_a_fork(keep.store.set, f"child {n}", n) for n in range(6)]
        done.set()
        for child in children:
            child.join()
        assert keep.store.count("child") == 6
        assert all(writer.result() == keep.store.get(name, 0) for name, writer in writers.items())


def test_a_full_disk_loses_nothing(sqlite_uri):
    program = """
import os, resource, statekeep, sys
with statekeep.open(sys.argv[1]) as keep:
    keep.conversation("t").add_messages(["before"])
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, -1))
    try:
        keep.conversation("t").add_messages([os.urandom(1_000_000)])
    except statekeep.BackendError as error:
        keep.conversation("t").add_messages([error.retryable])
"""
    subprocess.run([sys.executable, "-c", program, sqlite_uri], check=True)
    with statekeep.open(sqlite_uri) as keep:
        assert keep.conversation("t").list_messages() == ["before", True]


def test_the_file_is_little_larger_than_its_records(sqlite_uri, path):
    choose, version = random.Random(0), None
    records = [choose.randbytes(choose.randrange(200, 1200)) for _ in range(2500)]
    with closing(statekeep.backend.connect(sqlite_uri, sync=False)) as connection:
        for record in records:
            version = connection.checkpointer.append("space/log", [record], version)
    assert on_disk(path) < 1.2 * sum(map(len, records))


@pytest.mark.parametrize(
    "free",
    [
        lambda keep: keep.checkpointer.prune("t", keep_last=1),
        lambda keep: keep.checkpointer.delete_thread("t"),
    ],
)
def test_space_comes_back_at_once(sqlite_uri, path, free):
    with statekeep.open(sqlite_uri) as keep:
        for _ in range(40):
            keep.checkpointer.save_state("t", os.urandom(50_000))
        keep.store["large"] = os.urandom(500_000)
        free(keep)
        assert on_disk(path) < 700_000
        del keep.store["large"]
        assert on_disk(path) < 200_000


def test_erasing_leaves_no_trace_in_any_file(sqlite_uri, path):
    def traces():
        # From another process, since closing the file here would drop SQLite's locks.
        files = [str(file) for file in path.parent.iterdir()]
        found = subprocess.run(["grep", "-l", "GONE", *files], capture_output=True, text=True)
        return found.stdout.split()

    choose = random.Random(0)
    with closing(statekeep.backend.connect(sqlite_uri, sync=False)) as connection:
        store, logs, versions = connection.store, connection.checkpointer, {}
        # Rows of both kinds, mixed and resized, so that SQLite moves them between pages.
        for _ in range(3000):
            space = choose.choice(["gone", "kept"])
            data = space.upper().encode() * choose.randrange(2, 300)
            store.put(f"{space}/{choose.randrange(900)}", data[:500], statekeep.ANY)
            log = f"{space}/{choose.randrange(30)}"
            versions[log] = logs.append(log, [data], versions.get(log))
        for backend in (store, logs):
            for key in backend.scan("gone", "", 1000):
                backend.delete(key, statekeep.ANY)
        with statekeep.open(sqlite_uri) as keep:
            keep.namespace("tenant").store["k"] = "GONE"
            assert traces()
            keep.namespace("tenant").erase()
        assert not traces()
        assert len(logs.scan("kept", "", 1000)) == 30


def test_an_erase_that_a_reader_holds_up_says_so(sqlite_uri, outsider):
    with statekeep.open(sqlite_uri, timeout=0.1) as keep:
        keep.store["k"] = 1
        outsider.executescript("BEGIN; SELECT * FROM statekeep_items")
        with pytest.raises(BackendError, match="locked"):
            keep.erase(everything=True)
        outsider.rollback()
        keep.erase(everything=True)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM statekeep_records WHERE id & 255 = 2",
        "DELETE FROM statekeep_records WHERE id & 255 = 1",
        "UPDATE statekeep_records SET data = ''",
        "UPDATE statekeep_records SET data = 7",
        "UPDATE statekeep_logs SET length = 'three'",
        "UPDATE statekeep_logs SET length = -3",
        "UPDATE statekeep_logs SET version = CAST(x'ff' AS TEXT)",
    ],
)
def test_damage_is_reported(sqlite_uri, outsider, damage):
    check_damage_is_reported(sqlite_uri, lambda: outsider.execute(damage))


def test_a_new_log_inherits_nothing_from_a_lost_one(sqlite_uri, outsider):
    with statekeep.open(sqlite_uri) as keep:
        keep.conversation("lost").add_messages([1])
        outsider.execute("DELETE FROM statekeep_logs")
        keep.conversation("new").add_messages([2])
        assert keep.conversation("new").list_messages() == [2]


def test_large_values_are_replaced_only_on_their_condition(sqlite_uri):
    first, second = os.urandom(1_500_000), os.urandom(1_200_000)
    with closing(statekeep.backend.connect(sqlite_uri)) as connection:
        store = connection.store
        store.put_many({"space/a": first, "space/b": b"small"}, None)
        version = store.put("space/b", second, store.get("space/b").version)
        with pytest.raises(statekeep.ConflictError):
            store.put("space/a", second, version)
        assert [item.data for item in store.get_many(["space/a", "space/b"])] == [first, second]
