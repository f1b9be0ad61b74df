# ruff: noqa: E402
import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import statekeep
from support.layout import assert_is_one_thread, pruned_copy
from support.packages import require
from support.parity import assert_same_answers, outcome
from support.runs import assert_runs_are_guarded
from support.samples import texts
from support.turns import two_turns

require("strands")

from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models import Model
from strands.session import SnapshotSessionManager
from strands.storage import InMemoryStorage
from strands.types.exceptions import StorageError

from statekeep_adapters.strands import StatekeepStorage

LATEST = "session/chat/scopes/agent/default/snapshots/snapshot_latest.json"
IMAGE = {"image": {"format": "png", "source": {"bytes": b"\x89PNG\xff\x00"}}}


class Scripted(Model):
    """Calls the tool when asked about the weather, and otherwise answers."""

    shown = None

    def update_config(self, **config):
        raise NotImplementedError

    def get_config(self):
        return {}

    def structured_output(self, *arguments, **options):
        raise NotImplementedError

    async def stream(self, messages, *arguments, **options):
        self.shown = [(message["role"], message["content"]) for message in messages]
        asks = messages[-1]["content"][0].get("text") == "Weather?"
        yield {"messageStart": {"role": "assistant"}}
        if asks:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": "1", "name": "sky"}}}}
        delta = {"toolUse": {"input": '{"city": "Oslo"}'}} if asks else {"text": "Noted."}
        yield {"contentBlockDelta": {"delta": delta}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if asks else "end_turn"}}


@tool
def sky(city: str) -> str:
    """The weather."""
    return f"Snow in {city}"


def agent_on(storage, **options):
    manager = SnapshotSessionManager("chat", storage=storage, **options)
    agent = Agent(
        Scripted(),
        tools=[sky],
        session_manager=manager,
        conversation_manager=NullConversationManager(),
        callback_handler=None,
    )
    return agent, manager


def turn(uri, text):
    agent, _ = agent_on(StatekeepStorage(uri))
    agent.state.set("turns", (agent.state.get("turns") or 0) + 1)
    agent([{"text": text}, IMAGE])
    return {"shown": repr(agent.model.shown), "turns": agent.state.get("turns")}


def test_two_turns_in_two_processes(file_uri, s3_uri):
    result = {"toolUseId": "1", "status": "success", "content": [{"text": "Snow in Oslo"}]}
    expected = [
        ("user", [{"text": "Weather?"}, IMAGE]),
        ("assistant", [{"toolUse": {"toolUseId": "1", "name": "sky", "input": {"city": "Oslo"}}}]),
        ("user", [{"toolResult": result}]),
        ("assistant", [{"text": "Noted."}]),
        ("user", [{"text": "Thanks"}, IMAGE]),
    ]
    for first, second in two_turns(turn, [file_uri, s3_uri], "Weather?", "Thanks"):
        assert first == {"shown": repr(expected[:3]), "turns": 1}
        assert second == {"shown": repr(expected), "turns": 2}


def test_a_session_is_a_thread_like_any_other(file_uri, memory_uri):
    turn(file_uri, "First")
    turn(file_uri, "Second")
    storage = StatekeepStorage(pruned_copy(file_uri, memory_uri))
    asyncio.run(storage.write("context/chat/scopes/agent/default/ref", b"an archived result"))
    third = turn(memory_uri, "Third")
    assert third["turns"] == 3
    assert "First" in third["shown"]
    assert_is_one_thread(storage.keep, "chat")


SEGMENTS = ["session", "context", "a", "ab", "scopes", "agent", "immutable_history", "", ".."]
NOISE = st.lists(st.sampled_from(SEGMENTS), max_size=3)
KEYS = st.one_of(
    NOISE, st.tuples(NOISE, NOISE).map(lambda ends: [*ends[0], "scopes/agent", *ends[1]])
).map("/".join)


