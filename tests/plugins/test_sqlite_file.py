"""The database as a file: removed, replaced, checkpointed, and shared with other releases."""

import os
import shutil
import sqlite3
import time
import warnings
from contextlib import closing

import pytest

import statekeep
from statekeep import BackendError, CorruptDataError, NewerDataError
from statekeep_sqlite import _pool


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as outsider:
        return outsider.execute(statement).fetchall()


def remove_all(path):
    for file in path.parent.glob("store.db*"):
        file.unlink()


def replace(path):
    statekeep.open(f"sqlite:///{path}.new").close()
    os.replace(f"{path}.new", path)


def recreate(path):
    remove_all(path)
    statekeep.open(f"sqlite:///{path}").close()


CALLS = {
    "get": lambda keep: keep.store.get("k"),
    "set": lambda keep: keep.store.set("k", 2),
    "list": lambda keep: keep.conversation("t").list_messages(),
    "add": lambda keep: keep.conversation("t").add_messages([2]),
}


@pytest.mark.parametrize("call", ["get", "set"])
@pytest.mark.parametrize(
    "lose",
    [
        os.remove,
        remove_all,
        replace,
        recreate,
        lambda path: path.rename(path.with_name("moved.db")),
        lambda path: shutil.rmtree(path.parent),
    ],
)
def test_the_first_call_after_the_file_is_lost_raises(sqlite_uri, path, lose, call):
    with statekeep.open(sqlite_uri, sync=False) as keep:
        keep.store["k"] = 1
        keep.conversation("t").add_messages([1])
        lose(path)
        for attempt in (CALLS[call], *CALLS.values()):
            with pytest.raises(BackendError, match=r"store\.db was removed or replaced") as caught:
                attempt(keep)
            assert (caught.value.retryable, caught.value.outcome_unknown) == (False, False)


@pytest.mark.parametrize("name", ["store.db", "link.db"])
def test_removing_the_wal_loses_no_acknowledged_write(path, name):
    path.with_name("link.db").symlink_to(path)
    uri = f"sqlite:///{path.with_name(name)}"
    with statekeep.open(uri) as keep:
        keep.store["before"] = 1
        os.remove(f"{path}-wal")
        time.sleep(0.002)  # the WAL is looked at once in a millisecond
        with pytest.raises(BackendError, match=r"store\.db-wal was removed"):
            keep.store["after"] = 2
    with statekeep.open(uri) as keep:
        assert dict(keep.store.items()) == {"before": 1}


def test_a_new_store_does_not_share_the_wal_index_of_a_removed_one(sqlite_uri, path):
    with statekeep.open(sqlite_uri) as old:
        old.store["old"] = 1
        index = os.stat(f"{path}-shm")
        path.unlink()
        with statekeep.open(sqlite_uri) as new:
            assert not os.path.samestat(index, os.stat(f"{path}-shm"))
            new.store["a"] = 1
            old.close()
            new.store["b"] = 2
    with statekeep.open(sqlite_uri) as keep:
        assert dict(keep.store.items()) == {"a": 1, "b": 2}


def test_a_restore_through_sqlite_is_seen_at_once(sqlite_uri, path):
    with statekeep.open(sqlite_uri) as keep:
        keep.conversation("t").add_messages([1])
        sql(path, f"VACUUM INTO '{path}.backup'")
        keep.conversation("t").add_messages([2])
        with closing(sqlite3.connect(f"{path}.backup")) as a, closing(sqlite3.connect(path)) as b:
            a.backup(b)
        keep.conversation("t").add_messages([3])
        assert keep.conversation("t").list_messages() == [1, 3]


def test_no_checkpoint_can_meet_a_reset_of_the_wal(sqlite_uri, path, monkeypatch):
    """As each checkpoint starts, another connection tries the two steps that the bug needs."""
    outcomes = []

    def intrude(statement):
        if "wal_checkpoint" in statement:
            try:
                sql(path, "INSERT INTO mine VALUES (1)")
            except sqlite3.OperationalError:
                outcomes.append("cannot write")
            else:
                ((_, frames, copied),) = sql(path, "PRAGMA wal_checkpoint(PASSIVE)")
                outcomes.append("cannot copy" if copied < frames else "unguarded")

    def connect(pool, real=_pool.Pool.connect):
        cursor = real(pool)
        assert cursor.execute("PRAGMA wal_autocheckpoint").fetchall() == [(0,)]
        cursor.connection.set_trace_callback(intrude)
        return cursor

    sql(path, "CREATE TABLE mine (a)")
    monkeypatch.setattr(_pool.Pool, "connect", connect)
    with statekeep.open(sqlite_uri, timeout=0) as keep:
        for number in range(12):
            keep.store[str(number)] = os.urandom(200_000)
            time.sleep(0.002)
            assert os.path.getsize(f"{path}-wal") < 1_500_000
        assert set(outcomes) == {"cannot write"}
        with pytest.raises(BackendError, match="locked"):
            keep.sweep()
    assert set(outcomes) == {"cannot write", "cannot copy"}


def test_no_statement_has_a_numbered_placeholder(sqlite_uri, monkeypatch):
    # Only Python 3.12.0 to 3.12.3 warn, so the statements are checked too.
    def execute(cursor, statement, parameters=()):
        assert statement.count("?") == len(parameters)
        assert not any(f"?{digit}" in statement for digit in range(10))
        return sqlite3.Cursor.execute(cursor, statement, parameters)

    monkeypatch.setattr(_pool.Cursor, "execute", execute)
    with warnings.catch_warnings(action="error"), statekeep.open(sqlite_uri) as keep:
        keep.conversation("t").add_messages([1, 2])
        assert keep.conversation("t").pop() == 2
        keep.checkpointer.delete_thread("t")


def test_the_version_leaves_an_applications_own_alone(sqlite_uri, path):
    sql(path, "PRAGMA user_version = 7")
    statekeep.open(sqlite_uri).close()
    assert sql(path, "SELECT * FROM statekeep_schema") == [(1, 1)]
    assert sql(path, "SELECT * FROM pragma_user_version, pragma_application_id") == [(7, 0)]


def test_later_tables_are_used_only_if_they_allow_it(sqlite_uri, path):
    statekeep.open(sqlite_uri).close()
    sql(path, "UPDATE statekeep_schema SET version = 3")
    with statekeep.open(sqlite_uri) as keep:
        keep.store["k"] = 1
    assert sql(path, "SELECT * FROM statekeep_schema") == [(3, 1)]

    sql(path, "UPDATE statekeep_schema SET needs = 2")
    before = path.read_bytes()
    with pytest.raises(NewerDataError, match=r"version 3.*Upgrade statekeep"):
        statekeep.open(sqlite_uri)
    assert path.read_bytes() == before

    sql(path, "UPDATE statekeep_schema SET needs = 'two'")
    with pytest.raises(CorruptDataError, match="statekeep_schema"):
        statekeep.open(sqlite_uri)
