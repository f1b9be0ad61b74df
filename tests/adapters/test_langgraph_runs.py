"""LangGraph's runs under a lock, under an erasure, and for many tenants."""

# ruff: noqa: E402
import asyncio
import json
import threading
import uuid

import pytest

from support.packages import require

require("langgraph.checkpoint.sqlite")

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

import statekeep
from statekeep import ConfigError, ErasedError, LockedError
from statekeep_adapters.langgraph import StatekeepSaver, StatekeepStore
from support.graphs import STATES, approval, chat, contents, each, say, thread
from support.runs import assert_runs_are_guarded, elsewhere, take_over
from support.stores import contents as stored

ADA, BOB = thread(user="ada"), thread(user="bob")
DURABILITIES = ["sync", "async", "exit"]
REMOVALS = {
    "delete": lambda keep: keep.namespace("ada").checkpointer.delete_thread("t"),
    "erase thread": lambda keep: keep.namespace("ada").erase_thread("t"),
    "erase": lambda keep: keep.namespace("ada").erase(),
    "expire": lambda keep: keep.expire_threads(0),
}


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as opened:
        yield opened


@pytest.fixture
def other(memory_uri):
    with statekeep.open(memory_uri) as opened:
        yield opened


def steps(saver, during, nested=False):
    """Three steps, of which the second calls `during(text)`."""

    def reply(state):
        during(state["messages"][-1].content)
        return {"messages": [AIMessage("answer")]}

    if nested:
        inner = StateGraph(MessagesState).add_node(reply).add_node("more", lambda _: None)
        reply = inner.add_edge(START, "reply").add_edge("reply", "more").compile()
    nodes = [("first", lambda _: None), ("reply", reply), ("last", lambda _: None)]
    graph = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "first")
    return graph.compile(checkpointer=saver)


def run(graph, text, config, is_async=False, **options):
    given = {"messages": [HumanMessage(text)]}
    if is_async:
        return contents(asyncio.run(graph.ainvoke(given, config, **options)))
    return contents(graph.invoke(given, config, **options))


@each("schema", STATES)
def test_a_run_that_is_erased_or_loses_its_lock_stores_nothing(sqlite_uri, schema):
    def turn(uri, text):
        with StatekeepSaver(uri, namespace="user", owner="user") as saver:
            say(chat(saver, schema), text, ADA)

    assert_runs_are_guarded(turn, sqlite_uri, "t", ["ada"])


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("kind", ["plain", "async", "nested"])
def test_an_erased_thread_stays_gone(keep, other, durability, removal, kind):
    def during(text):
        # A checkpoint that is on its way counts as activity, and would stop an expiry.
        while text == "erase" and other.namespace("ada").checkpointer.list_threads():
            elsewhere(REMOVALS[removal], other)

    graph = steps(StatekeepSaver(keep, namespace="user", owner="user"), during, kind == "nested")
    run(graph, "secret", ADA)
    with pytest.raises(ErasedError, match=r"namespace 'ada' was (deleted|erased)"):
        run(graph, "erase", ADA, kind == "async", durability=durability)
    assert keep.namespace("ada").checkpointer.list_threads() == []
    assert keep.namespace("ada").checkpointer.recent_threads().threads == []
    assert keep.namespaces() == ([] if removal == "erase" else ["ada"])
    assert run(graph, "new", ADA, kind == "async") == ["new", "answer"]


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("is_first_turn", [False, True])
@pytest.mark.parametrize("kind", ["plain", "async", "nested"])
def test_a_run_that_began_before_an_erase_stores_nothing(
    keep, other, durability, is_first_turn, kind
):
    store, refused = StatekeepStore(keep, namespace="user"), []
    ada = keep.namespace("ada")

    def during(text):
        if text != "erase":
            return
        elsewhere(REMOVALS["erase"], other)
        for write in (
            lambda: store.put(("notes",), "k", {"text": "secret"}),
            lambda: ada.store.set("k", "secret"),
            lambda: ada.namespace("below").conversation("c").add_messages(["secret"]),
        ):
            with pytest.raises(ErasedError):
                write()
            refused.append(write)
        keep.namespace("bob").store.set("k", "unaffected")

    graph = steps(StatekeepSaver(keep, namespace="user"), during, kind == "nested")
    if not is_first_turn:
        run(graph, "secret", ADA)
    with pytest.raises(ErasedError):
        run(graph, "erase", ADA, kind == "async", durability=durability)
    assert (len(refused), keep.namespaces()) == (3, ["bob"])
    assert list(ada.dump()) == []
    ada.store.set("k", "after the run")
    assert run(graph, "new", ADA, kind == "async") == ["new", "answer"]


