"""Each framework goes on from a fork, in another store, and finds nothing else there."""

# ruff: noqa: E402
import asyncio
import subprocess
import sys

import pytest

from support.packages import require

require("strands")

import agent_framework as af
import agents
import pydantic_ai
import tenxgraph  # noqa: F401
from google.adk.agents import LlmAgent
from google.adk.runners import Runner
from google.genai.types import Content, Part
from openai.types.responses import ResponseOutputMessage
from pydantic_ai.conversation import Conversation
from pydantic_ai.models.function import FunctionModel
from strands import Agent
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.context_manager import ContextManager, Offload
from strands.session import SnapshotSessionManager

import statekeep
from adapters import test_adk, test_agent_framework, test_openai_agents, test_strands
from statekeep_adapters.adk import StatekeepSessionService
from statekeep_adapters.agent_framework import (
    StatekeepCheckpointStorage,
    StatekeepHistoryProvider,
    StatekeepSessionStore,
)
from statekeep_adapters.openai_agents import StatekeepSession
from statekeep_adapters.pyagenity import StatekeepCheckpointer
from statekeep_adapters.pydantic_ai import StatekeepConversationStore
from statekeep_adapters.strands import StatekeepStorage
from support import agenity
from support.forks import stored_bytes, texts

pytestmark = [
    pytest.mark.newest,
    pytest.mark.filterwarnings("ignore:.*(is experimental|is deprecated|is not set)"),
]


class Framework:
    """`say` returns what the model was shown, and the text that the state last noted."""

    has_state = True

    def home(self, keep, user):
        return keep


class OpenAi(Framework):
    has_state = False

    async def say(self, keep, name, user, text):
        part = {"type": "output_text", "text": "Noted.", "annotations": []}
        fields = {"type": "message", "role": "assistant", "status": "completed"}
        model = test_openai_agents.Scripted(
            ResponseOutputMessage(id=f"m{hash(text)}", content=[part], **fields)
        )
        await agents.Runner.run(
            agents.Agent("a", model=model), text, session=StatekeepSession(name, keep)
        )
        return [
            i["content"] if i["role"] == "user" else i["content"][0]["text"] for i in model.shown
        ], None

    async def undo(self, keep, name):
        keep.conversation(name).add_messages([], parent=keep.transcript(name)[-3].id)


class PydanticAi(Framework):
    has_state = False

    async def say(self, keep, name, user, text):
        def reply(messages, _):
            shown[:] = [part.content for message in messages for part in message.parts]
            return pydantic_ai.ModelResponse([pydantic_ai.TextPart("Noted.")])

        store, shown = StatekeepConversationStore(keep), []
        earlier = await store.load(name, scope=user) or Conversation(conversation_id=name)
        result = await pydantic_ai.Agent(FunctionModel(reply)).run(text, conversation=earlier)
        await store.save(result, scope=user)
        return shown, None

    async def undo(self, keep, name):
        store = StatekeepConversationStore(keep)
        await store.branch(
            name, at=2, expected_revision=(await store.read_record(name)).revision, scope="ANN"
        )


class Strands(Framework):
    def agent(self, keep, name, **options):
        storage = StatekeepStorage(keep)
        self.manager = SnapshotSessionManager(
            name, storage=storage, snapshot_trigger=lambda **_: True
        )
        return Agent(
            test_strands.Scripted(), session_manager=self.manager, callback_handler=None, **options
        )

    async def say(self, keep, name, user, text, **options):
        agent = self.agent(keep, name, **options)
        last = agent.state.get("last")
        agent.state.set("last", text)
        await agent.invoke_async(text)
        return [content[0]["text"] for _, content in agent.model.shown], last

    async def undo(self, keep, name, **options):
        agent = self.agent(keep, name, **options)
        ids = await self.manager.list_snapshot_ids(agent)
        await self.manager.restore_snapshot(agent, snapshot_id=ids[-2])
        await self.manager.save_snapshot(agent, is_latest=True)


class Adk(Framework):
    def home(self, keep, user):
        return keep.namespace("app").namespace(user)

    async def say(self, keep, name, user, text):
        model, service = test_adk.Scripted(), StatekeepSessionService(keep)
        where = {"user_id": user, "session_id": name}
        session = await service.get_session(app_name="app", **where)
        session = session or await service.create_session(app_name="app", **where)
        agent = LlmAgent(name="agent", model=model, instruction="Be brief.")
        self.runner = Runner(app_name="app", agent=agent, session_service=service)
        given = {"new_message": Content(role="user", parts=[Part(text=text)])}
        delta = {"last": text, "user:name": user}
        async for event in self.runner.run_async(**where, **given, state_delta=delta):
            self.event = event
        return [part["text"] for part in model.shown["parts"]], session.state.get("last")

    async def undo(self, keep, name):
        await self.runner.rewind_async(
            user_id="ANN", session_id=name, rewind_before_invocation_id=self.event.invocation_id
        )