@settings(max_examples=60)
@given(st.lists(KEYS, min_size=1, max_size=8), st.data())
def test_any_keys_get_the_answers_of_strands_own_storage(keys, data):
    doomed = data.draw(st.lists(st.sampled_from(keys), max_size=2))

    async def script(storage):
        for number, key in enumerate(keys):
            yield await outcome(lambda: storage.write(key, bytes(number)))  # noqa: B023
        for key in doomed:
            yield await outcome(lambda: storage.delete(key))  # noqa: B023
        for key in keys:
            yield await outcome(lambda: storage.read(key))  # noqa: B023
        for end in range(len(keys[0]) + 1):
            yield await outcome(lambda: storage.list(keys[0][:end]))  # noqa: B023

    assert_same_answers(script, InMemoryStorage(), StatekeepStorage("memory://"))


@pytest.mark.newest
def test_namespaces_and_search_answer_as_strands_own_do():
    async def script(storage):
        await storage.write("notes/tea", b"green tea")
        await storage.write("notes/coffee", b"black coffee")
        yield [(found.key, found.score) for found in await storage.search("green")]
        agent, _ = agent_on(storage.namespace("team"))
        await agent.invoke_async("Hello")
        yield await storage.list("")
        yield await storage.namespace("team").list("chat/")

    ours = StatekeepStorage("memory://")
    assert_same_answers(script, InMemoryStorage(), ours)
    assert ours.keep.checkpointer.list_threads() == ["team/chat"]


def test_immutable_snapshots_are_listed_restored_and_deleted(moto, s3_uri):
    storage = StatekeepStorage(s3_uri)
    agent, manager = agent_on(storage, snapshot_trigger=lambda **_: True)
    for number in range(25):
        agent(f"Turn {number}")
    ids = asyncio.run(manager.list_snapshot_ids(agent))
    assert len(ids) == 25
    assert asyncio.run(manager.restore_snapshot(agent, snapshot_id=ids[1]))
    assert [m["content"][0]["text"] for m in agent.messages[::2]] == ["Turn 0", "Turn 1"]
    moto.requests.clear()
    asyncio.run(manager.delete_session())
    assert sum(method == "PUT" for method, _ in moto.requests) < 12
    assert list(storage.keep.dump()) == []


@pytest.mark.parametrize("immutable", [False, True])
def test_snapshots_grow_linearly(memory_uri, immutable):
    storage = StatekeepStorage(memory_uri)
    agent, _ = agent_on(storage, snapshot_trigger=lambda **_: immutable)
    text, sizes = texts(650), []
    for _ in range(2):
        for _ in range(75):
            agent(next(text))
        sizes.append(storage.keep.usage().total_bytes)
    assert sizes[1] < 2.4 * sizes[0]
    assert sizes[1] < (4 if immutable else 2) * len(asyncio.run(storage.read(LATEST)))


def test_a_long_session_is_restored_from_s3_in_few_requests(moto, s3_uri):
    storage, text = StatekeepStorage(s3_uri), texts(650)
    agent, _ = agent_on(storage)
    for _ in range(10):
        for role in ["user", "assistant"] * 499:
            agent.messages.append({"role": role, "content": [{"text": next(text)}]})
        agent("Go on")
    moto.requests.clear()
    restored, _ = agent_on(StatekeepStorage(s3_uri))
    assert len(moto.requests) <= 20
    assert len(restored.messages) == 10_000
    assert json.dumps(restored.messages) == json.dumps(agent.messages)


def test_a_failure_is_a_storage_error(memory_uri):
    with statekeep.open(memory_uri) as keep:
        storage = StatekeepStorage(keep)
        with pytest.raises(StorageError, match="limit"):
            asyncio.run(storage.write("x" * 500, b""))
    with pytest.raises(StorageError, match="closed"):
        asyncio.run(storage.read(LATEST))


def test_a_run_that_is_erased_or_loses_its_lock_stores_nothing(sqlite_uri):
    assert_runs_are_guarded(turn, sqlite_uri)
