"""What fits, what is refused, and how much memory the cache takes."""

import gc
import random
import tracemalloc
from collections import deque
from dataclasses import dataclass
from typing import Any

import pytest

import statekeep
from statekeep import EncodingError, LimitError
from statekeep._runtime.cache import Cache
from statekeep._storage.log_on_store import LogOverStore
from statekeep.backend import connect
from support.scale import LONG, scaled
from support.values import Note

WRITES = [
    lambda keep, name, value: keep.store.set(name, value),
    lambda keep, name, value: keep.checkpointer.save_state(name, value),
    lambda keep, name, value: keep.conversation(name).add_messages([value]),
]


def assert_stored(keep, name, value):
    for write in WRITES:
        write(keep, name, value)
    assert keep.store[name] == keep.checkpointer.load_state(name) == value
    assert keep.conversation(name).list_messages() == [value]


def assert_refused(name, value, error, message):
    with statekeep.open("memory://") as keep:
        for write in WRITES:
            with pytest.raises(error, match=message):
                write(keep, name, value)
        assert list(keep.dump()) == []


def test_names_of_400_bytes_fit_at_any_depth_of_namespaces(uri):
    name = "é" * 200
    with statekeep.open(uri) as keep:
        assert_stored(keep.namespace(name).namespace(name).namespace(name), name, "value")
        assert keep.namespace(name).namespaces() == [name]


@pytest.mark.parametrize("length", [401, 10_000_000])
def test_a_longer_name_is_refused(length):
    assert_refused(
        "n" * length, "value", LimitError, r"(?s)^.{,99} bytes of UTF-8; the limit is 400"
    )


@dataclass
class Link:
    next: Any


NESTS = {
    "list": lambda inner: [inner],
    "dict": lambda inner: {"k": inner},
    "int keys": lambda inner: {1: inner},
    "tuple": lambda inner: (inner,),
    "deque": lambda inner: deque([inner]),
    "dataclass": Link,
    "model": lambda inner: Note(body=inner),
}


def nested(kind, depth):
    value = "core"
    for _ in range(depth):
        value = NESTS[kind](value)
    return value


@pytest.mark.parametrize("kind", NESTS)
def test_200_levels_of_nesting_fit(kind):
    with statekeep.open("memory://") as keep:
        assert_stored(keep, "deep", nested(kind, 200))


@pytest.mark.parametrize("depth", [300, 5000])
@pytest.mark.parametrize("kind", NESTS)
def test_deeper_nesting_is_refused(kind, depth):
    assert_refused("deep", nested(kind, depth), LimitError, "nested deeper than 200 levels")


@pytest.mark.parametrize("kind", NESTS)
def test_a_value_that_contains_itself_is_refused(kind):
    value = []
    # Twice, so that following it blindly would take for ever.
    value += [NESTS[kind](value)] * 2
    assert_refused("loop", value, EncodingError, "contains itself")


def test_a_value_past_500_mb_is_refused():
    with statekeep.open("memory://") as keep:
        with pytest.raises(LimitError, match="the limit is 500,000,000"):
            keep.checkpointer.save_state("t", bytes(500_000_001))
        assert list(keep.dump()) == []


def test_a_large_state_is_stored_once_and_then_costs_what_changed(uri):
    megabytes = 100 if LONG or uri.startswith("file:") else 3
    choose = random.Random(0)
    state = {"documents": [choose.randbytes(100_000) for _ in range(10 * megabytes)], "step": 0}
    with statekeep.open(uri) as keep:
        first = keep.checkpointer.save_state("t", state)
        state["documents"][7], state["step"] = b"replaced", 1
        keep.checkpointer.save_state("t", state)
        assert keep.usage().total_bytes < first.size + 10_000
    with statekeep.open(uri) as keep:
        is_same = keep.checkpointer.load_state("t") == state  # pytest would print it all
        assert is_same
        keep.checkpointer.delete_thread("t")