class AgentFramework(Framework):
    """With its history in the conversation."""

    def providers(self, keep):
        return [StatekeepHistoryProvider(keep)]

    async def say(self, keep, name, user, text):
        client, sessions = test_agent_framework.Scripted(), StatekeepSessionStore(keep)
        agent = af.Agent(client=client, context_providers=self.providers(keep))
        session = await sessions.get(name) or agent.create_session(session_id=name)
        assert session.session_id == name
        last, session.state["last"] = session.state.get("last"), text
        await agent.run(text, session=session)
        await sessions.set(name, session)
        return [said for _, said in client.shown], last

    undo = OpenAi.undo


class AgentFrameworkSession(AgentFramework):
    """With its history in the session."""

    def providers(self, keep):
        return []

    async def undo(self, keep, name):
        sessions = StatekeepSessionStore(keep)
        session = await sessions.get(name)
        del session.state["in_memory"]["messages"][-2:]
        await sessions.set(name, session)


class TenXGraph(Framework):
    has_state = False

    async def say(self, keep, name, user, text):
        shown, given = [], {"messages": [agenity.said(text)], "state": {"current_node": "model"}}
        graph = agenity.graph_on(StatekeepCheckpointer(keep), shown)
        await graph.ainvoke(given, {"thread_id": name, "user_id": user})
        return [said for _, said in shown[:-1]], None

    async def undo(self, keep, name):
        checkpointer, config = StatekeepCheckpointer(keep), {"thread_id": name, "user_id": "ANN"}
        state = await checkpointer.aget_state(config)
        for _ in range(2):
            await checkpointer.adelete_message(config, state.context.pop().message_id)
        await checkpointer.aput_state(config, state)


class TenXGraphContext(TenXGraph):
    """An edit changes only the context."""

    async def undo(self, keep, name):
        checkpointer, config = StatekeepCheckpointer(keep), {"thread_id": name, "user_id": "ANN"}
        state = await checkpointer.aget_state(config)
        del state.context[-2:]
        await checkpointer.aput_state(config, state)


FRAMEWORKS = [OpenAi, PydanticAi, Strands, Adk, AgentFramework, AgentFrameworkSession]
FRAMEWORKS += [TenXGraph, TenXGraphContext]
WORDS = ["FIRST", "REGRET", "INSTEAD", "LATER"]


def turns(*said):
    return [text for each in said for text in (each, "Noted.")]


async def edited(framework, keep):
    for text in WORDS:
        await framework.say(keep, "t", "ANN", text)
        if text == "REGRET":
            await framework.undo(keep, "t")


@pytest.mark.parametrize("cls", FRAMEWORKS)
def test_an_edited_chat_shows_its_branches_and_goes_on_from_any_of_them(cls, memory_uri):
    framework, keep = cls(), statekeep.open(memory_uri)
    asyncio.run(edited(framework, keep))
    home = framework.home(keep, "ANN")
    view = home.view("t")
    live, abandoned = view.messages(), view.abandoned()
    assert texts(live) == texts(view.with_removed()) == turns("FIRST", "INSTEAD", "LATER")
    assert texts(abandoned) == turns("REGRET")
    assert view.siblings(live[2].id) == [abandoned[0].id, live[2].id]
    assert sum(len(view.siblings(message.id)) for message in live) == len(live) + 1
    assert [(e.id, e.standing) for e in view.outline().branch(abandoned[0].id)] == [
        *((message.id, "live") for message in live[:2]),
        *((message.id, "abandoned") for message in abandoned),
    ]
    cases = {None: live, live[3].id: live[:4], abandoned[1].id: live[:2] + abandoned}
    for through, kept in cases.items():
        with statekeep.open("memory://") as other:
            home.fork_thread("t", "shared", through, framework.home(other, "bob"), owner="bob")
            data = stored_bytes(framework.home(other, "bob"))
            assert [text for text in [*WORDS, "ANN"] if text.encode() in data] == texts(kept)[::2]
            shown, last = asyncio.run(framework.say(other, "shared", "bob", "on"))
            assert shown == [*texts(kept), "on"]
            assert last == (kept[-2].text if framework.has_state else None)
            assert texts(framework.home(other, "bob").transcript("shared")) == [*shown, "Noted."]
    home.fork_thread("t", "asked", through=live[2].id)
    assert texts(home.transcript("asked")) == texts(live[:3])
    assert texts(home.transcript("t")) == texts(live)


FORK = """
import sys, statekeep
keep = statekeep.open(sys.argv[1])
keep.fork_thread("t", "shared", keep.transcript("t")[1].id, owner="bob")
assert not {"pydantic_ai", "agent_framework", "tenxgraph"} & sys.modules.keys()
"""


