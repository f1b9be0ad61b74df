# ruff: noqa: E402
import asyncio
import json
import random
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import statekeep
from support.counting import log_reads
from support.layout import assert_is_one_thread, pruned_copy
from support.packages import require
from support.parity import Raised, assert_same_answers, outcome
from support.runs import assert_runs_are_guarded, elsewhere
from support.samples import texts
from support.tool_writes import assert_tools_are_guarded
from support.turns import two_turns

require("strands")

from strands import Agent, tool
from strands.agent.conversation_manager import (
    NullConversationManager,
    SlidingWindowConversationManager,
)
from strands.models import Model
from strands.multiagent import GraphBuilder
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


def agent_on(storage, *, name="default", tools=(sky,), window=None, model=Scripted, **options):
    manager = SnapshotSessionManager("chat", storage=storage, **options)
    agent = Agent(
        model(),
        agent_id=name,
        tools=list(tools),
        session_manager=manager,
        conversation_manager=(
            SlidingWindowConversationManager(window) if window else NullConversationManager()
        ),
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


def test_a_tool_of_an_erased_run_stores_nothing(memory_uri):
    def run(keep, remember):
        storage = StatekeepStorage(keep)

        @tool
        async def sky(city: str) -> None:
            """The weather."""
            await remember(partial(storage.read, LATEST))

        agent_on(storage, tools=[sky])[0]("Weather?")

    assert_tools_are_guarded(run, memory_uri)


ARCHIVED = "context/chat/scopes/agent/default/result_0"


def test_an_agent_archives_nothing_for_a_session_that_was_erased_under_it(memory_uri):
    storage, outcomes = StatekeepStorage(memory_uri), []

    @tool
    async def sky(city: str) -> None:
        """The weather."""
        elsewhere(statekeep.open(memory_uri).erase_thread, "chat")
        outcomes.append(await outcome(partial(storage.write, ARCHIVED, b"private")))

    agent, _ = agent_on(storage, tools=[sky])
    agent("Hello")
    with pytest.raises(statekeep.ErasedError):
        agent("Weather?")
    assert outcomes == [Raised(statekeep.ErasedError)]
    assert storage.keep.checkpointer.list_threads() == []


def test_a_first_turn_that_deletes_what_it_archived_is_not_taken_for_erased(memory_uri):
    storage = StatekeepStorage(memory_uri)

    @tool
    async def sky(city: str) -> None:
        """The weather."""
        await storage.write(ARCHIVED, b"result")
        await storage.delete(ARCHIVED)

    agent_on(storage, tools=[sky])[0]("Weather?")
    assert asyncio.run(storage.list()) == [LATEST]


def said(agent):
    return [m["content"][0].get("text") for m in agent.messages if m["role"] == "user"]


@pytest.mark.parametrize("is_first_turn", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_an_agent_that_would_hide_a_turn_is_refused(memory_uri, shared, is_first_turn):
    storage = StatekeepStorage(memory_uri)
    earlier = [] if is_first_turn else ["First"]
    for text in earlier:
        agent_on(storage)[0](text)
    slow, manager = agent_on(storage)
    agent_on(storage if shared else StatekeepStorage(memory_uri))[0]("Quick")
    asyncio.run(storage.read(LATEST))  # as a search would
    for _ in range(2):
        with pytest.raises(statekeep.ConflictError, match="restore_snapshot") as caught:
            slow("Slow")
        assert isinstance(caught.value, StorageError)
    asyncio.run(manager.restore_snapshot(slow))
    slow("Again")
    assert said(agent_on(storage)[0]) == [*earlier, "Quick", "Again"]


def test_a_turn_reads_nothing_to_find_a_conflict(memory_uri):
    storage = StatekeepStorage(memory_uri)
    agent, _ = agent_on(storage)
    agent("First")
    with log_reads(storage.keep) as reads:
        agent("Second")
    assert reads == []


def test_restoring_an_immutable_snapshot_replaces_the_latest_on_purpose(memory_uri):
    agent, manager = agent_on(StatekeepStorage(memory_uri))
    agent("First")
    first = asyncio.run(manager.save_snapshot(agent, is_latest=False))
    agent_on(StatekeepStorage(memory_uri))[0]("Undone")
    asyncio.run(manager.restore_snapshot(agent, snapshot_id=first))
    agent("Second")
    assert said(agent_on(StatekeepStorage(memory_uri))[0]) == ["First", "Second"]


def test_a_save_that_landed_but_failed_is_no_conflict_for_the_next(memory_uri, monkeypatch):
    agent, _ = agent_on(StatekeepStorage(memory_uri))
    real = statekeep.Checkpointer.save_state

    def lose_the_reply(*arguments, **options):
        real(*arguments, **options)
        monkeypatch.undo()
        raise statekeep.BackendError("No reply.")

    monkeypatch.setattr(statekeep.Checkpointer, "save_state", lose_the_reply)
    with pytest.raises(StorageError, match="No reply"):
        agent("First")
    agent("Second")
    assert said(agent_on(StatekeepStorage(memory_uri))[0]) == ["First", "Second"]


@pytest.mark.parametrize("immutable", [False, True])
def test_a_new_agent_on_the_same_storage_does_not_let_an_erased_one_save(memory_uri, immutable):
    storage = StatekeepStorage(memory_uri)
    old, _ = agent_on(storage, snapshot_trigger=lambda **_: immutable)
    old("Private")
    storage.keep.erase_thread("chat")
    new, _ = agent_on(storage)
    with pytest.raises(statekeep.ErasedError):
        old("More")
    new("Afresh")
    with pytest.raises(statekeep.ConflictError):
        old("More")
    assert "Private" not in everything_in(storage.keep)


@pytest.mark.newest
def test_a_graph_is_guarded_in_each_of_its_invocations(memory_uri):
    ann, writes = statekeep.open(memory_uri).namespace("ann"), []

    @tool
    def sky(city: str) -> None:
        """The weather."""
        if writes:
            elsewhere(ann.erase)
        writes.append(asyncio.run(outcome(lambda: ann.store.set("likes", "tea") and None)))

    class Curious(Scripted):
        def stream(self, messages, *arguments, **options):
            is_asked = "text" in messages[-1]["content"][0]
            question = {"role": "user", "content": [{"text": "Weather?" if is_asked else ""}]}
            return super().stream([question])

    builder = GraphBuilder()
    builder.add_node(Agent(Curious(), tools=[sky], callback_handler=None), "only")
    builder.set_session_manager(SnapshotSessionManager("chat", storage=StatekeepStorage(ann)))
    graph = builder.build()
    graph("First")
    with pytest.raises(statekeep.ErasedError):
        graph("Second")
    assert writes[0] is None
    assert writes[1].kind is statekeep.ErasedError


def everything_in(keep):
    """Every checkpoint's content, as a backup would hold it."""
    threads = keep.checkpointer
    return repr(
        [
            threads.load_state(thread_id, checkpoint_id=checkpoint.id, track=checkpoint.track)
            for thread_id, history in threads.histories()
            for checkpoint in history
        ]
    )


class Guarded(Scripted):
    async def stream(self, messages, *arguments, **options):
        is_private = "4111" in str(messages[-1])
        async for event in super().stream(messages):
            yield event
        if is_private:
            yield {"redactContent": {"redactUserContentMessage": "[redacted]"}}


def test_a_message_that_a_guardrail_redacts_leaves_no_old_checkpoint(memory_uri):
    storage = StatekeepStorage(memory_uri)
    agent, _ = agent_on(storage, model=Guarded, save_latest_on="message")
    agent("Hello")
    agent("My card is 4111-1111")
    assert said(agent_on(storage)[0]) == ["Hello", "[redacted]"]
    assert "4111-1111" not in everything_in(storage.keep)


@pytest.mark.parametrize("key", [LATEST, ARCHIVED])
def test_an_overwritten_key_keeps_no_old_value(memory_uri, key):
    storage = StatekeepStorage(memory_uri)
    for data in (b"old", b"new"):
        asyncio.run(storage.write(key, data))
    assert everything_in(storage.keep) == "[b'new']"


def test_trimmed_messages_stay_only_for_as_long_as_their_immutable_snapshot(memory_uri):
    storage = StatekeepStorage(memory_uri)
    agent, _ = agent_on(storage, window=2, snapshot_trigger=lambda **_: True)
    for text in ("Private", "Second", "Third"):
        agent(text)
    # So no turn had to rewrite the thread.
    assert len(storage.keep.checkpointer.history("chat", track=LATEST.replace("chat/", ""))) == 3
    asyncio.run(storage.delete(asyncio.run(storage.list())[0]))
    assert "Private" not in everything_in(storage.keep)


@pytest.mark.parametrize("seed", range(2))
def test_agents_on_one_session_leave_what_they_leave_in_strands_own_storage(memory_uri, seed):
    async def script(make):
        rng = random.Random(seed)

        def start(name):
            when = rng.choice(["message", "invocation"])
            return agent_on(make(), name=name, window=4, model=Guarded, save_latest_on=when)

        agents = {name: start(name) for name in "ab"}
        for number in range(40):
            name, choice = rng.choice("ab"), rng.random()
            agent, manager = agents[name]
            ids = await manager.list_snapshot_ids(agent)
            if choice < 0.55:
                await agent.invoke_async(rng.choice([f"Turn {number}", "Weather?", "4111"]))
            elif choice < 0.7:
                await manager.save_snapshot(agent, is_latest=False)
            elif choice < 0.8 and ids:
                await manager.restore_snapshot(agent, snapshot_id=rng.choice(ids))
            elif choice < 0.95:
                agents[name] = start(name)
            else:
                await manager.delete_session()
                agents = {other: agents[name] if other == name else start(other) for other in "ab"}
            yield len(ids), len(await make().list("")), said(start(name)[0])

    stock = InMemoryStorage()
    assert_same_answers(script, lambda: stock, partial(StatekeepStorage, memory_uri))


@pytest.mark.newest
def test_views_and_search_strategies_answer_as_strands_own_do():
    from strands.storage.search import KeywordSearchStrategy  # noqa: PLC0415

    class Noting(KeywordSearchStrategy):
        async def index(self, storage, key, data):
            if data == b"unindexable":
                raise OSError
            self.indexed = key, await storage.read(key)

    async def script(make):
        rng, strategy = random.Random(0), Noting()
        root = make(search_strategy=strategy)
        views = [root, root.namespace(""), root.namespace("/tea//"), root.namespace("tea/a")]
        views.append(views[2].namespace("a"))
        for _ in range(300):
            view, key = rng.choice(views), rng.choice(["", "/", "a/x", "x", "tea/x", LATEST])
            data = rng.choice([b"", b"green tea", b"coffee", b"unindexable"])
            calls = [partial(view.write, key, data)] * 2
            calls += [partial(call, key) for call in (view.read, view.delete, view.list)]
            yield await outcome(rng.choice([*calls, partial(view.search, "tea")]))
            yield getattr(strategy, "indexed", None)

    assert_same_answers(script, InMemoryStorage, partial(StatekeepStorage, "memory://"))


@pytest.mark.newest
def test_strands_knows_a_view_and_a_storage_that_is_only_in_memory(file_uri):
    from strands._context_manager.archive import Archive  # noqa: PLC0415

    storages = StatekeepStorage("memory://"), StatekeepStorage(file_uri)
    assert [Archive(s.namespace("a"), "chat", "x").is_durable for s in storages] == [False, True]
    agent_on(storages[0].namespace("team"))[0]("Hello")
    assert asyncio.run(storages[0].list()) == [LATEST.replace("session/", "team/")]
