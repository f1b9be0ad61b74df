"""Real graphs on the saver."""

# ruff: noqa: E402
import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from support.packages import require

require("langgraph.checkpoint.sqlite")

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver, StatekeepStore
from statekeep_adapters.langgraph._beta import TranscriptConflictError
from support.graphs import LOGS, STATES, Log, approval, chat, contents, each, say, thread
from support.samples import texts
from support.turns import two_turns

every_state = each("schema", STATES)


def agent_turn(uri, text):
    def remember(city: str) -> str:
        """Note a city, and say which came before."""
        known = [item.key for item in get_store().search(("cities",))]
        get_store().put(("cities",), city, {})
        return f"before: {known}"

    call = {"name": "remember", "args": {"city": text}, "id": f"call-{text}"}
    signed = AIMessage("", tool_calls=[call], additional_kwargs={"signature": b"\x00\xff"})
    model, shown = GenericFakeChatModel(messages=iter([signed, "noted"])), []

    def think(state):
        shown[:] = state["messages"]
        return {"messages": [model.invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([remember]))
    graph.add_edge(START, "think").add_edge("tools", "think")
    graph.add_conditional_edges("think", tools_condition)
    say(graph.compile(StatekeepSaver(uri), store=StatekeepStore(uri)), text)
    assert shown[1].additional_kwargs == {"signature": b"\x00\xff"}
    return [[m.type, m.content or m.tool_calls[0]["args"]] for m in shown]


@pytest.mark.newest
def test_an_agent_remembers_a_tool_call_in_another_process(file_uri, s3_uri):
    opening = [["human", "Oslo"], ["ai", {"city": "Oslo"}], ["tool", "before: []"]]
    rest = [["human", "Lima"], ["ai", {"city": "Lima"}], ["tool", "before: ['Oslo']"]]
    for first, second in two_turns(agent_turn, [file_uri, s3_uri], "Oslo", "Lima"):
        assert first == opening
        assert second == [*opening, ["ai", "noted"], *rest]


@each("schema", LOGS)
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("is_async", [False, True])
def test_an_interrupted_subgraph_resumes_after_a_prune(file_uri, schema, durability, is_async):
    ran = []

    def run(given):
        graph = approval(StatekeepSaver(file_uri), ran, schema)
        if is_async:
            return asyncio.run(graph.ainvoke(given, thread(), durability=durability))
        return graph.invoke(given, thread(), durability=durability)

    assert [asked.value for asked in run({"log": ["go"]})["__interrupt__"]] == ["refund"]
    statekeep.open(file_uri).checkpointer.prune("t", keep_last=1)
    assert run(Command(resume="yes"))["log"] == ["go", "a", "yes", "c", "end"]
    assert sorted(ran) == ["a", "c", "draft", "end"]
    reloaded = approval(StatekeepSaver(file_uri), ran, schema).get_state(thread())
    assert reloaded.values["log"] == ["go", "a", "yes", "c", "end"]


@every_state
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_time_travel_and_edits_give_the_history_of_the_stock_saver(schema, durability):
    def play(saver):
        graph = chat(saver, schema)
        for text in "abcd":
            say(graph, text, durability=durability)
        past = [s.config for s in graph.get_state_history(thread()) if not s.next][-2]
        say(graph, "branch", past, durability=durability)
        first = graph.get_state(thread()).values["messages"][0]
        graph.update_state(thread(), {"messages": [HumanMessage("edited", id=first.id)]})
        say(graph, "e", durability=durability)
        graph.update_state(thread(), {"messages": [RemoveMessage(first.id)]})
        graph.update_state(past, None, as_node="__copy__")
        say(graph, "f", durability=durability)
        history = graph.get_state_history(thread())
        return [(contents(s.values), s.next, s.metadata) for s in history]

    assert play(StatekeepSaver("memory://")) == play(InMemorySaver())


@every_state
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_thread_goes_on_after_every_kind_of_upkeep(schema, durability):
    keep, expected = statekeep.open("memory://"), []
    for number in range(9):
        expected += [str(number), f"seen {len(expected) + 1}"]
        graph = chat(StatekeepSaver(keep), schema)
        assert say(graph, str(number), durability=durability) == expected
        if number % 3 == 0:
            keep.checkpointer.prune("t", keep_last=1)
        elif number % 3 == 1:
            graph.checkpointer.prune(["t"])
            graph.checkpointer.copy_thread("t", "spare")
            graph.checkpointer.delete_thread("t")
            graph.checkpointer.copy_thread("spare", "t")
            graph.checkpointer.delete_thread("spare")
        else:
            old, keep = keep, statekeep.open("memory://")
            keep.restore(old.dump())
    keep.checkpointer.prune("t", keep_last=1)
    assert len(keep.checkpointer.history("t")) <= (8 if schema is STATES["delta"] else 1)
    assert keep.checkpointer.list_threads() == ["t"]
    keep.checkpointer.delete_thread("t")
    assert list(keep.dump()) == []


@every_state
def test_two_workers_take_turns_on_one_thread(shared_uri, schema):
    workers = [chat(StatekeepSaver(shared_uri), schema) for _ in range(2)]
    for number in range(4):
        assert say(workers[number % 2], "hi")[-1] == f"seen {2 * number + 1}"


@every_state
def test_overlapping_runs_each_finish_with_their_own_messages(file_uri, schema):
    say(chat(StatekeepSaver(file_uri), schema), "start")
    start = StatekeepSaver(file_uri).get_tuple(thread()).config
    graphs = [chat(StatekeepSaver(file_uri), schema) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda graph, text: say(graph, text, start), graphs, "abcd"))
    assert results == [["start", "seen 1", text, "seen 3"] for text in "abcd"]
    assert contents(graphs[0].get_state(thread()).values) in results


