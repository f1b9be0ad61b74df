"""The saver's methods, against LangGraph's conformance suite and its own savers."""

# ruff: noqa: E402
import asyncio
import copy
import random
import re
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass

import pytest

from support.packages import require

require("langgraph.checkpoint.sqlite")

from langgraph._internal._constants import CONFIG_KEY_RUNTIME, CONFIG_KEY_TASK_ID
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver, _graph_runs
from support.backends import BACKENDS, CLOUDS
from support.graphs import DeltaState, chat, say, sqlite_saver, thread


@pytest.fixture
def saver():
    with StatekeepSaver("memory://") as saver:
        yield saver


def put(saver, config, checkpoint_id, values=None, **metadata):
    checkpoint = empty_checkpoint() | {"id": checkpoint_id, "channel_values": values or {}}
    checkpoint["ts"] = "2025-01-01T00:00:00+00:00"
    return saver.put(config, checkpoint, metadata, {})


@pytest.mark.newest
@pytest.mark.parametrize("backend", sorted({*BACKENDS, *CLOUDS, "mariadb"} - {"valkey"}))
def test_all_81_conformance_tests_pass(request, backend):
    uri = request.getfixturevalue("minio_uri" if backend == "s3" else f"{backend}_uri")
    require("langgraph.checkpoint.conformance")
    from langgraph.checkpoint.conformance import checkpointer_test, validate  # noqa: PLC0415

    @checkpointer_test(name="statekeep")
    async def fresh():
        async with StatekeepSaver(uri) as saver:
            yield saver
            saver.keep.erase(everything=True)

    results = asyncio.run(validate(fresh)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


@pytest.mark.newest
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
            name = known["configurable"]["thread_id"]
            both(lambda s: s.delete_thread(name))
            # Only statekeep refuses a write to a checkpoint that has been deleted.
            saved[:] = [each for each in saved if each["configurable"]["thread_id"] != name]
        config = rng.choice([place, known])
        both(lambda s: s.get_tuple(config))
        both(lambda s: s.get_delta_channel_history(config=config, channels=["x", "y", "z"]))
        scope = rng.choice([None, thread("a"), config])
        options = {
            "filter": rng.choice([None, {"n": 1}, {"absent": None}]),
            "before": rng.choice([None, rng.choice(saved or [None])]),
            "limit": rng.choice([None, 0, 1, 3]),
        }
        both(lambda s: list(s.list(scope, **options)))

    for number in range(100):
        step(number)


def test_a_slow_clock_does_not_hide_the_latest_checkpoint(saver):
    put(saver, put(saver, thread(), "2"), "1")
    assert saver.get(thread())["id"] == "1"
    assert [found.checkpoint["id"] for found in saver.list(thread())] == ["1", "2"]


def test_a_late_write_goes_behind_the_latest_as_on_sqlite(saver):
    for each in (saver, stock := sqlite_saver()):
        start = put(each, thread(checkpoint_ns=""), "1")
        put(each, put(each, start, "4"), "5")
        put(each, put(each, start, "2"), "3")
    assert saver.get(thread())["id"] == "5"
    assert list(saver.list(thread())) == list(stock.list(thread()))


def test_versions_have_the_stock_form_and_differ_between_branches(saver):
    first = saver.get_next_version(None, None)
    one, other = (saver.get_next_version(first, None) for _ in range(2))
    assert re.fullmatch(r"0{31}2\.0\.\d{16}", one)
    assert first < one != other
    assert one < sqlite_saver().get_next_version(one, None)


@pytest.mark.parametrize("current", ["0000000009", "0000000009.0.5", f"{9:032}", 9, 9.5])
def test_a_thread_keeps_a_form_in_which_its_versions_compare(saver, current):
    assert saver.get_next_version(current, None) > current


def test_calls_that_wait_for_one_thread_do_not_hold_up_another(saver):
    free = threading.Event()
    busy = put(saver, thread("busy"), "1")
    put(saver, thread("other"), "1")

    async def history(config):
        return [found async for found in saver.alist(config)]

    def block(name):
        method = getattr(saver, name)

        def blocked(*args, **options):
            if "other" not in repr(args):
                free.wait()
            return method(*args, **options)

        setattr(saver, name, blocked)

    calls = {
        "put": lambda: saver.aput(busy, empty_checkpoint(), {}, {}),
        "put_writes": lambda: saver.aput_writes(busy, [("x", 1)], "task"),
        "get_tuple": lambda: saver.aget_tuple(config=busy),
        "list": lambda: history(busy),
        "get_delta_channel_history": lambda: saver.aget_delta_channel_history(
            config=busy, channels=["x"]
        ),
        "prune": lambda: saver.aprune(["busy"]),
        "copy_thread": lambda: saver.acopy_thread("busy", uuid.uuid4()),
        "delete_thread": lambda: saver.adelete_thread("busy"),
    }
    for name in calls.keys() - {"list"}:
        block(name)
    listing = saver.list

    def blocked_listing(config, **options):
        if config is busy:
            free.wait()
        yield from listing(config, **options)

    saver.list = blocked_listing

    async def unless_deleted(call):
        # Once they are let go, the writes race with the deletes.
        with suppress(statekeep.ErasedError):
            await call()

    async def run():
        stuck = [unless_deleted(call) for call in calls.values() for _ in range(40)]
        waiting = asyncio.gather(*stuck)
        try:
            await asyncio.sleep(0)
            found = await asyncio.wait_for(saver.aget_tuple(thread("other")), 60)
            assert await asyncio.wait_for(history(thread("other")), 60) == [found]
            assert not waiting.done()
        finally:
            free.set()
            await waiting

    asyncio.run(run())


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


def test_another_frameworks_track_is_not_listed_or_deleted(saver):
    put(saver, thread(), "0", run_id="run")
    saver.keep.checkpointer.save_state("t", {"todo": []}, track="own", metadata={"run_id": "run"})
    assert [found.checkpoint["id"] for found in saver.list(None)] == ["0"]
    saver.delete_for_runs(["run"])
    assert saver.keep.checkpointer.tracks("t") == ["own"]


@pytest.mark.parametrize("limit", [None, 2])
@pytest.mark.parametrize("part", ["state", "metadata"])
def test_an_unreadable_thread_is_left_out_of_a_listing(memory_uri, part, limit, caplog):
    @dataclass
    class Local:
        pass

    writer, reader = StatekeepSaver(memory_uri), StatekeepSaver(memory_uri)
    put(writer, thread("a"), "1")
    put(writer, thread("c"), "2")
    put(writer, thread("b"), "3", **{"values" if part == "state" else "note": {"x": Local()}})
    assert [found.checkpoint["id"] for found in reader.list(None, limit=limit)] == ["2", "1"]
    assert re.search(r"Left out.*'b'.*Local", caplog.text)
    with pytest.raises(statekeep.EncodingError, match="Local"):
        list(reader.list(thread("b")))


def test_a_deep_copy_uses_the_same_storage(saver):
    put(copy.deepcopy({"saver": saver})["saver"], thread(), "1")
    assert saver.get(thread())["id"] == "1"


@pytest.mark.parametrize("strategy", ["delete", "delete_all"])
def test_pruning_takes_the_servers_word_for_delete_too(saver, strategy):
    put(saver, thread(), "1")
    saver.prune(["t"], strategy=strategy)
    assert saver.get(thread()) is None


@pytest.mark.newest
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


def test_a_serializer_that_would_be_ignored_is_refused(saver):
    encrypting = EncryptedSerializer(cipher=None)
    with pytest.raises(statekeep.ConfigError, match=r"encrypted\+"):
        saver.serde = encrypting
    with pytest.raises(statekeep.ConfigError, match=r"encrypted\+"):
        StatekeepSaver("memory://", serde=encrypting)
    assert say(chat(StatekeepSaver("memory://", serde=JsonPlusSerializer())), "Hi")[0] == "Hi"


def test_a_program_for_a_stock_saver_runs_unchanged(sqlite_uri):
    async def again():
        async with StatekeepSaver.from_conn_string(sqlite_uri) as saver:
            await saver.setup()
            return await chat(saver).ainvoke({"messages": ["Again"]}, thread())

    with StatekeepSaver.from_conn_string(sqlite_uri) as saver:
        saver.setup()
        say(chat(saver), "Hi")
    assert len(asyncio.run(again())["messages"]) == 4


def test_the_private_names_that_tell_runs_apart_are_still_langgraphs():
    assert (_graph_runs._RUNTIME, _graph_runs._TASK) == (CONFIG_KEY_RUNTIME, CONFIG_KEY_TASK_ID)


def test_it_defaults_as_open_does_and_keeps_to_its_namespace(tmp_path, monkeypatch):
    monkeypatch.setenv("STATEKEEP_URI", str(tmp_path))
    with StatekeepSaver() as own:
        put(own, thread(), "1")
    keep = statekeep.open(tmp_path)
    assert keep.checkpointer.list_threads() == ["t"]
    assert StatekeepSaver(keep.namespace("tenant")).get(thread()) is None
