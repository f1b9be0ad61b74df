"""The saver's methods, against LangGraph's conformance suite and its own savers."""

# ruff: noqa: E402
import asyncio
import random

import pytest

from support.packages import require

require("langgraph.checkpoint.conformance")

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver
from support.graphs import DeltaState, chat, say, sqlite_saver, thread


@pytest.fixture
def saver():
    with StatekeepSaver("memory://") as saver:
        yield saver


def put(saver, config, checkpoint_id, values=None, **metadata):
    checkpoint = empty_checkpoint() | {"id": checkpoint_id, "channel_values": values or {}}
    checkpoint["ts"] = "2025-01-01T00:00:00+00:00"
    return saver.put(config, checkpoint, metadata, {})


def test_all_81_conformance_tests_pass(uri):
    @checkpointer_test(name="statekeep")
    async def fresh():
        async with StatekeepSaver(uri) as saver:
            yield saver
            saver.keep.erase(everything=True)

    results = asyncio.run(validate(fresh)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


@pytest.mark.parametrize("seed", range(5))
def test_the_same_calls_give_the_same_answers_as_sqlite(saver, seed):
    rng, stock = random.Random(seed), sqlite_saver()
    saved = []

    def both(call):
        ours, theirs = call(saver), call(stock)
        assert ours == theirs
        return ours

    def step(number):
        place = thread(rng.choice(["a", "b", "7"]), checkpoint_ns=rng.choice(["", "sub:1"]))
        known = rng.choice(saved) if saved else place
        if rng.random() < 0.5 or not saved:
            parent, values = rng.choice([place, known]), {rng.choice("xy"): [number]}
            saved.append(both(lambda s: put(s, parent, f"{number:04}", values, n=number % 3)))
        elif rng.random() < 0.95:
            channels = rng.choice([["x", "y"], ["y"], ["__error__"], ["__resume__"]])
            task, path = rng.choice([("t1", "~z"), ("t2", "~a"), ("t/3", "")])
            both(lambda s: s.put_writes(known, [(c, number) for c in channels], task, path))
        else:
            both(lambda s: s.delete_thread(known["configurable"]["thread_id"]))
        config = rng.choice([place, known])
        both(lambda s: s.get_tuple(config))
        both(lambda s: s.get_delta_channel_history(config=config, channels=["x", "y", "z"]))
        scope = rng.choice([None, thread("a"), config])
        options = {
            "filter": rng.choice([None, {"n": 1}, {"absent": None}]),
            "before": rng.choice([None, rng.choice(saved)]),
            "limit": rng.choice([None, 0, 1, 3]),
        }
        both(lambda s: list(s.list(scope, **options)))

    for number in range(100):
        step(number)


def test_a_slow_clock_does_not_hide_the_latest_checkpoint(saver):
    put(saver, put(saver, thread(), "2"), "1")
    assert saver.get(thread())["id"] == "1"
    assert [found.checkpoint["id"] for found in saver.list(thread())] == ["1", "2"]


def test_listing_a_history_takes_few_requests(s3_uri, moto):
    graph = chat(StatekeepSaver(s3_uri))
    for _ in range(10):
        say(graph, "hi")
    cold = chat(StatekeepSaver(s3_uri))
    moto.requests.clear()
    assert len(list(cold.get_state_history(thread()))) == 30
    assert len(moto.requests) <= 4


def test_a_history_larger_than_one_read_is_listed_whole(saver):
    config = thread()
    for number in range(12):
        config = put(saver, config, f"{number:02}", {"blob": bytes(2_000_000), "n": number})
    listed = [found.checkpoint["channel_values"]["n"] for found in saver.list(thread())]
    assert listed == list(range(12))[::-1]


def test_threads_of_other_frameworks_are_not_listed_or_misread(saver):
    saver.keep.checkpointer.save_state("other", {"todo": []})
    put(saver, thread(), "0")
    assert [found.checkpoint["id"] for found in saver.list(None, limit=1)] == ["0"]
    with pytest.raises(statekeep.ConfigError, match="not LangGraph's"):
        saver.get_tuple(thread("other"))


def test_deleting_a_run_that_a_delta_channel_needs_is_refused(saver):
    graph = chat(saver, DeltaState)
    for run in ("first", "second"):
        say(graph, run, thread() | {"metadata": {"run_id": run}})
    with pytest.raises(statekeep.ConflictError, match="needs it"):
        saver.delete_for_runs(["first"])
    saver.delete_for_runs(["second"])
    assert say(graph, "third") == ["first", "seen 1", "third", "seen 3"]


def test_a_missing_ancestor_of_a_delta_channel_is_an_error(saver):
    checkpoint = empty_checkpoint() | {"channel_versions": {"log": 1}}
    metadata = {"counters_since_delta_snapshot": {"log": (1, 1)}}
    config = saver.put(thread(checkpoint_id="pruned"), checkpoint, metadata, {})
    with pytest.raises(statekeep.NotFoundError, match="pruned"):
        saver.get_delta_channel_history(config=config, channels=["log"])


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda saver: saver.prune(["t"], strategy="newest"), "keep_latest"),
        (lambda saver: saver.prune("t", strategy="delete"), "lone string"),
        (lambda saver: saver.delete_for_runs("run"), "lone string"),
        (lambda saver: saver.put_writes(thread(), [("x", 1)], "task"), "checkpoint_id"),
        (lambda saver: saver.copy_thread("t", "t"), "already exists"),
    ],
)
def test_bad_calls_are_refused_and_change_nothing(saver, call, problem):
    put(saver, put(saver, thread(), "1"), "2")
    with pytest.raises(statekeep.StatekeepError, match=problem):
        call(saver)
    assert len(list(saver.list(thread()))) == 2


def test_it_defaults_as_open_does_and_keeps_to_its_namespace(tmp_path, monkeypatch):
    monkeypatch.setenv("STATEKEEP_URI", str(tmp_path))
    with StatekeepSaver() as own:
        put(own, thread(), "1")
    keep = statekeep.open(tmp_path)
    assert keep.checkpointer.list_threads() == ["t"]
    assert StatekeepSaver(keep.namespace("tenant")).get(thread()) is None
