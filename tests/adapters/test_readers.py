"""What the readers make of real runs: why each stopped, and which messages are live."""

# ruff: noqa: E402
import asyncio
import json
import operator
import re
from contextlib import nullcontext, suppress
from functools import reduce
from typing import Annotated, TypedDict

import pytest

from support.packages import require

require("strands")

import pydantic_ai
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt
from pydantic_ai import messages as ai
from pydantic_ai.models.function import FunctionModel
from strands import Agent
from strands.session import SnapshotSessionManager

import statekeep
from adapters import test_adk, test_agent_framework, test_pydantic_ai, test_strands
from statekeep_adapters.langgraph import StatekeepSaver
from statekeep_adapters.pydantic_ai import StatekeepConversationStore
from statekeep_adapters.strands import StatekeepStorage
from statekeep_cli._inspector.app import create_app
from statekeep_runs import Runs
from support.command import run, run_json
from support.graphs import STATES, chat, each, say, thread
from support.runs import clock_ahead

CALL = {"id": "1", "name": "refund", "args": {"order": 7}}


@pytest.fixture
def keep(memory_uri, monkeypatch):
    monkeypatch.setenv("STATEKEEP_URI", memory_uri)
    with statekeep.open() as opened:
        yield opened


def fail(_):
    raise ValueError("The card was declined.")


def ask(_):
    interrupt({"question": "Refund?"})


def two_steps(second, saver=None, **options):
    def plan(_):
        return {"messages": [AIMessage("", tool_calls=[CALL])]}

    graph = StateGraph(MessagesState).add_sequence([("plan", plan), ("act", second)])
    return graph.add_edge(START, "plan").compile(saver, **options)


def sending(work, saver):
    graph = StateGraph(MessagesState).add_node("work", work)
    sends = [Send("work", {"messages": [f"job {n}"]}) for n in range(3)]
    return graph.add_conditional_edges(START, lambda _: sends).compile(saver)


def with_task(work, saver):
    @entrypoint(checkpointer=saver)
    def flow(given):
        return task(work)(given).result()

    return flow


def in_turn(*outcomes):
    pending = list(outcomes)
    return lambda state: pending.pop(0)(state)


def only_job_1(work):
    return lambda state: work(state) if state["messages"] == ["job 1"] else None


def answered_then_failing(state):
    ask(state)
    fail(state)


def catching(first, then):
    """A node that gets over an error in what it calls first."""

    def caught(_):
        raise ValueError("This one was caught.")

    def node(state):
        with suppress(ValueError):
            first(caught)(state)
        then(state)

    return node


def as_subgraph(work):
    return StateGraph(MessagesState).add_node(work).add_edge(START, work.__name__).compile().invoke


def as_task(work):
    return lambda state: task(work)(state).result()


