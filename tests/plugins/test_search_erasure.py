"""Work on memories that began before an erase stores nothing."""

import asyncio
import contextvars

import pytest

import statekeep
from statekeep import ErasedError
from statekeep.adapter import begin_run, lookups
from statekeep_search._index import Index
from statekeep_search._local import LocalIndex
from support.embedders import Topics
from support.visible import remains_of


@pytest.fixture(params=["memory"])
def keep(request):
    with statekeep.open(request.getfixturevalue(f"{request.param}_uri")) as keep:
        yield keep


def erase_ann(keep):
    """As another request would, outside the caller's run."""
    contextvars.Context().run(keep.namespace("ann").erase)


CALLS = {
    "put": lambda memories: memories.put("k", "a kitten", thread_id="t"),
    "aput": lambda memories: asyncio.run(memories.aput("k", "a kitten")),
    "put_many": lambda memories: memories.put_many({"k": "a kitten", "j": "tea"}),
    "add_thread": lambda memories: memories.add_thread("t"),
    "reembed": lambda memories: memories.reembed(),
}


@pytest.mark.parametrize(
    ("keep", "call"),
    [*(("memory", call) for call in CALLS), ("pgvector", "put")],
    indirect=["keep"],
)
def test_an_erase_while_the_embedder_runs_leaves_nothing(keep, call):
    def embed(texts):
        erase_ann(keep)
        return Topics()(texts)

    ann = keep.namespace("ann")
    ann.conversation("t").add_messages([{"role": "user", "content": "a kitten"}])
    ann.memories().put("old", "a train")
    with pytest.raises(ErasedError):
        CALLS[call](ann.memories(embed, model="topics"))
    assert remains_of(keep, "ann") == []
    ann.memories(Topics()).put("new", "coffee")
    assert [hit.key for hit in ann.memories(Topics()).search("kitten train")] == ["new"]


def test_an_erase_while_state_is_modified_leaves_nothing(keep):
    memories = keep.namespace("ann").memories()
    memories.modify_state("seen", lambda _: ["a kitten"])
    with pytest.raises(ErasedError):
        memories.modify_state("seen", lambda seen: erase_ann(keep) or [seen, "tea"])
    assert remains_of(keep, "ann") == []


def test_a_cold_search_saves_nothing_after_an_erase(keep, monkeypatch):
    memories, built = keep.namespace("ann").memories(), LocalIndex.built

    def build_and_erase(*arguments):
        monkeypatch.undo()
        index = built(*arguments)
        erase_ann(keep)
        return index

    memories.put("k", "walrus")
    monkeypatch.setattr(LocalIndex, "built", build_and_erase)
    assert memories.search("walrus") == []
    assert remains_of(keep, "ann") == []


@pytest.mark.parametrize("keep", ["pgvector"], indirect=True)
def test_nor_does_one_that_fills_the_servers_index(keep, monkeypatch):
    memories = keep.namespace("ann").memories()
    monkeypatch.setattr(Index, "after_changes", lambda _: None)
    memories.put("k", "walrus")
    monkeypatch.setattr(Index, "_check_model", lambda _: (monkeypatch.undo(), erase_ann(keep)))
    assert memories.search("walrus") == []
    assert remains_of(keep, "ann") == []


def test_an_index_that_could_not_be_saved_does_not_outlive_an_erase(keep):
    ann = keep.namespace("ann")
    memories, old_run = ann.memories(), begin_run(keep)
    ann.erase()
    memories.put("walrus", "text")
    for handle in (memories, ann.memories(language="german")):
        assert [hit.key for hit in old_run.call(handle.search, "text")] == ["walrus"]
    ann.erase()
    memories.put("zebra", "text")
    assert [hit.key for hit in memories.search("text")] == ["zebra"]
    rows = memories._rows.index("default")
    saved = b"".join(part.data for part in rows.read(rows.parts()))
    assert [name.hex().encode() in saved for name in (b"zebra", b"walrus")] == [True, False]


def test_lookups_that_are_being_built_do_not_outlive_an_erase(keep):
    ann = keep.namespace("ann")
    ann.store.set("walrus", 1)
    index = lookups(ann)
    with pytest.raises(ErasedError):
        index.ensure("mine", lambda: erase_ann(keep) or index.put({"mine walrus": 1}))
    assert remains_of(keep, "ann") == []
