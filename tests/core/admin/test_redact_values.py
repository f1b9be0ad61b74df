"""What a redaction does to each kind of value, and what it refuses or reports."""

import asyncio
import enum
import json
import logging
import pickle
import uuid
from collections import Counter, OrderedDict, UserString, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from ipaddress import ip_address
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict

import statekeep
from statekeep import ConfigError, ConflictError, NotFoundError
from support.redaction import CARD, keys_with
from support.secrets import everything_in

GONE = "[redacted]"


class Note(BaseModel):
    model_config = ConfigDict(extra="allow")
    text: str
    count: int = 0


@dataclass(frozen=True)
class Line:
    text: str


class Pair(NamedTuple):
    text: str
    other: int


class Plan(enum.Enum):
    SECRET = "platinum-partner"


@pytest.fixture
def keep():
    with statekeep.open("memory://", types=[Note, Line, Pair, Plan]) as keep:
        yield keep


def redacted(keep, value, text=CARD, *replacement):
    keep.checkpointer.save_state("t", [value])
    keep.redact("t", text, *replacement)
    return keep.checkpointer.load_state("t")[0]


def samples(text):
    return {
        "standard": [(text, 1), {text}, frozenset([text]), deque([text], 3), PurePosixPath(text)],
        "bytes": [text.encode(), bytearray(text.encode()), f"\udc80 {text}", "x" * 70_000 + text],
        "keys": [{text: 1}, {(1, text): 2, 3: text}, OrderedDict({text: 1}), Counter([text])],
        "kinds": [defaultdict(list, a=[text]), UserString(text), SimpleNamespace(a=text)],
        "classes": [Note(text=text, **{text: 1}), Line(text), Pair(text, 1), {Line(text): 1}],
        "mistyped": Note.model_construct(text=text, count="many"),
        "models": [Note(text=f"{n} {text}", **{text: text}) for n in range(40)],
        "others": [1, 1.0, True, None, 2**80, Decimal("1.10"), datetime(2026, 1, 2, tzinfo=UTC)],
    }


def test_values_keep_their_types_in_a_process_without_their_classes(memory_uri):
    with statekeep.open(memory_uri) as app, statekeep.open(memory_uri) as operator:
        app.checkpointer.save_state("t", samples(CARD))
        with pytest.MonkeyPatch.context() as patch:
            for name in ("Note", "Line", "Pair"):
                patch.delitem(globals(), name)
            assert operator.redact("t", CARD) > 120
        state = app.checkpointer.load_state("t")
        assert repr(state) == repr(samples(GONE))
        assert state["models"][0].model_fields_set == {"text", GONE}
        assert keys_with(app) == []


@pytest.mark.parametrize("as_bytes", [False, True])
@settings(max_examples=25)
@given(st.text('é"\\/\n😀<xyz ', min_size=1, max_size=6), st.booleans(), st.integers(1, 3))
def test_json_stays_json_however_it_escaped_the_text(as_bytes, middle, ascii_only, depth):
    def nested(value):
        for _ in range(depth):
            value = json.dumps({"said": value}, ensure_ascii=ascii_only)
        return value

    text, replacement = f"Q{middle}Q", 'a "quoted" \\'
    document = nested(f"before {text} after")
    with statekeep.open("memory://") as keep:
        found = redacted(keep, document.encode() if as_bytes else document, text, replacement)
    assert isinstance(found, bytes) == as_bytes
    for _ in range(depth):
        found = json.loads(found)["said"]
    assert found == f"before {replacement} after"


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        ('args: {"name": "Zo\\u00EB', "Zoë", 'args: {"name": "[redacted]'),
        ('["\\u0061bc"]', "abc", '["[redacted]"]'),
        (b'{"card":  4111111111111234}', "4111111111111234", b'{"card":  "[redacted]"}'),
        ('{"pin": "77", "a": 1}', '"pin": "77"', '{[redacted], "a": 1}'),
        (
            {"one": 1, "two": 2, GONE: 3},
            ["one", "two"],
            {f"{GONE} (2)": 1, f"{GONE} (3)": 2, GONE: 3},
        ),
        ('{"one": 1, "two": 2}', ["one", "two"], '{"[redacted]": 1, "[redacted] (2)": 2}'),
        ("Ann Lee and Ann", ["Ann", "Ann Lee"], f"{GONE} and {GONE}"),
        ({"channel": "ann", "ann_id": 1}, "ann", {"channel": GONE, f"{GONE}_id": 1}),
        (f"7412 {uuid.UUID(int=0x7412)}", "7412", f"{GONE} {uuid.UUID(int=0x7412)}"),
        (Line("text"), "text", Line(GONE)),
    ],
)
def test_what_is_replaced(keep, value, text, expected):
    assert redacted(keep, value, text) == expected


