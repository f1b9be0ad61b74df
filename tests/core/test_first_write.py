"""The first write to a format-1 store upgrades its marker and its backends."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from statekeep_core import ANY, BackendError, connect
from statekeep_filesystem._store import FileStore
from support.formats import as_format_1

WRITES = {
    "put": lambda c: c.store.put("keys/a", b"x", None),
    "put_many": lambda c: c.store.put_many({"keys/a": b"x"}, None),
    "delete": lambda c: c.store.delete("keys/a", ANY),
    "discard": lambda c: c.store.discard(["keys/a"]),
    "sweep": lambda c: c.store.sweep(),
    "append": lambda c: c.checkpointer.append("logs/a", [b"x"], None),
    "rewrite": lambda c: c.checkpointer.rewrite("logs/a", [b"x"], None),
    "delete a log": lambda c: c.checkpointer.delete("logs/a", ANY),
    "a detail": lambda c: c._marker.update(note=1),
}


@pytest.fixture
def old_uri(tmp_path):
    return as_format_1(f"{tmp_path.as_uri()}?sync=false")


def marker_of(uri):
    with closing(connect(uri)) as connection:
        return connection._marker


@pytest.mark.parametrize("write", WRITES)
def test_reads_change_nothing_and_any_write_upgrades(old_uri, write):
    with closing(connect(old_uri)) as connection:
        store, logs = connection.store, connection.checkpointer
        assert store.get_many(["keys/a"]) == store.peek_many(["keys/a"], 1) == [store.get("keys/a")]
        assert (logs.read("logs/a", 0, None), logs.scan("", "", 1)) == (None, [])
        assert marker_of(old_uri).format == 1
        WRITES[write](connection)
    marker = marker_of(old_uri)
    assert (marker.format, marker.details["upgrading"], marker.is_upgrading) == (2, True, True)


def test_a_commit_upgrades_too(sqlite_uri):
    with closing(connect(as_format_1(sqlite_uri))) as connection:
        assert connection.store.can_commit
        assert marker_of(sqlite_uri).format == 1
        connection.store.commit([], ["keys/a"])
    assert marker_of(sqlite_uri).format == 2


def test_workers_that_upgrade_at_once_agree_on_the_id(old_uri):
    connections = [connect(old_uri) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: each.store.put("keys/a", b"x", ANY), connections))
    assert {each._marker.id for each in connections} == {marker_of(old_uri).details["id"]}


def test_a_late_worker_does_not_begin_a_finished_upgrade_again(old_uri):
    late = connect(old_uri)
    connect(old_uri)._marker.update(upgrading=None)
    late.store.put("keys/a", b"x", None)
    assert not marker_of(old_uri).is_upgrading
    assert type(connect(old_uri).store) is FileStore


def test_the_next_writer_repeats_an_upgrade_that_stopped(old_uri, monkeypatch):
    calls = []

    def upgrade(_):
        calls.append(1)
        if len(calls) == 1:
            raise BackendError("It broke.", outcome_unknown=True)

    monkeypatch.setattr(FileStore, "upgrade", upgrade)
    with pytest.raises(BackendError) as caught:
        connect(old_uri).store.put("keys/a", b"x", None)
    assert not caught.value.outcome_unknown
    store = connect(old_uri).store
    store.put("keys/a", b"x", None)
    store.put("keys/b", b"x", None)
    assert len(calls) == 2
