import asyncio
from itertools import islice

import pytest

import statekeep
from statekeep.backend import ANY, connect, scan_all
from statekeep_filesystem._logs import FileLogs
from support.command import run, run_json
from support.samples import texts
from support.stores import contents, damage, files_with, fill

WORDS = ["alpha", "bravo", "charlie", "delta", "echo"]


def test_a_repair_keeps_the_rest_and_the_old_bytes(keep, folder):
    ids = keep.conversation("t").add_messages(WORDS)
    keep.store.set_many({"a": "spoiled", "b": "sound"})
    damage(folder, b"charlie")
    damage(folder, b"spoiled")
    assert "Kept 4 messages" in run("verify", "--repair").out
    run("verify")
    assert [entry.id for entry in keep.conversation("t").entries()] == ids[:2] + ids[3:]
    assert dict(keep.store.items()) == {"b": "sound"}
    aside = {note["name"]: note["data"] for _, note in keep.namespace("lost+found").store.items()}
    assert b"?harlie" in aside["t"]
    assert b"?poiled" in aside["a"]
    run("erase", "t", "--yes")
    assert len(keep.namespace("lost+found").store) == 1


def test_deleting_a_thread_removes_what_a_repair_set_aside(keep, folder):
    for thread, words in (("t", WORDS), ("other", ["foxtrot", "golf"])):
        keep.conversation(thread).add_messages(words)
        damage(folder, words[1].encode())
    keep.verify(repair=True)
    keep.checkpointer.delete_thread("t")
    assert [note["name"] for _, note in keep.namespace("lost+found").store.items()] == ["other"]
    assert not files_with(folder, b"alpha")


def test_clearing_a_conversation_removes_only_what_was_set_aside_from_it(keep, folder):
    keep.conversation("t").add_messages(WORDS)
    keep.checkpointer.save_state("t", "foxtrot")
    keep.checkpointer.save_state("t", "golf")
    for word in (WORDS[1].encode(), b"golf"):
        damage(folder, word)
    keep.verify(repair=True)
    keep.conversation("t").clear()
    assert [note["kind"] for _, note in keep.namespace("lost+found").store.items()] == ["states"]


def test_a_name_in_lost_and_found_confirms_no_guess_on_an_encrypted_store(encryption_key):
    def name_for_the_same_bytes(uri):
        with statekeep.open(uri) as keep:
            keep._engine.store.put("keys/6b", b"PIN 4821", ANY)
            return keep.verify(repair=True)[0].set_aside

    assert len({name_for_the_same_bytes("encrypted+memory://") for _ in range(2)}) == 2


def test_any_wrong_byte_of_a_file_costs_at_most_one_message(keep, folder):
    keep.conversation("t").add_messages(WORDS[:2])
    keep.conversation("t").add_messages(WORDS[2:3])
    [path] = files_with(folder, b"alpha")
    sound, repairs = path.read_bytes(), 0
    for at in range(len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x10]) + sound[at + 1 :])
        found = keep.verify(repair=True)
        assert all(item.repaired for item in found)
        left = list(keep.conversation("t"))
        assert len(left) >= (2 if found else 3)
        assert left == [word for word in WORDS if word in left]
        repairs += len(found)
        keep.namespace("lost+found").erase()
    assert repairs > len(sound) / 2


@pytest.mark.parametrize(
    ("spoiled", "expected"),
    [
        (b"alpha", "BRAVO delta echo"),
        (b"bravo", "BRAVO delta echo"),
        (b"BRAVO", "bravo delta echo"),
        # Whether the lost record pushed "alpha" out cannot be known, so that stays.
        (b"delta", "alpha BRAVO echo"),
    ],
)
def test_a_repair_replays_edits_deletes_and_limits(keep, folder, spoiled, expected):
    chat = keep.conversation("t", message_limit=4, override_old_messages=True)
    for word in WORDS:
        chat.add_messages([word], ids=[word[0]])
    chat.add_messages(["BRAVO"], ids=["b"])
    chat.delete_message("c")
    damage(folder, spoiled)
    keep.verify(repair=True)
    assert list(chat) == expected.split()


