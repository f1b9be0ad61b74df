"""A thread with messages in its state and in its conversation reads as both, each message once."""

import itertools

import pytest

import statekeep
from statekeep._runtime import clock


@pytest.fixture
def keep(monkeypatch):
    """Each write has a later time than the one before."""
    now, ticks = clock.now, itertools.count()
    monkeypatch.setattr(clock, "now", lambda: now() + 1000 * next(ticks))
    return statekeep.open("memory://")


def said(text, **more):
    return {"role": "user", "content": text, **more}


def save(keep, texts, **more):
    keep.checkpointer.save_state("t", {"messages": [said(text) for text in texts], **more})


def add(keep, *messages):
    keep.conversation("t").add_messages(messages)


def texts(keep):
    return "".join(message.text for message in keep.transcript("t"))


def test_an_added_message_stands_where_the_thread_then_was(keep):
    add(keep, said("0"))
    save(keep, "ab")
    add(keep, said("1"), said("2"))
    assert texts(keep) == "0ab12"
    save(keep, "abcd")
    add(keep, said("3"))
    save(keep, "bcde")
    assert texts(keep) == "0b12cd3e"
    assert [m.text for m in keep.transcript("t", "")] == list("bcde")
    assert [m.text for m in keep.view("t").messages(2, 3)] == list("12c")
    keep.checkpointer.prune("t", keep_last=1)
    assert texts(keep) == "0123bcde"


def test_many_added_messages_all_show_in_their_order(keep):
    for turn in range(1, 26):
        save(keep, "a" * turn)
        add(keep, said(f"{turn % 10}"))
    save(keep, "a" * 26)
    assert texts(keep).replace("a", "") == ("1234567890" * 3)[:25]
    assert texts(keep).count("a") == 26
    assert texts(keep).endswith("a3a4a5a")


def test_an_export_that_is_imported_hides_no_later_turn(keep, tmp_path):
    save(keep, "abb")
    keep.export_file(tmp_path / "chat", format="chat")
    keep.import_file(tmp_path / "chat")
    assert texts(keep) == "abb"
    save(keep, "abbbc")
    assert texts(keep) == "abbbc"
    assert [match.text for match in keep.search_threads("c")] == ["c"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("added", [[], ["x"]])
def test_a_threads_own_export_is_already_there(keep, tmp_path, added, overwrite):
    save(keep, "ab")
    add(keep, *map(said, added))
    keep.export_file(tmp_path / "chat", format="chat")
    report = keep.import_file(tmp_path / "chat", overwrite=overwrite)
    assert (report.written, report.present, report.conflicts) == (0, 1, [])
    assert keep.conversation("t").list_messages() == [*map(said, added)]


def test_ids_decide_and_the_states_copy_is_shown(keep):
    add(keep, said("old", id="1"), said("y", id="2"), said("y", id="3"))
    messages = [said("new", id="1"), said("y", id="4"), said("y", id="5")]
    keep.checkpointer.save_state("t", {"messages": messages})
    assert [m.id for m in keep.transcript("t")][::3] == ["1", "4"]
    assert texts(keep) == "newyyyy"


def test_turns_copied_in_another_format_show_once_but_one_likeness_is_chance(keep):
    save(keep, "ab")
    add(keep, ("user", "a"))
    assert texts(keep) == "aba"
    add(keep, ("user", "b"))
    assert texts(keep) == "ab"


def test_a_large_state_is_read_too(keep):
    save(keep, "ab", file=bytes(5_000_000))
    add(keep, said("1"))
    assert texts(keep) == "ab1"


def test_a_message_that_a_framework_deleted_from_its_conversation_stays_deleted(keep):
    context = [said(text, message_id=text) for text in "ab"]
    keep.checkpointer.save_state("t", {"context": context, "execution_meta": {}})
    add(keep, said("1"))
    assert texts(keep) == "ab1"
    keep.conversation("t").clear()
    keep.conversation("t").add_messages(context, ids=["a", "b"])
    keep.conversation("t").delete_message("a")
    assert texts(keep) == "b"
