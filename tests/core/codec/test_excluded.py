"""What a class keeps out of its dumps stays out of the store, unless the program opts in."""

import dataclasses
import importlib
import sys
import threading
from typing import Annotated, Any

import pydantic
import pydantic.v1
import pytest
from pydantic import BaseModel, Field, PrivateAttr
from typing_extensions import TypedDict

import statekeep
from statekeep.adapter import adapt

SECRET = "hunter2"


class Client(BaseModel):
    name: str = "shop"
    key: str = Field("none", exclude=True)
    _session: str = "closed"


class Branch(Client):
    city: str = "Oslo"


class Required(BaseModel):
    name: str = "shop"
    key: str = Field(exclude=True)


class Sometimes(BaseModel):
    name: str = "shop"
    key: str = Field("none", exclude_if=lambda key: key.startswith("hunter"))


class Masked(BaseModel):
    name: str = "shop"
    hidden: str = Field("none", alias="key", exclude=True)

    @pydantic.computed_field
    def key(self) -> str:
        return "none" if self.hidden == "none" else "***"


class Legacy(pydantic.v1.BaseModel):
    name: str = "shop"
    key: str = pydantic.v1.Field("none", exclude=True)
    _session: str = pydantic.v1.PrivateAttr("closed")


@pydantic.dataclasses.dataclass
class Checked:
    name: str = "shop"
    key: str = Field("none", exclude=True)

    def __post_init__(self):
        self.header = f"Bearer {self.key}"


@dataclasses.dataclass(frozen=True, slots=True)
class Plain:
    name: str = "shop"
    key: Annotated[str, Field(exclude=True)] = "none"


@dataclasses.dataclass
class Postponed:
    name: str = "shop"
    key: "Annotated[str | for_checkers.Key[str], Field(exclude=True)]" = "none"  # noqa: F821


@dataclasses.dataclass
class Assigned:
    name: str = "shop"
    key: str = Field("none", exclude=True)


class Holder(BaseModel):
    inside: Any


KINDS = [Client, Branch, Required, Sometimes, Masked, Legacy, Checked, Plain, Postponed, Assigned]
# How to hold a value, and how to find it again.
PLACES = {
    "alone": (lambda value: value, lambda state: state),
    "nested": (lambda value: Holder(inside={"a": (value,)}), lambda state: state.inside["a"][0]),
    "in a long list": (lambda value: [value] * 9, lambda state: state[8]),
    "last in a run": (lambda value: [*[Holder(inside=1)] * 9, value], lambda state: state[9]),
    "in a model list": (lambda value: [Holder(inside=value)] * 9, lambda state: state[8].inside),
    "beside an odd value": (lambda value: {1: value}, lambda state: state[1]),
}


def with_secrets(cls):
    value = cls(key=SECRET)
    if hasattr(value, "_session"):
        value._session = SECRET
    return value


def round_trip(keep, value):
    keep.store["k"] = value
    return keep.store["k"]


@pytest.mark.parametrize("cls", KINDS)
@pytest.mark.parametrize(("hold", "find"), PLACES.values(), ids=PLACES)
def test_it_is_left_out_and_logged_once(keep, cls, hold, find, caplog):
    state = hold(with_secrets(cls))
    for thread_id in "ab":
        keep.checkpointer.save_state(thread_id, state)
    assert SECRET.encode() not in keep._namespace.codec.encode(state, is_state=True)
    loaded = find(keep.checkpointer.load_state("a"))
    assert (type(loaded), loaded.name) == (cls, "shop")
    assert loaded.key == (None if cls is Required else "none")
    assert getattr(loaded, "_session", "closed") == "closed"
    (line,) = caplog.messages
    assert cls.__name__ in line
    assert "store_excluded=True" in line
    assert SECRET not in line


@pytest.mark.parametrize("cls", KINDS)
@pytest.mark.parametrize(("hold", "find"), PLACES.values(), ids=PLACES)
def test_what_was_stored_on_request_loads_without_one(keep, cls, hold, find, caplog):
    value = with_secrets(cls)
    adapt(keep, store_excluded=True).checkpointer.save_state("t", hold(value))
    loaded = find(keep.checkpointer.load_state("t"))
    assert loaded == value
    assert getattr(loaded, "_session", SECRET) == SECRET
    assert caplog.messages == []


@pytest.mark.parametrize("stored", [True, False])
def test_a_recreated_keep_has_the_same_rule(tmp_path, stored):
    with statekeep.open(tmp_path, store_excluded=stored) as keep:
        config = keep.to_dict()
    with statekeep.Keep.recreate(config) as keep:
        assert round_trip(keep, Client(key=SECRET)).key == (SECRET if stored else "none")


def test_nothing_is_logged_when_nothing_is_lost(keep, caplog):
    values = [Client(), Sometimes(key="public"), Checked(), Plain()]
    assert round_trip(keep, values) == values
    assert caplog.messages == []


def test_a_default_that_is_a_secret_is_not_stored(keep):
    class Settings(BaseModel):
        key: str = Field(SECRET, exclude=True)

    assert round_trip(keep, Settings()).key == SECRET
    assert keep.store.get("k", raw=True) == {}


def test_a_registered_class_and_an_export_leave_it_out(keep, tmp_path):
    keep.register(Client, aliases=["shop.Client"])
    result = statekeep.ToolResultPart(call_id="1", result=Client(key=SECRET))
    keep.conversation("t").add_messages([statekeep.Message(role="tool", parts=[result])])
    for form in ("chat", "rows"):
        keep.export_file(tmp_path / form, format=form)
        assert "shop" in (text := (tmp_path / form).read_text())
        assert SECRET not in text


