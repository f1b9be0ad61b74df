# ruff: noqa: E402
import asyncio
import random
from dataclasses import replace
from decimal import Decimal
from functools import partial

import pytest
from pydantic import BaseModel

import statekeep
from support.layout import assert_is_one_thread, pruned_copy
from support.outputs import TOOL_OUTPUT
from support.packages import require
from support.parity import Raised, assert_same_answers, outcome
from support.runs import assert_runs_are_guarded
from support.tool_writes import assert_tools_are_guarded
from support.turns import two_turns

require("pydantic_ai")

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai import messages as m
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict, InMemoryConversationStore
from pydantic_ai.models.function import FunctionModel

from statekeep_adapters.pydantic_ai import StatekeepConversationStore

IMAGE = m.BinaryContent(b"\x89PNG\xff", media_type="image/png")


class Forecast(BaseModel):
    snow: Decimal


def agent_showing(shown, **tool_options):
    def reply(messages, info):
        shown[:] = [brief(part) for message in messages for part in message.parts]
        if shown[-1].startswith("['Weather?'"):
            thought = m.ThinkingPart("Hm.", signature="c2ln", provider_name="scripted")
            return m.ModelResponse([thought, m.ToolCallPart("sky", {"city": "Oslo"}, "1")])
        return m.ModelResponse([m.TextPart("Noted.")])

    agent = Agent(FunctionModel(reply), output_type=[str, DeferredToolRequests])

    @agent.tool_plain(**tool_options)
    def sky(city: str) -> Forecast:
        return Forecast(snow=Decimal("1.50"))

    return agent


def brief(part):
    if isinstance(part, m.UserPromptPart):
        return repr([part.content[0], part.content[1].data])
    return repr(getattr(part, "signature", None) or getattr(part, "args", None) or part.content)


async def turn(uri, text):
    store, shown = StatekeepConversationStore(uri), []
    conversation = await store.load("chat") or Conversation(conversation_id="chat")
    await store.save(await agent_showing(shown).run([text, IMAGE], conversation=conversation))
    return shown


def test_two_turns_in_two_processes(file_uri, s3_uri):
    expected = [
        ["Weather?", IMAGE.data],
        "c2ln",
        {"city": "Oslo"},
        Forecast(snow=Decimal("1.50")),
        "Noted.",
        ["Thanks", IMAGE.data],
    ]
    for first, second in two_turns(turn, [file_uri, s3_uri], "Weather?", "Thanks"):
        assert first == list(map(repr, expected[:4]))
        assert second == list(map(repr, expected))


def test_a_conversation_is_a_thread_like_any_other(file_uri, memory_uri):
    asyncio.run(turn(file_uri, "First"))
    asyncio.run(turn(file_uri, "Second"))
    assert len(asyncio.run(turn(pruned_copy(file_uri, memory_uri), "Third"))) == 5
    assert_is_one_thread(statekeep.open(memory_uri), "chat")


def test_a_run_paused_for_approval_resumes(memory_uri):
    async def main():
        store, shown = StatekeepConversationStore(memory_uri), []
        agent = agent_showing(shown, requires_approval=True)
        paused = await agent.run(["Weather?", IMAGE], conversation_id="chat")
        await store.save(paused)
        loaded = await StatekeepConversationStore(memory_uri).load("chat")
        assert loaded.deferred_tool_requests == paused.output
        assert loaded.usage == paused.conversation.usage
        results = loaded.deferred_tool_requests.build_results(approve_all=True)
        await agent.run(conversation=loaded, deferred_tool_results=results)
        assert "1.50" in shown[-1]

    asyncio.run(main())


def says(*texts):
    return [m.ModelResponse([m.TextPart(text)]) for text in texts]


def heard(conversation):
    return conversation and [message.parts[0].content for message in conversation.messages]


async def extend(store, name, *texts, **options):
    conversation = await store.load(name) or Conversation(conversation_id=name)
    conversation.messages += says(*texts)
    return await store.save(conversation, **options)


