"""What LangGraph's work costs in bytes and calls, and what a prune leaves of its subgraphs."""

# ruff: noqa: E402
import operator
from typing import Annotated, TypedDict

import pytest

from support.packages import require

require("langgraph")

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver
from support.clouds import capacity_units
from support.counting import lines_run, log_reads
from support.samples import texts
from support.scale import scaled

CONFIG = {"configurable": {"thread_id": "t"}}


class Counted(TypedDict):
    turn: int
    notes: str


def graph_of(*nodes, state=Counted, checkpointer=None):
    builder, before = StateGraph(state), START
    for number, node in enumerate(nodes):
        builder.add_node(f"node{number}", node).add_edge(before, f"node{number}")
        before = f"node{number}"
    return builder.compile(checkpointer=checkpointer)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_prune_removes_finished_calls_and_spares_running_and_paused_ones(durability):
    ran = []

    def work(state):
        ran.append(state["turn"])

    def ask(state):
        if state["turn"] < 3:
            return None
        saver.prune(["t"], finished_tracks=True)
        return {"notes": interrupt("first") + interrupt("second")}

    with statekeep.open("memory://") as keep:
        saver = StatekeepSaver(keep)
        graph = graph_of(graph_of(work, graph_of(work, ask)), checkpointer=saver)
        for turn in range(4):
            graph.invoke({"turn": turn}, CONFIG, durability=durability)
        for answer in "ab":
            saver.prune(["t"], finished_tracks=True)
            assert len(keep.checkpointer.tracks("t")) == 3
            final = graph.invoke(Command(resume=answer), CONFIG, durability=durability)
        assert final == {"turn": 3, "notes": "ab"}
        assert ran == [0, 0, 1, 1, 2, 2, 3, 3]
        assert keep.prune(keep_last=1, finished_tracks=True).tracks == 2
        assert keep.checkpointer.tracks("t") == [""]
        assert graph.get_state(CONFIG).values == final


def test_a_cold_turn_with_a_subgraph_is_flat_in_the_threads_age(memory_uri):
    def graph_on(keep):
        return graph_of(graph_of(lambda _: {"turn": 1}), checkpointer=StatekeepSaver(keep))

    notes = next(texts(26_000))
    with statekeep.open(memory_uri) as busy:
        graph = graph_on(busy)
        graph.invoke({"turn": 0, "notes": notes}, CONFIG)
        for _ in range(scaled(15, 100)):
            for _ in range(9):
                graph.invoke({"turn": 0}, CONFIG)
            with statekeep.open(memory_uri) as keep, log_reads(keep) as sizes:
                assert graph_on(keep).invoke({"turn": 0}, CONFIG) == {"turn": 1, "notes": notes}
            # It rises and falls with the age of the last snapshot.
            assert sum(sizes) < 150_000
        assert busy.usage().total_bytes > 300_000


def test_a_cold_turn_skips_most_of_a_chats_log_and_a_later_one_all_that_it_has_seen(memory_uri):
    questions, replies, turns = texts(300, 1), texts(1000, 2), scaled(120, 1000)

    def chat_on(keep):
        graph = graph_of(
            lambda _: {"messages": [AIMessage(next(replies))]},
            state=MessagesState,
            checkpointer=StatekeepSaver(keep),
        )
        return lambda: graph.invoke({"messages": [HumanMessage(next(questions))]}, CONFIG)

    with statekeep.open(memory_uri) as busy, statekeep.open(memory_uri) as other:
        busy_turn, other_turn = chat_on(busy), chat_on(other)
        for _ in range(turns):
            busy_turn()
        with log_reads(other) as sizes:
            assert len(other_turn()["messages"]) == 2 * (turns + 1)
        assert sum(sizes) < 1700 * (turns + 20)
        for behind in (3, 14, 30):
            before = busy.usage().total_bytes
            for _ in range(behind):
                busy_turn()
            missed = busy.usage().total_bytes - before
            with log_reads(other) as sizes:
                other_turn()
            assert sum(sizes) <= 1.1 * missed


class Gathered(TypedDict):
    tasks: int
    results: Annotated[list, operator.add]


def test_send_tasks_in_one_step_take_linear_work():
    class Counting(StatekeepSaver):
        lines = 0

        def put_writes(self, *args, **kwargs):
            self.lines += lines_run(lambda: StatekeepSaver.put_writes(self, *args, **kwargs))

    def lines(tasks):
        with statekeep.open("memory://") as keep:
            saver = Counting(keep)
            builder = StateGraph(Gathered).add_node("work", lambda n: {"results": [n]})
            builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(tasks)])
            graph = builder.compile(checkpointer=saver)
            final = graph.invoke({"tasks": tasks}, {**CONFIG, "max_concurrency": 1})
            assert final["results"] == list(range(tasks))
            return saver.lines

    tasks = scaled(40, 200)
    assert lines(10 * tasks) <= 12 * lines(tasks)


@pytest.mark.usefixtures("stopped_clock")
def test_the_capacity_units_of_a_turn_on_dynamodb(dynamodb_uri):
    questions, replies = texts(300, seed=1), texts(1000, seed=2)
    with StatekeepSaver(dynamodb_uri) as saver, capacity_units() as units:
        graph = graph_of(
            lambda _: {"messages": [AIMessage(next(replies))]},
            state=MessagesState,
            checkpointer=saver,
        )
        for _ in range(50):
            graph.invoke({"messages": [HumanMessage(next(questions))]}, CONFIG)
    assert 3 < units["write"] / 50 < 30
    assert units["read"] / 50 < 4
