"""Threads that are copied to LangGraph's own savers carry on there."""

# ruff: noqa: E402
import asyncio
import time

import pytest

from support.packages import require

require("langgraph.checkpoint.sqlite")

from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.base import id as ids
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver
from support.format_archives import unpacked
from support.graphs import (
    LOGS,
    STATES,
    approval,
    careless_cart,
    chat,
    contents,
    each,
    say,
    sqlite_saver,
    stock_postgres_uri,
    thread,
    write_threads,
)


@pytest.fixture(scope="module", params=["new", pytest.param("released", marks=pytest.mark.newest)])
def saver(request, tmp_path_factory):
    """It holds `write_threads`, as this release or the first one wrote them."""
    folder = tmp_path_factory.mktemp("threads")
    if request.param == "released":
        folder = unpacked("format-1-adapters", folder) / "threads"
    with StatekeepSaver(statekeep.open(folder, sync=False)) as saver:
        if request.param == "new":
            write_threads(saver)
        version = max(saver.get(thread("cart"))["channel_versions"].values())
        assert (len(version) == 10) == (request.param == "released")
        yield saver


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def stock(request):
    if request.param != "postgres":
        yield InMemorySaver() if request.param == "memory" else sqlite_saver()
        return
    require("langgraph.checkpoint.postgres")
    from langgraph.checkpoint.postgres import PostgresSaver  # noqa: PLC0415

    uri = stock_postgres_uri(request.getfixturevalue("postgres"))
    with PostgresSaver.from_conn_string(uri) as saver:
        saver.setup()
        yield saver


def history(graph, config):
    return [
        (s.config, s.parent_config, s.created_at, s.next, s.metadata["step"], contents(s.values))
        for s in graph.get_state_history(config)
    ]


@each("kind", STATES)
def test_an_edited_thread_keeps_its_branches_and_goes_on(saver, stock, kind):
    name = f"edited-{kind}"
    assert saver.copy_to(stock, [name, "unknown"]) == [name]
    graph, config = chat(stock, STATES[kind]), thread(name)
    assert history(graph, config) == history(chat(saver, STATES[kind]), config)
    abandoned = [s.config for s in graph.get_state_history(config) if not s.next][1]
    say(graph, "d", config)
    assert say(graph, "e", config)[::2] == ["a", "b", "instead", "d", "e"]
    assert contents(graph.get_state(config).values)[-1] == "seen 9"
    assert say(graph, "back", abandoned)[::2] == ["a", "b", "c", "back"]


@each("kind", LOGS)
def test_an_interrupted_subgraph_resumes(saver, stock, kind):
    config, ran = thread(f"asking-{kind}"), []
    saver.copy_to(stock, [f"asking-{kind}"])
    graph = approval(stock, ran, LOGS[kind])
    assert [asked.value for asked in graph.get_state(config).interrupts] == ["refund"]
    graph.invoke(Command(resume="yes"), config)
    assert graph.get_state(config).values["log"] == ["go", "a", "yes", "c", "end"]
    assert ran == ["end"]


def test_a_value_that_was_edited_in_place_arrives(saver, stock):
    saver.copy_to(stock, ["cart"])
    final = careless_cart(stock).invoke({"add": "jam"}, thread("cart"))
    assert final["items"] == ["tea", "milk", "jam"]


def test_an_old_thread_that_went_on_here_leaves_too(saver, stock):
    here = StatekeepSaver("memory://")
    here.copy_from(saver, ["edited-plain"])
    say(chat(here), "d", thread("edited-plain"))
    here.prune(["edited-plain"])
    here.copy_to(stock)
    assert say(chat(stock), "e", thread("edited-plain"))[::2] == ["a", "b", "instead", "d", "e"]


@each("schema", STATES)
def test_a_thread_from_a_slow_clock_goes_on_from_its_last_turn(stock, schema, monkeypatch):
    saver = StatekeepSaver("memory://")
    say(chat(saver, schema), "a")
    with monkeypatch.context() as patch:
        earlier = time.time_ns() - 60 * 10**9
        patch.setattr(ids, "_last_v6_timestamp", None)
        patch.setattr(time, "time_ns", lambda: earlier)
        say(chat(saver, schema), "slow")
    saved = [found.checkpoint["id"] for found in saver.list(thread())]
    assert saved[0] < saved[-1]
    for _ in range(2):
        saver.copy_to(stock)
    assert len(list(stock.list(thread()))) == len(saved)
    assert say(chat(stock, schema), "b") == ["a", "seen 1", "slow", "seen 3", "b", "seen 5"]


def test_ids_that_cannot_be_put_in_order_are_refused():
    saver, target, config = StatekeepSaver("memory://"), InMemorySaver(), thread()
    for name in "ba":
        config = saver.put(config, empty_checkpoint() | {"id": name}, {}, {})
    with pytest.raises(statekeep.ConfigError, match="neither rising nor UUIDs"):
        saver.copy_to(target)
    assert list(target.list(None)) == []


class Counting(InMemorySaver):
    get_next_version = BaseCheckpointSaver.get_next_version


@pytest.mark.parametrize(("first", "last"), [(Counting, sqlite_saver), (sqlite_saver, Counting)])
def test_versions_get_the_targets_type(first, last):
    source, saver, target = first(), StatekeepSaver("memory://"), last()
    say(chat(source), "a")
    saver.copy_from(source)
    say(chat(saver), "b")
    saver.copy_to(target)
    assert say(chat(target), "c") == ["a", "seen 1", "b", "seen 3", "c", "seen 5"]


def test_copying_again_adds_what_is_new_and_buries_nothing(stock):
    saver = StatekeepSaver("memory://")
    saver.keep.checkpointer.save_state("not LangGraph's", {"todo": []})
    for text in "ab":
        say(chat(saver), text)
        assert saver.copy_to(stock) == ["t"]
    assert history(chat(stock), thread()) == history(chat(saver), thread())
    say(chat(stock), "there")
    saver.copy_to(stock)
    say(chat(saver), "here")
    with pytest.raises(statekeep.ConflictError, match="source lacks"):
        saver.copy_to(stock)
    assert say(chat(stock), "c")[::2] == ["a", "b", "there", "c"]


def test_an_async_saver_is_the_target(saver, tmp_path):
    async def copy():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "new.db")) as target:
            return await saver.acopy_to(target, ["asking-plain"])

    assert asyncio.run(copy()) == ["asking-plain"]
    graph = approval(sqlite_saver(tmp_path / "new.db"), [])
    assert graph.invoke(Command(resume="yes"), thread("asking-plain"))["log"][-1] == "end"


def test_a_new_thread_survives_a_replay_by_hand(stock):
    """As LangGraph's server and users' scripts copy threads."""
    saver = StatekeepSaver("memory://")
    say(chat(saver), "a")
    past = saver.get_tuple(thread()).config
    say(chat(saver), "b")
    say(chat(saver), "instead", past)
    for found in list(saver.list(thread()))[::-1]:
        parent = found.parent_config or thread(checkpoint_ns="")
        stock.put(parent, found.checkpoint, found.metadata, found.checkpoint["channel_versions"])
    assert say(chat(stock), "c") == ["a", "seen 1", "instead", "seen 3", "c", "seen 5"]
