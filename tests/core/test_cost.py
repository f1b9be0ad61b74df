"""Counts and bytes, which do not depend on the machine."""

import random
from itertools import islice
from pathlib import Path

import pytest

import statekeep
from statekeep.backend import Item, LogSlice
from support.samples import texts
from support.scale import scaled

IMAGE = random.Random(0).randbytes(1_000_000)


def chat_messages(count, size=650):
    return [{"role": "user", "content": text} for text in islice(texts(size), count)]


STATES = {
    "a growing list": lambda said: {"messages": said, "step": len(said)},
    "two growing lists": lambda said: {"asked": said[::2], "answered": said[1::2]},
    "a short window": lambda said: {"messages": said[-20:]},
    "a long window": lambda said: {"messages": said[-200:]},
    "a growing string": lambda said: "".join(message["content"] for message in said),
    "a list beside an image": lambda said: {"messages": said, "image": IMAGE},
}


@pytest.mark.parametrize("shape", STATES)
def test_600_checkpoints_store_at_most_3_times_their_content(tmp_path, shape):
    said = chat_messages(600, size=300)
    with statekeep.open(tmp_path, sync=False) as keep:
        saved = [keep.checkpointer.save_state("t", STATES[shape](said[:n])) for n in range(1, 601)]
    unique = 600 * 300 + (len(IMAGE) if "image" in shape else 0)
    assert sum(file.stat().st_size for file in Path(tmp_path).rglob("*.*")) <= 3 * unique
    with statekeep.open(tmp_path) as keep:
        for n in (600, *range(1, 600, 7)):
            state = keep.checkpointer.load_state("t", checkpoint_id=saved[n - 1].id)
            assert state == STATES[shape](said[:n])


@pytest.mark.usefixtures("stopped_clock")
def test_s3_requests(moto, s3_uri):
    said = chat_messages(10_000)
    with statekeep.open(s3_uri) as keep:
        chat = keep.conversation("t")
        # Small batches leave the smallest segments, which is the worst case for reading.
        for start in range(0, 9600, 20):
            chat.add_messages(said[start : start + 20])
        moto.requests.clear()
        for message in said[9600:]:
            chat.add_messages([message])
        assert len(moto.requests) <= 1.1 * 400
    for last, most in ((20, 3), (None, 120)):
        moto.requests.clear()
        with statekeep.open(s3_uri) as keep:
            assert keep.conversation("t").list_messages(last=last) == said[-(last or 10_000) :]
        assert len(moto.requests) <= most


def reads(uri, action):
    """The calls that a new handle makes to read, and the bytes that they return."""
    sizes = []

    def counted(method):
        def call(*arguments):
            found = method(*arguments)
            parts = found.records if isinstance(found, LogSlice) else found
            sizes.append(len(found.data) if isinstance(found, Item) else sum(map(len, parts or ())))
            return found

        return call

    with statekeep.open(uri) as keep:
        store, logs = keep._engine.connection.store, keep._engine.connection.checkpointer
        store.get, store.scan = counted(store.get), counted(store.scan)
        if logs:
            logs.read, logs.scan = counted(logs.read), counted(logs.scan)
        action(keep)
    return len(sizes), sum(sizes)


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        # The log's end, and the thread's card.
        (lambda keep: keep.conversation("t").add_messages(["one more"]), 2),
        (lambda keep: keep.conversation("t").list_messages(last=20), 1),
        (lambda keep: len(keep.conversation("t")), 1),
    ],
    ids=["append", "last 20", "len"],
)
def test_the_end_of_a_conversation_costs_the_same_at_any_length(uri, action, expected):
    costs = []
    for count in (500, 5000):
        with statekeep.open(uri) as keep:
            keep.conversation("t").add_messages(chat_messages(count))
        costs.append(reads(uri, action))
    (calls, size), (later_calls, later_size) = costs
    assert calls == later_calls == expected
    assert later_size <= 1.1 * size + 200  # the head of a log on a store names a few more segments


def test_the_latest_state_costs_the_same_after_any_history(memory_uri):
    said = chat_messages(3000, size=300)
    with statekeep.open(memory_uri) as keep:
        for n in range(20, 3000):
            keep.checkpointer.save_state("t", said[n - 20 : n], checkpoint_id=f"{n:04}")

    def resume(keep):
        state = keep.checkpointer.load_checkpoint("t").state
        keep.checkpointer.save_state("t", state, checkpoint_id="3000")

    assert reads(memory_uri, resume)[1] < 40_000


@pytest.mark.parametrize("backend", scaled(["memory"], ["memory", "file"]))
def test_a_page_of_10_000_threads_reads_only_its_names(request, backend):
    uri = request.getfixturevalue(f"{backend}_uri")
    with statekeep.open(uri, **({"sync": False} if backend == "file" else {})) as keep:
        for n in range(10_000):
            keep.conversation(f"{n:05}").add_messages(["x" * 200])
    calls, size = reads(uri, lambda keep: keep.checkpointer.list_threads(limit=20))
    assert (calls, size) == (3, 21 * len("messages/") + 21 * 10)


def test_a_page_of_threads_on_s3_only_lists(moto, s3_uri):
    with statekeep.open(s3_uri) as keep:
        for n in range(60):
            keep.checkpointer.save_state(f"{n:02}", n)
        moto.requests.clear()
        assert len(keep.checkpointer.list_threads(after="10", limit=20)) == 20
    assert [(method, path.count("/")) for method, path in moto.requests] == [("GET", 1)] * 3
