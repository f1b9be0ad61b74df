"""The quicker routes that a long state takes give the same values as the ordinary one."""

import gc
import sys
from dataclasses import dataclass
from functools import cached_property

import pytest
from pydantic import BaseModel, ConfigDict, RootModel, create_model

import statekeep
from statekeep._codec import Codec
from support.samples import texts


class Note(BaseModel):
    body: object


class Memo(Note):
    urgent: bool = False


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")

    body: object = None

    @cached_property
    def derived(self):
        return object()


class Secretive(BaseModel):
    _hidden: int = 0


@dataclass
class Row:
    body: object


@pytest.mark.parametrize("count", [8, 15, 16, 19, 20, 33])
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


def reloaded(models, *, register=(), **how):
    checkpointer = (keep := statekeep.open("memory://", store_excluded=True)).checkpointer
    checkpointer.save_state("t", {"models": models})
    for cls, options in register:
        keep.register(cls, **options)
    return checkpointer.load_state("t", **how)["models"]


@pytest.mark.parametrize("with_private", [False, True])
def test_each_model_in_a_list_keeps_what_it_was_given(with_private):
    secretive, used = Secretive(), Open(body=1)
    secretive._hidden = 7
    assert used.derived
    kinds = [Open(), Open(body=None), Open(more=1), Memo(body=1), Memo(body=1, urgent=False)]
    models = [*kinds, used, RootModel[int](3), *[secretive][:with_private]] * 3

    def parts(model):
        stored = {name: item for name, item in vars(model).items() if name != "derived"}
        return type(model), stored, model.model_fields_set, model.model_extra

    loaded = reloaded(models)
    assert list(map(parts, loaded)) == list(map(parts, models))
    assert [m.__pydantic_private__ for m in loaded] == [m.__pydantic_private__ for m in models]
    assert len({id(model.model_fields_set) for model in loaded}) == len(models)


def test_a_list_of_models_follows_a_class_that_has_changed():
    notes, alias = [Note(body=n) for n in range(9)], {"aliases": ["Note"]}
    assert reloaded(notes, register=[(Memo, alias)]) == [Memo(body=n) for n in range(9)]
    opened = reloaded(notes, register=[(Open, alias)])
    assert [(type(model), model.model_extra) for model in opened] == [(Open, {})] * 9
    converted = reloaded(notes, register=[(Note, {"decode": lambda fields: fields["body"]})])
    assert converted == list(range(9))
    with pytest.raises(statekeep.EncodingError, match="no field body"):
        reloaded(notes, register=[(create_model("Emptied"), alias)])


def test_a_list_of_models_with_an_encoder_of_their_own_uses_it():
    keep = statekeep.open("memory://")
    keep.register(Note, encode=lambda note: note.body, decode=lambda body: Note(body=body + 1))
    keep.checkpointer.save_state("t", [Memo(body=0), *[Note(body=0)] * 9])
    assert keep.checkpointer.load_state("t") == [Memo(body=0), *[Note(body=1)] * 9]


def test_kinds_of_model_with_one_tag_are_kept_apart(monkeypatch):
    monkeypatch.setattr("statekeep._codec.model_lists.crc32", lambda _: 0)
    models = [Note(body=1), Memo(body=2)] * 5
    assert reloaded(models) == models


def test_a_window_of_models_that_slides_costs_only_the_new_one():
    keep, words = statekeep.open("memory://"), texts(500)
    models = [(Note, Memo)[n % 2](body=next(words)) for n in range(220)]
    keep.checkpointer.save_state("t", models[:200])
    before = keep.usage().total_bytes
    for start in range(1, 21):
        keep.checkpointer.save_state("t", models[start : start + 200])
    assert keep.usage().total_bytes - before < 20 * 800
    assert keep.checkpointer.load_state("t") == models[20:]


@pytest.mark.parametrize("count", [1, 9])
def test_deep_nesting_within_a_model_is_stored_exactly_or_refused(count):
    body, outcomes = [], set()
    for depth in range(270):
        body = [body]
        if depth < 180:
            continue
        try:
            assert reloaded([Note(body=body)] * count) == [Note(body=body)] * count
            outcomes.add("stored")
        except statekeep.LimitError:
            outcomes.add("refused")
    assert outcomes == {"stored", "refused"}


def test_a_refusal_within_such_a_list_has_its_path():
    notes = [Note(body=n) for n in range(20)] + [Note(body=object())]
    with pytest.raises(statekeep.EncodingError, match=r"state\['notes'\]\[20\]\.body"):
        statekeep.open("memory://").checkpointer.save_state("t", {"notes": notes})


def test_a_load_leaves_the_garbage_collector_alone():
    keep = statekeep.open("memory://")
    keep.checkpointer.save_state("t", [Row("x" * 100_000)])
    keep.register(Row, decode=lambda _: gc.isenabled())
    assert keep.checkpointer.load_state("t") == [True]


@pytest.mark.parametrize("holder", [lambda notes: Note(body=notes), Row])
def test_a_list_inside_an_instance_takes_no_call_for_each_model(holder):
    def calls(count):
        state, events = holder([Note(body=n) for n in range(count)]), []
        assert codec.decode(codec.encode(state, is_state=True)) == state
        sys.setprofile(lambda frame, event, _: events.append(event))
        try:
            codec.encode(state, is_state=True)
        finally:
            sys.setprofile(None)
        return events.count("call")

    codec = Codec()
    assert calls(1000) < calls(50) + 50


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


class Slotted(Note):
    __slots__ = ("_cache",)


def test_models_with_slots_of_their_own_keep_their_fields():
    slotted = Slotted(body=1)
    object.__setattr__(slotted, "_cache", {"body": 2})
    # The first has one part more than other models, and the root model has two fewer.
    models = [Note(body=0)] * 8 + [slotted, slotted, RootModel[int](3)]
    assert reloaded(models) == models


@pytest.mark.parametrize(
    ("count", "last"),
    [(64, (1,)), (65, bytearray()), (97, {1: 2}), (2000, 1.0), (2**16 - 1, 1), (2**16, True)],
)
def test_a_long_list_has_the_same_bytes_in_batches(count, last):
    state = {"items": ["a" * 2000 if count < 100 else 0] * (count - 1) + [last]}
    assert Codec().encode(state, is_state=True) == Codec().encode(state)