RESUME = Command(resume="yes")
DECLINED, ASKED = "The card was declined", "waits for the answer"
# The graph, the inputs after the first, and how the run then stands.
RUNS = {
    "finished": (lambda s: two_steps(lambda _: None, s), [], ("finished", None, "")),
    "failed": (lambda s: two_steps(fail, s), [], ("failed", "act", DECLINED)),
    "asking": (lambda s: two_steps(ask, s), [], ("waiting", "act", ASKED)),
    "answered": (lambda s: two_steps(ask, s), [RESUME], ("finished", None, "")),
    "breakpoint": (
        lambda s: two_steps(fail, s, interrupt_before=["act"]),
        [],
        ("waiting", "act", ""),
    ),
    "limit": (
        lambda s: two_steps(fail, s).with_config(recursion_limit=1),
        [],
        ("failed", "act", ""),
    ),
    "retried": (lambda s: two_steps(in_turn(fail, ask), s), [None], ("waiting", "act", ASKED)),
    "failed again": (
        lambda s: two_steps(in_turn(fail, ask, answered_then_failing), s),
        [None, RESUME],
        ("failed", "act", DECLINED),
    ),
    "subgraph asking": (
        lambda s: two_steps(two_steps(two_steps(ask)), s),
        [],
        ("waiting", "act > act > act", ASKED),
    ),
    "subgraph failed": (
        lambda s: two_steps(two_steps(fail), s),
        [],
        ("failed", "act > act", DECLINED),
    ),
    "subgraph breakpoint": (
        lambda s: two_steps(two_steps(fail, interrupt_before=["act"]), s),
        [],
        ("waiting", "act > act", ""),
    ),
    "send asking": (lambda s: sending(only_job_1(ask), s), [], ("waiting", "work (Send 2)", ASKED)),
    "send failed": (
        lambda s: sending(only_job_1(fail), s),
        [],
        ("failed", "work (Send 2)", DECLINED),
    ),
    "task failed": (lambda s: with_task(fail, s), [], ("failed", "flow (in a task)", DECLINED)),
    "task asking": (lambda s: with_task(ask, s), [], ("waiting", "flow (in a task)", ASKED)),
    "one subgraph caught": (
        lambda s: two_steps(catching(as_subgraph, as_subgraph(fail)), s),
        [],
        ("failed", "act > fail", DECLINED),
    ),
    "own error after a caught one": (
        lambda s: two_steps(catching(as_subgraph, fail), s),
        [],
        ("failed", "act", DECLINED),
    ),
    "one task caught": (
        lambda s: two_steps(catching(as_task, as_task(fail)), s),
        [],
        ("failed", "act (in a task)", DECLINED),
    ),
    "asking after a caught error": (
        lambda s: two_steps(catching(as_task, ask), s),
        [],
        ("waiting", "act", ASKED),
    ),
    "task answered": (lambda s: with_task(ask, s), [RESUME], ("finished", None, "")),
}


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("name", RUNS)
def test_a_langgraph_run_says_where_and_why_it_stopped(keep, name, durability):
    build, later, (state, node, reason) = RUNS[name]
    graph = build(StatekeepSaver(keep))
    for given in [{"messages": ["Hi"]}, *later]:
        with suppress(ValueError, RecursionError):
            asyncio.run(graph.ainvoke(given, thread(), durability=durability))
    status = keep.view("t").status()
    assert (status.state, status.node) == (state, node)
    assert reason in (status.reason or "")
    assert status.detail == ({"question": "Refund?"} if reason == ASKED else None)
    assert [row["thread_id"] for row in run_json("threads", "--status", state)] == ["t"]
    assert run("show", "t").out.splitlines()[1].startswith(state.capitalize())
    if said := {DECLINED: "card was declined", ASKED: '"question": "Refund?"'}.get(reason):
        assert [match.where for match in keep.search_threads(said)] == ["status"]


def test_every_parallel_question_is_shown_until_it_is_answered(keep):
    graph = StateGraph(MessagesState).add_node("a", lambda _: interrupt("Ship?") and None)
    graph = graph.add_node("b", two_steps(ask)).add_edge(START, "a").add_edge(START, "b")
    graph = graph.compile(StatekeepSaver(keep))
    asked = graph.invoke({"messages": ["Hi"]}, thread())["__interrupt__"]
    status = keep.view("t").status()
    assert (status.node, status.detail) == ("a, b > act", ["Ship?", {"question": "Refund?"}])
    graph.invoke(Command(resume={i.id: "yes" for i in asked if i.value == "Ship?"}), thread())
    assert keep.view("t").status().detail == {"question": "Refund?"}


@pytest.mark.parametrize("has_runs", [False, True])
@pytest.mark.parametrize("end", ["failed", "cancelled", "crashed"])
def test_how_a_run_ended_between_steps_is_never_guessed(keep, end, has_runs):
    def reject(old, new):
        if new == ["bad"]:
            raise ValueError("Rejected.")
        return new

    async def work(_):
        if end == "failed":
            return {"log": ["bad"]}
        started.set()
        return await asyncio.Event().wait()

    async def turn():
        async with Runs(keep).start("t") if has_runs else nullcontext():
            await graph.ainvoke({"log": []}, thread(), durability="sync")

    async def main():
        running = asyncio.create_task(turn())
        if end != "failed":
            await started.wait()
            # A dead worker leaves the store as it is now, with a lock that runs out.
            with clock_ahead(3600):
                crashed = keep.view("t").status()
            running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        return crashed if end == "crashed" else keep.view("t").status()

    started = asyncio.Event()
    graph = StateGraph(TypedDict("State", {"log": Annotated[list, reject]})).add_node(work)
    graph = graph.add_edge(START, "work").compile(StatekeepSaver(keep))
    # The saver sees a run end, unless its process dies. The state alone never says why.
    assert asyncio.run(main()).state == (end if has_runs or end != "crashed" else "stopped")
    assert keep.view("t").reader().status().state == "stopped"