@pytest.mark.parametrize("cls", KINDS)
def test_jsonable_leaves_it_out(cls):
    shown = repr(statekeep.jsonable(Holder(inside=[Plain(name=with_secrets(cls))])))
    assert "shop" in shown
    assert SECRET not in shown


@pydantic.dataclasses.dataclass
class Link:
    _kind: Annotated[str | None, Field(alias="kind", default=None, exclude=True)] = None

    @pydantic.computed_field
    def kind(self) -> str:
        return self._kind or "guessed"


def test_a_field_that_its_class_dumps_under_an_alias_is_stored(keep, caplog):
    loaded = round_trip(keep, [Link(kind="image"), Link()])
    assert [link._kind for link in loaded] == ["image", None]
    assert caplog.messages == []


class Counted(BaseModel):
    count: Annotated[int, pydantic.AfterValidator(lambda count: 2 * count)]
    notes: list[str] = []
    client: Any = Field(None, exclude=True)
    _lock: Any = PrivateAttr(default_factory=threading.Lock)
    _url: str

    def connect(self):
        self._url, self.client = "https://shop", threading.Lock()
        self.notes.append("connected")


class ByPostInit(Counted):
    def model_post_init(self, context):
        self.connect()


class ByValidator(Counted):
    @pydantic.model_validator(mode="after")
    def _connect(self):
        self.connect()
        return self


class ByConstructor(Counted):
    def __init__(self, **fields):
        super().__init__(**fields)
        self.connect()


@pytest.mark.parametrize("cls", [ByPostInit, ByValidator, ByConstructor])
def test_the_class_makes_again_what_was_left_out_and_changes_nothing_else(keep, cls):
    loaded = round_trip(keep, cls(count=1))
    assert loaded._url == "https://shop"
    assert not loaded._lock.locked()
    assert not loaded.client.locked()
    assert (loaded.count, loaded.notes, loaded.model_fields_set) == (2, ["connected"], {"count"})


def test_a_dataclass_makes_its_other_attributes_again(keep):
    assert round_trip(keep, Checked(key=SECRET)).header == "Bearer none"


def test_a_required_field_comes_from_the_class_if_it_can(keep):
    class Settings(Required):
        @pydantic.model_validator(mode="before")
        @classmethod
        def _from_environment(cls, fields):
            return {"key": "from the environment", **fields}

    assert round_trip(keep, Settings(key=SECRET)).key == "from the environment"


def test_the_rest_loads_when_the_class_cannot_do_without_it(keep, caplog):
    class Needy(Required):
        _upper: str = ""

        def model_post_init(self, context):
            self._upper = self.key.upper()

    loaded = round_trip(keep, Needy(name="bikes", key=SECRET))
    assert (loaded.name, loaded.key, loaded._upper) == ("bikes", None, "")
    assert "without key" in caplog.text


def test_a_default_of_another_type_is_not_taken_for_a_changed_class(keep, caplog):
    @pydantic.dataclasses.dataclass
    class Loose:
        key: str = Field(None, exclude=True)

    assert round_trip(keep, Loose(key=SECRET)).key is None
    assert len(caplog.messages) == 1


def test_what_could_not_load_without_it_is_refused(keep):
    class Linked(Required):
        url: pydantic.HttpUrl

    with pytest.raises(statekeep.EncodingError, match=r"\.url"):
        keep.store["k"] = Linked(key=SECRET, url="https://example.com")


class Login(TypedDict):
    user: str
    key: Annotated[str, Field(exclude=True)]


class Logins(TypedDict):
    all: list[Login]
    labels: dict[str, str]


class Vault(BaseModel):
    logins: Logins | None


@pydantic.dataclasses.dataclass
class Safe:
    logins: Logins | None


@pytest.mark.parametrize("cls", [Vault, Safe])
@pytest.mark.parametrize("count", [1, 9])
def test_a_key_that_a_fields_typed_dict_excludes_is_left_out(keep, cls, count, caplog):
    value = cls(logins={"all": [{"user": "ann", "key": SECRET}], "labels": {"key": "brass"}})
    keep.checkpointer.save_state("t", [value] * count)
    loaded = keep.checkpointer.load_state("t")[-1]
    assert loaded.logins == {"all": [{"user": "ann"}], "labels": {"key": "brass"}}
    assert value.logins["all"][0]["key"] == SECRET
    (line,) = caplog.messages
    assert "logins['key']" in line
    assert round_trip(adapt(keep, store_excluded=True), value) == value


def test_a_thread_info_keeps_its_version(keep, caplog):
    keep.checkpointer.update_thread("t", name="Bike")
    info = keep.checkpointer.get_thread("t")
    assert round_trip(keep, info).version == info.version is not None
    assert caplog.messages == []


@pytest.mark.parametrize("is_from_an_index", [True, False])
def test_only_the_programs_own_classes_are_warned_of(
    keep, is_from_an_index, tmp_path, monkeypatch, caplog
):
    (about := tmp_path / "site-packages" / "installed-1.dist-info").mkdir(parents=True)
    (about / "RECORD").write_text("installed.py,,\n")
    if not is_from_an_index:
        (about / "direct_url.json").write_text("{}")
    source = "import pydantic\nclass Reply(pydantic.BaseModel): _raw: str = ''"
    (about.parent / "installed.py").write_text(source)
    monkeypatch.syspath_prepend(about.parent)
    reply = importlib.import_module("installed").Reply()
    reply._raw = SECRET
    try:
        assert round_trip(keep, reply)._raw == ""
    finally:
        del sys.modules["installed"]
    assert len(caplog.messages) == (not is_from_an_index)
