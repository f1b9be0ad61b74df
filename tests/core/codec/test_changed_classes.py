"""Classes change while the data stays."""

import sys

import pydantic
import pytest

import statekeep
from statekeep import EncodingError, Lenient
from statekeep._codec import Codec
from statekeep.adapter import adapt

MODEL = "class Task(pydantic.BaseModel):\n"
VALIDATED = [MODEL, "@pydantic.dataclasses.dataclass\nclass Task:\n"]
HEADERS = [*VALIDATED, "@dataclasses.dataclass\nclass Task:\n", "class Task(typing.NamedTuple):\n"]


@pytest.fixture(params=["alone", "in a model list"])
def saved(request):
    """Encode a value, and give a function that decodes it."""
    codec = Codec()

    def save(value, convert=None):
        data = codec.encode(Lenient([value] * 9, convert), is_state="list" in request.param)
        rules = codec.classes.rules
        return lambda **changes: codec.following(rules._replace(**changes)).decode(data)[8]

    return save


@pytest.mark.parametrize("header", HEADERS)
def test_a_rollback_drops_a_field_that_holds_nothing(app, saved, header, caplog):
    app.define(header + "  title: str\n  tags: tuple = ()\n  due: int | None = None")
    load = saved(app.Task(title="a"))
    app.define(header + "  title: str")
    assert load() == app.Task(title="a")
    assert caplog.messages == []


@pytest.mark.parametrize("header", HEADERS)
def test_a_field_that_holds_something_is_hidden_only_by_rule(app, saved, header, caplog):
    app.define("class Tag(enum.Enum): RED = 1\n" + header + "  title: str\n  tag: Tag")
    load = saved(app.Task(title="a", tag=app.Tag.RED))
    app.define(header + "  title: str")
    with pytest.raises(EncodingError, match="no field tag"):
        load()
    del app.Tag
    assert load(drop_unknown_fields=True) == app.Task(title="a")
    (line,) = caplog.messages
    assert line.endswith("app.Task is kept but not loaded: the class has no field tag.")


def test_a_field_that_was_set_to_nothing_is_not_dropped(app, saved):
    app.define(MODEL + "  due: int | None = 1")
    load = saved(app.Task(due=None))
    app.define(MODEL + "  pass")
    with pytest.raises(EncodingError, match="no field due"):
        load()
    assert load(drop_unknown_fields=True).model_fields_set == set()


PARTS = "class A(pydantic.BaseModel): x: int\nclass B(pydantic.BaseModel): x: int\n"
LISTED = "typing.Annotated[list[str], pydantic.BeforeValidator(lambda v: [v])]"
DOUBLED = "  other: typing.Annotated[int, pydantic.AfterValidator(lambda n: 2 * n)]\n"


@pytest.mark.parametrize("header", VALIDATED)
@pytest.mark.parametrize(
    ("old", "value", "new", "expected"),
    [
        ("str", "hi", LISTED, "['hi']"),
        ("dict", {"x": 1}, "A | None", "A(x=1)"),
        ("list[A]", [{"x": 1}], "list[B]", "[B(x=1)]"),
        ("int", 5, "decimal.Decimal", "Decimal('5')"),
        ("dict[str, list[int]]", {"a": [1]}, "dict[str, set[int]]", "{'a': {1}}"),
    ],
)
def test_a_field_whose_type_changed_is_validated(app, saved, header, old, value, new, expected):
    app.define(f"{PARTS}{header}{DOUBLED}  note: {old}")
    load = saved(app.Task(note=value, other=1))
    app.define(f"{header}{DOUBLED}  note: {new}")
    assert (repr(load().note), load().other) == (expected, 2)


def test_a_value_that_the_new_type_does_not_take_is_refused(app, saved):
    app.define(MODEL + "  note: str")
    load = saved(app.Task(note="hunter2"))
    app.define(MODEL + "  note: int")
    with pytest.raises(EncodingError, match="note: Input should be a valid integer") as caught:
        load()
    assert "hunter2" not in str(caught.value)


def test_a_dataclass_converts_a_changed_type_in_post_init(app, saved):
    app.define(HEADERS[2] + "  note: str")
    load = saved(app.Task("hi"))
    app.define(HEADERS[2] + "  note: list[str]\n  def __post_init__(self): self.note = [self.note]")
    assert load().note == ["hi"]


@pytest.mark.parametrize("value", ["5", "not a number", None])
def test_an_unchanged_class_keeps_a_value_of_another_type(app, saved, value):
    app.define(MODEL + "  count: int")
    assert saved(app.Task.model_construct(count=value))().count == value


def test_an_unchanged_class_keeps_a_stand_in(app, saved):
    app.define("class A(pydantic.BaseModel): x: object\n" + MODEL + "  part: A")
    task = app.Task(part=app.A(x=object()))
    assert saved(task, lambda v: "a" if type(v) is app.A else NotImplemented)().part == "a"


@pytest.mark.parametrize(
    ("value", "annotation"),
    [(None, "int"), ([1], "typing.Annotated[int, pydantic.AfterValidator(lambda n: [n])]")],
)
def test_unmarked_data_that_an_unchanged_class_can_hold_loads(app, saved, value, annotation):
    app.define(MODEL + "  count: object")
    load = saved(app.Task(count=value))
    app.define(MODEL + f"  count: {annotation}")
    assert load().count == value


def test_classes_of_one_name_each_get_their_own_instances(keep):
    fields = [{"a": int}, {"a": str}, {"b": int}, {"a": int, "c": (int, 0)}]
    inputs = [{"a": 1}, {"a": "1"}, {"b": 1}, {"a": 1}]
    answers = [
        pydantic.create_model("Answer", **f)(**i) for f, i in zip(fields, inputs, strict=True)
    ]
    for number, answer in enumerate(answers):
        keep.checkpointer.save_state(str(number), [answer] * 9)
    assert [keep.checkpointer.load_state(str(n))[0] for n in range(4)] == answers


def test_a_class_that_is_defined_again_replaces_the_stale_one(app, keep):
    app.define(MODEL + "  title: str")
    stale = keep.register(app.Task)(title="a")
    app.define(MODEL + "  title: str\n  done: bool = False")
    keep.store["k"] = stale
    assert keep.store["k"] == app.Task(title="a")


def test_only_the_named_packages_are_imported(memory_uri, keep, app, tmp_path, monkeypatch):
    source = "import enum\nclass Colour(enum.Enum): RED = 1"
    app.define(source)
    keep.store["k"] = app.Colour.RED
    (tmp_path / "app.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["app"]
    with pytest.raises(EncodingError, match=r"imports=\['app'\]"):
        statekeep.open(memory_uri, imports=["ap", "app.models"]).store.get("k")
    loaded = statekeep.open(memory_uri, imports=["app"]).store["k"]
    assert loaded is sys.modules["app"].Colour.RED


@pytest.mark.parametrize("imports", ["app", ["app/models.py"], [sys], [""]])
def test_imports_takes_a_list_of_names(imports):
    with pytest.raises(statekeep.ConfigError, match="imports"):
        statekeep.open("memory://", imports=imports)


def test_a_view_shares_registrations_and_closes_nothing(keep):
    class Plain:
        pass

    with adapt(keep, drop_unknown_fields=True) as view:
        view.store["k"] = (1,)
        keep.register(Plain)
        view.store["k"] = Plain()
    assert type(keep.store["k"]) is Plain