def test_checkpoints_that_depend_on_the_damage_go_with_it(keep, folder):
    saver, big = keep.checkpointer, next(texts(2000))
    saver.save_state("t", [big], checkpoint_id="root")
    saver.save_state("t", [big, "spoiled" + big[::-1][:100]], checkpoint_id="hurt")
    saver.save_state("t", [big, "spoiled" + big[::-1][:100], 1], checkpoint_id="delta")
    saver.save_state("t", "whole", checkpoint_id="needy", needs_parent=True)
    saver.save_state("t", [big, 2], checkpoint_id="branch", parent_id="root", attachments={"a": 1})
    damage(folder, b"spoiled")
    [found] = asyncio.run(keep.averify(repair=True))
    assert found.kept == 2
    assert [step.id for step in saver.history("t")] == ["branch", "root"]
    saved = saver.load_checkpoint("t")
    assert (saved.state, saved.attachments) == ([big, 2], {"a": 1})


def spoil(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def test_a_wrong_record_is_repaired_on_every_backend(uri):
    with statekeep.open(uri, cache_bytes=0) as keep:
        messages = list(islice(texts(200), 600))
        keep.conversation("t").add_messages(messages)
        # Beneath any layer, as a failing disk would.
        link = connect(uri)
        if logs := getattr(link.checkpointer, "inner", link.checkpointer):
            [key] = scan_all(logs, "messages")
            records, _, version = logs.read(key, 0, None)
            logs.rewrite(key, [*records[:9], spoil(records[9]), *records[10:]], version)
        else:
            key = next(scan_all(link.store, "segments"))
            link.store.put(key, spoil(link.store.get(key).data), ANY)
        link.close()
        [found] = keep.verify(repair=True)
        assert (found.repaired, found.kept) == (True, 599)
        left = keep.conversation("t").list_messages()
        assert left == [text for text in messages if text in set(left)]
        assert keep.verify() == []


def test_an_emptied_file_is_set_aside(keep, folder):
    fill(keep)
    for path in files_with(folder, b"Hello") + list(folder.glob("namespaces/*")):
        path.write_bytes(b"")
    assert len(run_json("verify", "--repair")) == 3
    run("verify")
    assert keep.checkpointer.load_state("trip") == {"step": 2}


def test_bytes_that_cannot_be_saved_are_left_alone(keep, folder, monkeypatch):
    keep.conversation("t").add_messages(WORDS)
    path = damage(folder, b"SKL1")
    before = path.read_bytes()
    monkeypatch.setattr(FileLogs, "remains", lambda *_: None)
    assert "left alone" in run("verify", "--repair", status=1).out
    assert path.read_bytes() == before


def test_a_wrong_key_repairs_nothing(encrypted_uri, monkeypatch):
    with statekeep.open(encrypted_uri) as keep:
        fill(keep)
        before = contents(keep)
        monkeypatch.setenv("STATEKEEP_KEYS", "A" * 43 + "=")
        run("verify", "--repair", "--uri", encrypted_uri, status=1)
        assert contents(keep) == before


def test_a_repair_never_gives_a_checkpoint_another_state(keep, folder):
    saver, words, saved = keep.checkpointer, texts(3000), {}
    for number in range(12):
        state = [*saved.get(f"c{number - 1}", [])[-3:], next(words)] if number % 4 else [number]
        saver.save_state("t", state, checkpoint_id=f"c{number}", attachments={"next": next(words)})
        saved[f"c{number}"] = state
    [path] = folder.rglob("*.log")
    sound, counts = path.read_bytes(), set()
    for at in range(0, len(sound), 997):
        path.write_bytes(spoil(sound[: at + 1]) + sound[at + 1 :])
        assert all(item.repaired for item in keep.verify(repair=True))
        left = {c.id: saver.load_state("t", checkpoint_id=c.id) for c in saver.history("t")}
        assert left == {name: saved[name] for name in left}
        counts.add(len(left))
        keep.namespace("lost+found").erase()
    assert len(counts) > 3
