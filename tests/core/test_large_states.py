"""The quicker routes that a long state takes give the same values as the ordinary one."""

import gc
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

import statekeep
from support.samples import texts


class Note(BaseModel):
    body: object


class Memo(Note):
    urgent: bool = False


@dataclass
class Row:
    body: object


@pytest.mark.parametrize("count", [8, 15, 16, 31])
@pytest.mark.parametrize(
    "last",
    [Memo(body=(1,)), Row(1), "plain", Note(body=bytearray(b"x")), Note(body={1: 2**70})],
    ids=repr,
)
def test_a_list_of_instances_comes_back_exactly(count, last):
    checkpointer = statekeep.open("memory://").checkpointer
    state = {"notes": [*(Note(body=n) for n in range(count - 1)), last], "rows": [Row(b"")] * count}
    checkpointer.save_state("t", state)
    assert repr(checkpointer.load_state("t")) == repr(state)
    assert checkpointer.load_state("t", raw=True)["notes"][0] == {"body": 0}


def test_a_refusal_within_such_a_list_has_its_path():
    notes = [Note(body=n) for n in range(20)] + [Note(body=object())]
    with pytest.raises(statekeep.EncodingError, match=r"state\['notes'\]\[20\]\.body"):
        statekeep.open("memory://").checkpointer.save_state("t", {"notes": notes})


@pytest.mark.parametrize("enabled", [True, False])
def test_a_load_leaves_the_garbage_collector_as_it_was(enabled):
    keep = statekeep.open("memory://")
    keep.checkpointer.save_state("good", [Note(body="x" * 100_000)])
    keep.checkpointer.save_state("bad", [Row("x" * 100_000)])
    keep.register(Row, decode=lambda _: 1 / 0)
    try:
        (gc.enable if enabled else gc.disable)()
        keep.checkpointer.load_state("good")
        assert gc.isenabled() == enabled
        with pytest.raises(statekeep.EncodingError):
            keep.checkpointer.load_state("bad")
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_text_that_is_attached_and_then_saved_is_stored_about_once(memory_uri):
    workers = [statekeep.open(memory_uri).checkpointer for _ in range(2)]
    words, ids = texts(2000), [workers[0].save_state("t", []).id]
    for number in range(50):
        checkpointer, reply = workers[number % 2], next(words)
        state = checkpointer.load_state("t")
        checkpointer.attach("t", ids[-1], {"reply": reply})
        ids.append(checkpointer.save_state("t", [*state, reply]).id)
    cold = statekeep.open(memory_uri)
    assert cold.usage().total_bytes < 50 * 2000
    *earlier, last = cold.checkpointer.load_checkpoints("t", ids)
    assert [saved.attachments["reply"] for saved in earlier] == last.state
