"""The status that each framework's real runs give their threads, with no `Runs`."""

# ruff: noqa: E402
import asyncio
from contextlib import suppress

import pytest

from support.packages import require

require("strands")
require("tenxgraph")

import agents
import strands
import tenxgraph  # noqa: F401 (support.agenity looks for it)
from adapters.test_readers import RESUME, RUNS, ask, fail, two_steps
from google.adk.agents import LlmAgent
from google.adk.models import LlmResponse
from google.adk.runners import Runner
from google.adk.tools import FunctionTool
from google.genai.types import Content, FunctionResponse, Part
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from openai.types.responses import ResponseFunctionToolCall

import statekeep
from adapters import (
    test_adk,
    test_agent_framework,
    test_openai_agents,
    test_pydantic_ai,
    test_strands,
)
from statekeep.testing import Clock
from statekeep_adapters.adk import StatekeepSessionService
from statekeep_adapters.langgraph import StatekeepSaver
from statekeep_adapters.openai_agents import StatekeepSession
from statekeep_adapters.pyagenity import StatekeepCheckpointer
from statekeep_adapters.pydantic_ai import StatekeepConversationStore
from statekeep_adapters.strands import StatekeepStorage
from support import agenity
from support.graphs import thread
from support.runs import elsewhere

HI = {"messages": ["Hi"]}


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as opened:
        yield opened


def status(keep):
    [found] = keep.checkpointer.recent_threads(recursive=True).threads
    assert keep.checkpointer.recent_threads(recursive=True, status=found.status).threads == [found]
    return found.status


def nothing(_):
    pass


def catching(saver):
    inner = two_steps(fail)

    def call(state):
        with suppress(ValueError):
            inner.invoke(state)

    return two_steps(call, saver)


def catching_a_task(saver):
    @entrypoint(checkpointer=saver)
    def flow(state):
        with suppress(ValueError):
            task(fail)(state).result()

    return flow


def joining(saver):
    graph = StateGraph(MessagesState).add_node("a", nothing).add_node("b", nothing)
    graph.add_node("both", nothing).add_edge(["a", "b"], "both")
    return graph.add_edge(START, "a").compile(saver)


GRAPHS = {name: (build, later, outcome[0]) for name, (build, later, outcome) in RUNS.items()} | {
    "limit": (*RUNS["limit"][:2], "failed"),
    "breakpoint": (*RUNS["breakpoint"][:2], "waiting"),
    "subgraph breakpoint": (*RUNS["subgraph breakpoint"][:2], "waiting"),
    "caught": (catching, [], "finished"),
    "task caught": (catching_a_task, [], "finished"),
    "half a join": (joining, [], "finished"),
    "after": (lambda s: two_steps(fail, s, interrupt_after=["plan"]), [], "waiting"),
    "passed": (lambda s: two_steps(nothing, s, interrupt_before=["act"]), [None], "finished"),
    "again": (lambda s: two_steps(nothing, s, interrupt_before=["act"]), [None, HI], "waiting"),
    "subgraph answered": (lambda s: two_steps(two_steps(ask), s), [RESUME], "finished"),
}


@pytest.mark.parametrize(("is_async", "durability"), [(False, "async"), (True, "exit")])
@pytest.mark.parametrize("name", GRAPHS)
def test_langgraph(keep, name, is_async, durability):
    build, later, wanted = GRAPHS[name]
    graph = build(StatekeepSaver(keep))
    for given in [HI, *later]:
        with suppress(ValueError, RecursionError):
            if is_async:
                asyncio.run(graph.ainvoke(given, thread(), durability=durability))
            else:
                graph.invoke(given, thread(), durability=durability)
    assert status(keep) == wanted


@pytest.mark.parametrize("name", ["finished", "failed", "answered", "subgraph asking", "caught"])
def test_langgraphs_writes_carry_the_status_themselves(keep, name, monkeypatch):
    monkeypatch.setattr("statekeep_adapters.langgraph._status.report_status", lambda *_: None)
    test_langgraph(keep, name, False, "async")


def test_a_worker_killed_in_a_second_turn_would_not_leave_the_thread_finished(keep):
    seen = []
    graph = two_steps(lambda _: seen.append(status(keep)), StatekeepSaver(keep))
    for _ in range(2):
        graph.invoke(HI, thread(), durability="sync")
    assert (seen, status(keep)) == ([None, None], "finished")


def test_a_resumed_graph_is_no_longer_waiting_while_it_works(keep):
    def act(state):
        interrupt("Sure?")

    graph = StateGraph(MessagesState).add_sequence(
        [act, ("look", lambda _: seen.append(status(keep)))]
    )
    graph, seen = graph.add_edge(START, "act").compile(StatekeepSaver(keep)), []
    for given in (HI, RESUME):
        graph.invoke(given, thread(), durability="sync")
    assert seen == [None]


def test_a_graph_that_is_edited_left_or_cancelled(keep):
    graph = two_steps(ask, StatekeepSaver(keep))
    for update in (stream := graph.stream(HI, thread())):
        if "__interrupt__" in update:
            stream.close()
    assert status(keep) == "waiting"
    graph.update_state(thread(), HI, as_node="plan")
    assert status(keep) == "waiting"
    graph.update_state(thread(), HI, as_node="act")
    assert status(keep) == "finished"

    async def main():
        async def hang(_):
            run.cancel()
            await asyncio.Event().wait()

        run = asyncio.create_task(two_steps(hang, StatekeepSaver(keep)).ainvoke(HI, thread()))
        await asyncio.wait([run])

    asyncio.run(main())
    assert status(keep) == "cancelled"


