"""What LangGraph's work costs in bytes and calls, and what a prune leaves of its subgraphs."""

# ruff: noqa: E402
from typing import TypedDict

import pytest

from support.packages import require

require("langgraph")

from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver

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
