"""A copy names what only its destination has, and a mirror removes it."""

import asyncio
from contextvars import Context
from threading import Thread

import pytest

import statekeep
from statekeep import ConfigError
from statekeep._runtime import clock
from statekeep.adapter import lookups
from support.command import run, run_json
from support.embedders import Topics
from support.formats import as_format_1
from support.stores import contents, damage, files_with, fill, fill_with_odd_names

GONE = {
    ("namespaces", (), "acme-corp"),
    ("namespaces", ("acme",), "eu"),
    ("keys", (), "order"),
    ("messages", ("acme",), "trip"),
    ("states", (), "trip"),
}


def places(locations):
    return {(item.kind, item.namespace, item.name) for item in locations}


def delete_some(keep):
    keep.namespace("acme-corp").erase()
    keep.namespace("acme").namespace("eu").erase()
    keep.store.delete("order")
    keep.namespace("acme").checkpointer.delete_thread("trip")
    keep.checkpointer.clear_state("trip")


def test_deletes_are_named_and_then_carried_to_each_backend(keep, uri):
    fill(keep)
    with statekeep.open(uri) as there:
        assert keep.copy_to(there).is_complete
        delete_some(keep)
        before = contents(there)
        report = keep.copy_to(there, overwrite=True)
        assert (places(report.only_in_destination), report.is_complete) == (GONE, False)
        assert contents(there) == before

        keep.conversation("trip").delete_message("m1")
        planned = keep.copy_to(there, mirror=True, dry_run=True)
        assert contents(there) == before
        report = asyncio.run(keep.acopy_to(there, mirror=True))
        assert (report, places(report.removed), report.is_complete) == (planned, GONE, True)
        assert contents(there) == contents(keep)
        assert there.namespace("acme").checkpointer.recent_threads().threads == []
        assert there.verify() == []
        assert keep.copy_to(there).is_complete


def test_any_name_is_told_from_its_neighbours(keep):
    fill_with_odd_names(keep)
    there = statekeep.open("memory://")
    keep.copy_to(there)
    keep.store.delete("a/b")
    keep.namespace(" ").erase()
    removed = keep.copy_to(there, mirror=True).removed
    assert places(removed) == {("keys", (), "a/b"), ("namespaces", (), " ")}
    assert contents(there) == contents(keep)


def test_a_store_of_format_1_is_mirrored_to(keep, file_uri):
    fill(keep)
    with statekeep.open(as_format_1(file_uri)) as there:
        keep.copy_to(there)
        delete_some(keep)
        assert places(keep.copy_to(there, mirror=True).removed) == GONE
        assert contents(there) == contents(keep)


def test_nothing_of_what_was_removed_stays_in_the_files(keep, tmp_path):
    keep.conversation("thread-x").add_messages([{"role": "user", "content": "kitten quagga"}])
    keep.store["zebra"] = 1
    memories = keep.memories(Topics())
    memories.add_thread("thread-x")
    memories.put_many({"gone": "tea okapi", "kept": "coffee"})
    with statekeep.open(folder := tmp_path / "b") as there:
        keep.copy_to(there)
        lookups(there).put({"index/zebra": "zebra"})
        assert len(there.memories(Topics()).search("drink")) == 3  # which saves its index
        keep.erase_thread("thread-x")
        keep.store.delete("zebra")
        memories.delete("gone")
        assert keep.copy_to(there, mirror=True).is_complete
        for text in (b"quagga", b"okapi", b"zebra"):
            assert files_with(folder, text) == []
        index = there._namespace.prefix("memoryindex")
        assert there._engine.store.scan(index + "d", "", 9) == []
        assert [hit.key for hit in there.memories(Topics()).search("drink")] == ["kept"]


def test_a_memory_that_outlived_its_thread_in_the_source_stays(keep):
    keep.conversation("t").add_messages(["hello"])
    keep.memories().put("note", "kept", thread_id="t")
    there = statekeep.open("memory://")
    keep.copy_to(there)
    keep.conversation("t").clear()
    assert keep.copy_to(there, mirror=True).is_complete
    assert (there.checkpointer.list_threads(), there.memories().get("note")) == ([], "kept")


def test_what_a_repair_set_aside_from_a_lost_thread_is_mirrored(keep, folder):
    keep.conversation("t").add_messages(["spoiled"])
    there = statekeep.open("memory://")
    keep.copy_to(there)
    damage(folder, b"spoiled")
    keep.verify(repair=True)
    assert keep.copy_to(there, mirror=True).is_complete
    assert (there.checkpointer.list_threads(), len(there.namespace("lost+found").store)) == ([], 1)


