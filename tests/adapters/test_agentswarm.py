# ruff: noqa: E402
import asyncio
import json
import random
from datetime import date
from functools import partial

import pytest
from pydantic import BaseModel

import statekeep
from support.outputs import TOOL_OUTPUT
from support.packages import require
from support.parity import assert_same_answers, outcome
from support.runs import elsewhere
from support.turns import two_turns

require("agentswarm")

from agentswarm.agents import BaseAgent, GatheringAgent, ReActAgent
from agentswarm.datamodels import Context, KeyStoreResponse, LocalStore, Message
from agentswarm.llms.llm import LLM, LLMFunctionExecution, LLMOutput, LLMUsage
from agentswarm.utils.tracing import Tracing

from statekeep_adapters.agentswarm import StatekeepStore


class City(BaseModel):
    key: str


class Sky(BaseAgent[City, KeyStoreResponse]):
    def id(self):
        return "sky"

    def description(self, user_id):
        return "Stores the weather."

    async def execute(self, user_id, context, input):
        context.store.set(input.key, f"Snow in {input.key}")
        return KeyStoreResponse(key=input.key, description="the weather")


class Scripted(LLM):
    """Calls the agent that the user names."""

    async def generate(self, messages, **options):
        self.shown = [[m.type, m.content] for m in messages if m.type != "system"]
        call = LLMFunctionExecution(name=messages[-1].content, arguments={"key": "Oslo"})
        calls = [call] if messages[-1].type == "user" else []
        return LLMOutput(text="Noted.", function_calls=calls, usage=LLMUsage(model="scripted"))


class Assistant(ReActAgent):
    llm = Scripted()

    def get_llm(self, user_id):
        return self.llm

    def prompt(self, user_id):
        return "Help."

    def available_agents(self, user_id):
        return [Sky(), GatheringAgent()]


class Silent(Tracing):
    def trace_agent(self, *arguments):
        pass

    trace_loop_step = trace_agent_result = trace_agent_error = trace_agent

    def to_dict(self):
        return {}

    @classmethod
    def recreate(cls, config):
        return cls()


def sent(store):
    return json.dumps(Context("trace", [], store, tracing=None).to_dict())


async def turn(message, text):
    context = Context.from_dict(json.loads(message))
    context.tracing = Silent()
    context.messages.append(Message(type="user", content=text))
    await Assistant().execute("ada", context)
    return Assistant.llm.shown


def test_two_turns_in_two_processes_that_each_rebuild_the_store(file_uri, s3_uri):
    keeps = [statekeep.open(uri).namespace("acme") for uri in (file_uri, s3_uri)]
    messages = [sent(StatekeepStore(keep)) for keep in keeps]
    for first, second in two_turns(turn, messages, "sky", "gathering-agent"):
        assert first[-1][1].endswith("stored the weather in the store with key Oslo.")
        assert second == [
            ["user", "gathering-agent"],
            ["assistant", "Noted."],
            ["tool", "Agent gathering-agent executed and returned Snow in Oslo."],
        ]
    assert [keep.store["Oslo"] for keep in keeps] == ["Snow in Oslo"] * 2
    assert "dummy-secret-key" not in messages[1]


@pytest.mark.newest
def test_it_answers_as_local_store_does(memory_uri):
    values = {"none": None, "a/b": b"\xff", "model": City(key="x"), "day": (date(2026, 1, 2),)}
    values["output"] = TOOL_OUTPUT

    async def script(store):
        yield len(store), store.items(), store.has("none")
        yield await outcome(lambda: store.get("none"))
        for key, value in values.items():
            yield store.set(key, value), store.get(key), store.has(key)
        rng, keys = random.Random(0), [*values, "", "a", "é\0"]
        for _ in range(200):
            key, unstorable = rng.choice(keys), rng.choice([None, "x" * 500])
            calls = [partial(store.set, key, rng.choice([*values.values()])), store.items]
            calls += [
                partial(read, k) for read in (store.get, store.has) for k in (key, unstorable)
            ]
            yield await outcome(rng.choice(calls)), len(store)
        store.items().clear()
        yield len(store), store.items()
        yield await outcome(store.to_dict)

    assert_same_answers(script, LocalStore(), StatekeepStore(memory_uri))


@pytest.mark.newest
def test_memory_cannot_be_recreated():
    from agentswarm.utils.exceptions import RemoteExecutionNotSupportedError  # noqa: PLC0415

    with pytest.raises(RemoteExecutionNotSupportedError, match="one process's memory"):
        StatekeepStore.recreate({"uri": "memory://shared"})


def test_an_agent_gathers_what_another_stored(memory_uri):
    context = Context("trace", [], StatekeepStore(memory_uri), tracing=Silent())
    stored = asyncio.run(Sky().execute("ada", context, City(key="Oslo")))
    context.store = StatekeepStore(memory_uri)
    assert "Snow in Oslo" in str(asyncio.run(GatheringAgent().execute("ada", context, stored)))


def test_an_empty_store_is_not_falsy(memory_uri):
    assert StatekeepStore(memory_uri)


def test_a_value_is_stored_as_it_was_set_where_local_store_holds_a_reference(memory_uri):
    store = StatekeepStore(memory_uri)
    store.set("cities", ["Oslo"])
    store.get("cities").append("Lima")
    assert store.get("cities") == ["Oslo"]


def test_an_agent_that_runs_under_a_lock_stores_nothing_for_an_erased_user(memory_uri):
    root = statekeep.open(memory_uri)
    ann = root.namespace("ann")
    context = Context("trace", [], StatekeepStore(ann), tracing=Silent())

    def run():
        with ann.lock("trace"):
            elsewhere(statekeep.open(memory_uri).namespace("ann").erase)
            asyncio.run(Sky().execute("ann", context, City(key="Oslo")))

    with pytest.raises(statekeep.ErasedError):
        run()
    assert root.namespaces() == []