def held_by_file(work):
    """The bytes that `work` allocated and left, while what it returns is alive."""
    gc.collect()
    tracemalloc.start()
    try:
        alive = work()
        gc.collect()
        files = tracemalloc.take_snapshot().statistics("filename")
        del alive
        return {each.traceback[0].filename: each.size for each in files}
    finally:
        tracemalloc.stop()


def held_after(work):
    return sum(held_by_file(work).values())


@pytest.mark.timeout(scaled(300, 1800))
def test_memory_stays_within_the_budget_across_many_threads(tmp_path):
    threads, budget = scaled((1500, 1_000_000), (100_000, 16_000_000))

    def work():
        for n in range(threads):
            keep.checkpointer.save_state(f"thread {n}", {"messages": ["Hello " * 50], "step": n})

    with statekeep.open(tmp_path, sync=False, cache_bytes=budget) as keep:
        keep.checkpointer.save_state("first", "so that all modules are loaded")
        files = held_by_file(work)
        assert keep.checkpointer.load_state("thread 0")["step"] == 0
    # What a folder remembers of its groups has a budget of its own.
    groups = sum(
        size for name, size in files.items() if name.endswith(("_layout.py", "_listing.py"))
    )
    held = sum(files.values()) - groups
    print(f"{threads} threads hold {held:,} of {budget:,} bytes, and their groups {groups:,}")
    assert budget / 4 < held <= budget
    assert 0 < groups <= 8_000_000


def long_history(keep, name):
    for n in range(60):
        keep.checkpointer.save_state(name, [n], metadata={"step": n})


def long_ids(keep, name):
    for n in range(8):
        names = {"checkpoint_id": f"{n}" + "🙂" * 1000, "attachments": {"k" * 4000: n}}
        keep.checkpointer.save_state(name, [n], track="🙂" * 1000, **names)


def large_states(keep, name):
    for n in range(4):
        keep.checkpointer.save_state(name, [bytes(60_000), n])


def many_messages(keep, name):
    keep.conversation(name).add_messages(range(150))
    keep.conversation(name).get_message("builds the index")


def long_message_ids(keep, name):
    keep.conversation(name).add_messages(range(10), ids=[f"{n}🙂" + "i" * 4000 for n in range(10)])
    keep.conversation(name).get_message("builds the index")


def long_names(keep, name):
    for n in range(25):
        keep.namespace("tenant").conversation(f"{name} {n}".ljust(400)).add_messages([n])


def many_keys(keep, name):
    for n in range(25):
        keep.store.set(f"{name} {n}".ljust(400), n)


@pytest.mark.parametrize(
    "use",
    [long_history, long_ids, large_states, many_messages, long_message_ids, long_names, many_keys],
)
def test_memory_stays_within_the_budget_whatever_the_threads_hold(sqlite_uri, use):
    budget = 1_000_000
    with statekeep.open(sqlite_uri, sync=False, cache_bytes=budget) as keep:
        use(keep, "so that all modules are loaded")
        held = held_after(lambda: [use(keep, f"thread {n}") for n in range(20)])
    assert held <= budget
    print(f"{use.__name__} holds {held / budget:.0%} of the budget")


def test_a_folder_remembers_its_groups_within_a_bound_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("statekeep_filesystem._layout._REMEMBERED_BYTES", 100_000)
    with statekeep.open(tmp_path, sync=False) as keep:
        many_keys(keep, "so that all modules are loaded")
        assert held_after(lambda: [many_keys(keep, f"thread {n}") for n in range(10)]) <= 400_000


@pytest.mark.parametrize(("records", "size"), [(1, 50), (500, 50), (3, 20_000)])
def test_memory_stays_within_the_budget_for_logs_on_a_plain_store(tmp_path, records, size):
    cache = Cache(500_000)
    logs = LogOverStore(connect(tmp_path, sync=False).store, lambda: cache)

    def work():
        for n in range(600 // records + 20):
            logs.append(f"states/{n:x}", [bytes(size) for _ in range(records)], None)

    assert cache.budget / 4 < held_after(work) <= cache.budget
