"""Two LangGraph runs on one thread with no lock, and workers whose graphs differ."""

# ruff: noqa: E402
import asyncio
import threading
from typing import TypedDict

import pytest

from support.packages import require

require("langgraph.checkpoint.sqlite")

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph

from statekeep import ConflictError
from statekeep_adapters.langgraph import StatekeepSaver
from support.graphs import STATES, chat, contents, each, say, thread
from support.programs import wait_until
from support.runs import elsewhere

DURABILITIES = ["sync", "async", "exit"]
FIRST, SECOND = ["first", "seen 1"], ["B", "seen 3"]


def latest(graph):
    return contents(graph.get_state(thread()).values)


def overtaken(saver, rival, durability, schema=MessagesState):
    """A graph that runs `rival` in its node, once its own question is stored."""

    def is_asked():
        state = elsewhere(saver.keep.checkpointer.load_state, "t")
        assert "branch:to:reply" in state["channel_values"]

    def answer(messages):
        if durability != "exit":
            wait_until(is_asked, "the question")
        elsewhere(rival)
        return "A's answer"

    return chat(saver, schema, answer)


@each("schema", STATES)
@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("kind", ["sync", "async", "first turn", "same saver"])
def test_a_run_that_would_hide_a_turn_is_refused(memory_uri, schema, durability, kind):
    saver, said = StatekeepSaver(memory_uri), []
    other = chat(saver if kind == "same saver" else StatekeepSaver(memory_uri), schema)
    if kind != "first turn":
        say(other, "first")
    graph = overtaken(saver, lambda: said.extend(say(other, "B")), durability, schema)
    given = {"messages": [HumanMessage("A")]}
    call = graph.invoke if kind != "async" else lambda *a, **k: asyncio.run(graph.ainvoke(*a, **k))
    with pytest.raises(ConflictError, match=r"Another run moved the thread 't'.*keep\.lock"):
        call(given, thread(), durability=durability)
    assert latest(other) == said
    assert say(chat(saver, schema), "A again")[:-2] == said


def test_a_run_that_is_overtaken_in_a_subgraph_is_refused(memory_uri):
    other, said = chat(StatekeepSaver(memory_uri)), []
    inner = chat(None, answer=lambda _: said.extend(elsewhere(say, other, "B")) or "A's answer")
    graph = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    with pytest.raises(ConflictError):
        say(graph.compile(checkpointer=StatekeepSaver(memory_uri)), "A", durability="sync")
    assert latest(other) == said


@each("schema", STATES)
def test_an_update_that_would_hide_a_turn_is_refused(memory_uri, monkeypatch, schema):
    saver = StatekeepSaver(memory_uri)
    graph, other = chat(saver, schema), chat(StatekeepSaver(memory_uri), schema)
    say(graph, "first")
    load = saver.get_tuple

    def overtaken_load(config):
        found = load(config)
        elsewhere(say, other, "B")
        return found

    monkeypatch.setattr(saver, "get_tuple", overtaken_load)
    with pytest.raises(ConflictError):
        graph.update_state(thread(), {"messages": [HumanMessage("note")]})
    assert latest(other) == FIRST + SECOND


@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_fork_from_a_named_checkpoint_leaves_later_turns_behind(durability):
    graph = chat(StatekeepSaver("memory://"))
    say(graph, "first")
    past = graph.get_state(thread()).config
    say(graph, "B")
    assert say(graph, "instead", past, durability=durability) == [*FIRST, "instead", "seen 3"]
    assert latest(graph) == [*FIRST, "instead", "seen 3"]
    graph.update_state(past, {"messages": [HumanMessage("edited")]})
    assert latest(graph) == [*FIRST, "edited"]


def test_of_many_runs_at_once_every_one_that_returns_is_in_the_thread(memory_uri):
    returned, start = [], threading.Barrier(6)

    def worker(name):
        graph = chat(StatekeepSaver(memory_uri), answer=lambda said: f"re {said[-1].content}")
        start.wait()
        for turn in range(5):
            try:
                say(graph, text := f"{name}.{turn}", durability=DURABILITIES[name % 3])
            except ConflictError:
                continue
            returned.append(text)

    workers = [threading.Thread(target=worker, args=[name]) for name in range(6)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, workers))
    final = latest(chat(StatekeepSaver(memory_uri)))
    assert returned
    assert [text for text in returned if not {text, f"re {text}"} <= {*final}] == []


def test_the_check_costs_no_request(monkeypatch, stopped_clock):
    graph, reads = chat(saver := StatekeepSaver("memory://")), []
    say(graph, "first")
    engine = saver.keep._engine
    for backend, name in [(engine.logs, "read"), (engine.store, "get"), (engine.store, "get_many")]:
        call = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda *a, call=call: reads.append(a) or call(*a))
    say(graph, "second")
    assert len(reads) == 1


class Old(TypedDict, total=False):
    count: int
    items: list


class New(Old, total=False):
    plan: str


@pytest.mark.parametrize("durability", DURABILITIES)
def test_a_worker_keeps_the_channels_that_its_graph_lacks(memory_uri, durability):
    def worker(schema):
        def step(state):
            state["items"].append(AIMessage("in place").content)
            return {"count": state["count"] + 1}

        graph = StateGraph(schema).add_node("step", step, input_schema=schema)
        return graph.add_edge(START, "step").compile(checkpointer=StatekeepSaver(memory_uri))

    worker(New).invoke({"count": 0, "items": [], "plan": "gold"}, thread(), durability="sync")
    worker(Old).invoke({"count": 10}, thread(), durability=durability)
    state = worker(New).get_state(thread()).values
    assert state == {"count": 11, "items": ["in place"] * 2, "plan": "gold"}
