# ruff: noqa: E402
import asyncio
import base64
import random
import uuid
from datetime import datetime
from functools import partial

import pytest

import statekeep
from statekeep import compat
from support.layout import assert_is_one_thread, pruned_copy
from support.outputs import TOOL_OUTPUT
from support.packages import require
from support.parity import assert_same_answers
from support.runs import assert_runs_are_guarded
from support.tool_writes import assert_tools_are_guarded
from support.turns import two_turns

require("agentle")

import dill
from agentle.agents.agent import Agent
from agentle.agents.conversations.local_conversation_store import LocalConversationStore
from agentle.generations.models.generation.choice import Choice
from agentle.generations.models.generation.generation import Generation
from agentle.generations.models.generation.usage import Usage
from agentle.generations.models.message_parts.file import FilePart
from agentle.generations.models.message_parts.text import TextPart
from agentle.generations.models.message_parts.tool_execution_suggestion import (
    ToolExecutionSuggestion,
)
from agentle.generations.models.messages.developer_message import DeveloperMessage
from agentle.generations.models.messages.generated_assistant_message import (
    GeneratedAssistantMessage,
)
from agentle.generations.models.messages.user_message import UserMessage
from agentle.generations.providers.base.generation_provider import GenerationProvider
from agentle.generations.tools.tool_execution_result import ToolExecutionResult
from agentle.prompts.models.prompt import Prompt

from statekeep_adapters.agentle import StatekeepConversationStore

BLOB = b"\xff\xfe\x00binary"
CALL = ToolExecutionSuggestion(id="1", tool_name="sky", args={"city": "Oslo"})


class Scripted(GenerationProvider):
    """Calls the tool when asked about the weather, and otherwise answers."""

    default_model = organization = "scripted"

    async def generate_async(self, *, messages, **options):
        self.shown = [[m.role, *map(brief, m.parts)] for m in messages if m.role != "developer"]
        part = CALL if self.shown[-1][1] == "Weather?" else TextPart(text="Noted.")
        reply = GeneratedAssistantMessage(parts=[part], parsed=None)
        return Generation(
            id=uuid.uuid4(),
            object="chat.generation",
            created=datetime.now(),
            model="scripted",
            choices=[Choice(index=0, message=reply)],
            usage=Usage(prompt_tokens=1, completion_tokens=1),
        )

    async def price_per_million_tokens_input(self, model, estimate_tokens=None):
        return 0.0

    price_per_million_tokens_output = price_per_million_tokens_input

    def map_model_kind_to_provider_model(self, model_kind):
        return "scripted"


def brief(part):
    if isinstance(part, FilePart):
        return repr(part.data)
    return part.result if isinstance(part, ToolExecutionResult) else part.text


def sky(city: str) -> str:
    """The weather."""
    return f"Snow in {city}"


def said(text):
    file = FilePart(data=BLOB, mime_type="application/octet-stream")
    return UserMessage(parts=[TextPart(text=text), file])


async def converse(store, text):
    model = Scripted()
    agent = Agent(generation_provider=model, tools=[sky], conversation_store=store)
    await agent.run_async(said(text), chat_id="chat")
    return model.shown


async def turn(uri, text):
    return await converse(StatekeepConversationStore(uri), text)


def test_two_turns_in_two_processes(file_uri, s3_uri):
    for first, second in two_turns(turn, [file_uri, s3_uri], "Weather?", "Thanks"):
        assert first[-1] == ["user", "Snow in Oslo"]
        # Agentle gives its store the question and the final reply, but not the call between.
        assert second == [
            ["user", "Weather?", repr(BLOB)],
            ["assistant", "Noted."],
            ["user", "Thanks", repr(BLOB)],
        ]
    (call,) = statekeep.open(s3_uri).conversation("chat").entries()[1].metadata.values()
    assert [(each["name"], each["result"]) for each in call] == [("sky", "Snow in Oslo")]


def test_a_chat_is_a_thread_like_any_other(file_uri, memory_uri):
    asyncio.run(turn(file_uri, "First"))
    shown = asyncio.run(turn(pruned_copy(file_uri, memory_uri), "Second"))
    assert ["user", "First", repr(BLOB)] in shown
    assert_is_one_thread(statekeep.open(memory_uri), "chat")


MESSAGES = [
    DeveloperMessage(parts=[TextPart(text=Prompt(content="Be brief."))]),
    said("Weather?"),
    GeneratedAssistantMessage(
        parts=[CALL], parsed=None, reasoning="Hm.", reasoning_details=[{"signature": "c2ln"}]
    ),
    UserMessage(parts=[ToolExecutionResult(suggestion=CALL, result=TOOL_OUTPUT)]),
    said("Weather?"),
]
LIMITS = [(None, None), (2, None), (2, False), (2, True), (1, True)]