def test_erasure_holds_on_every_backend(uri):
    with statekeep.open(uri) as keep, statekeep.open(uri) as other:
        erase = lambda text: text == "erase" and elsewhere(REMOVALS["erase"], other)  # noqa: E731
        graph = steps(StatekeepSaver(keep, namespace="user"), erase)
        run(graph, "secret", ADA)
        with pytest.raises(ErasedError):
            run(graph, "erase", ADA)
        assert stored(keep) == {"keys": {}, "threads": {}, "namespaces": {}}


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("is_first_turn", [False, True])
def test_an_old_run_cannot_write_into_the_thread_that_took_its_id(keep, durability, is_first_turn):
    if is_first_turn and durability == "exit":
        durability = "sync"  # it has stored and loaded nothing, so there is nothing to erase
    saver, left = StatekeepSaver(keep), []

    def during(text):
        if text == "old":
            while not saver.get_tuple(thread()):
                pass
            elsewhere(saver.delete_thread, "t")
            assert elsewhere(run, graph, "new", thread()) == ["new", "answer"]
            left.append(stored(keep))

    graph = steps(saver, during)
    if not is_first_turn:
        run(graph, "secret", thread())
    with pytest.raises(ErasedError):
        run(graph, "old", thread(), durability=durability)
    assert [stored(keep)] == left
    assert run(graph, "next", thread()) == ["new", "answer", "next", "answer"]


def test_a_stream_whose_reader_deletes_the_thread_does_not_bring_it_back(keep):
    saver = StatekeepSaver(keep)
    graph = steps(saver, id)
    run(graph, "secret", thread())
    stream = graph.stream({"messages": ["more"]}, thread(), durability="sync")
    next(stream)
    saver.delete_thread("t")
    assert graph.get_state(thread()).values == {}
    with pytest.raises(ErasedError):
        list(stream)
    assert keep.checkpointer.list_threads() == []


def test_the_savers_own_calls_are_refused_only_if_they_build_on_what_is_gone(keep):
    saver = StatekeepSaver(keep)
    say(chat(saver), "secret")
    loaded = saver.get_tuple(thread())
    saver.delete_thread("t")
    with pytest.raises(ErasedError):
        saver.put(loaded.config, empty_checkpoint(), {}, {})
    with pytest.raises(ErasedError):
        saver.put_writes(loaded.config, [("x", 1)], "task")
    assert keep.checkpointer.list_threads() == []
    saver.put_writes(thread(checkpoint_id="early"), [("x", 1)], "task")
    saver.put(thread(checkpoint_id="unknown"), empty_checkpoint() | {"id": "early"}, {}, {})
    assert saver.get_tuple(thread()).pending_writes == [("task", "x", 1)]


@pytest.mark.parametrize("cache", ["", "?cache_bytes=0"])
def test_prunes_and_other_runs_are_not_taken_for_an_erasure(memory_uri, other, cache):
    done = threading.Event()

    def prune():
        while not done.wait(0.001):
            other.prune(keep_last=1)

    pruner = threading.Thread(target=prune)
    pruner.start()
    try:
        with StatekeepSaver(memory_uri + cache) as ours, StatekeepSaver(memory_uri) as theirs:
            for turn in range(20):
                said = run(steps([ours, theirs][turn % 3 == 2], id, True), "hi", thread())
    finally:
        done.set()
        pruner.join()
    assert len(said) == 40


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_lost_lock_fences_the_graphs_own_threads_and_tasks(keep, other, durability, is_async):
    left = []

    def during(text):
        if text == "old":
            left.append(take_over(other, "t", stored))

    graph = steps(StatekeepSaver(keep), during, nested=True)
    with keep.lock("t"), pytest.raises(LockedError, match="has lost the lock"):
        run(graph, "old", thread(), is_async, durability=durability)
    assert [stored(keep)] == left


