"""Agent Framework's adapters against its own stores, and when runs overlap or a user is erased."""

# ruff: noqa: E402
import asyncio
import random
from functools import partial

import pytest

import statekeep
from support.packages import require
from support.parity import assert_same_answers, outcome
from support.runs import elsewhere

require("agent_framework")

import agent_framework as af
from adapters.test_agent_framework import Reviewer, Scripted, sky
from agent_framework import Message, WorkflowCheckpoint, WorkflowContext

from statekeep_adapters.agent_framework import (
    StatekeepCheckpointStorage,
    StatekeepHistoryProvider,
    StatekeepSessionStore,
    _source,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*is experimental")
SEEDS = pytest.mark.parametrize("seed", range(3))


class Client(af.FunctionInvocationLayer, af.ChatMiddlewareLayer, af.BaseChatClient):
    _inner_get_response = Scripted._inner_get_response


def texts(messages):
    return [message.text for message in messages]


@pytest.mark.newest
@SEEDS
def test_random_calls_on_several_providers_answer_as_on_the_default_one(memory_uri, seed):
    async def script(make):
        rng, states = random.Random(seed), {}
        providers = [make(source_id="main", skip_excluded=True), make(source_id="audit")]
        for _ in range(50):
            provider, name = rng.choice(providers), rng.choice(["chat", "chat", "other", None])
            state = states.setdefault((provider.source_id, name), {})
            stored = await provider.get_messages(name, state=state)
            batch = stored[-rng.randrange(4) :] if rng.random() < 0.4 else []
            batch += [
                Message(
                    rng.choice(["user", "assistant"]),
                    [rng.choice(["yes", "no"])],
                    message_id=rng.choice([None, None, "7", ""]),
                    additional_properties={"_excluded": rng.random() < 0.2},
                )
                for _ in range(rng.randrange(3))
            ]
            await provider.save_messages(name, batch, state=state)
            yield [message.to_dict() for message in await provider.get_messages(name, state=state)]

    ours = partial(StatekeepHistoryProvider, memory_uri)
    assert_same_answers(script, af.InMemoryHistoryProvider, ours)


@pytest.mark.newest
def test_the_newest_release_has_the_rule_for_replays_that_we_lean_on():
    assert _source._new_messages.__name__ == "filter_new_messages"


def test_an_audit_log_stays_out_of_the_prompt_and_older_messages_stay_in(memory_uri):
    history, client = StatekeepHistoryProvider(memory_uri, source_id="own"), Client()
    audit = StatekeepHistoryProvider(
        history.keep, source_id="audit", load_messages=False, store_context_messages=True
    )

    async def main():
        await history.get_messages("chat")
        # As releases before this one stored them.
        history.keep.conversation("chat").add_messages([Message("user", ["Old"])])
        agent = af.Agent(client=client, context_providers=[history, audit])
        for text in ("First", "Second"):
            await agent.run(text, session=agent.create_session(session_id="chat"))
        assert "Second" in texts(await audit.get_messages("chat"))

    asyncio.run(main())
    assert [text for _, text in client.shown] == ["Old", "First", "Noted.", "Second"]


async def drop_and_swap(messages):
    """A program's own strategy, which does more than flag and insert."""
    del messages[:-5]
    messages[:2] = reversed(messages[:2])
    return True


STRATEGIES = {
    "window": lambda: af.SlidingWindowStrategy(keep_last_groups=2),
    "tool results": lambda: af.ToolResultCompactionStrategy(keep_last_tool_call_groups=1),
    "summary": lambda: af.SummarizationStrategy(client=Client(), target_count=2, threshold=1),
    "own": lambda: drop_and_swap,
}


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "how", ["after", "before", "named", pytest.param("each call", marks=pytest.mark.newest)]
)
def test_a_compaction_gives_the_prompts_of_the_default_provider(memory_uri, strategy, how):
    async def script(make):
        rng, client, history = random.Random(1), Client(), make(skip_excluded=True)
        named = {"history_source_id": history.source_id} if how == "named" else {}
        providers = [history, af.CompactionProvider(after_strategy=STRATEGIES[strategy](), **named)]
        agent = af.Agent(
            client=client,
            tools=[sky],
            context_providers=providers[::-1] if how == "before" else providers,
            require_per_service_call_history_persistence=how == "each call",
        )
        session = agent.create_session(session_id="chat")
        for number in range(8):
            await agent.run(rng.choice(["Weather?", f"Turn {number}"]), session=session)
            yield client.shown

    ours = partial(StatekeepHistoryProvider, memory_uri)
    assert_same_answers(script, af.InMemoryHistoryProvider, ours)


