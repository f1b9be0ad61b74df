"""A message that is replaced by id keeps its metadata, unless new metadata is given."""

import pytest

import statekeep
from support.counting import log_reads


def notes(chat):
    return [(entry.message, entry.metadata) for entry in chat.entries(limit=3)]


@pytest.mark.parametrize("later", [0, 300], ids=["short", "through the key index"])
@pytest.mark.parametrize("is_cold", [False, True])
def test_none_keeps_and_a_dict_replaces(memory_uri, later, is_cold):
    chat = statekeep.open(memory_uri).conversation("t")
    chat.add_messages(["a", "b", "c"], ids=["1", "2", "3"], metadata={"stars": 5})
    chat.add_messages(range(later))
    writer = statekeep.open(memory_uri).conversation("t") if is_cold else chat
    writer.add_messages(["A", "B", "C"], ids=["1", "2", "3"], metadata=[None, {}, {"seen": True}])
    assert notes(chat) == [("A", {"stars": 5}), ("B", {}), ("C", {"seen": True})]
    writer.add_messages(["x", "y", "z"], ids=["1", "2", "3"])
    assert notes(chat) == [("x", {"stars": 5}), ("y", {}), ("z", {"seen": True})]


def test_it_keeps_what_another_writer_has_just_set(memory_uri):
    mine, theirs = (statekeep.open(memory_uri).conversation("t") for _ in range(2))
    mine.add_messages(["a"], ids=["1"], metadata={"stars": 1})
    theirs.add_messages(["a"], ids=["1"], metadata={"stars": 5})
    mine.add_messages(["b"], ids=["1"])
    assert notes(theirs) == [("b", {"stars": 5})]


def test_it_costs_no_read_and_a_repeat_writes_nothing():
    keep = statekeep.open("memory://")
    chat = keep.conversation("t")
    chat.add_messages(["a"], ids=["1"], metadata={"stars": 5})
    with log_reads(keep) as reads:
        chat.add_messages(["b"], ids=["1"])
    assert reads == []
    version = chat.version()
    chat.add_messages(["b"], ids=["1"])
    assert (chat.version(), notes(chat)) == (version, [("b", {"stars": 5})])


def test_an_id_that_comes_twice_in_one_call():
    chat = statekeep.open("memory://").conversation("t")
    chat.add_messages(["a", "b"], ids=["1", "1"], metadata=[{"stars": 5}, None])
    assert notes(chat) == [("b", {"stars": 5})]


def test_a_merge_follows_the_same_rule():
    chat = statekeep.open("memory://").conversation("t")
    chat.add_messages(["a", "b"], ids=["1", "2"], metadata={"stars": 5})
    entries = [{"id": "1"}, {"id": "2", "metadata": {}}]
    chat.update_from_state({"messages": ["A", "B"], "entries": entries}, merge=True)
    assert notes(chat) == [("A", {"stars": 5}), ("B", {})]