class Holding(StatekeepSaver):
    """Once told to, it holds its checkpoints back, as a slow connection does."""

    held = None

    def put(self, config, checkpoint, *rest):
        if self.held is None:
            return super().put(config, checkpoint, *rest)
        self.held.append(partial(super().put, config, checkpoint, *rest))
        return thread(checkpoint_ns="", checkpoint_id=checkpoint["id"])


@every_state
def test_a_cancelled_runs_late_writes_do_not_hide_a_finished_run(file_uri, schema):
    cancelled, graph = Holding(file_uri), chat(StatekeepSaver(file_uri), schema)
    say(graph, "start")
    start = graph.get_state(thread()).config
    cancelled.held = []
    say(chat(cancelled, schema), "cancelled", start, durability="exit")
    say(graph, "finished")
    # A transcript has one place for the next message, and the stock savers refuse this too.
    with suppress(TranscriptConflictError):
        for put in cancelled.held:
            put()
    assert cancelled.held
    assert say(graph, "next")[::2] == ["start", "finished", "next"]


@pytest.mark.newest
def test_a_late_write_and_the_next_run_each_keep_their_own_transcript(file_uri):
    schema = STATES["transcript"]
    cancelled, graph = Holding(file_uri), chat(StatekeepSaver(file_uri), schema)
    say(graph, "start")
    cancelled.held = []
    say(chat(cancelled, schema), "cancelled", durability="exit")
    graph.update_state(thread(), None, as_node="reply")
    [late] = [put() for put in cancelled.held]
    assert say(graph, "next")[::2] == ["start", "next"]
    assert contents(graph.get_state(late).values)[::2] == ["start", "cancelled"]


def test_a_failed_fan_out_keeps_its_finished_branches(file_uri):
    ran, broken = [], {2}

    def work(number):
        if number in broken:
            raise OSError("no luck")
        ran.append(number)
        return {"log": [number]}

    graph = StateGraph(Log).add_node(work)
    graph.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(3)])
    with pytest.raises(OSError, match="no luck"):
        graph.compile(StatekeepSaver(file_uri)).invoke({}, thread() | {"max_concurrency": 1})
    again = graph.compile(StatekeepSaver(file_uri))
    assert again.get_state(thread()).tasks[2].error == "OSError('no luck')"
    broken.clear()
    assert again.invoke(None, thread()) == {"log": [0, 1, 2]}
    assert ran == [0, 1, 2]


def test_the_functional_api_resumes(file_uri):
    ran = []

    @task
    def double(number):
        ran.append(number)
        return 2 * number

    def flow(number, *, previous=None):
        return (previous, double(number).result(), interrupt("more?"))

    def run(given):
        return entrypoint(checkpointer=StatekeepSaver(file_uri))(flow).invoke(given, thread())

    run(4)
    assert run(Command(resume="no")) == (None, 8, "no")
    assert ran == [4]


def converse(saver, turns):
    questions, answers = texts(300), texts(1000, seed=1)
    graph = chat(saver, answer=lambda _: next(answers))
    for _ in range(turns):
        say(graph, next(questions))


@pytest.mark.newest
def test_500_turns_store_200_times_less_than_whole_checkpoints(tmp_path):
    saver = StatekeepSaver(statekeep.open(tmp_path, sync=False))
    converse(saver, 500)
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    # SqliteSaver keeps each checkpoint's serialized bytes, so their sum is a floor for its file.
    # They grow evenly, and so a sample stands for the rest.
    sample = saver.keep.checkpointer.history("t")[25::50]
    checkpoints = (saver.get(thread(checkpoint_id=header.id)) for header in sample)
    whole = 50 * sum(len(saver.serde.dumps_typed(checkpoint)[1]) for checkpoint in checkpoints)
    assert whole > 200 * stored


@pytest.mark.usefixtures("stopped_clock")
def test_a_turn_averages_at_most_7_s3_requests(s3_uri, moto):
    saver = StatekeepSaver(s3_uri)
    moto.requests.clear()
    converse(saver, 60)
    assert len(moto.requests) <= 7 * 60
