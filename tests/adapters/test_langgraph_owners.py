"""`StatekeepSaver(owner=)`, and what a turn costs with the catalog kept."""

# ruff: noqa: E402
import asyncio
import json
import threading
from uuid import UUID

import pytest

import statekeep
from statekeep._runtime import clock
from support.formats import as_format_1
from support.packages import require
from support.programs import wait_until

require("langgraph")

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph

from statekeep_adapters.langgraph import StatekeepSaver
from support.graphs import chat, contents, say, thread
from support.runs import elsewhere, stored

ANN, BOB = thread(user_id="ann"), thread(user_id="bob")


def owners(saver):
    return {t.thread_id: t.owner for t in saver.keep.checkpointer.recent_threads().threads}


def worker(uri):
    return chat(StatekeepSaver(uri, owner="user_id"))


@pytest.mark.parametrize(
    ("source", "config", "owner"),
    [
        ("user_id", ANN, "ann"),
        ("user_id", thread(user_id=7), "7"),
        ("user_id", thread(user_id=UUID(int=1)), str(UUID(int=1))),
        ("user_id", thread() | {"metadata": {"user_id": "ann"}}, "ann"),
        ("user_id", thread(), None),
        (lambda config: config["configurable"]["user"]["id"], thread(user={"id": "ann"}), "ann"),
    ],
)
def test_the_owner_comes_from_the_config(source, config, owner):
    saver = StatekeepSaver("memory://", owner=source)
    asyncio.run(chat(saver).ainvoke({"messages": ["Hi"]}, config))
    assert owners(saver) == {"t": owner}


@pytest.mark.parametrize("owner", [{"id": "ann"}, "a" * 5000], ids=["dict", "long"])
def test_a_bad_owner_is_refused_before_any_checkpoint(owner):
    graph = worker("memory://")
    with pytest.raises(statekeep.ConfigError, match="An owner"):
        say(graph, "Hi", thread(user_id=owner))
    assert graph.checkpointer.keep.checkpointer.history("t") == []


def test_a_format_1_store_takes_an_owner(memory_uri):
    saver = StatekeepSaver(as_format_1(memory_uri), owner="user_id")
    assert say(chat(saver), "Hi", ANN) == ["Hi", "seen 1"]
    [listed] = saver.keep.checkpointer.recent_threads().threads
    assert listed.owner == ANN["configurable"]["user_id"]


@pytest.mark.parametrize("intruder", [BOB, thread()], ids=["another user", "no user"])
@pytest.mark.parametrize("is_same_worker", [True, False])
def test_only_the_owner_reaches_a_thread(memory_uri, intruder, is_same_worker):
    say(anns := worker(memory_uri), "My PIN is 4417", ANN)
    graph, before = anns if is_same_worker else worker(memory_uri), stored(anns.checkpointer.keep)
    saver, latest = graph.checkpointer, anns.get_state(ANN).config["configurable"]
    named = {"configurable": intruder["configurable"] | {"checkpoint_id": latest["checkpoint_id"]}}
    for call in (
        lambda: say(graph, "Hi", intruder),
        lambda: say(graph, "Hi", named),
        lambda: asyncio.run(graph.ainvoke({"messages": ["Hi"]}, intruder)),
        lambda: graph.get_state(intruder),
        lambda: graph.get_state(named),
        lambda: list(graph.get_state_history(intruder)),
        lambda: graph.update_state(intruder, {"messages": ["Hi"]}),
        lambda: saver.put(intruder, empty_checkpoint(), {}, {}),
        lambda: saver.put_writes(named, [("messages", ["Hi"])], "task"),
    ):
        with pytest.raises(statekeep.NotOwnerError, match="has an owner"):
            call()
    assert stored(saver.keep) == before
    assert say(graph, "Again", ANN)[0] == "My PIN is 4417"


def test_the_configs_that_an_owner_is_given_lead_back_to_the_thread():
    graph = worker("memory://")
    for text in "ab":
        say(graph, text, ANN)
    past = [each.config for each in graph.get_state_history(ANN) if not each.next][-1]
    assert say(graph, "instead", past) == ["a", "seen 1", "instead", "seen 3"]
    with pytest.raises(statekeep.NotOwnerError):
        graph.get_state(json.loads(json.dumps(past)))


def test_a_listing_of_all_threads_shows_a_user_only_their_own():
    graph = worker("memory://")
    say(graph, "Hi", thread("anns", user_id="ann"))
    say(graph, "Hi", thread("bobs", user_id="bob"))
    found = graph.checkpointer.list({"configurable": {"user_id": "bob"}})
    assert {each.config["configurable"]["thread_id"] for each in found} == {"bobs"}


def test_a_change_of_owner_reaches_a_worker_that_knew_the_old_one(memory_uri):
    say(graph := worker(memory_uri), "Hi", ANN)
    graph.get_state(ANN)
    statekeep.open(memory_uri).checkpointer.update_thread("t", owner="bob")
    with pytest.raises(statekeep.NotOwnerError):
        graph.get_state(ANN)
    assert len(say(graph, "Hi", BOB)) == 4


