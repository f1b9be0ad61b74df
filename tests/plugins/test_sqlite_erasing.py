"""An erase writes little, and still leaves no copy in the pages that a row once moved out of."""

import os
import random
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import statekeep
from statekeep.backend import ANY, Append, Put, connect

THREADS = range(100, 400)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def traces(path):
    """The marks in the file or its WAL: a thread's number, and r, v or n for where it was put."""
    # From another process, since closing the file here would drop SQLite's locks.
    data = subprocess.check_output(["cat", *path.parent.glob(f"{path.name}*")])
    return {(int(mark[:3]), chr(mark[3])) for mark in set(re.findall(rb"zq(\d{3}[rvn])", data))}


def grow(connection, choose, threads, writes):
    """Records, values and names of many sizes, mixed, so that pages split and rows move."""
    store, logs = connection.store, connection.checkpointer
    for thread in choose.choices(threads, k=writes):
        log = logs.read(key := f"space/zq{thread}n", 0, 0)
        record = f"zq{thread}r".ljust(40, "-") * choose.choice([1, 1, 3, 3, 8, 20, 40, 120])
        value = f"zq{thread}v".ljust(40, "-") * choose.randrange(1, 12)
        put = Put(key + "a" * 20 * choose.randrange(9), value.encode())
        store.commit([put], [], Append(key, [record.encode()], log and log.version))


def delete(connection, threads):
    places = [f"space/zq{thread}n" for thread in threads]
    for key in places:
        connection.checkpointer.delete(key, ANY)
        connection.store.discard(connection.store.scan(key, "", 100))
    return places


def left_of(threads, path):
    return {where for thread, where in traces(path) if thread in threads}


def everything(connection):
    store, logs = connection.store, connection.checkpointer
    items = store.get_many(store.scan("", "", 10_000))
    return items, [logs.read(key, 0, None) for key in logs.scan("", "", 10_000)]


@pytest.mark.parametrize("layout", ["", "PRAGMA page_size = 1024; CREATE TABLE theirs (a)"])
def test_no_copy_is_left(sqlite_uri, path, layout):
    with closing(sqlite3.connect(path)) as application:
        application.executescript(layout)
    choose, gone, missed = random.Random(0), set(), set()
    uri = f"{sqlite_uri}?sync=false"
    with closing(connect(uri)) as ours, closing(connect(uri, vacuum=False)) as theirs:
        grow(ours, choose, THREADS, 2000)
        for turn in range(3):
            gone.update(THREADS[turn::5])
            theirs.store.sweep(places := delete(ours, THREADS[turn::5]))
            missed |= left_of(gone, path)
            before = everything(theirs)
            ours.store.sweep(places)
            assert not left_of(gone, path)
            assert everything(theirs) == before
            grow(theirs, choose, sorted({*THREADS} - gone), 300)
        assert ours.store.database.query("PRAGMA integrity_check") == [("ok",)]
    assert missed >= {"r", "n"}, "secure_delete alone was enough, so this shows too little"


def test_no_copy_is_left_of_records_whose_places_a_rewrite_took(sqlite_uri, path):
    choose, versions = random.Random(0), {}
    with closing(connect(sqlite_uri, sync=False)) as connection:
        logs = connection.checkpointer
        for thread in choose.choices(THREADS[:60], k=2000):
            record = f"zq{thread}r".encode() * choose.choice([1, 1, 1, 2, 100])
            versions[thread] = logs.append(f"space/{thread}", [record], versions.get(thread))
        for thread in (rewritten := THREADS[:60:2]):
            logs.rewrite(f"space/{thread}", [b"-" * 6] * 60, versions[thread])
        connection.store.database.empty_wal(insist=True)
        assert left_of(rewritten, path)
        connection.store.sweep(["space/"])
        assert not left_of(rewritten, path)


def test_no_copy_comes_back_from_the_cache_of_a_writer(sqlite_uri, path):
    uri, choose = f"{sqlite_uri}?sync=false", random.Random(0)
    with closing(connect(uri)) as ours, closing(connect(uri)) as theirs:
        grow(ours, choose, THREADS, 1000)
        delete(ours, THREADS[::3])
        everything(theirs)
        # The two steps of a sweep, and between them writes to pages that were cached before.
        assert ours.store.database.scrub()
        grow(theirs, choose, THREADS[1::3], 100)
        ours.store.database.empty_wal(insist=True)
        assert not left_of(THREADS[::3], path)


def test_the_file_is_rebuilt_where_its_pages_are_out_of_reach(sqlite_uri, path, monkeypatch):
    monkeypatch.setattr("statekeep_sqlite._scrub._borrowed_descriptor", lambda _: None)
    with closing(connect(sqlite_uri, sync=False)) as connection:
        grow(connection, random.Random(0), THREADS, 1000)
        places = delete(connection, THREADS[::3])
        connection.store.database.empty_wal(insist=True)
        assert left_of(THREADS[::3], path)
        connection.store.sweep(places)
        assert not left_of(THREADS[::3], path)


def test_an_erase_keeps_the_files_locks_and_user_version(sqlite_uri, path):
    with statekeep.open(sqlite_uri) as keep, closing(sqlite3.connect(path)) as application:
        application.execute("PRAGMA user_version = 7")
        keep.conversation("t").add_messages(["hello"])
        keep.erase_thread("t")
        assert application.execute("PRAGMA user_version").fetchall() == [(7,)]
        # The last to close a database removes its WAL, and it is the locks that say who is last.
        program = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('VACUUM')"
        subprocess.run([sys.executable, "-c", f"{program}.connection.close()", path], check=True)
        assert path.with_name("store.db-wal").exists()


def test_erasing_a_small_thread_writes_about_its_size(sqlite_uri, path, monkeypatch):
    def written():
        return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])

    choose, pages, pwrite = random.Random(0), [], os.pwrite
    with statekeep.open(sqlite_uri, sync=False) as keep:
        for turn in range(20):
            for thread in range(40):
                sizes = [choose.randrange(100, 3000) for _ in range(8)]
                keep.conversation(str(thread)).add_messages(list(map(choose.randbytes, sizes)))
            keep.conversation("small").add_messages([f"zq{turn:03}r"])
        keep._engine.store.database.empty_wal(insist=True)
        assert len(traces(path)) == 20
        assert path.stat().st_size > 10_000_000
        monkeypatch.setattr(os, "pwrite", lambda *given: (pages.append(1), pwrite(*given))[1])
        before = written()
        keep.erase_thread("small")
        # The disk writes a whole page for each gap that is zeroed.
        assert 0 < written() - before + 4096 * len(pages) < 250_000
        assert traces(path) == set()
