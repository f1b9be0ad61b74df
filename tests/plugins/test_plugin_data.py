"""A plugin's rows and logs are moved, counted and removed with no code of its own for that."""

import asyncio
import contextvars
import os
import runpy

import pytest

import statekeep
from statekeep import ConfigError, ConflictError, ErasedError, LockedError, NotFoundError
from statekeep._admin import idle_threads
from statekeep._storage import rows as stored_rows
from statekeep._storage import thread_rows
from statekeep.backend import ANY, scan_all
from statekeep.plugin import Host, Logs, OwnerGoneError, Rows
from support.programs import ROOT

SOURCE = ROOT / "examples/statekeep-ratings/statekeep_ratings.py"
Ratings = runpy.run_path(str(SOURCE))["Ratings"]
RATED = {"a": (5, "quagga"), "b": (1, "")}


def fill(keep):
    keep.conversation("t").add_messages(["one", "two"], ids=["a", "b"])
    for id, rating in RATED.items():
        Ratings(keep).rate("t", id, *rating)
    Logs(keep, "events", "t").append("run", ["start", b"\xff"])
    return keep


def held(keep):
    engine = keep._engine
    return [*scan_all(engine.store, "ratings/"), *scan_all(engine.logs, "events/")]


def files(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def elsewhere(call, *arguments):
    """As another request would, outside the caller's lock."""
    return contextvars.Context().run(call, *arguments)


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        yield fill(keep)


def test_the_tutorial_ends_in_the_example():
    assert SOURCE.read_text() in (ROOT / "docs/writing-a-plugin.md").read_text()
    assert len(SOURCE.read_text().splitlines()) < 100


@pytest.mark.parametrize("by", ["copy", "backup"])
def test_it_is_moved_encrypted_and_still_goes_with_its_owner(keep, encrypted_uri, tmp_path, by):
    with statekeep.open(encrypted_uri) as other:
        keep.export_file(tmp_path / "backup")
        for _ in range(2):
            report = keep.copy_to(other) if by == "copy" else other.import_file(tmp_path / "backup")
            assert report.is_complete
        assert asyncio.run(Ratings(other).aof_thread("t")) == RATED
        assert Logs(other, "events", "t").read("run") == ["start", b"\xff"]
        assert other.verify() == []
        other.conversation("t").pop()
        assert list(Ratings(other).of_thread("t")) == ["a"]
        other.erase_thread("t")
        assert held(other) == []


def test_its_values_are_encrypted(tmp_path):
    for layer, options in (("", {}), ("encrypted+", {"keys": [bytes(32)]})):
        folder = tmp_path / (layer or "plain")
        with statekeep.open(layer + folder.as_uri(), sync=False, **options) as keep:
            fill(keep)
        assert (b"quagga" in files(folder)) is not bool(layer)


def test_it_is_counted(keep):
    usage = keep.usage()
    assert usage.plugins.keys() == {"ratings", "events"}
    assert usage.total_bytes == usage.threads["t"] + sum(usage.plugins.values())


REMOVALS = {
    "delete": lambda keep: keep.checkpointer.delete_thread("t"),
    "erase": lambda keep: keep.erase_thread("t"),
    "expire": lambda keep: keep.expire_threads(0),
    "everything": lambda keep: keep.erase(everything=True),
    "mirror": lambda keep: statekeep.open("memory://").copy_to(keep, mirror=True),
}


@pytest.mark.parametrize("how", REMOVALS)
def test_a_keep_without_the_plugin_removes_it_with_its_thread(memory_uri, how):
    with statekeep.open(memory_uri) as plain, statekeep.open(memory_uri) as keep:
        assert len(held(fill(keep))) == 3
        REMOVALS[how](plain)
        assert held(keep) == list(scan_all(keep._engine.store, "lives/")) == []


EDITS = {
    "delete": lambda chat: chat.delete_message("b"),
    "pop": lambda chat: chat.pop(),
    "replace": lambda chat: chat.add_messages(["other"], ids=["b"]),
    "clear": lambda chat: (chat.clear(), chat.add_messages(["one"], ids=["a"])),
}


@pytest.mark.parametrize("how", EDITS)
def test_a_row_goes_with_its_message(keep, how):
    EDITS[how](keep.conversation("t"))
    assert list(Ratings(keep).of_thread("t")) == ["a"]
    assert sum(record.kind == "ratings" for record in keep.dump()) == 1
    assert (keep.sweep(), len(held(keep))) == (1, 2)


def test_nothing_is_written_for_what_has_gone(keep):
    rows, logs = Rows(keep, "ratings", "t"), Logs(keep, "events", "t")
    writes = lambda: rows.put("x", 1), lambda: logs.append("x", [1])
    for write in writes:
        write()
    with pytest.raises(NotFoundError, match="no message 'c'"):
        Ratings(keep).rate("t", "c", 3)
    keep.erase_thread("t")
    with pytest.raises(NotFoundError, match="no thread 't'"):
        Rows(keep, "ratings", "t").put("x", 1)
    keep.conversation("t").add_messages(["a new life"])
    for write in writes:
        with pytest.raises(OwnerGoneError):
            write()
    assert held(keep) == []


@pytest.mark.parametrize("dies", [False, True])
def test_a_write_that_lands_after_the_erase_is_not_the_new_threads(keep, monkeypatch, dies):
    put = stored_rows.Rows.put

    def late(*arguments):
        monkeypatch.undo()
        keep.erase_thread("t")
        keep.conversation("t").add_messages(["a new life"])
        version = put(*arguments)
        if dies:
            raise KeyboardInterrupt
        return version

    monkeypatch.setattr(stored_rows.Rows, "put", late)
    with pytest.raises(KeyboardInterrupt if dies else OwnerGoneError):
        Rows(keep, "ratings", "t").put("x", 1)
    assert Rows(keep, "ratings", "t").get("x") is None
    assert (keep.sweep(), held(keep)) == (dies, [])


@pytest.mark.parametrize("then", ["expire", "list", "sweep", "reuse"])
def test_an_expiry_that_died_is_finished(keep, monkeypatch, then):
    def die(*_):
        raise KeyboardInterrupt

    keep.memories().put("k", "walrus", thread_id="t")
    with monkeypatch.context() as dying, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        dying.setattr(idle_threads, "remove_declared", die)
        keep.expire_threads(0)
    {
        "expire": lambda: keep.expire_threads(0),
        "list": lambda: (keep.checkpointer.recent_threads(), keep.expire_threads(0)),
        "sweep": keep.sweep,
        "reuse": lambda: keep.conversation("t").add_messages(["a new life"]),
    }[then]()
    assert (held(keep), keep.memories().keys()) == ([], [])


def test_a_removal_that_died_shows_nothing_and_is_swept(keep, monkeypatch):
    monkeypatch.setattr(thread_rows, "_remove_all", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        keep.erase_thread("t")
    assert (Ratings(keep).of_thread("t"), Logs(keep, "events", "t").read("run")) == ({}, [])
    assert (keep.sweep(), held(keep)) == (3, [])


def test_a_lock_is_enough_of_a_thread_and_fences_its_writes(keep):
    with keep.lock("new"):
        rows, logs = Rows(keep, "ratings", "new"), Logs(keep, "events", "new")
        rows.put("run", "running")
        assert logs.append("run", [1]) == 1
        left_behind = contextvars.copy_context()
    for write in (lambda: rows.put("run", "late"), lambda: logs.append("run", [2])):
        with pytest.raises(LockedError):
            left_behind.run(write)
    assert (rows.get("run").value, logs.read("run")) == ("running", [1])


def test_a_run_from_before_an_erase_writes_nothing(keep):
    ann = keep.namespace("ann")
    ann.store["k"] = 1
    for write in (
        lambda: Rows(ann, "ratings").put("x", 1),
        lambda: Logs(ann, "events").append("x", [1]),
    ):
        with pytest.raises(ErasedError):
            Host(ann).as_run(lambda: (elsewhere(ann.erase), write()))  # noqa: B023
    assert keep.namespaces() == []


def test_conditions_positions_and_expiry(keep, monkeypatch):
    rows, logs = Rows(keep, "ratings"), Logs(keep, "events")
    version = rows.put("f/1", bytes(2_000_000), if_version=None)
    rows.put("f/1", b"piece", if_version=version, ttl=60)
    rows.put("g", 1)
    logs.append("all", range(10), ttl=60)
    for stale in (None, version):
        with pytest.raises(ConflictError):
            rows.put("f/1", b"lost", if_version=stale)
    with pytest.raises(ConflictError):
        logs.append("all", [0], if_length=9)
    assert (list(rows.names()), list(rows.names("f/"))) == (["f/1", "g"], ["f/1"])
    assert [logs.read("all", *span) for span in ((8,), (2, 2), (10,))] == [[8, 9], [2, 3], []]
    later = Host.now() + 61_000_000
    monkeypatch.setattr("statekeep._runtime.clock.now", lambda: later)
    assert (rows.get("f/1"), logs.length("all"), keep.sweep()) == (None, 0, 2)


def test_damage_is_set_aside_under_its_thread(keep):
    keep._engine.store.put(held(keep)[0], b"damaged", ANY)
    assert [found.repaired for found in keep.verify(repair=True)] == [True]
    assert len(list(keep.namespace("lost+found").store.keys())) == 1
    keep.erase_thread("t")
    assert list(keep.namespace("lost+found").store.keys()) == []


def test_hashes_are_keyed_under_encryption_and_differ_between_namespaces(keep, encrypted_uri):
    with statekeep.open(encrypted_uri) as other:
        places = keep, keep.namespace("ann"), other, other
        assert len({Host(place).hasher().hexdigest() for place in places}) == 3


@pytest.mark.parametrize("space", ["keys", "lives", "Ratings", "a/b", "events"])
def test_a_space_that_cannot_be_is_refused(keep, space):
    with pytest.raises(ConfigError, match="space"):
        Rows(keep, space)


@pytest.mark.parametrize("backend", ["sqlite", "s3"])
def test_a_threads_rows_and_logs_on_other_backends(request, backend):
    with statekeep.open(request.getfixturevalue(f"{backend}_uri")) as keep:
        logs = Logs(fill(keep), "events", "t")
        logs.append("run", [os.urandom(100_000), "end"])
        keep.sweep()
        assert (logs.read("run", 3), Ratings(keep).of_thread("t")) == (["end"], RATED)
        keep.erase_thread("t")
        assert held(keep) == list(scan_all(keep._engine.store, "segments/")) == []