@each("schema", STATES)
@pytest.mark.parametrize("source", ["user", lambda config: config["configurable"]["user"]])
def test_one_graph_serves_each_tenant_from_its_namespace(keep, schema, source):
    saver = StatekeepSaver(keep, namespace=source)
    graph = chat(saver, schema)
    for _ in range(2):
        say(graph, "ada's", ADA)
    assert run(graph, "bob's", BOB, is_async=True) == ["bob's", "seen 1"]
    assert (keep.namespaces(), keep.checkpointer.list_threads()) == (["ada", "bob"], [])
    # The configs that it gives out lead back to the same tenant.
    past = [each for each in graph.get_state_history(ADA) if len(contents(each.values)) == 2][-1]
    assert contents(graph.get_state(past.config).values) == ["ada's", "seen 1"]
    forked = graph.update_state(past.config, {"messages": [HumanMessage("again")]})
    assert contents(graph.get_state(forked).values) == ["ada's", "seen 1", "again"]
    with pytest.raises(ConfigError, match="names no namespace"):
        graph.get_state(json.loads(json.dumps(past.config)))
    saver.for_config(ADA).delete_thread("t")
    assert [len(graph.get_state(each).values.get("messages", [])) for each in (ADA, BOB)] == [0, 2]


def test_a_tenants_paused_subgraph_is_shown_and_resumed(keep):
    graph = approval(
        StatekeepSaver(keep, namespace=lambda c: ["acme", c["configurable"]["user"]]), []
    )
    graph.invoke({"log": []}, ADA)
    [paused] = [task.state for task in graph.get_state(ADA, subgraphs=True).tasks if task.state]
    assert paused.values["draft"] == "refund"
    assert "end" in graph.invoke(Command(resume="yes"), ADA)["log"]
    assert keep.namespace("acme").namespaces() == ["ada"]


@pytest.mark.parametrize("user", [None, "", [], True, 1.5, ["acme", None]])
def test_a_run_that_names_no_tenant_is_refused(keep, user):
    saver, config = StatekeepSaver(keep, namespace="user"), thread(user=user)
    for is_async in (False, True):
        with pytest.raises(ConfigError, match="namespace"):
            run(chat(saver), "hi", config, is_async)
    for call in (
        lambda: say(chat(saver), "hi"),
        lambda: list(saver.list(None)),
        lambda: saver.delete_thread("t"),
        lambda: saver.prune(["t"]),
        lambda: StatekeepStore(keep, namespace="user").put(("a",), "k", {}),
    ):
        with pytest.raises(ConfigError, match="namespace"):
            call()
    assert stored(keep) == {"keys": {}, "threads": {}, "namespaces": {}}


@pytest.mark.parametrize("is_async", [False, True])
def test_the_store_follows_the_runs_tenant(keep, is_async):
    def remember(state, store):
        before = store.search(("notes",))
        store.put(("notes",), str(len(before)), {"text": state["messages"][-1].content})

    async def aremember(state, store):
        before = await store.asearch(("notes",))
        await store.aput(("notes",), str(len(before)), {"text": state["messages"][-1].content})

    store, user = StatekeepStore(keep, namespace="user"), uuid.UUID(int=7)
    graph = StateGraph(MessagesState).add_node("n", aremember if is_async else remember)
    graph = graph.add_edge(START, "n").compile(store=store)
    run(graph, "ada's", ADA, is_async)
    run(graph, "other's", thread(user=user), is_async)
    assert store.for_config(ADA).get(("notes",), "0").value == {"text": "ada's"}
    assert (keep.namespaces(), list(keep.store)) == ([str(user), "ada"], [])