@pytest.mark.parametrize(
    ("text", "replacement", "expected"),
    [("red", GONE, f"a {GONE} abb"), ("ab", "a", "a red a"), ("red", "", "a  abb")],
)
def test_a_repeat_changes_nothing_whatever_the_replacement(keep, text, replacement, expected):
    assert redacted(keep, "a red abb", text, replacement) == expected
    assert keep.redact("t", text, replacement) == 0
    assert keep.checkpointer.load_state("t") == [expected]


@pytest.mark.parametrize(
    ("value", "text", "place"),
    [
        (4111111111111234, "4111111111111234", "a number"),
        (7412.0, "7412", "a number"),
        (10**25 + 4111111111111234, "4111111111111234", "a number"),
        (date(1990, 5, 17), "1990-05-17", "a time"),
        (uuid.UUID(int=7**40), str(uuid.UUID(int=7**40)), "a UUID"),
        (pickle.dumps(CARD), CARD, "binary data"),
        (CARD.encode("utf-16"), CARD, "binary data"),
        (b"\xdd\xff\xff\xff\xff" + CARD.encode(), CARD, "binary data"),
        (Plan.SECRET, "platinum", "an enum"),
        (ip_address("10.1.2.3"), "10.1.2.3", "IPv4Address"),
    ],
)
def test_what_cannot_change_is_reported_once_the_rest_is_done(keep, value, text, place):
    keep.checkpointer.save_state("t", [value, f"is {text}"])
    for dry_run in (True, False, False):
        with pytest.raises(ConflictError, match=place) as caught:
            keep.redact("t", text, dry_run=dry_run)
        assert text not in everything_in(caught.value)
    assert keep.checkpointer.load_state("t") == [value, f"is {GONE}"]


IDS = {
    "a message's id": lambda keep: keep.conversation("t").add_messages([1], ids=[CARD]),
    "a checkpoint": lambda keep: keep.checkpointer.save_state("t", 1, checkpoint_id=CARD),
    "track": lambda keep: keep.checkpointer.save_state("t", 1, track=CARD),
    "attachment's key": lambda keep: keep.checkpointer.attach("t", "c", {CARD: 1}),
    "owner": lambda keep: keep.checkpointer.update_thread("t", owner=CARD),
    "'memories'": lambda keep: keep.memories().put(CARD, "a", thread_id="t"),
}


@pytest.mark.parametrize("place", IDS)
def test_an_id_stays_and_is_reported(keep, place):
    keep.conversation("t").add_messages([f"is {CARD}"])
    IDS[place](keep)
    with pytest.raises(ConflictError, match=place) as caught:
        keep.redact("t", CARD)
    assert CARD not in everything_in(caught.value)
    assert keep.conversation("t").list_messages()[0] == f"is {GONE}"
    assert keep.verify() == []
    assert keep.memories().keys() in ([], [CARD])


def test_the_text_is_in_no_error_log_or_event(caplog):
    events = []
    caplog.set_level(logging.DEBUG)
    with statekeep.open("memory://", on_event=events.append, slow_after=0) as keep:
        with pytest.raises(NotFoundError) as missing:
            keep.redact(f"chat {CARD}", CARD)
        keep.conversation(f"chat {CARD}").add_messages([CARD])
        with pytest.raises(ConflictError, match="the thread's id") as left:
            asyncio.run(keep.aredact(f"chat {CARD}", CARD))
    assert [event.operation for event in events].count("keep.redact") == 2
    shown = everything_in(missing.value), everything_in(left.value), caplog.text, repr(events)
    assert CARD not in "".join(shown)


@pytest.mark.parametrize(
    ("text", "replacement", "error"),
    [
        ("", GONE, ConfigError),
        (" ", GONE, ConfigError),
        ([], GONE, ConfigError),
        ([CARD, ""], GONE, ConfigError),
        (CARD, CARD, ConfigError),
        (CARD.encode(), GONE, TypeError),
        ([CARD, 4], GONE, TypeError),
        (CARD, None, TypeError),
    ],
)
def test_bad_arguments_change_nothing(keep, text, replacement, error):
    keep.conversation("t").add_messages([CARD])
    with pytest.raises(error) as caught:
        keep.redact("t", text, replacement)
    assert CARD not in everything_in(caught.value)
    assert keep.conversation("t").list_messages() == [CARD]