def test_a_compaction_that_another_run_overtakes_loses_no_message(memory_uri):
    async def overtaken(messages):
        await StatekeepHistoryProvider(memory_uri).save_messages("chat", [Message("user", ["B"])])
        messages[:] = [Message("assistant", ["Summary"])]
        return True

    async def main():
        history = StatekeepHistoryProvider(memory_uri)
        providers = [af.CompactionProvider(after_strategy=overtaken), history]
        agent = af.Agent(client=Client(), context_providers=providers)
        await agent.run("A", session=agent.create_session(session_id="chat"))
        return texts(await history.get_messages("chat"))

    assert asyncio.run(main()) == ["A", "Noted.", "B"]


@pytest.mark.newest
@SEEDS
def test_random_calls_on_sessions_answer_as_on_the_in_memory_store(memory_uri, seed):
    async def script(store):
        rng = random.Random(seed)
        for number in range(60):
            name = rng.choice(["a", "a", "b", "", None])
            found = await outcome(partial(store.get, name))
            is_session = isinstance(found, af.AgentSession)
            yield found.to_dict() if is_session else found
            session = (
                found if is_session and rng.random() < 0.7 else af.AgentSession(session_id="s")
            )
            for again in range(rng.randrange(3)):
                session.state[f"turn {number}"] = again
                yield await outcome(partial(store.set, name, session))
            if rng.random() < 0.2:
                yield await outcome(partial(store.delete, name))

    assert_same_answers(script, af.SessionStore(), StatekeepSessionStore(memory_uri))


@pytest.mark.parametrize("earlier", [[], ["earlier"]])
def test_where_the_stock_store_lets_a_session_hide_a_turn_we_differ(memory_uri, earlier):
    store = StatekeepSessionStore(memory_uri)

    async def turn(name, meanwhile=None):
        session = await store.get("chat") or af.AgentSession(session_id="chat")
        if meanwhile:
            await asyncio.create_task(turn(meanwhile))
        session.state[name] = True
        await store.set("chat", session)
        return list(session.state)

    for name in earlier:
        asyncio.run(turn(name))
    with pytest.raises(statekeep.ConflictError, match="Get the session again"):
        asyncio.run(turn("slow", meanwhile="fast"))
    assert asyncio.run(turn("slow")) == [*earlier, "fast", "slow"]


def test_where_the_stock_store_lets_a_deleted_session_come_back_we_differ(memory_uri):
    async def main():
        store, session = StatekeepSessionStore(memory_uri), af.AgentSession()
        await store.set("chat", session)
        await store.set("fork", session)
        await store.delete("chat")
        with pytest.raises(statekeep.ErasedError):
            await store.set("chat", session)
        await store.set("chat", await store.get("fork"))

    asyncio.run(main())


@pytest.mark.newest
@SEEDS
def test_random_calls_on_checkpoints_answer_as_on_the_in_memory_storage(memory_uri, seed):
    async def script(storage):
        rng, ids = random.Random(seed), ["missing"]
        for number in range(60):
            name, id = rng.choice("ab"), rng.choice([*ids[-4:], "", None])
            if rng.random() < 0.6:
                parent = rng.choice([None, *await storage.list_checkpoint_ids(workflow_name=name)])
                time = f"2026-01-01T00:00:{rng.randrange(number + 1) // 4:02}+00:00"
                ids.append(f"{rng.randrange(10)}-{number}")
                yield await storage.save(WorkflowCheckpoint(name, "hash", ids[-1], parent, time))
            elif rng.random() < 0.4:
                yield await storage.delete(id)
            asked = rng.choice([name, name, ""])
            yield await outcome(partial(storage.load, id))
            yield await storage.get_latest(workflow_name=asked)
            yield await storage.list_checkpoints(workflow_name=asked)

    theirs, ours = af.InMemoryCheckpointStorage(), StatekeepCheckpointStorage(memory_uri)
    assert_same_answers(script, theirs, ours)