def test_of_two_users_who_start_one_thread_at_once_one_is_refused(memory_uri):
    def answer(_):
        elsewhere(say, worker(memory_uri), "Ann's", ANN)
        return "Bob's answer"

    bobs = chat(StatekeepSaver(memory_uri, owner="user_id"), answer=answer)
    with pytest.raises(statekeep.NotOwnerError):
        say(bobs, "Bob's", BOB, durability="exit")
    assert contents(bobs.get_state(ANN).values) == ["Ann's", "seen 1"]


def test_a_copy_has_the_owner_too():
    say(graph := worker("memory://"), "Hi", ANN)
    graph.checkpointer.copy_thread("t", "copy")
    assert owners(graph.checkpointer) == {"t": "ann", "copy": "ann"}


@pytest.mark.parametrize("config", [ANN, BOB])
def test_a_deleted_threads_id_gets_an_owner_again(memory_uri, config):
    say(graph := worker(memory_uri), "Hi", ANN)
    statekeep.open(memory_uri).checkpointer.delete_thread("t")
    say(graph, "Hi", config)
    assert owners(graph.checkpointer) == {"t": config["configurable"]["user_id"]}


def test_no_checkpoint_is_stored_before_its_owner(monkeypatch):
    def fail(*_, **__):
        raise statekeep.BackendError("Down.")

    graph = worker("memory://")
    with monkeypatch.context() as patch:
        patch.setattr(statekeep.Checkpointer, "put_thread", fail)
        with pytest.raises(statekeep.BackendError):
            say(graph, "Hi", ANN)
    assert graph.checkpointer.keep.checkpointer.list_threads() == []
    say(graph, "Hi", ANN)
    assert owners(graph.checkpointer) == {"t": "ann"}


def test_subgraphs_do_not_read_the_owner_again(monkeypatch):
    builder = StateGraph(MessagesState).add_node("inner", chat(None)).add_edge(START, "inner")
    graph = builder.compile(checkpointer=StatekeepSaver("memory://", owner="user_id"))
    say(graph, "Hi", ANN)
    monkeypatch.setattr(statekeep.Checkpointer, "get_thread", None)
    assert len(say(graph, "Again", ANN)) == 4


@pytest.mark.parametrize(("pause", "model", "moves"), [(0, 0, 0), (60, 0, 3), (60, 5, 3)])
def test_round_trips_of_a_warm_turn(postgres_uri, monkeypatch, pause, model, moves):
    from statekeep_postgres._server import Server  # noqa: PLC0415 (it needs psycopg)

    now, sent, send = [clock.now()], [], Server.send
    card_written = threading.Event()

    def answer(_):
        # LangGraph saves in the background. Its first write must come before the model's time.
        assert not model or card_written.wait(60)
        now[0] += model * 1_000_000
        return "Yes"

    def counted(server, statement, parameters, size=0):
        sent.append(repr(parameters))
        if "cards/" in repr(parameters):
            card_written.set()
        return send(server, statement, parameters, size)

    monkeypatch.setattr(clock, "now", lambda: now[0])
    monkeypatch.setattr(Server, "send", counted)
    with StatekeepSaver(postgres_uri, owner="user_id") as saver:
        graph, trips = chat(saver, answer=answer), []
        for _ in range(2):
            say(graph, "Hi", ANN)
        for _ in range(21):
            now[0] += pause * 1_000_000
            sent.clear()
            card_written.clear()
            say(graph, "Hi", ANN)
            # One write in 32 also looks whether another writer is waiting for the log.
            trips.append(sum("turns/" not in each for each in sent))
            # The record changes as a turn begins, as it ends and after a wait, within those trips.
            assert sum("cards/" in each or "threads/" in each for each in sent) <= moves
        assert owners(saver) == {"t": "ann"}
    # A read, three saves and two attachments. Some share an append, but timing decides which.
    assert max(trips) <= 6


def test_concurrent_async_writes_share_appends(monkeypatch):
    saver, released, appends = StatekeepSaver("memory://"), threading.Event(), []
    say(chat(saver), "Hi")
    config, logs = saver.get_tuple(thread()).config, saver.keep._engine.logs
    append, waiting = logs.append, saver.keep.checkpointer._log("t").batch.waiting

    def held(*arguments):
        appends.append(len(arguments[1]))
        return released.wait(60) and append(*arguments)

    async def main():
        calls = asyncio.gather(*(saver.aput_writes(config, [("n", n)], str(n)) for n in range(16)))
        try:
            await asyncio.to_thread(wait_until, lambda: waiting[15], "16 waiting writes")
        finally:
            released.set()
        await calls

    waiting.clear()
    monkeypatch.setattr(logs, "append", held)
    asyncio.run(main())
    assert len(saver.get_tuple(thread()).pending_writes) == 16
    assert len(appends) <= 2
