"""The export for a person who asks for their data."""

import io
import json
import random
import sys
import tracemalloc
import zipfile
from pathlib import PureWindowsPath

import pytest

import statekeep
from statekeep import ConfigError, CorruptDataError, FilePart, Message, PluginError
from statekeep.plugin import Host, Logs, Rows
from statekeep_files import Files
from statekeep_runs import Runs
from support.command import run
from support.stores import damage, fill, fill_with_odd_names


def said(*words):
    return [{"role": "user", "content": each} for each in words]


def unpacked(file):
    with zipfile.ZipFile(file) as opened:
        assert len({name.casefold() for name in opened.namelist()}) == len(opened.namelist())
        return {name: opened.read(name) for name in opened.namelist()}


def archive(keep, **options):
    keep.export_file(file := io.BytesIO(), format="archive", **options)
    return unpacked(file)


def lines(data):
    return [json.loads(line) for line in data.splitlines()]


def fill_user(keep, name):
    chat = keep.conversation("trip", message_limit=3, override_old_messages=True)
    chat.add_messages(said(f"{name} dropped", "Where?", "Lisbon"), ids=["gone", "q", "old"])
    chat.add_messages(said("Oslo", "Why?"), ids=["new", "why"], parent="q", metadata={"stars": 5})
    keep.checkpointer.update_thread("trip", name="A trip", owner=name, metadata={"pinned": True})
    keep.store["language"] = f"{name} Norwegian"
    keep.memories().put("pet", {"text": f"{name} has a cat"}, thread_id="trip")
    Files(keep).put(f"{name} plan".encode(), name="plan.txt", thread_id="trip")
    keep.namespace("work").store["desk"] = f"{name} desk"


def test_it_has_all_of_one_user_and_nothing_of_another(uri):
    with statekeep.open(uri) as top:
        top.store["global"] = "bob"
        fill_user(top.namespace("ann"), "ann")
        fill_user(top.namespace("ann-2"), "bob")
        found = archive(top.namespace("ann"), decrypt=True)
    assert [name for name, data in found.items() if b"bob" in data] == []
    thread = json.loads(found["threads/1-A_trip/thread.json"])
    assert [thread[key] for key in ("thread_id", "name", "owner")] == ["trip", "A trip", "ann"]
    assert (thread["metadata"], thread["other_records"]) == ({"pinned": True}, [])
    assert [(m["id"], m["parent_id"], m["standing"]) for m in thread["messages"]] == [
        ("gone", None, "removed"),
        ("q", "gone", "live"),
        ("new", "q", "live"),
        ("why", "new", "live"),
        ("old", "q", "abandoned"),
    ]
    assert thread["messages"][2]["metadata"] == {"stars": 5}
    assert b"abandoned, after #2\n    Lisbon\n" in found["threads/1-A_trip/chat.txt"]
    assert lines(found["keys.jsonl"])[0]["value"] == "ann Norwegian"
    [memory], [file] = lines(found["memories.jsonl"]), lines(found["files.jsonl"])
    assert (memory["value"], memory["thread_id"]) == ({"text": "ann has a cat"}, "trip")
    assert (file["name"], file["threads"], found[file["path"]]) == (
        "plan.txt",
        ["trip"],
        b"ann plan",
    )
    assert json.loads(found["namespaces/1-work/namespace.json"]) == {"namespace": ["work"]}
    assert b"ann desk" in found["namespaces/1-work/keys.jsonl"]


def test_it_has_a_states_messages_on_every_track(keep):
    for words in (["a", "b"], ["a", "edited"], ["a", "edited", "c"], ["edited", "c"]):
        keep.checkpointer.save_state("t", {"messages": said(*words), "cart": ["teapot"]})
    keep.checkpointer.save_state("t", {"messages": said("c", "inner")}, track="sub")
    picture = FilePart(mime_type="image/png", data=b"pixels")
    keep.conversation("u").add_messages([Message(role="user", parts=[picture]), *said("\x1b[2J")])
    report = keep.export_file(file := io.BytesIO(), format="archive")
    found = unpacked(file)
    thread = json.loads(found["threads/1-t/thread.json"])
    assert [(m["message"]["content"], m["standing"], m["track"]) for m in thread["messages"]] == [
        ("a", "removed", None),
        ("edited", "live", None),
        ("c", "live", None),
        ("b", "abandoned", None),
        ("inner", "live", "sub"),
    ]
    assert thread["states"][0]["state"]["cart"] == ["teapot"]
    assert report.left_out == {"older_checkpoints": 3}
    assert found["threads/2-u/attached/1-file.png"] == b"pixels"
    assert b"    \\x1b[2J" in found["threads/2-u/chat.txt"]


