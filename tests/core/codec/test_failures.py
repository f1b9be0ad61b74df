"""Damage, newer data, the program's own errors, interrupts and huge values are told apart."""

import dataclasses
import enum
import gc
import itertools
import resource
import signal
import sys
from base64 import b64encode
from collections.abc import Iterable
from datetime import date
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import pydantic
import pytest
from ormsgpack import Ext, packb
from typing_extensions import TypedDict

from statekeep import ConfigError, EncodingError, Lenient, LimitError, NewerDataError
from statekeep._codec import Codec
from support.children import in_child
from support.values import Box, Colour, Note

MODEL = "class Task(pydantic.BaseModel):\n  title: str\n"
DATACLASS = "@dataclasses.dataclass(frozen=True)\nclass Task:\n  title: str\n"


@pytest.mark.parametrize(
    ("header", "change"),
    [
        (MODEL, "  n: int = pydantic.Field(default_factory=lambda: 1 / 0)"),
        (MODEL, "  _n: int = pydantic.PrivateAttr(default_factory=lambda: 1 / 0)"),
        (MODEL, "  title: typing.Annotated[int, pydantic.BeforeValidator(lambda _: 1 / 0)]"),
        (DATACLASS, "  n: int = dataclasses.field(default_factory=lambda: 1 / 0)"),
        (DATACLASS, "  def __hash__(self): return 1 / 0"),
    ],
)
def test_the_programs_own_error_is_not_damage(keep, app, header, change):
    app.define(header)
    task = app.Task(title="a")
    keep.store["k"] = {task} if header == DATACLASS else task
    app.define(header + change)
    with pytest.raises(EncodingError) as caught:
        keep.store.get("k")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_new_private_attribute_may_depend_on_the_fields(keep, app):
    app.define(MODEL + "  _old: int = 1")
    keep.store["k"] = app.Task(title="a")
    app.define(
        MODEL + "  _loud: str = pydantic.PrivateAttr(default_factory=lambda d: d['title'] * 2)"
    )
    assert keep.store["k"]._loud == "aa"


@pytest.mark.parametrize("how", [{}, {"raw": True}, {"as_type": list}], ids=str)
@pytest.mark.parametrize(
    ("code", "content"),
    [
        (26, 1),
        (99, 1),
        (9, [2026, 1, 1, 0, 0, 0, 0, None, 0, "more"]),
        (25, ["tuple", {}]),
        (31, [[[1, "a:B", [], False, [], "more"]]]),
        (35, ["a:B", {}, [], None, None, "more"]),
        (38, ["collections.Newer", []]),
        (38, ["builtins.range", [1, 2, 3, "more"]]),
    ],
)
def test_what_a_newer_release_wrote_is_not_damage(code, content, how):
    data = packb([Ext(1, packb([Ext(code, packb(content))]))])
    with pytest.raises(NewerDataError, match="Upgrade"):
        Codec().decode(data, **how)


NO_VALUES = [b"\xc1", b"\x92\x01", packb(Ext(10, packb("not a day"))), packb([Ext(35, b"")])]


@pytest.mark.parametrize("data", NO_VALUES)
def test_a_value_that_passes_its_checksum_is_never_damage(keep, monkeypatch, data):
    with monkeypatch.context() as patch:
        patch.setattr(keep.store._codec, "encode", lambda *_, **__: data)
        keep.store["t"] = keep.checkpointer.save_state("t", 1).id
        keep.conversation("t").add_messages([1])
    before = keep.usage().total_bytes
    assert [(found.is_newer, found.repaired) for found in keep.verify(repair=True)] == [
        (True, False)
    ] * 3
    assert keep.usage().total_bytes == before
    for read in (keep.store.get, keep.checkpointer.load_state):
        with pytest.raises(NewerDataError, match="Upgrade"):
            read("t")
    with pytest.raises(NewerDataError, match="Upgrade"):
        keep.conversation("t").list_messages()


@pytest.mark.parametrize("data", NO_VALUES)
def test_bad_bytes_in_a_serialized_conversation_are_the_callers_mistake(keep, data):
    state = {"messages": [{"$statekeep": b64encode(data).decode()}]}
    with pytest.raises(ConfigError, match="not what serialize") as caught:
        keep.conversation("t").update_from_state(state)
    assert not isinstance(caught.value, NewerDataError)


def doubled(wrap):
    value = "a"
    for _ in range(60):
        value = wrap(value)
    return value