def test_a_graph_that_is_overtaken_leaves_the_winners_status(keep):
    winner = two_steps(ask, StatekeepSaver(keep))

    def lose(state):
        elsewhere(winner.invoke, HI, thread())
        fail(state)

    with pytest.raises((ValueError, statekeep.ConflictError)):
        two_steps(lose, StatekeepSaver(keep)).invoke(HI, thread(), durability="sync")
    assert status(keep) == "waiting"


def test_a_pydantic_ai_conversation(keep):
    async def main():
        store = StatekeepConversationStore(keep)
        agent = test_pydantic_ai.agent_showing([], requires_approval=True)
        await store.save(await agent.run(["Weather?", test_pydantic_ai.IMAGE], conversation_id="t"))
        assert status(keep) == "waiting"
        loaded = await store.load("t")
        results = loaded.deferred_tool_requests.build_results(approve_all=True)
        await store.save(await agent.run(conversation=loaded, deferred_tool_results=results))
        assert status(keep) == "finished"

    asyncio.run(main())


def test_the_openai_agents_sdk(keep):
    @agents.function_tool(needs_approval=True)
    def refund() -> str:
        return "Done"

    class Calling(test_openai_agents.Scripted):
        async def get_response(self, *arguments, **options):
            return agents.ModelResponse(self.replies.pop(), agents.Usage(), None)

    calls = [
        ResponseFunctionToolCall(type="function_call", name="refund", arguments="{}", call_id=name)
        for name in "ab"
    ]

    async def main():
        session = StatekeepSession("t", keep)
        agent = agents.Agent("clerk", model=Calling(calls), tools=[refund])
        result = await agents.Runner.run(agent, "Refund both", session=session)
        assert status(keep) == "waiting"
        (state := result.to_state()).approve(result.interruptions[0])
        await agents.Runner.run(agent, state, session=session)
        assert status(keep) == "waiting"
        await test_openai_agents.converse(session, "Oslo")
        assert status(keep) == "finished"
        clock.advance(2)
        with pytest.raises(IndexError):  # the model has no reply left
            await agents.Runner.run(agent, "Again", session=session)
        assert status(keep) is None

        agent.model = Calling([calls[0].model_copy(update={"call_id": "c"})])
        await agents.Runner.run(agent, "Refund one more", session=session)
        assert status(keep) == "waiting"
        assert (await session.pop_item())["call_id"] == "c"
        assert status(keep) is None

    with Clock() as clock:
        asyncio.run(main())


@pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL")
def test_an_adk_session(keep):
    class Refusing(test_adk.Scripted):
        async def generate_content_async(self, llm_request, stream=False):
            yield LlmResponse(error_code="SAFETY")

    async def say(part, model=test_adk.Scripted):
        tool = FunctionTool(test_adk.sky, require_confirmation=True)
        agent = LlmAgent(name="agent", model=model(), tools=[tool])
        runner = Runner(app_name="app", agent=agent, session_service=service)
        message = Content(role="user", parts=[part])
        events = runner.run_async(user_id="ada", session_id="chat", new_message=message)
        return [call async for event in events for call in event.get_function_calls()]

    async def main():
        await service.create_session(**test_adk.CHAT)
        *_, request = await say(Part(text="Weather?"))
        assert status(keep) == "waiting"
        answer = FunctionResponse(id=request.id, name=request.name, response={"confirmed": True})
        await say(Part(function_response=answer))
        assert status(keep) == "finished"
        await say(Part(text="Again"), Refusing)
        assert status(keep) == "failed"

    service = StatekeepSessionService(keep)
    asyncio.run(main())


def test_an_agent_framework_workflow(keep, memory_uri):
    for text, wanted in (("Weather?", "waiting"), ("approved", "finished")):
        asyncio.run(test_agent_framework.workflow_turn(memory_uri, text))
        assert status(keep) == wanted


def test_a_strands_agent(keep):
    @strands.tool(context=True)
    def sky(city: str, tool_context) -> str:
        """The weather."""
        return tool_context.interrupt("approval", reason=city)

    agent, _ = test_strands.agent_on(StatekeepStorage(keep), tools=[sky])
    [asked] = agent("Weather?").interrupts
    assert status(keep) == "waiting"
    agent([{"interruptResponse": {"interruptId": asked.id, "response": "Snow"}}])
    assert status(keep) == "finished"


def test_a_strands_orchestrator(keep):
    builder = test_strands.GraphBuilder()
    builder.add_node(strands.Agent(test_strands.Scripted(), callback_handler=None), "only")
    manager = test_strands.SnapshotSessionManager("chat", storage=StatekeepStorage(keep))
    builder.set_session_manager(manager)
    builder.build()("Hi")
    assert status(keep) == "finished"


@pytest.mark.parametrize(
    ("act", "options", "wanted"),
    [
        (nothing, {}, "finished"),
        (fail, {}, "failed"),
        (fail, {"interrupt_before": ["act"]}, "waiting"),
    ],
)
def test_10xgraph(keep, act, options, wanted):
    def node(state):
        act(state)
        return agenity.said("Noted.")

    graph = agenity.new_graph()
    graph.add_node("act", node)
    graph.add_edge("act", agenity.END)
    graph.set_entry_point("act")
    app = graph.compile(checkpointer=StatekeepCheckpointer(keep), **options)
    with suppress(Exception):
        app.invoke({"messages": [agenity.said("Hi")]}, dict(agenity.CHAT))
    assert status(keep) == wanted