def test_it_has_what_any_plugin_holds(keep):
    keep.conversation("t").add_messages(said("Hi", "Bye"), ids=["hi", "bye"])
    for name in ("hi", "bye"):
        note = Host(keep).encode(f"about {name}", "note")
        Rows(keep, "ratings", "t").put(name, {"note": note}, message_id=name)
    keep.conversation("t").delete_message("bye")
    Logs(keep, "clicks", "t").append("today", [1, 2])
    with Runs(keep).start("t") as running:
        running.emit("Thinking")
    found = archive(keep)
    [rating] = lines(found["other/ratings.jsonl"])
    assert (rating["message_id"], rating["value"]["note"]["decoded"]) == ("hi", "about hi")
    assert lines(found["other/clicks.jsonl"]) == [
        {"name": "today", "thread_id": "t", "values": [1, 2]}
    ]
    assert b"Thinking" in found["other/runevents.jsonl"]


def test_files_without_their_extra_fail_the_export(keep, monkeypatch):
    Files(keep.namespace("ann")).put(b"plan", name="plan.txt")
    monkeypatch.setitem(sys.modules, "statekeep_files", None)
    with pytest.raises(PluginError, match=r"statekeep\[files\]"):
        archive(keep)
    assert list(archive(keep.namespace("bob"))) == ["README.txt"]


def test_any_name_unpacks_inside_the_folder(keep, tmp_path):
    names = ["../../up", "/abs", "C:\\x", "NUL.txt", "a.TXT", "a.txt", "..", "x. ", "\0\udcff"]
    names += ["é" * 1000 + ".pdf", "\u202efdp.exe", "計画.txt"]
    fill_with_odd_names(keep)
    for name in names:
        Files(keep).put(ascii(name).encode(), name=name)
    keep.export_file(tmp_path / "all.zip", format="archive")
    for member in unpacked(tmp_path / "all.zip"):
        for part in member.split("/"):
            assert part.isprintable()
            assert PureWindowsPath(part).parts == (part.rstrip(". "),)
            assert len(part.encode()) < 120
    with zipfile.ZipFile(tmp_path / "all.zip") as opened:
        opened.extractall(out := tmp_path / "out")
    listed = {file["name"]: file["path"] for file in lines((out / "files.jsonl").read_bytes())}
    assert [(out / listed[name]).read_text() for name in names] == list(map(ascii, names))
    assert listed["計画.txt"] == "files/12-計画.txt"


def test_a_large_file_is_never_whole_in_memory(keep, tmp_path):
    Files(keep).put(bytes(40_000_000), name="large")
    archive(keep.namespace("imports"))
    tracemalloc.start()
    keep.export_file(tmp_path / "all.zip", format="archive")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000_000
    assert unpacked(tmp_path / "all.zip")["files/1-large"] == bytes(40_000_000)


def test_an_encrypted_store_needs_decrypt(encrypted_uri):
    with statekeep.open(encrypted_uri) as keep:
        keep.store["secret"] = "words"
        with pytest.raises(ConfigError, match="decrypt"):
            archive(keep)
        assert b"words" in archive(keep, decrypt=True)["keys.jsonl"]


def test_damage_fails_the_export_or_is_named_in_it(keep, folder, tmp_path):
    fill(keep)
    content = random.Random(1).randbytes(3_000_000)
    Files(keep).put(content, name="broken")
    Files(keep).put(b"sound", name="sound")
    for key in ("first", "second"):
        keep.memories().put(key, f"The {key} memory")
    for text in (b"9.50", b"input", content[-100:-80], b"The first memory"):
        damage(folder, text)
    (path := tmp_path / "all.zip").write_text("earlier")
    assert "damaged" in run("export", path, "-f", "archive", status=1).err
    assert path.read_text() == "earlier"
    with pytest.raises(CorruptDataError):
        keep.export_file(stream := io.BytesIO(), format="archive")
    assert not zipfile.is_zipfile(stream)

    told = run("export", path, "-f", "archive", "--skip-damaged", status=1).err
    found = unpacked(path)
    assert told.count("Damaged: ") == found["README.txt"].count(b"damaged") == 4
    assert [name for name in found if name.startswith("files/")] == ["files/2-sound"]
    assert [memory["key"] for memory in lines(found["memories.jsonl"])] == ["second"]
    assert b"Hello" in found["threads/1-A_trip/chat.txt"]


def test_the_command_needs_no_class_and_writes_to_a_pipe(keep):
    fill(keep)
    found = unpacked(io.BytesIO(run("export", "-", "-f", "archive").data))
    assert lines(found["keys.jsonl"])[1]["value"] == {"number": 7, "total": "9.50"}
    found = unpacked(io.BytesIO(run("export", "-", "-f", "archive", "-n", "acme").data))
    assert sorted(found) == [
        "README.txt",
        "namespaces/1-eu/keys.jsonl",
        "namespaces/1-eu/namespace.json",
        "threads/1-trip/chat.txt",
        "threads/1-trip/thread.json",
    ]
