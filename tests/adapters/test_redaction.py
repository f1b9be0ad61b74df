"""Each framework resumes a redacted thread, and a run that loaded it before cannot write."""

# ruff: noqa: E402
import asyncio
import contextvars

import pytest

import statekeep
from statekeep import ErasedError
from support.packages import require
from support.redaction import CARD, keys_with

require("google.adk")

import agents
import pydantic_ai
import strands
from agents.testing import ScriptedModel, assistant_message
from google.adk.agents import LlmAgent
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.runners import Runner
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict
from strands.session import SnapshotSessionManager

from adapters import test_adk, test_strands
from statekeep_adapters.adk import StatekeepSessionService
from statekeep_adapters.langgraph import StatekeepSaver
from statekeep_adapters.openai_agents import StatekeepSession
from statekeep_adapters.pydantic_ai import StatekeepConversationStore
from statekeep_adapters.strands import StatekeepStorage
from support.graphs import LOGS, STATES, chat, contents, each, say, thread

SAID, REDACTED = f"My card is {CARD}.", "My card is [redacted]."


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        yield keep
        assert keys_with(keep) == []
        assert keep.verify() == []


@pytest.fixture
def redact(memory_uri):
    def redact(*path):
        with statekeep.open(memory_uri) as operator:
            for name in path:
                operator = operator.namespace(name)
            assert operator.redact("t", CARD) > 0

    return lambda *path: contextvars.Context().run(redact, *path)


@each("schema", STATES)
def test_langgraph_resumes_with_its_history(keep, redact, schema):
    graph = chat(StatekeepSaver(keep), schema, lambda messages: messages[0].content)
    for text in (SAID, *"abcdef"):
        say(graph, text)
    before = [(each.config, each.created_at) for each in graph.get_state_history(thread())]
    redact()
    assert [(each.config, each.created_at) for each in graph.get_state_history(thread())] == before
    assert say(graph, "g") == [text for said in (REDACTED, *"abcdefg") for text in (said, REDACTED)]


@each("schema", LOGS)
def test_langgraph_resumes_at_an_interrupt(keep, redact, schema):
    builder = StateGraph(schema).add_node("copy", lambda state: {"log": [f"copy {state['log']}"]})
    builder.add_node("ask", lambda state: {"log": [interrupt(state["log"][0])]})
    builder.add_edge(START, "copy").add_edge(START, "ask")
    graph = builder.compile(checkpointer=StatekeepSaver(keep))
    graph.invoke({"log": [SAID]}, thread())
    redact()
    assert keep.checkpointer.recent_threads().threads[0].status == "waiting"
    assert [each.value for each in graph.get_state(thread()).interrupts] == [REDACTED]
    log = graph.invoke(Command(resume="yes"), thread())["log"]
    assert sorted(log) == [REDACTED, f"copy {[REDACTED]}", "yes"]


@each("schema", STATES)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_langgraph_run_under_way_is_refused(keep, redact, schema, is_async):
    def answer(messages):
        if messages[-1].content == "now":
            redact()
            contextvars.Context().run(graph.get_state, thread())  # as a page that polls would
        return messages[0].content

    def ask():
        question = {"messages": [("user", "now")]}
        return asyncio.run(graph.ainvoke(question, thread())) if is_async else say(graph, "now")

    graph = chat(StatekeepSaver(keep), schema, answer)
    say(graph, SAID)
    with pytest.raises(ErasedError, match="redacted"):
        ask()
    assert contents(graph.get_state(thread()).values)[:2] == [REDACTED] * 2
    assert say(graph, "again")[-2:] == ["again", REDACTED]


def test_openai_agents(keep, redact):
    session = StatekeepSession("t", keep)

    async def ask(text, reply, instructions=None):
        model = ScriptedModel([[assistant_message(reply)]])
        agent = agents.Agent("Assistant", instructions=instructions, model=model)
        return await agents.Runner.run(agent, text, session=session)

    async def main():
        await ask(SAID, "Noted.")
        with pytest.raises(ErasedError, match="redacted"):
            await ask("Which card?", SAID, lambda _, __: redact() or "Be brief.")
        await ask("Again", "Done.")

    asyncio.run(main())
    said = [message.text for message in keep.transcript("t")]
    assert (said[0], said[-1]) == (REDACTED, "Done.")


def test_pydantic_ai(keep, redact):
    store, agent = StatekeepConversationStore(keep), pydantic_ai.Agent("test")

    async def main():
        await store.save(await agent.run(SAID, conversation=Conversation(conversation_id="t")))
        stale = await store.load("t")
        redact()
        with pytest.raises(ConversationConflict):
            await store.save(await agent.run(SAID, conversation=stale))
        await store.save(await agent.run("Again", conversation=await store.load("t")))
        return (await store.load("t")).messages

    messages = asyncio.run(main())
    assert [message.parts[-1].content for message in messages[::2]] == [REDACTED, "Again"]


def test_a_strands_agent(keep, redact):
    model = test_strands.Scripted()
    manager = SnapshotSessionManager("t", storage=StatekeepStorage(keep))
    agent = strands.Agent(model, session_manager=manager, callback_handler=None)
    agent(SAID)
    redact()
    with pytest.raises(ErasedError, match="redacted"):
        agent("The agent still has it in memory.")
    asyncio.run(manager.restore_snapshot(agent))
    agent("Again")
    assert [content[0]["text"] for _, content in model.shown] == [REDACTED, "Noted.", "Again"]


def test_an_adk_runner(keep, redact):
    model, service = test_adk.Scripted(), StatekeepSessionService(keep)

    async def ask(text, **settings):
        agent = LlmAgent(name="helper", model=model, **settings)
        runner = Runner(app_name="shop", agent=agent, session_service=service)
        await runner.run_debug(text, user_id="ann", session_id="t", quiet=True)

    async def main():
        ids = {"app_name": "shop", "user_id": "ann", "session_id": "t"}
        await service.create_session(**ids, state={"card": CARD})
        await ask(SAID)
        with pytest.raises(SessionNotFoundError, match="was redacted after this run loaded it"):
            await ask("Now", before_model_callback=lambda **_: redact("shop", "ann"))
        await ask("Again")
        return await service.get_session(**ids)

    assert asyncio.run(main()).state == {"card": "[redacted]"}
    assert [part["text"] for part in model.shown["parts"]] == [REDACTED, "Noted.", "Now", "Again"]