@pytest.mark.newest
def test_it_answers_as_the_in_memory_store_does(memory_uri):
    async def script(store):
        async def listing(**options):
            return [
                (r.conversation_id, r.scope, r.title, r.metadata, r.forked_from, len(r.branches))
                for r in await store.list_conversations(**options)
            ]

        yield await store.load("a")
        entries = await extend(store, "a", "1", "2", "3", scope="ada")
        await extend(store, "empty")
        for limit in (None, 0, 2, 9):
            yield heard(await store.load("a", limit=limit))
        yield await store.load("a", scope="bob"), heard(await store.load("empty"))
        stale = await store.load("a")
        await store.update("a", title="Title", metadata={"pinned": (1,)})
        yield await outcome(lambda: store.update("a", title="Other", expected_title=None))
        await extend(store, "a", "4")
        yield await outcome(lambda: store.save(stale))
        yield await outcome(lambda: store.save(Conversation(conversation_id="a")))
        tip = await store.read_record("a")
        yield heard(await store.branch("a", at=1, expected_revision=tip.revision))
        await extend(store, "a", "2b")
        yield heard(await store.load("a", limit=2))
        yield heard(await store.fork("a", from_entry=tip.head_id, new_conversation_id="b"))
        yield await outcome(lambda: store.fork("a", new_conversation_id="b"))
        await extend(store, "b", "5")
        yield [e.id for e in await store.load_entries("b")][:3] == [e.id for e in entries]
        yield await listing(), await listing(scope="ada"), await listing(limit=1)
        await store.load("empty")
        yield (await store.read_entry(entries[1].id)).parent_id == entries[0].id
        yield await outcome(lambda: store.read_entry("unknown"))
        lost = replace(tip, conversation_id="c", head_id="unknown")
        yield await outcome(lambda: store.write_record(lost, expected_revision=None))
        yield await outcome(lambda: store.delete_record("a", expected_revision="old"))
        await store.delete("a", scope="bob")
        yield heard(await store.load("a"))
        await store.delete("a")
        yield await store.load("a"), heard(await store.load("b")), await listing()
        await extend(store, "a", "anew")
        yield heard(await store.load("a"))

    assert_same_answers(script, InMemoryConversationStore(), StatekeepConversationStore(memory_uri))


@pytest.mark.newest
@pytest.mark.parametrize("seed", range(3))
def test_random_calls_get_the_answers_of_the_in_memory_store(memory_uri, seed):
    names = ["a", "b/c", ""]

    async def script(store):
        rng, held = random.Random(seed), []

        async def hold(name, limit, scope):
            if conversation := await store.load(name, limit=limit, scope=scope):
                held.append(conversation)
            return conversation

        async def save_held(text, keep):
            conversation = held.pop()
            conversation.messages = conversation.messages[:keep] + says(text)
            await store.save(conversation)

        async def rewind(name, at):
            record = await store.read_record(name)
            return await store.branch(name, at=at, expected_revision=record and record.revision)

        async def return_to_branch(name):
            record = await store.read_record(name)
            tip, revision = record.branches[0], record.revision
            return await store.branch(name, from_entry=tip, expected_revision=revision)

        for number in range(100):
            name, other = rng.choices(names, k=2)
            scope, count = rng.choice([None, None, "ada", ""]), rng.choice([None, 0, 1, 2])
            calls = [partial(extend, store, name, str(number), "ok", scope=scope)] * 4 + [
                partial(hold, name, count, scope),
                partial(save_held, str(number), count),
                partial(rewind, name, count),
                partial(return_to_branch, name),
                partial(store.fork, name, at=count, new_conversation_id=other, scope=scope),
                partial(store.update, name, title=rng.choice([None, "", "Title"]), scope=scope),
                partial(store.delete, name, scope=scope),
            ]
            result = await outcome(rng.choice(calls))
            yield heard(result) if isinstance(result, Conversation) else type(result)
            yield result if isinstance(result, Raised) else None
            yield heard(await store.load(name)), heard(await store.load(other, limit=count))
            yield [
                (r.conversation_id, r.scope, r.title, r.forked_from, len(r.branches))
                for r in await store.list_conversations(scope=scope, limit=count)
            ]

    assert_same_answers(script, InMemoryConversationStore(), StatekeepConversationStore(memory_uri))