@pytest.mark.parametrize("way", ["copy", "backup", "chat"])
def test_a_run_from_before_an_erase_cannot_transfer_the_user_back(keep, tmp_path, way):
    keep.conversation("t").add_messages([{"role": "user", "content": "hello"}])
    keep.export_file(tmp_path / "file", format="chat" if way == "chat" else "backup")
    there = statekeep.open("memory://")
    ann = there.namespace("ann")
    with there.lock("job"):
        (eraser := Thread(target=Context().run, args=[ann.erase])).start()
        eraser.join()
        with pytest.raises(statekeep.ErasedError):
            keep.copy_to(ann) if way == "copy" else ann.import_file(tmp_path / "file", nest=True)
    assert there.namespaces() == []


def test_a_space_that_only_the_destination_declares_is_emptied(keep):
    there = statekeep.open("memory://")
    there.restore([statekeep.DumpRecord(format=2, kind="notes", traits=(), namespace=(), name="x")])
    assert places(keep.copy_to(there, mirror=True).removed) == {("notes", (), "x")}
    assert list(there.dump()) == []


def test_what_has_expired_is_missing_on_either_side(keep, monkeypatch):
    there = statekeep.open("memory://")
    there.store["shortened"] = 1
    there.store.set("expired", 1, ttl=60)
    keep.store.set("shortened", 1, ttl=60)
    later = clock.now() + 120_000_000
    monkeypatch.setattr(clock, "now", lambda: later)
    assert places(keep.copy_to(there).only_in_destination) == {("keys", (), "shortened")}


def test_a_sound_copy_of_what_is_damaged_in_the_source_stays(keep, folder):
    keep.conversation("t").add_messages(["spoiled"])
    keep.checkpointer.save_state("t", 1)
    there = statekeep.open("memory://")
    keep.copy_to(there)
    keep.checkpointer.clear_state("t")
    damage(folder, b"spoiled")
    report = keep.copy_to(there, mirror=True)
    assert (places(report.removed), report.is_complete) == ({("states", (), "t")}, False)
    assert list(there.conversation("t")) == ["spoiled"]


def test_what_the_source_gets_meanwhile_is_not_removed(keep):
    keep.store["z"] = 1
    there = statekeep.open("memory://")
    there.store["a"] = 1
    report = keep.copy_to(there, mirror=True, progress=lambda *_: keep.store.set("a", 1))
    assert (report.removed, places(report.changed)) == ([], {("keys", (), "a")})


def test_a_mirror_keeps_to_its_namespace_and_never_removes_its_source(keep, folder, tmp_path):
    fill(keep)
    before = contents(keep)
    with pytest.raises(ConfigError, match="a mirror would remove it"):
        keep.namespace("acme").copy_to(statekeep.open(folder), mirror=True)
    assert contents(keep) == before
    run("copy", folder, tmp_path / "b")
    delete_some(keep)
    run("copy", folder, tmp_path / "b", "-n", "acme", "--mirror")
    expected = before | {"namespaces": before["namespaces"] | contents(keep)["namespaces"]}
    assert contents(statekeep.open(tmp_path / "b")) == expected


def test_the_command_says_what_is_left_and_what_goes(keep, folder, tmp_path):
    fill(keep)
    copy = "copy", folder, tmp_path / "b"
    assert run(*copy, "--mirror", "--dry-run").out == "Would copy 8 items.\n"
    assert not (tmp_path / "b").exists()
    run(*copy)
    keep.namespace("acme").erase()
    left = run(*copy, "--overwrite", status=1)
    assert left.out.startswith("Incomplete.")
    assert "Only in the destination: the namespace 'acme'\n" in left.err
    assert "--mirror removes it" in left.err
    assert "Would remove the namespace 'acme'." in run(*copy, "--mirror", "--dry-run").out
    assert len(run_json(*copy, status=1)["only_in_destination"]) == 1
    assert "Removed the namespace 'acme'." in run(*copy, "--mirror").out
    assert run_json(*copy)["only_in_destination"] == []


def test_a_dry_run_reports_conflicts_as_a_copy_does(keep):
    fill(keep)
    there = statekeep.open("memory://")
    keep.copy_to(there)
    there.store["order"] = "theirs"
    keep.conversation("trip").add_messages(["more"])
    planned = keep.copy_to(there, dry_run=True)
    assert (planned.written, places(planned.conflicts)) == (1, {("keys", (), "order")})
    assert keep.copy_to(there) == planned