TEXT = "a" * 10**6
HUGE = {
    "list": lambda: [TEXT] * 2000,
    "keys": lambda: [{TEXT: 1}] * 2000,
    "a long list in a state": lambda: {"rows": [{"text": TEXT}] * 2000},
    "numbers": lambda: [[1.5] * 20_000] * 20_000,
    "models": lambda: {"messages": [Note(body=TEXT)] * 2000},
    "in a model": lambda: Note(body=[Box(TEXT)] * 2000),
    "int keys": lambda: dict.fromkeys(range(2000), TEXT),
    "lists": lambda: doubled(lambda v: [v, v]),
    "tuples": lambda: doubled(lambda v: (v, v)),
    "stand-in": lambda: Lenient([object()] * 2000, lambda _: TEXT),
}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")
@pytest.mark.parametrize("name", HUGE)
def test_a_huge_value_is_refused_in_little_memory(name):
    def refuse():
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 300_000_000, -1))
        for is_state in (False, True):
            with pytest.raises(LimitError, match="the limit is 500,000,000"):
                Codec().encode(HUGE[name](), is_state=is_state)

    in_child(refuse)


@pytest.mark.parametrize("last", [1, bytearray(b"a")])
def test_a_heavy_value_within_the_limit_is_exact(last):
    value = [*[Box(TEXT)] * 40, Box(last)]
    loaded = Codec().decode(Codec().encode(value))
    assert (loaded == value, type(loaded[-1].content)) == (True, type(last))


class Level(enum.IntFlag):
    A = 1
    B = 2


@dataclasses.dataclass
class Wrapped:
    content: Any


def interrupted(call, error, point):
    """Raise at the nth place where CPython delivers signals. Give the outcome, if there is one."""
    count = itertools.count()

    def profile(frame, event, _):
        # Python discards what is raised while a generator is closed, and pydantic is not ours.
        is_ours = "statekeep" in frame.f_globals["__name__"] and frame.f_code.co_name != "<genexpr>"
        if event in ("call", "c_return") and is_ours and next(count) == point:
            raise error

    sys.setprofile(profile)
    try:
        outcome = call()
    except BaseException as raised:
        outcome = raised
    finally:
        sys.setprofile(None)
    return outcome if next(count) > point else None


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TypeError, ValueError])
@pytest.mark.parametrize("action", ["encode", "decode"])
def test_an_interrupt_reaches_the_caller_and_spoils_nothing(action, kind):
    value = {"run": [Note(body=1)] * 8, 1: Box((date.min, Colour.RED, Fraction(1, 2), len))}
    value = Lenient([Wrapped({Level(3)}), value], repr)

    def fresh():
        codec = Codec()
        codec.classes.register(Wrapped, (), vars, lambda fields: Wrapped(**fields))
        if action == "encode":
            return lambda: codec.encode(value, is_state=True)
        return lambda: codec.decode(data)

    data = Codec().encode(value, is_state=True)
    expected = fresh()()
    for point in itertools.count():
        call, error = fresh(), kind("interrupt")
        if (outcome := interrupted(call, error, point)) is None:
            break
        assert outcome is error, point
        assert call() == expected
    assert point > 100


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Windows has no timer signals.")
def test_a_real_signal_is_never_lost_in_a_hook():
    def repeat_under_a_timer(call):
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        for _ in range(2000):
            call()

    def run():
        gc.disable()  # Python discards an exception that is raised in a collector's callback.
        codec, value = Codec(), [[*range(300), date.min]] * 200
        data = codec.encode(value)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for call in [lambda: codec.encode(value), lambda: codec.decode(data)] * 50:
            with pytest.raises(KeyboardInterrupt):
                repeat_under_a_timer(call)
        return codec.decode(data) == value

    assert in_child(run)


class Part(TypedDict):
    text: str


class Reply(TypedDict):
    content: str | Iterable[Part]


class Thread(pydantic.BaseModel):
    replies: Iterable[Reply]


def test_as_type_gives_lists_for_iterables(keep):
    replies = [{"content": [{"text": "a"}]}, {"content": "b"}]
    keep.store["k"] = {"replies": replies}
    assert keep.store.get("k", as_type=dict[str, list[Reply]]) == {"replies": replies}
    assert keep.store.get("k", as_type=Thread).replies == replies
    keep.store["k"] = {"content": [{"text": 1}]}
    with pytest.raises(EncodingError, match="text"):
        keep.store.get("k", as_type=Reply)


def test_a_validator_that_fails_under_as_type_is_the_cause(keep):
    keep.store["k"] = 0
    with pytest.raises(EncodingError) as caught:
        keep.store.get("k", as_type=Annotated[int, pydantic.AfterValidator(lambda n: 1 / n)])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
