"""What `replace_messages(keep=True)` keeps, and how that meets the rest of a Keep."""

from itertools import islice

import pytest

import statekeep
from statekeep import ConfigError
from support.counting import log_reads
from support.forks import stored_bytes, texts
from support.redaction import CARD, keys_with
from support.samples import texts as samples
from support.stores import damage


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        yield keep


def summarized(keep):
    """The live messages are rules, SHORTER and last."""
    chat = keep.conversation("t")
    names = ["rules", "alpha", "bravo", "charlie", "last"]
    chat.add_messages([name.title() for name in names], ids=names, metadata={"n": 1})
    short = chat.replace_messages(["alpha", "bravo"], ["SHORT"], keep=True)
    chat.replace_messages([*short, "charlie"], ["SHORTER"], keep=True)
    return chat


def whole(keep, name="t"):
    return " ".join(texts(keep.transcript(name, include_removed=True)))


WHOLE = "Rules Alpha Bravo SHORT Charlie SHORTER Last"


def test_they_are_shown_in_their_places_and_nowhere_else(uri):
    with statekeep.open(uri) as keep:
        summarized(keep)
        keep.sweep()
    with statekeep.open(uri) as keep:
        chat = keep.conversation("t")
        summary = chat.entries()[1].id
        assert (list(chat), whole(keep)) == (["Rules", "SHORTER", "Last"], WHOLE)
        first = chat.removed()[0]
        assert (first.id, first.before_id, first.metadata) == ("alpha", summary, {"n": 1})
        assert (chat.abandoned(), chat.siblings(summary)) == ([], [summary])
        assert (chat.get_message("alpha"), keep.verify()) == (None, [])
        chat.add_messages(["Edited"], parent="rules")
        assert whole(keep) == "Rules Edited"
        chat.switch_to(summary)
        assert whole(keep) == WHOLE


def test_by_default_nothing_stays_not_even_what_the_replaced_summary_kept(keep):
    chat = summarized(keep)
    chat.replace_messages([chat.entries()[1].id], ["Third"])
    assert (whole(keep), keys_with(keep, "Alpha")) == ("Rules Third Last", [])
    with pytest.raises(ConfigError, match="needs a new message"):
        chat.replace_messages(["last"], [], keep=True)


def test_copies_and_backups_have_them(keep, tmp_path):
    state = summarized(keep).serialize()
    copy, restored, loaded, merged = (statekeep.open("memory://") for _ in range(4))
    keep.copy_to(copy)
    keep.export_file(tmp_path / "backup.jsonl")
    restored.import_file(tmp_path / "backup.jsonl")
    loaded.conversation("t").update_from_state(state)
    for _ in range(2):
        merged.conversation("t").update_from_state(state, merge=True)
    assert [whole(each) for each in (copy, restored, loaded, merged)] == [WHOLE] * 4


def test_a_fork_leaves_them_out_unless_it_ends_at_one(keep):
    summarized(keep)
    keep.fork_thread("t", "t", to=(bob := keep.namespace("bob")))
    assert whole(bob) == "Rules SHORTER Last"
    assert b"Alpha" not in stored_bytes(bob)
    keep.fork_thread("t", "early", through="bravo")
    assert list(keep.conversation("early")) == ["Rules", "Alpha", "Bravo"]


@pytest.mark.parametrize("how", ["redact", "delete", "replace", "clear", "erase"])
def test_each_way_to_get_rid_of_a_text_reaches_them(keep, how):
    chat = keep.conversation("t")
    old = chat.add_messages([CARD, "Thanks"])
    chat.replace_messages(old, ["Summary"], keep=True)
    assert keys_with(keep)
    remove, left = {
        "redact": (lambda: keep.redact("t", CARD), ["[redacted]", "Thanks"]),
        "delete": (lambda: chat.delete_message(old[0]) and keep.sweep(), ["Thanks"]),
        "replace": (lambda: chat.replace_messages(old[:1], []), ["Thanks"]),
        "clear": (chat.clear, []),
        "erase": (lambda: keep.erase_thread("t"), []),
    }[how]
    remove()
    assert ([entry.message for entry in chat.removed()], keys_with(keep)) == (left, [])


def test_a_repair_loses_only_the_damaged_one(tmp_path):
    with statekeep.open(tmp_path) as keep:
        summarized(keep)
    damage(tmp_path, b"Bravo")
    with statekeep.open(tmp_path) as keep:
        assert [found.repaired for found in keep.verify(repair=True)] == [True]
        assert (whole(keep), keep.verify()) == (WHOLE.replace("Bravo ", ""), [])


def test_the_last_20_and_an_append_cost_the_same_however_many_are_kept(keep, memory_uri):
    chat, said = keep.conversation("t"), list(islice(samples(650), 20))
    for copies in (10, 100):
        chat.replace_messages(chat.add_messages(said * copies), said, keep=True)
        for call in (lambda c: c.list_messages(last=20), lambda c: c.add_messages(said[:1])):
            with statekeep.open(memory_uri) as cold, log_reads(cold) as sizes:
                call(cold.conversation("t"))
            assert len(sizes) <= 4, sizes
            assert sum(sizes) < 70 * 650, sizes
    assert len(chat.removed()) == 2200
