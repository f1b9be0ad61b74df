"""`Lenient`: a stand-in for what cannot be stored exactly."""

import threading
from dataclasses import dataclass

import pytest

import statekeep
from statekeep import Lenient

LOCK = threading.Lock()


@dataclass
class Job:
    name: str
    handle: object


def locks_as_text(part):
    return "a lock" if part is LOCK else NotImplemented


def jobs_as_names(part):
    return part.name if isinstance(part, Job) else NotImplemented


@pytest.mark.parametrize("key", ["text", 1])
def test_only_what_would_be_refused_is_converted(key):
    store = statekeep.open("memory://").store
    value = {key: [Job("a", LOCK), Job("b", (1, 2))]}
    store.set("k", Lenient(value, locks_as_text))
    assert store["k"] == {key: [Job("a", "a lock"), Job("b", (1, 2))]}
    store.set("k", Lenient(value, jobs_as_names))
    assert store["k"] == {key: ["a", Job("b", (1, 2))]}


def test_it_serves_for_states_metadata_attachments_and_messages():
    keep, value = statekeep.open("memory://"), Lenient({"x": LOCK}, locks_as_text)
    keep.checkpointer.save_state("t", value, metadata=value, attachments={"a": value})
    keep.conversation("t").add_messages([value])
    saved = keep.checkpointer.load_checkpoint("t")
    found = [saved.state, saved.checkpoint.metadata, saved.attachments["a"]]
    assert [*found, *keep.conversation("t")] == [{"x": "a lock"}] * 4


def test_what_is_not_converted_is_refused_with_its_path():
    store = statekeep.open("memory://").store
    with pytest.raises(statekeep.EncodingError, match=r"value\[1\]\.handle"):
        store.set("k", Lenient([LOCK, Job("a", object())], locks_as_text))
    with pytest.raises(statekeep.StatekeepError):
        store.set("k", Lenient(object(), lambda _: object()))
    with pytest.raises(statekeep.StatekeepError):
        store.set("k", Lenient(object(), lambda part: part))
    assert "k" not in store


@pytest.mark.parametrize(
    ("naming", "path"),
    [
        ({"name": "write"}, "write[1]['invoice'][0]"),
        ({"name": "", "within": [1]}, "invoice[0]"),
        ({"name": "bill", "within": [1, "invoice"]}, "bill[0]"),
        ({"name": "other", "within": [0]}, "value[1]['invoice'][0]"),
    ],
)
def test_an_error_starts_at_the_named_root(keep, naming, path):
    with pytest.raises(statekeep.EncodingError) as caught:
        keep.store.set("k", Lenient(["task", {"invoice": [LOCK]}], **naming))
    assert f"Cannot store {path}:" in str(caught.value)