def _merge(files, writes):
    return reduce(operator.or_, writes, files)


@pytest.mark.parametrize("kind", ["plain", "delta"])
def test_channels_of_any_name_show_their_messages_and_changes(keep, kind):
    delta = DeltaChannel(lambda old, new: reduce(add_messages, new, old), snapshot_frequency=3)
    fields = {
        "dialog": Annotated[list, add_messages if kind == "plain" else delta],
        "files": Annotated[dict, DeltaChannel(_merge, snapshot_frequency=2)],
    }

    def reply(state):
        return {"dialog": [AIMessage("Noted.")], "files": {state["dialog"][-1].content: "new"}}

    graph = StateGraph(TypedDict("State", fields)).add_node(reply).add_edge(START, "reply")
    graph = graph.compile(StatekeepSaver(keep))
    for text in ("one", "two", "three", "four", "five"):
        state = graph.invoke({"dialog": [HumanMessage(text)]}, thread())
        assert [m.text for m in keep.transcript("t")] == [m.content for m in state["dialog"]]
        assert re.search(rf'\+ channel_values.files.*{text}"?: "new"', run("diff", "t").out)
    assert len(run_json("history", "t", "--field", "files")) == 5


def test_a_pydantic_ai_chat_says_each_thing_once_and_waits_for_its_approval(keep):
    def call(name, order):
        return ai.ToolCallPart(name, {"order": order}, f"{name}{order}")

    script = [[call("find", 0)], [call("find", 7), call("refund", 7), call("refund", 8)]]
    agent = pydantic_ai.Agent(
        FunctionModel(lambda *_: ai.ModelResponse(script.pop(0))),
        instructions="Be brief.",
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )
    agent.tool_plain(name="refund", requires_approval=True)(lambda order: "Refunded")

    @agent.tool_plain
    def find(order: int) -> str:
        if not order:
            raise pydantic_ai.ModelRetry("No such order.")
        return "A mug"

    async def main():
        await StatekeepConversationStore(keep).save(await agent.run("Hi", conversation_id="t"))

    asyncio.run(main())
    view = keep.view("t")
    status = view.status()
    assert (status.state, status.detail) == ("waiting", [{"order": 7}, {"order": 8}])
    shown = run("show", "t").out
    assert re.findall(r"^(\w+)  #", shown, re.M) == ["system", "user", "assistant", "assistant"]
    assert ('← retry: "No such order."' in shown, shown.count("\n  {")) == (True, 0)
    assert [m for at in range(view.count()) for m in view.messages(at, 1)] == view.messages()
    assert len(list(view.search("be brief"))) == 1


@pytest.mark.filterwarnings("ignore:.*is experimental")
def test_an_adk_chat_has_no_turn_of_bookkeeping(keep, memory_uri):
    async def main():
        await test_adk.turn(memory_uri, "Weather?")
        service = test_adk.StatekeepSessionService(memory_uri)
        await service.append_event(
            await service.get_session(**test_adk.CHAT), test_adk.event(1, n=1)
        )

    asyncio.run(main())
    shown = run("show", "chat", "-n", "app", "-n", "ada").out
    assert re.findall(r"^(\w+)  #", shown, re.M) == ["user", "assistant", "assistant"]
    assert run_json("threads")[0]["last_message"] == "Noted."
    client = create_app(keep).test_client()
    assert "state_delta" in client.get("/chat?ns=app&ns=ada&thread=chat&raw=1").text


