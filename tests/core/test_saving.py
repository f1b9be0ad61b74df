"""The way of a save through the core, and where it puts a checkpoint that arrives late."""

import gc
import inspect
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import statekeep


@pytest.mark.parametrize("path", [[], ["acme", "eu"]])
def test_a_save_reaches_the_backend_within_9_frames(monkeypatch, stopped_clock, path):
    keep, depths = statekeep.open("memory://"), []
    append = keep._engine.logs.append

    def measured(*arguments):
        depths.append([frame.function for frame in inspect.stack(0)].index("save_state") + 1)
        return append(*arguments)

    monkeypatch.setattr(keep._engine.logs, "append", measured)
    for name in path:
        keep = keep.namespace(name)
    for step in range(2):
        keep.checkpointer.save_state("t", step)
    assert 0 < max(depths) <= 9


def test_an_abandoned_keep_is_freed_without_the_collector():
    gc.disable()
    try:
        keep = statekeep.open("memory://")
        keep.namespace("acme").checkpointer.save_state("t", 1)
        backend = weakref.ref(keep._engine.store)
        del keep
        assert backend() is None
    finally:
        gc.enable()


def test_a_decoder_may_read_the_conversation_that_is_popped():
    class Note:
        pass

    keep = statekeep.open("memory://")
    chat = keep.conversation("t")
    keep.register(Note, encode=lambda _: None, decode=lambda _: f"one of {len(chat)}")
    chat.add_messages(["first", Note()])
    assert ThreadPoolExecutor(1).submit(chat.pop).result(60) == "one of 2"
    assert chat.list_messages() == ["first"]


@pytest.mark.parametrize(
    ("name", "parent", "history"),
    [
        ("0", "5", "0531"),
        ("6", "1", "6531"),
        ("2", "1", "5321"),
        ("4", "1", "5431"),
        ("0", "3", "5031"),
        ("0", None, "5310"),
    ],
)
def test_a_checkpoint_is_latest_only_as_a_child_of_the_latest_or_with_a_higher_id(
    memory_uri, name, parent, history
):
    saver, late = (statekeep.open(memory_uri).checkpointer for _ in range(2))
    late.save_state("t", "state 1", checkpoint_id="1")
    late.attach("t", name, {"early": True})
    for step in "35":
        saver.save_state("t", f"state {step}", checkpoint_id=step)
    saver.save_state("t", "inner", track="sub")
    options = {"checkpoint_id": name, "parent_id": parent, "attachments": {"own": True}}
    assert late.save_state("t", f"state {name}", latest_if_newer=True, **options).id == name
    found = list(saver.load_checkpoints("t", [step.id for step in saver.history("t")]))
    assert [saved.state for saved in found] == [f"state {step}" for step in history]
    saved = found[history.index(name)]
    assert (saved.checkpoint.parent_id, set(saved.attachments)) == (parent, {"early", "own"})
    assert saver.load_state("t", track="sub") == "inner"