def test_every_kind_of_part_comes_back_equal(memory_uri):
    errors = [{"type": "missing", "loc": ("city",), "msg": "Field required", "input": {}}]
    content = [IMAGE, m.ImageUrl("https://example.com/a.png"), m.CachePoint()]
    messages = [
        m.ModelRequest([m.SystemPromptPart("Be brief."), m.UserPromptPart(content)]),
        m.ModelResponse([m.FilePart(IMAGE)], provider_details={"raw": b"\xff"}),
        m.ModelRequest([m.RetryPromptPart(errors), m.ToolReturnPart("sky", TOOL_OUTPUT)]),
    ]
    store = StatekeepConversationStore(memory_uri)
    asyncio.run(store.save(Conversation(messages=messages, conversation_id="chat")))
    assert asyncio.run(store.load("chat")).messages == messages


@pytest.mark.newest
def test_of_racing_saves_one_wins_and_the_others_leave_nothing(file_uri):
    async def main():
        stores = [StatekeepConversationStore(file_uri) for _ in range(6)]
        await extend(stores[0], "chat", "first")
        copies = [await store.load("chat") for store in stores]
        for number, conversation in enumerate(copies):
            conversation.messages += says(str(number))
        saves = [store.save(copy) for store, copy in zip(stores, copies, strict=True)]
        title = stores[0].update("chat", title="Kept")
        *results, _ = await asyncio.gather(*saves, title, return_exceptions=True)
        (winner,) = (n for n, r in enumerate(results) if not isinstance(r, ConversationConflict))
        assert heard(await stores[0].load("chat")) == ["first", str(winner)]
        assert (await stores[0].read_record("chat")).title == "Kept"
        assert len(stores[0].keep.conversation("chat")) == 2

    asyncio.run(main())


@pytest.mark.parametrize("made_anew", [False, True])
def test_delete_erases_only_the_conversation_that_it_read(memory_uri, made_anew):
    class Interleaved(StatekeepConversationStore):
        def _swap(self, name, state, latest):
            saved = super()._swap(name, state, latest)
            if made_anew:
                asyncio.run(extend(other, "chat", "new"))
            return saved

    other = StatekeepConversationStore(memory_uri)
    asyncio.run(extend(other, "chat", "old"))
    asyncio.run(Interleaved(memory_uri).delete("chat"))
    assert heard(asyncio.run(other.load("chat"))) == (["new"] if made_anew else None)
    assert len(other.keep.conversation("chat")) == made_anew
    assert len(other.keep.checkpointer.history("chat")) == made_anew


def test_a_load_takes_few_requests_however_much_is_stored(moto, s3_uri):
    store = StatekeepConversationStore(s3_uri)
    for name in "abcdef":
        asyncio.run(extend(store, name, *map(str, range(200))))
    store = StatekeepConversationStore(s3_uri)
    moto.requests.clear()
    assert len(asyncio.run(store.load("f")).messages) == 200
    assert len(moto.requests) <= 4


def test_a_run_that_is_erased_or_loses_its_lock_stores_nothing(sqlite_uri):
    assert_runs_are_guarded(turn, sqlite_uri)


def test_a_tool_of_an_erased_run_stores_nothing_even_after_a_load_of_its_own(memory_uri):
    def reply(messages, info):
        is_asked = isinstance(messages[-1].parts[-1], m.UserPromptPart)
        return m.ModelResponse([m.ToolCallPart("remember") if is_asked else m.TextPart("Noted.")])

    async def run(keep, tool):
        store, agent = StatekeepConversationStore(keep), Agent(FunctionModel(reply))

        @agent.tool_plain
        async def remember() -> None:
            await tool(lambda: store.load("chat"))

        conversation = await store.load("chat") or Conversation(conversation_id="chat")
        await store.save(await agent.run("I like tea.", conversation=conversation))

    assert_tools_are_guarded(lambda *arguments: asyncio.run(run(*arguments)), memory_uri)


def test_a_first_turn_that_is_saved_in_another_task_is_refused_after_an_erase(memory_uri):
    root = statekeep.open(memory_uri)
    store = StatekeepConversationStore(root.namespace("ann"))
    assert asyncio.run(store.load("chat")) is None
    root.namespace("ann").erase()
    with pytest.raises(ConversationConflict):
        asyncio.run(store.save(Conversation(messages=says("Hi"), conversation_id="chat")))
    assert root.namespaces() == []
    asyncio.run(extend(store, "chat", "Anew"))
    assert root.namespaces() == ["ann"]