async def script(store):
    yield list(await store.get_conversation_history_async("chat"))
    await store.add_message_async("other", MESSAGES[0])
    for message in MESSAGES:
        yield await store.add_message_async("chat", message)
        yield list(await store.get_conversation_history_async("chat"))
    yield await store.clear_conversation_async("chat")
    yield [len(await store.get_conversation_history_async(chat)) for chat in ("chat", "other")]


@pytest.mark.newest
@pytest.mark.parametrize("limits", [*LIMITS, (0, False), (0, True)])
def test_it_answers_as_the_local_store_does(memory_uri, limits):
    async def script(store):
        rng = random.Random(0)
        for _ in range(150):
            name, *arguments = rng.choice(
                [("add_message_async", rng.choice(MESSAGES))] * 8
                + [("get_conversation_history_length",)] * 2
                + [("clear_conversation_async",)]
            )
            chat = rng.choice(["chat", "chat/2", "", 7])
            yield await getattr(store, name)(chat, *arguments)
            yield list(await store.get_conversation_history_async(chat))
            if rng.random() < 0.03:
                store.message_limit = rng.choice([None, 1, 3])

    ours = StatekeepConversationStore(memory_uri, *limits)
    assert_same_answers(script, LocalConversationStore(*limits), ours)


@pytest.mark.newest
@pytest.mark.parametrize("limits", LIMITS)
def test_the_callback_store_of_compat_answers_as_agentles_does(limits):
    from agentle.agents.conversations import callback_conversation_store as stock  # noqa: PLC0415

    def callbacks():
        chats = {}

        async def get(chat):
            return list(chats.get(chat, ()))

        async def add(chat, message):
            chats.setdefault(chat, []).append(message)

        async def clear(chat):
            chats.pop(chat, None)

        return get, add, clear

    theirs = stock.CallbackConversationStore(*callbacks(), *limits)
    assert_same_answers(script, theirs, compat.CallbackConversationStore(*callbacks(), *limits))


def test_only_a_full_conversation_drops_a_message(memory_uri):
    store = StatekeepConversationStore(memory_uri, message_limit=5)
    deep = []
    for _ in range(1000):
        deep = [deep]
    message = UserMessage(parts=[ToolExecutionResult(suggestion=CALL, result=deep)])
    with pytest.raises(statekeep.LimitError, match="nested"):
        asyncio.run(store.add_message_async("chat", message))


@pytest.mark.newest
def test_a_serialized_agent_reconnects(file_uri):
    store = StatekeepConversationStore(statekeep.open(file_uri).namespace("acme"), 9)
    serialized = Agent(generation_provider=Scripted(), conversation_store=store).serialize()
    asyncio.run(converse(store, "First"))
    # As Agent.deserialize does, before it goes on to make a client for Gemini.
    copy = dill.loads(base64.b64decode(serialized))["conversation_store"]
    assert (copy.message_limit, asyncio.run(copy.get_conversation_history_length("chat"))) == (9, 2)


# Agentle 0.7 writes before it loads anything, so an erase at that point starts a new chat.
@pytest.mark.newest
def test_a_run_that_is_erased_or_loses_its_lock_stores_nothing(sqlite_uri):
    assert_runs_are_guarded(turn, sqlite_uri)


class Outside:
    """Agentle pickles a tool, and so all that a closure holds."""

    work = None

    @staticmethod
    async def sky(city: str) -> str:
        """The weather."""
        await Outside.work()
        return "Snow"


@pytest.mark.newest
def test_a_tool_of_an_erased_run_stores_nothing_even_after_reading_the_chat(
    memory_uri, monkeypatch
):
    read = StatekeepConversationStore.get_conversation_history_async

    def run(keep, tool):
        store = StatekeepConversationStore(keep)
        monkeypatch.setattr(Outside, "work", partial(tool, partial(read, store, "chat")))
        agent = Agent(generation_provider=Scripted(), tools=[Outside.sky], conversation_store=store)
        asyncio.run(agent.run_async(said("Weather?"), chat_id="chat"))

    assert_tools_are_guarded(run, memory_uri)


def test_an_id_of_none_is_refused_where_the_local_store_pools_such_chats(memory_uri):
    with pytest.raises(TypeError, match="must be a string"):
        asyncio.run(StatekeepConversationStore(memory_uri).add_message_async(None, said("Hi")))