def test_a_paused_subgraphs_messages_follow_its_callers(keep, tmp_path):
    graph = two_steps(two_steps(ask), StatekeepSaver(keep))
    graph.invoke({"messages": ["Hi"]}, thread())
    said = keep.transcript("t")
    assert [(m.role, bool(m.track)) for m in said] == [
        ("user", False),
        ("assistant", False),
        ("assistant", True),
    ]
    assert said[2].parts[0].arguments == {"order": 7}
    assert [m.id for m in keep.transcript("t", said[2].track)] == [m.id for m in said]
    assert keep.export_file(tmp_path / "chats", format="chat").written == 1
    graph.invoke(RESUME, thread())
    assert [(m.id, m.track) for m in keep.transcript("t")] == [(m.id, None) for m in said]


@each("schema", STATES)
@pytest.mark.parametrize("how", ["added", "imported"])
def test_a_conversation_beside_a_graph_hides_none_of_its_turns(keep, schema, how, tmp_path):
    graph, file = chat(StatekeepSaver(keep), schema), tmp_path / "chats"
    say(graph, "one")
    if how == "added":
        keep.conversation("t").add_messages([{"role": "user", "content": "aside"}])
    else:
        keep.export_file(file, format="chat")
        assert keep.import_file(file).is_complete
    say(graph, "two")
    expected = [message.content for message in graph.get_state(thread()).values["messages"]]
    expected[2:2] = ["aside"] * (how == "added")
    assert [message.text for message in keep.transcript("t")] == expected
    found = [match.place.message.text for match in keep.search_threads("one")]
    assert found == [text for text in expected if "one" in text]
    keep.export_file(file, format="chat")
    assert [line["content"] for line in json.loads(file.read_text())["messages"]] == expected


def test_langgraphs_steps_have_their_nodes_and_branches(keep):
    graph = chat(StatekeepSaver(keep))
    say(graph, "one")
    past = graph.get_state(thread()).config
    say(graph, "two")
    say(graph, "three", past)
    steps = [(s.nodes, s.fields, s.is_fork, s.is_abandoned) for s in keep.view("t").steps()]
    turn = [(["reply"], ["messages"]), (["__start__"], ["messages"]), (["input"], [])]
    assert [step[:2] for step in steps if step[0] != ["fork"]] == turn * 3
    assert (sum(step[2] for step in steps), sum(step[3] for step in steps)) == (1, 3)
    assert [message.text for message in keep.transcript("t")][::2] == ["one", "three"]
    assert [match.where for match in keep.search_threads("branch")] == []


def test_pydantic_ais_abandoned_branch_is_not_part_of_the_chat(keep, memory_uri):
    async def main():
        store = StatekeepConversationStore(keep)
        await test_pydantic_ai.extend(store, "chat", "one")
        first = await store.read_record("chat")
        await test_pydantic_ai.extend(store, "chat", "regretted")
        now = await store.read_record("chat")
        await store.write_record(first, expected_revision=now.revision)
        await test_pydantic_ai.extend(store, "chat", "two")

    asyncio.run(main())
    assert [message.text for message in keep.transcript("chat")] == ["one", "two"]
    assert [message.text for message in keep.view("chat").abandoned()] == ["regretted"]
    assert list(keep.search_threads("regretted")) == []
    keep.conversation("chat").add_messages(["aside"])
    assert [message.text for message in keep.transcript("chat")] == ["one", "two", "aside"]


def test_each_strands_agent_of_a_session_shows(keep):
    for name in ("sales", "billing"):
        manager = SnapshotSessionManager("chat", storage=StatekeepStorage(keep))
        Agent(
            test_strands.Scripted(), agent_id=name, session_manager=manager, callback_handler=None
        )(f"To {name}")
    said = [(message.name, message.text) for message in keep.transcript("chat")]
    assert said == [
        (None, "To sales"),
        ("sales", "Noted."),
        (None, "To billing"),
        ("billing", "Noted."),
    ]
    keep.conversation("chat").add_messages(["aside"])
    assert [(m.name, m.text) for m in keep.transcript("chat")] == [*said, (None, "aside")]


def test_a_workflow_that_asks_is_waiting(keep, memory_uri):
    asyncio.run(test_agent_framework.workflow_turn(memory_uri, "Weather?"))
    [name] = keep.checkpointer.list_threads()
    status = keep.view(name).status()
    assert (status.state, bool(status.node), bool(status.detail)) == ("waiting", True, True)
