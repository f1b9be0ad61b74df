"""A worker whose class lacks a stored field saves the instance again, and the field stays."""

import copy
import pickle
import weakref

import pytest

import statekeep
from statekeep import Lenient
from statekeep._codec import unknown
from statekeep.adapter import adapt

MODEL = "class Task(pydantic.BaseModel):\n"
SLOTS = "@dataclasses.dataclass(slots=True)\nclass Task:\n"
DATACLASS = "@dataclasses.dataclass\nclass Task:\n"
TUPLE = "class Task(typing.NamedTuple):\n"
HEADERS = [MODEL, "@pydantic.dataclasses.dataclass\nclass Task:\n", DATACLASS, SLOTS, TUPLE]
TAG = "class Tag(enum.Enum): RED = 1\n"
OLD, NEW = "  notes: list\n", "  tag: typing.Any\n  notes: list\n"


@pytest.fixture
def worker(app, memory_uri):
    """Start a process that has only these classes, and loads as the adapters do."""

    def start(source):
        vars(app).pop("Tag", None)
        app.define(source)
        return adapt(statekeep.open(memory_uri), drop_unknown_fields=True)

    return start


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("count", [1, 9], ids=["alone", "in a model list"])
@pytest.mark.parametrize("key", ["tasks", 1], ids=["native", "walked"])
def test_it_stays_and_so_does_an_edit_in_place(app, worker, header, count, key):
    def tasks(notes):
        return {key: [app.Task(tag=(app.Tag.RED, n), notes=notes) for n in range(count)]}

    worker(TAG + header + NEW).checkpointer.save_state("t", tasks([]))
    old = worker(header + OLD).checkpointer
    for note in "ab":
        state = old.load_state("t")
        for task in state[key]:
            task.notes.append(note)
        old.save_state("t", state)
    assert state[key] == [app.Task(notes=["a", "b"])] * count
    loaded = worker(TAG + header + NEW).checkpointer.load_state("t")
    assert repr(loaded) == repr(tasks(["a", "b"]))


@pytest.mark.parametrize("header", HEADERS)
def test_instances_inside_each_other_keep_their_own(app, worker, header):
    def chain():
        task = None
        for level in range(60):
            task = app.Task(tag=level, notes=[task])
        return task

    worker(header + NEW).store.set("k", chain())
    worker(header + OLD).store.modify("k", lambda task: task)
    assert worker(header + NEW).store["k"] == chain()


@pytest.mark.parametrize("header", [DATACLASS, SLOTS, TUPLE])
def test_none_in_place_of_a_default_stays_on_a_plain_keep(app, worker, memory_uri, header):
    new = header + OLD + "  retries: int | None = 3"
    worker(new).store.set("k", app.Task([], None))
    app.define(header + OLD)
    statekeep.open(memory_uri).store.modify("k", lambda task: task)
    assert worker(new).store["k"].retries is None


COPIES = {
    "model_copy": lambda task: task.model_copy(update={"notes": []}),
    "deepcopy": copy.deepcopy,
    "pickle": lambda task: pickle.loads(pickle.dumps(task)),
}


@pytest.mark.parametrize("make", COPIES.values(), ids=COPIES)
def test_a_models_copy_has_it_and_shows_nothing(app, worker, make):
    config = "  model_config = dict(extra='forbid', validate_assignment=True)\n"
    worker(MODEL + NEW).store.set("k", app.Task(tag="x", notes=[]))
    store = worker(MODEL + config + OLD).store
    task = make(store["k"])
    task.notes = ["a"]
    assert vars(task) == task.model_dump() == {"notes": ["a"]}
    assert task.model_fields_set == {"notes"}
    store.set_many({"k": task, "fresh": app.Task(notes=["a"])})
    assert store.get("fresh", raw=True) == {"notes": ["a"]}
    loaded = worker(MODEL + NEW).store["k"]
    assert (loaded.tag, loaded.notes, loaded.model_fields_set) == ("x", ["a"], {"tag", "notes"})


SERIALIZED = """
class Id:
  def __init__(self, text): self.text = getattr(text, "text", text)
Field = typing.Annotated[
  typing.Any, pydantic.BeforeValidator(Id), pydantic.PlainSerializer(lambda id: id.text)
]
"""


def test_one_that_went_through_its_serializer_is_validated_again(app, worker):
    new = SERIALIZED + MODEL + OLD + "  id: Field"
    worker(new).store.set("k", app.Task(notes=[], id="7"))
    worker(MODEL + OLD).store.modify("k", lambda task: task)
    assert worker(new).store["k"].id.text == "7"


def test_one_of_another_type_than_its_annotation_loads_as_it_was(app, worker):
    new = MODEL + OLD + "  count: int"
    worker(new).store.set("k", app.Task.model_construct(notes=[], count="many"))
    worker(MODEL + OLD).store.modify("k", lambda task: task)
    assert worker(new).store["k"].count == "many"


def test_a_converter_is_not_asked_about_it(app, worker):
    worker(MODEL + NEW).store.set("k", app.Task(tag=(1,), notes=[]))
    store = worker(MODEL + OLD).store
    store["k"] = Lenient([store["k"], len], lambda part: "converted")
    assert store.get("k", raw=True) == [{"tag": (1,), "notes": []}, "converted"]


@pytest.mark.parametrize("header", [DATACLASS, SLOTS, TUPLE])
def test_it_is_freed_with_its_instance_and_no_sooner(app, worker, header, monkeypatch):
    monkeypatch.setattr(unknown.table, "_sweep_at", 0)  # as other tests may have left it high
    worker(header + NEW).store.set("k", app.Task(tag="x", notes=[]))
    store = worker(header + OLD).store
    monkeypatch.setattr(unknown.table, "entries", {})
    held, packed = store["k"], []
    for _ in range(1000):
        task = store["k"]
        packed.append(weakref.ref(unknown.unknown_fields_of(task).values["tag"]))
    assert sum(ref() is not None for ref in packed) < 100
    store["again"] = held
    assert store.get("again", raw=True) == {"tag": "x", "notes": []}
