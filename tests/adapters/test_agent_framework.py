# ruff: noqa: E402
import asyncio
import sys
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import BaseModel

import statekeep
from support.layout import assert_is_one_thread, pruned_copy
from support.outputs import TOOL_OUTPUT
from support.packages import require
from support.parity import assert_same_answers, outcome
from support.runs import assert_runs_are_guarded
from support.turns import two_turns

require("agent_framework")

import agent_framework as af
from agent_framework import Content, Message, WorkflowCheckpoint, WorkflowContext, WorkflowEvent

from statekeep_adapters.agent_framework import (
    StatekeepCheckpointStorage,
    StatekeepHistoryProvider,
    StatekeepSessionStore,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*is experimental")

IMAGE = Content.from_data(b"\x89PNG\xff", "image/png")
THOUGHT = Content.from_text_reasoning(text="Hm.", protected_data="c2ln")


class Scripted(af.FunctionInvocationLayer, af.BaseChatClient):
    """Calls the tool when asked about the weather, and otherwise answers."""

    async def _inner_get_response(self, *, messages, **options):
        self.shown = [[m.role, *map(brief, m.contents)] for m in messages]
        call = Content.from_function_call("1", "sky", arguments={"city": "Oslo"})
        contents = [THOUGHT, call] if messages[-1].text == "Weather?" else ["Noted."]
        return af.ChatResponse(messages=[Message("assistant", contents, raw_representation=self)])


def brief(content):
    return (
        content.protected_data or content.uri or content.arguments or content.result or content.text
    )


def sky(city: str) -> str:
    """The weather."""
    return f"Snow in {city}"


class Cart(BaseModel):
    total: Decimal


async def turn(uri, text):
    client, sessions = Scripted(), StatekeepSessionStore(uri)
    agent = af.Agent(client=client, tools=[sky], context_providers=[StatekeepHistoryProvider(uri)])
    session = await sessions.get("chat") or agent.create_session(session_id="chat")
    cart = session.state.setdefault("cart", Cart(total=0))
    cart.total += Decimal("1.50")
    await agent.run(Message("user", [text, IMAGE]), session=session)
    await sessions.set("chat", session)
    return {"shown": client.shown, "total": str(cart.total)}


def test_two_turns_in_two_processes(file_uri, s3_uri):
    expected = [
        ["user", "Weather?", IMAGE.uri],
        ["assistant", "c2ln", {"city": "Oslo"}],
        ["tool", "Snow in Oslo"],
        ["assistant", "Noted."],
        ["user", "Thanks", IMAGE.uri],
    ]
    for first, second in two_turns(turn, [file_uri, s3_uri], "Weather?", "Thanks"):
        assert first == {"shown": expected[:3], "total": "1.50"}
        assert second == {"shown": expected, "total": "3.00"}


def test_a_session_is_a_thread_like_any_other(file_uri, memory_uri):
    asyncio.run(turn(file_uri, "First"))
    asyncio.run(turn(file_uri, "Second"))
    third = asyncio.run(turn(pruned_copy(file_uri, memory_uri), "Third"))
    assert (len(third["shown"]), third["total"]) == (5, "4.50")
    assert_is_one_thread(statekeep.open(memory_uri), "chat")


@dataclass
class Question:
    draft: str


class Reviewer(af.Executor):
    @af.handler
    async def ask(self, reply: af.AgentExecutorResponse, ctx: WorkflowContext) -> None:
        ctx.set_state("cart", Cart(total=Decimal("1.50")))
        await ctx.request_info(Question(reply.full_conversation[2].contents[0].result), list[str])

    @af.response_handler
    async def answer(self, asked: Question, notes: list[str], ctx: WorkflowContext[Any, str]):
        await ctx.yield_output(f"{asked.draft}, {notes[0]}, {ctx.get_state('cart').total}")


async def workflow_turn(uri, text):
    storage = StatekeepCheckpointStorage(uri)
    writer = af.AgentExecutor(af.Agent(client=Scripted(), tools=[sky]), id="writer")
    builder = af.WorkflowBuilder(name="review", start_executor=writer, checkpoint_storage=storage)
    workflow = builder.add_edge(writer, Reviewer("reviewer")).build()
    if paused := await StatekeepCheckpointStorage(uri).get_latest(workflow_name="review"):
        responses = {request: [text] for request in paused.pending_request_info_events}
        result = await workflow.run(checkpoint_id=paused.checkpoint_id, responses=responses)
        return result.get_outputs()[-1]
    return [event.data.draft for event in (await workflow.run(text)).get_request_info_events()]


def test_a_paused_workflow_resumes_in_another_process(file_uri, s3_uri):
    for turns in two_turns(workflow_turn, [file_uri, s3_uri], "Weather?", "approved"):
        assert turns == (["Snow in Oslo"], "Snow in Oslo, approved, 1.50")


def test_a_workflow_is_a_thread_like_any_other(file_uri, memory_uri):
    asyncio.run(workflow_turn(file_uri, "Weather?"))
    assert "approved" in asyncio.run(workflow_turn(pruned_copy(file_uri, memory_uri), "approved"))
    assert_is_one_thread(statekeep.open(memory_uri), "review")


@pytest.mark.newest
@pytest.mark.parametrize("skip_excluded", [False, True])
def test_history_answers_as_the_file_provider_does(memory_uri, tmp_path, skip_excluded):
    yes, ok = Message("user", ["yes"]), Message("assistant", [THOUGHT, IMAGE], author_name="bot")
    known = Message("user", ["hi"], message_id="7", additional_properties={"_excluded": True})

    async def script(provider):
        for session_id in ("chat", None):
            yield await provider.get_messages(session_id)
            for batch in ([], [yes], [yes], [ok], [yes, yes, ok, known], [known, ok], [yes, ok]):
                await provider.save_messages(session_id, batch, state={})
                yield [message.to_dict() for message in await provider.get_messages(session_id)]

    theirs = af.FileHistoryProvider(tmp_path, skip_excluded=skip_excluded)
    ours = StatekeepHistoryProvider(memory_uri, skip_excluded=skip_excluded)
    assert_same_answers(script, theirs, ours)


@pytest.mark.newest
def test_a_replay_by_racing_workers_is_stored_once(file_uri):
    async def main():
        providers = [StatekeepHistoryProvider(file_uri) for _ in range(6)]
        batch = [Message("user", ["Hi"]), Message("assistant", ["Hello"])]
        await asyncio.gather(*(provider.save_messages("chat", batch) for provider in providers))
        return [message.text for message in await providers[0].get_messages("chat")]

    assert asyncio.run(main()) == ["Hi", "Hello"]


class Wallet:
    def __init__(self, coins):
        self.coins = coins

    def to_dict(self):
        return {"coins": self.coins}

    @classmethod
    def from_dict(cls, data):
        return cls(data["coins"])


@pytest.mark.newest
def test_sessions_answer_as_the_in_memory_store_does(memory_uri):
    af.register_state_type(Wallet)
    session = af.AgentSession(session_id="inner", service_session_id="remote")
    session.state = {
        "messages": [Message("user", [IMAGE], additional_properties={"out": TOOL_OUTPUT})],
        "todo": af.TodoItem(id=1, title="Pack"),
        "wallet": Wallet(3),
        "cart": Cart(total=1),
    }

    async def script(store):
        yield await store.get("key"), await outcome(lambda: store.get(""))
        await store.set("key", session)
        (await store.get("key")).state.clear()
        loaded = await store.get("key")
        yield loaded.session_id, loaded.service_session_id, loaded.state.pop("cart")
        yield [(type(value), value.to_dict()) for value in list(loaded.state.values())[1:]]
        yield vars(loaded.state["messages"][0])
        yield await store.delete("key"), await store.delete("key"), await store.get("key")

    assert_same_answers(script, af.SessionStore(), StatekeepSessionStore(memory_uri))


@pytest.mark.newest
def test_checkpoints_answer_as_the_in_memory_storage_does(memory_uri):
    def made(name, id, second, parent=None, **state):
        time = f"2026-01-01T00:00:0{second}"
        return WorkflowCheckpoint(name, "hash", id, parent, time, state=state)

    async def script(storage):
        yield await storage.get_latest(workflow_name="a"), await storage.delete("z")
        for checkpoint in [
            made("a", "z", 2, out=TOOL_OUTPUT),
            made("a", "y", 2, "z"),
            made("b", "w", 3),
            made("a", "x", 1),
            made("a", "z", 2, again=TOOL_OUTPUT),
        ]:
            yield await storage.save(checkpoint), await storage.get_latest(workflow_name="a")
        yield await storage.load("w"), await storage.list_checkpoints(workflow_name="a")
        yield await storage.delete("w"), await storage.delete("y")
        yield await outcome(lambda: storage.load("y"))
        yield [await storage.list_checkpoint_ids(workflow_name=name) for name in "abc"]

    theirs, ours = af.InMemoryCheckpointStorage(), StatekeepCheckpointStorage(memory_uri)
    assert_same_answers(script, theirs, ours)


def reloaded(uri, value):
    storage = StatekeepCheckpointStorage(uri)
    asyncio.run(storage.save(WorkflowCheckpoint("flow", "hash", "id", state={"value": value})))
    return asyncio.run(storage.load("id")).state["value"]


@pytest.mark.parametrize(
    "expected", [bool, Cart, Any, dict[str, Cart | None], tuple[int, ...], Literal["yes", 1]]
)
def test_a_request_keeps_the_type_of_its_answer(memory_uri, expected):
    event = WorkflowEvent.request_info("1", "reviewer", Question("?"), expected)
    assert vars(reloaded(memory_uri, event)) == vars(event)


def test_a_reply_keeps_its_structured_value(memory_uri):
    reply = af.AgentResponse(messages=Message("assistant", ['{"total": 2}']), response_format=Cart)
    assert reloaded(memory_uri, reply).value == Cart(total=2)


def test_a_type_that_cannot_be_found_is_an_error_and_no_import(memory_uri, monkeypatch):
    class Local:
        pass

    with pytest.raises(statekeep.EncodingError, match="Local"):
        reloaded(memory_uri, WorkflowEvent.request_info("1", "reviewer", "?", Local))
    from wave import Wave_read  # noqa: PLC0415

    reloaded(memory_uri, WorkflowEvent.request_info("1", "reviewer", "?", Wave_read))
    monkeypatch.delitem(sys.modules, "wave")
    with pytest.raises(statekeep.EncodingError, match="Wave_read"):
        asyncio.run(StatekeepCheckpointStorage(memory_uri).load("id"))
    assert "wave" not in sys.modules


def test_a_run_that_is_erased_or_loses_its_lock_stores_nothing(sqlite_uri):
    assert_runs_are_guarded(turn, sqlite_uri)
