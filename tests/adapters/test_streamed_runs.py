"""Real frameworks within `Runs`: stopped while they wait for a model, or paused for approval."""

import asyncio
from contextlib import suppress

import statekeep
from statekeep_runs import RunCancelledError, Runs
from support.packages import require

CONFIG = {"configurable": {"thread_id": "t"}}


def graph_of(keep, node):
    require("langgraph")
    from langgraph.graph import START, MessagesState, StateGraph  # noqa: PLC0415

    from statekeep_adapters.langgraph import StatekeepSaver  # noqa: PLC0415

    builder = StateGraph(MessagesState).add_node("reply", node).add_edge(START, "reply")
    return builder.compile(checkpointer=StatekeepSaver(keep))


def stopped(uri, answer):
    """Run `answer(keep, model)` and stop it while the model waits. Return the thread's texts."""

    async def main():
        asked, abandoned = asyncio.Event(), asyncio.Event()

        async def model(_):
            asked.set()
            try:
                await asyncio.Event().wait()
            finally:
                abandoned.set()

        async def work():
            with suppress(RunCancelledError):
                async with Runs(keep).start("t"):
                    await answer(keep, model)

        task = asyncio.create_task(work())
        await asked.wait()
        assert await Runs(other).acancel("t", wait=60)
        await task
        await abandoned.wait()

    with statekeep.open(uri) as keep, statekeep.open(uri) as other:
        asyncio.run(main())
        [run], [thread] = Runs(other).list("t"), other.checkpointer.recent_threads().threads
        assert run.status == thread.status == "cancelled"
        return [turn.text for turn in other.transcript("t")]


def test_a_stopped_graph_can_save_its_partial_reply(memory_uri):
    async def answer(keep, model):
        graph = graph_of(keep, model)
        try:
            await graph.ainvoke({"messages": ["Hi"]}, CONFIG)
        finally:
            await graph.aupdate_state(CONFIG, {"messages": [("ai", "It ")]}, as_node="reply")

    require("langgraph")
    assert stopped(memory_uri, answer) == ["Hi", "It "]


def test_a_stopped_agent_of_the_openai_sdk_leaves_its_model(memory_uri):
    require("agents")
    from agents import Agent, Runner  # noqa: PLC0415
    from agents.testing import ModelStep, ScriptedModel  # noqa: PLC0415

    from statekeep_adapters.openai_agents import StatekeepSession  # noqa: PLC0415

    async def answer(keep, model):
        agent = Agent("Assistant", model=ScriptedModel([ModelStep.respond(model)]))
        result = Runner.run_streamed(agent, "Hi", session=StatekeepSession("t", keep))
        try:
            async for _ in result.stream_events():
                pass
        finally:
            result.cancel()

    assert stopped(memory_uri, answer) == ["Hi"]


def test_a_graphs_interrupt_leaves_its_run_waiting(memory_uri):
    require("langgraph")
    from langgraph.types import Command, interrupt  # noqa: PLC0415

    with statekeep.open(memory_uri) as keep:
        graph = graph_of(keep, lambda _: {"messages": [interrupt("Pay?")]})
        for given in ({"messages": ["Hi"]}, Command(resume="Yes")):
            with Runs(keep).start("t"):
                graph.invoke(given, CONFIG)
        assert [run.status for run in Runs(keep).list("t")] == ["finished", "waiting"]
