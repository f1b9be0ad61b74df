import asyncio
import shutil
import subprocess
import tracemalloc
from itertools import islice
from random import Random

import pytest

import statekeep
from statekeep_memory._backend import MemoryStore
from support.command import PROGRAM, run, run_json
from support.formats import as_format_1
from support.programs import running, wait_until
from support.samples import airline_file, texts
from support.stores import contents, damage, fill, fill_with_odd_names


def test_everything_goes_to_each_backend_and_back(keep, folder, uri, tmp_path):
    fill(keep)
    with statekeep.open(uri) as there:
        assert run_json("copy", folder, uri)["written"] == 8
        assert contents(there) == contents(keep)
        assert run("copy", folder, uri).out == "Copied and verified 0 items. 8 already there.\n"
        run("copy", "--uri", uri, tmp_path / "back", "--decrypt")
    assert contents(statekeep.open(tmp_path / "back")) == contents(keep)


def test_any_name_is_copied(keep):
    fill_with_odd_names(keep)
    other = statekeep.open("memory://")
    assert asyncio.run(keep.acopy_to(other)).is_complete
    assert contents(other) == contents(keep)


def test_different_data_is_reported_and_only_replaced_on_request(keep, folder, tmp_path):
    fill(keep)
    other = statekeep.open(tmp_path / "b")
    other.store["order"] = "theirs"
    other.conversation("trip").add_messages(["theirs"])
    result = run("copy", folder, tmp_path / "b", status=1)
    assert "Differs: the key 'order'" in result.err
    assert "Differs: the conversation of thread 'trip'" in result.err
    assert (other.store["order"], list(other.conversation("trip"))) == ("theirs", ["theirs"])
    assert other.store["lease"] == b"\x00\xff"
    run("copy", folder, tmp_path / "b", "--overwrite")
    assert contents(other) == contents(keep)


def test_a_thread_that_has_grown_is_brought_up_to_date(keep):
    fill(keep)
    other = statekeep.open("memory://")
    keep.copy_to(other)
    keep.conversation("trip").add_messages(["more"])
    keep.checkpointer.save_state("trip", {"step": 3})
    assert keep.copy_to(other).written == 2
    assert contents(other) == contents(keep)


def test_what_changed_meanwhile_is_reported(keep):
    for number in range(60):
        keep.conversation(f"t{number:02}").add_messages(["first"])

    def write_meanwhile(done, total):
        assert total == 120
        if done == 10:
            keep.conversation("t00").add_messages(["second"])
            keep.checkpointer.delete_thread("t01")
            keep.store["new"] = 1

    report = keep.copy_to(statekeep.open("memory://"), progress=write_meanwhile)
    assert [item.name for item in report.changed] == ["new", "t00", "t01"]
    assert not report.is_complete


def test_a_destination_that_loses_writes_is_caught(keep, monkeypatch):
    keep.store["k"] = 1
    other = statekeep.open("memory://")
    monkeypatch.setattr(MemoryStore, "put", lambda *_: "version")
    [found] = keep.copy_to(other).damaged
    assert "'k' did not read back" in found.problem


def test_damage_is_named_and_the_rest_is_copied(keep, folder, tmp_path):
    keep.store.set_many({"a": "spoiled", "b": "sound"})
    damage(folder, b"spoiled")
    assert "'a' is damaged" in run("copy", folder, tmp_path / "b", status=1).err
    assert dict(statekeep.open(tmp_path / "b").store.items()) == {"b": "sound"}


def test_a_store_is_not_copied_into_itself(keep, folder):
    fill(keep)
    assert "source itself" in run("copy", folder, folder.as_uri(), status=1).err
    run("copy", folder, folder, "--to-namespace", "inside", status=1)
    run("copy", folder, folder, "-n", "acme", "--to-namespace", "beside")
    assert keep.namespaces() == ["acme", "acme-corp", "beside"]


@pytest.mark.parametrize("format", [1, 2])
def test_a_store_is_known_however_it_was_opened(uri, format):
    with statekeep.open(as_format_1(uri) if format == 1 else uri) as keep:
        keep.store["k"] = 1
        with statekeep.open(uri, workers=3) as same:
            for target in (same, same.namespace("inside")):
                with pytest.raises(statekeep.ConfigError, match="source itself"):
                    keep.copy_to(target)
        assert keep.namespaces() == []


@pytest.mark.parametrize("format", [1, 2])
def test_a_link_is_the_same_store_and_a_clone_is_another(tmp_path, format):
    folder = tmp_path / "a"
    with statekeep.open(as_format_1(folder) if format == 1 else folder) as keep:
        shutil.copytree(folder, tmp_path / "clone")
        keep.store["k"] = 1
    (tmp_path / "link").symlink_to(folder)
    refused = run("copy", folder, tmp_path / "link", "--to-namespace", "inside", status=1)
    assert "source itself" in refused.err
    assert run_json("copy", folder, tmp_path / "clone")["written"] == 1
    assert {path.name for path in tmp_path.glob("*/meta/*")} == {"format.value"}


def test_a_killed_copy_resumes(keep, folder, tmp_path):
    for number in range(200):
        keep.conversation(f"t{number}").add_messages([number, "text"])
    target = tmp_path / "b"

    def has_begun():
        assert len(list(target.rglob("*.log"))) > 5

    with running([*PROGRAM, "copy", folder, target], stderr=subprocess.PIPE):
        wait_until(has_begun, "The copy")
    report = run_json("copy", folder, f"{target.as_uri()}?sync=false")
    assert report["present"] > 5
    assert report["present"] + report["written"] == 200
    assert contents(statekeep.open(target)) == contents(keep)


@pytest.mark.parametrize("way", ["copy", "backup"])
def test_large_threads_are_held_one_at_a_time(keep, tmp_path, way):
    blob = Random(0).randbytes(5_000_000)
    for number in range(16):
        keep.conversation(f"t{number}").add_messages([blob])
    other = statekeep.open(tmp_path / "b", sync=False)
    tracemalloc.start()
    try:
        if way == "copy":
            report = keep.copy_to(other)
        else:
            keep.export_file(tmp_path / "backup")
            report = other.import_file(tmp_path / "backup")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.written == 16
    assert peak < 16 * len(blob)


def test_a_long_thread_crosses_a_bucket(keep, folder, s3_uri):
    messages = list(islice(texts(1000), 800))
    keep.conversation("long").add_messages(messages)
    run("copy", folder, s3_uri)
    assert statekeep.open(s3_uri).conversation("long").list_messages() == messages


def test_real_conversations_cross_four_backends(
    folder, minio_uri, postgres_uri, sqlite_uri, encryption_key, tmp_path
):
    run("import", airline_file(), "--uri", folder)
    encrypted = f"encrypted+{sqlite_uri.replace('store.db', 'sealed.db')}"
    for source, target in [
        (folder, minio_uri),
        (minio_uri, postgres_uri),
        (postgres_uri, encrypted),
    ]:
        assert run_json("copy", source, target)["written"] == 50
    assert run("verify", "--uri", encrypted).out == "Nothing is damaged.\n"
    run("export", tmp_path / "out.jsonl", "--format", "chat", "--decrypt", "--uri", encrypted)
    assert (tmp_path / "out.jsonl").read_bytes() == airline_file().read_bytes()
    assert b"Airline Agent Policy" not in (tmp_path / "sealed.db").read_bytes()
