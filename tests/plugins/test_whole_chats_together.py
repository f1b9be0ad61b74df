"""Where branches, summaries, forks, files, redaction, imports and archives meet."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

import statekeep
from statekeep import ConflictError, ErasedError
from statekeep_files import Files
from support.forks import texts
from support.redaction import CARD, keys_with


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as opened:
        yield opened


def repaired(folder, text):
    """Damage the record that has this text, and open the store after a repair."""
    for path in folder.rglob("*"):
        if path.is_file() and text in (data := path.read_bytes()):
            path.write_bytes(data.replace(text, text.upper()))
    keep = statekeep.open(folder)
    assert [damage.repaired for damage in keep.verify(repair=True)] == [True]
    return keep


def test_a_backup_restores_a_file_whose_content_was_put_again(keep):
    files = Files(keep)
    lost = files.put(b"plan", name="old.txt")
    backup = list(keep.dump())
    files.delete(lost.id)
    again = files.put(b"plan", name="new.txt")

    keep.restore(backup)

    assert [files.open(each.id).read() for each in (lost, again)] == [b"plan"] * 2


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_second_copy_has_no_conflict_over_content_that_was_put_again(keep, dry_run):
    source, target = keep.namespace("source"), keep.namespace("target")
    files = Files(source)
    first = files.put(b"plan", name="old.txt")
    source.copy_to(target)
    files.delete(first.id)
    files.put(b"plan", name="new.txt")

    assert source.copy_to(target, dry_run=dry_run).conflicts == []


def test_a_fork_does_not_bring_back_a_namespace_that_was_erased_after_it_read(keep):
    ann = keep.namespace("ann")
    ann.conversation("t").add_messages([CARD])
    lock = statekeep.Keep.lock

    def erase_first(self, *args, **kwargs):
        with ThreadPoolExecutor() as elsewhere:
            elsewhere.submit(ann.erase).result()
        return lock(self, *args, **kwargs)

    with patch.object(statekeep.Keep, "lock", erase_first), pytest.raises(ErasedError):
        ann.fork_thread("t", "u")
    assert keys_with(keep) == []


@pytest.mark.parametrize("left", ["abandoned message", "file"])
def test_a_fork_does_not_give_its_owner_what_another_thread_left(keep, left):
    keep.conversation("t").add_messages(["Hello"])
    other = keep.conversation("u")
    other.add_messages([CARD])
    if left == "file":
        Files(keep).put(CARD.encode(), name="card.txt", thread_id="u")
        other.clear()
    else:
        other.add_messages([], parent=None)

    with pytest.raises(ConflictError, match="already exists"):
        keep.fork_thread("t", "u", owner="bob")
    assert keep.checkpointer.get_thread("u") is None


def test_a_fork_keeps_a_value_that_looks_like_a_serialized_one(keep):
    chat = keep.conversation("t")
    chat.add_messages([{"$statekeep": "AQ=="}], metadata={"$statekeep": "gA=="})

    keep.fork_thread("t", "u")

    assert keep.conversation("u").entries() == chat.entries()


def test_a_redacted_file_name_does_not_come_back_through_another_thread(keep):
    files = Files(keep)
    for thread_id in "tuv":
        keep.conversation(thread_id).add_messages(["Hello"])
    shared = files.put(b"...", name=f"{CARD}.txt", thread_id="t")
    files.link(shared.id, "u")
    unrelated = files.put(b"...", name=f"{CARD}.txt", thread_id="v")

    assert keep.redact("t", CARD, dry_run=True) == keep.redact("t", CARD) == 2
    keep.fork_thread("t", "fork")

    names = {each.name for thread_id in ("t", "u", "fork") for each in files.list(thread_id)}
    assert names == {files.info(shared.id).name} == {"[redacted].txt"}
    assert files.list("v") == [unrelated]


def test_an_archive_has_no_deleted_message_from_a_repair(tmp_path):
    with statekeep.open(tmp_path) as keep:
        chat = keep.conversation("t")
        deleted, *_ = chat.add_messages([CARD, "to damage", "Hello"])
        chat.delete_message(deleted)
    with repaired(tmp_path, b"to damage") as keep:
        keep.export_file(file := io.BytesIO(), format="archive")

    names = zipfile.ZipFile(file).namelist()
    assert names == ["threads/1-t/thread.json", "threads/1-t/chat.txt", "README.txt"]


@pytest.mark.parametrize("pops", [0, 1])
def test_a_repair_does_with_kept_messages_what_deleting_their_summary_did(tmp_path, pops):
    with statekeep.open(tmp_path) as keep:
        chat = keep.conversation("t")
        _, _, old, _ = chat.add_messages(["Hello", "to damage", "old", "next"])
        [summary] = chat.replace_messages([old], ["summary"], keep=True)
        chat.delete_message(summary)
        for _ in range(pops):
            chat.pop()
        removed = chat.removed()
        assert len(removed) == 1 - pops
    with repaired(tmp_path, b"to damage") as keep:
        assert keep.conversation("t").removed() == removed


def test_kept_messages_pass_to_the_live_branch(keep):
    chat = keep.conversation("t")
    [summary] = chat.replace_messages(chat.add_messages(["old"]), ["summary"], keep=True)
    [edited] = chat.add_messages(["first try"])
    chat.add_messages(["second try"], parent=summary)

    chat.delete_message(summary)
    chat.delete_message(edited)

    assert texts(keep.transcript("t", include_removed=True)) == ["old", "second try"]


def test_importing_again_does_not_undo_a_summary(keep, tmp_path):
    def export(count):
        messages = [{"uuid": f"m{n}", "text": f"m{n}", "sender": "human"} for n in range(count)]
        path = tmp_path / "conversations.json"
        path.write_text(json.dumps([{"uuid": "c", "name": "Tea", "chat_messages": messages}]))
        return path

    keep.import_file(export(3))
    chat = keep.conversation(*keep.checkpointer.list_threads())
    chat.replace_messages([entry.id for entry in chat.entries(offset=1)], ["summary"], keep=True)
    chat.add_messages(["later"])
    before = chat.serialize()

    again, newer = (keep.import_file(export(count)) for count in (3, 4))

    assert (again.present, len(newer.conflicts)) == (1, 1)
    assert chat.serialize() == before


@pytest.mark.parametrize("has_branch", [False, True])
def test_a_merge_puts_new_messages_on_their_own_branch(keep, has_branch):
    chat, copy = keep.conversation("t"), keep.conversation("copy")
    question, first = chat.add_messages(["Where?", "Lisbon."])
    copy.update_from_state(chat.serialize())
    chat.add_messages(["Oslo."], parent=question)
    if has_branch:
        copy.update_from_state(chat.serialize())
        copy.switch_to(first)
    chat.add_messages(["Why Oslo?"])

    copy.update_from_state(chat.serialize(), merge=True)

    assert copy.serialize() == chat.serialize()