@pytest.mark.parametrize("cls", [PydanticAi, AgentFrameworkSession, TenXGraph])
def test_a_process_without_the_framework_forks(cls, file_uri):
    framework, keep = cls(), statekeep.open(file_uri)
    asyncio.run(edited(framework, keep))
    subprocess.run([sys.executable, "-c", FORK, file_uri], check=True)
    assert asyncio.run(framework.say(keep, "shared", "bob", "on"))[0] == ["FIRST", "Noted.", "on"]


def test_what_a_pydantic_ai_run_trimmed_is_removed_and_not_abandoned(memory_uri):
    async def trimmed(text):
        store = StatekeepConversationStore(keep)
        loaded = await store.load("t", scope="ANN")
        del loaded.messages[:2]
        await store.save(loaded, scope="ANN")
        await framework.say(keep, "t", "ANN", text)

    framework, keep = PydanticAi(), statekeep.open(memory_uri)
    asyncio.run(edited(framework, keep))
    asyncio.run(trimmed("LAST"))
    whole = keep.transcript("t", include_removed=True)
    assert texts(keep.transcript("t")) == turns("INSTEAD", "LATER", "LAST")
    assert texts(whole) == turns("FIRST", "INSTEAD", "LATER", "LAST")
    assert texts(keep.view("t").abandoned()) == turns("REGRET")
    branch = keep.view("t").outline().branch(keep.view("t").abandoned()[0].id)
    assert [entry.standing for entry in branch] == ["removed"] * 2 + ["abandoned"] * 2
    keep.fork_thread("t", "early", through=whole[1].id)
    assert texts(keep.transcript("early")) == turns("FIRST")


def test_a_10xgraph_fork_keeps_other_users_out(memory_uri):
    framework, keep = TenXGraph(), statekeep.open(memory_uri)
    asyncio.run(framework.say(keep, "t", "ann", "hi"))
    keep.fork_thread("t", "shared", owner="bob")
    load = StatekeepCheckpointer(keep).get_state
    found = [load({"thread_id": "shared", "user_id": user}) for user in ("bob", "eve")]
    assert [state is not None for state in found] == [True, False]


def test_strands_gives_back_what_its_window_took_from_its_immutable_snapshots(memory_uri):
    framework, keep = Strands(), statekeep.open(memory_uri)
    for text in WORDS:
        window = SlidingWindowConversationManager(2)
        asyncio.run(framework.say(keep, "t", "ann", text, conversation_manager=window))
    assert texts(keep.transcript("t")) == turns("LATER")
    assert texts(keep.transcript("t", include_removed=True)) == turns(*WORDS)
    assert keep.view("t").abandoned() == []


@pytest.mark.parametrize("where", ["memory_uri", "file_uri"])
def test_what_strands_archived_comes_back_and_goes_only_with_its_branch(where, request):
    def managed(keep):
        strategy = Offload.summarize("*").when(context_utilization=1e-6, preserve_recent=2)
        archive = {"storage": StatekeepStorage(keep)}
        return {"context_manager": ContextManager(strategies=[strategy], archive=archive)}

    def say(keep, text):
        return framework.say(keep, "t", "ann", text, **managed(keep))

    def asked(keep):
        return [m.text for m in keep.transcript("t", include_removed=True) if m.role == "user"]

    framework, keep = Strands(), statekeep.open(request.getfixturevalue(where))
    for text in ("ONE", "TWO", "THREE", "FOUR", "REGRET"):
        asyncio.run(say(keep, text))
    asyncio.run(framework.undo(keep, "t", **managed(keep)))
    keep.fork_thread("t", "t", to=(bob := keep.namespace("bob")))
    assert "TWO" not in texts(bob.transcript("t"))
    assert asked(bob) == ["ONE", "TWO", "THREE", "FOUR"]
    assert b"REGRET" not in stored_bytes(bob)
    asyncio.run(say(bob, "on"))
    assert asked(bob) == ["ONE", "TWO", "THREE", "FOUR", "on"]
    assert asked(keep) == ["ONE", "TWO", "THREE", "FOUR"]


def test_a_paused_workflow_resumes_under_its_new_name(memory_uri):
    keep, other = statekeep.open(memory_uri), statekeep.open("memory://")
    asyncio.run(test_agent_framework.workflow_turn(keep, "Weather?"))
    keep.fork_thread("review", "copy")
    keep.fork_thread("copy", "review", to=other)
    assert (
        asyncio.run(StatekeepCheckpointStorage(keep).get_latest(workflow_name="copy")).workflow_name
        == "copy"
    )
    answer = asyncio.run(test_agent_framework.workflow_turn(other, "approved"))
    assert answer == "Snow in Oslo, approved, 1.50"