def test_every_run_of_a_workflow_resumes_after_a_prune(memory_uri):
    storage = StatekeepCheckpointStorage(memory_uri)

    def workflow():
        writer = af.AgentExecutor(af.Agent(client=Client(), tools=[sky]), id="writer")
        builder = af.WorkflowBuilder(name="flow", start_executor=writer, checkpoint_storage=storage)
        return builder.add_edge(writer, Reviewer("reviewer")).build()

    async def main():
        for _ in range(2):
            await workflow().run("Weather?")
        for _ in range(2):
            storage.keep.checkpointer.prune("flow", keep_last=1)
        first, second = await storage.list_checkpoints(workflow_name="flow")
        for paused in (first, second):
            responses = dict.fromkeys(paused.pending_request_info_events, ["approved"])  # noqa: RUF024
            result = await workflow().run(checkpoint_id=paused.checkpoint_id, responses=responses)
            assert "approved" in result.get_outputs()[-1]

    asyncio.run(main())


def test_a_prune_keeps_only_the_last_checkpoint_of_each_run(memory_uri):
    async def main():
        storage = StatekeepCheckpointStorage(memory_uri)
        for id, parent in [("a1", None), ("b1", None), ("a2", "a1"), ("b2", "b1"), ("b3", "b2")]:
            await storage.save(WorkflowCheckpoint("flow", "hash", id, parent))
        assert storage.keep.checkpointer.prune("flow", keep_last=1) == 3
        return await storage.list_checkpoint_ids(workflow_name="flow")

    assert asyncio.run(main()) == ["a2", "b3"]


@pytest.mark.parametrize("is_first_turn", [True, False])
@pytest.mark.parametrize(
    "kept_by",
    ["history", "sessions", pytest.param("history at each call", marks=pytest.mark.newest)],
)
def test_a_tool_stores_nothing_for_a_user_erased_during_its_run(memory_uri, kept_by, is_first_turn):
    root, refusals = statekeep.open(memory_uri), []
    ann = root.namespace("ann")
    sessions = StatekeepSessionStore(ann) if kept_by == "sessions" else None

    async def sky(city: str) -> str:
        """The weather."""
        elsewhere(ann.erase)
        refusals.append(await outcome(lambda: ann.namespace("notes").store.aset("city", city)))
        return "Snow"

    agent = af.Agent(
        client=Client(),
        tools=[sky],
        context_providers=[] if sessions else [StatekeepHistoryProvider(ann)],
        require_per_service_call_history_persistence=kept_by == "history at each call",
    )

    async def turn(text):
        session = (sessions and await sessions.get("chat")) or af.AgentSession(session_id="chat")
        await agent.run(text, session=session)
        if sessions:
            await sessions.set("chat", session)

    async def main():
        if not is_first_turn:
            await turn("Hello")
        with pytest.raises(statekeep.ErasedError):
            await turn("Weather?")
        assert ([each.kind for each in refusals], root.namespaces()) == (
            [statekeep.ErasedError],
            [],
        )
        await turn("Hello")
        assert ann.checkpointer.list_threads() == ["chat"]

    asyncio.run(main())


@pytest.mark.parametrize("erased_in", [pytest.param("first", marks=pytest.mark.newest), "second"])
def test_an_executor_stores_nothing_for_a_user_erased_during_its_run(memory_uri, erased_in):
    root, refusals = statekeep.open(memory_uri), []
    ann = root.namespace("ann")
    storage = StatekeepCheckpointStorage(ann)

    class Step(af.Executor):
        @af.handler
        async def step(self, erases: bool, ctx: WorkflowContext[bool]) -> None:
            if erases and self.id == erased_in:
                elsewhere(ann.erase)
                refusals.append(await outcome(lambda: ann.store.aset("likes", "tea")))
            await ctx.send_message(erases)

    def run(erases):
        first = Step("first")
        builder = af.WorkflowBuilder(name="flow", start_executor=first, checkpoint_storage=storage)
        return builder.add_edge(first, Step("second")).build().run(erases)

    async def main():
        await run(erases=True)
        assert ([each.kind for each in refusals], root.namespaces()) == (
            [statekeep.ErasedError],
            [],
        )
        await run(erases=False)
        assert ann.checkpointer.list_threads() == ["flow"]

    asyncio.run(main())
