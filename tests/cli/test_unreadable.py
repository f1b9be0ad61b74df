"""Damage, a newer release's data and faults of the catalog are three different answers."""

import os
from contextlib import closing

import pytest
from ormsgpack import packb

from statekeep._storage.checksum import seal, seed_of
from statekeep._storage.journal import Body, Journal
from statekeep.backend import ANY, connect, scan_all
from statekeep_cli._inspector.app import create_app
from support.command import run, run_json
from support.stores import damage, fill


def test_verify_names_each_damaged_thing_and_changes_nothing(keep, folder):
    fill(keep)
    assert run("verify").out == "Nothing is damaged.\n"
    for text in (b"9.50", b"input", b"acme's own"):
        damage(folder, text)
    damage(folder / "threads", b"u-7")  # the catalog holds a copy
    found = run_json("verify", status=1)
    assert [(item["namespace"], item["kind"], item["name"]) for item in found] == [
        ([], "keys", "order"),
        ([], "threads", "trip"),
        ([], "states", "trip"),
        (["acme"], "messages", "trip"),
    ]
    assert run("verify", status=1).out.count("Damaged: ") == 4
    assert "'order' is damaged" in run("get", "order", status=1).err
    assert "DAMAGED" in run("threads").out
    run("verify", "-n", "acme-corp")


@pytest.fixture
def backends(keep):
    with closing(connect(os.environ["STATEKEEP_URI"])) as opened:
        yield opened


@pytest.fixture
def newer(keep, backends):
    """The thread "t" and the key "t" hold what this release does not know. "sound" does not."""
    for name in ("t", "sound"):
        keep.checkpointer.save_state(name, 1)
        keep.store[name] = 1
    journal = Journal(f"states/{b't'.hex()}", backends.checkpointer)
    journal.refresh(1)
    journal.rewrite([Body(packb({"new": 1}), b"")])
    key = f"keys/{b't'.hex()}"
    backends.store.put(key, seal(seed_of(key), bytes(8) + b"\xd4\x7f\xc0"), ANY)
    return keep


@pytest.mark.parametrize(
    ("command", "status"),
    [
        *(("threads", 0), ("threads --recent", 0), ("threads -s zzz", 0), ("show t", 1)),
        *(("history t", 1), ("get t", 1), ("verify", 1), ("verify --repair", 1)),
        *(("prune --keep-last 1", 1), ("erase --idle 0s -y", 1), ("export out -f chat", 1)),
        ("export out -f chat --skip-damaged", 1),
    ],
)
def test_newer_data_is_never_called_damage(newer, tmp_path, monkeypatch, command, status):
    monkeypatch.chdir(tmp_path)
    result = run(*command.split(), status=status)
    said = (result.out + result.err).replace("Nothing that this release can read is damaged.", "")
    assert "newer release" in said
    assert "damage" not in said.lower()
    assert "repair" not in said.lower()


def test_json_tells_newer_data_from_damage(newer):
    sound, row = run_json("threads")
    assert (sound["newer"], row["damage"]) == (None, None)
    assert "newer release" in row["newer"]
    assert [item["is_newer"] for item in run_json("verify", status=1)] == [True, True]


def test_the_inspector_tells_newer_data_from_damage(newer, folder):
    client = create_app(newer).test_client()
    for address, status in [
        ("/", 200),
        ("/keys", 200),
        ("/chat?thread=t", 501),
        ("/key?key=t", 501),
    ]:
        page = client.get(address)
        assert (page.status_code, "newer release" in page.text) == (status, True)
        assert "damage" not in page.text.lower()
    newer.conversation("hurt").add_messages(["spoiled"])
    damage(folder, b"spoiled")
    assert client.get("/").text.count(">Damaged<") == 1


@pytest.mark.parametrize("harm", ["lost", "spoiled", "spoiled and its thread gone"])
def test_a_fault_of_the_catalog_is_told_as_one(keep, backends, harm):
    keep.namespace("acme").conversation("t").add_messages(["hi"])
    [card], [log] = scan_all(backends.store, "cards"), scan_all(backends.checkpointer)
    if harm == "lost":
        backends.store.delete(card, ANY)
    else:
        backends.store.put(card, b"not a card at all", ANY)
    if "gone" in harm:
        backends.checkpointer.delete(log, ANY)
    found, repaired = run("verify", status=1), run("verify", "--repair")
    assert "--repair corrects it" in found.err
    for result in (found, repaired):
        assert "in the namespace 'acme'" in result.out
        assert "no data is lost" in result.err
        assert not any(text in result.out + result.err for text in ("aside", "lost+found", "''"))
    assert run("verify").out == "Nothing is damaged.\n"


def test_threads_are_still_listed_when_the_catalog_is_damaged(keep, backends):
    for name in ("a", "b"):
        keep.conversation(name).add_messages(["hi"])
        keep.checkpointer.update_thread(name, owner=name)
    for card in list(scan_all(backends.store, "cards")):
        backends.store.put(card, b"not a card at all", ANY)
    assert "verify --repair" in run("threads", "--recent").err
    assert [row["thread_id"] for row in run_json("threads", "--recent")] == ["b", "a"]
    assert [row["thread_id"] for row in run_json("threads", "--owner", "a")] == ["a"]
