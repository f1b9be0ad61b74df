"""LlamaIndex's chat store: on its own, under `Memory`, and under a `FunctionAgent`."""

import asyncio
import copy
import random

import pytest

import statekeep
from support.children import in_children
from support.counting import log_reads
from support.docs import run_page
from support.forks import stored_bytes
from support.packages import require
from support.parity import assert_same_answers
from support.reading_without import read_without
from support.redaction import CARD, keys_with

require("llama_index.core")

from llama_index.core.agent.workflow import FunctionAgent  # noqa: E402
from llama_index.core.base.llms import types as blocks  # noqa: E402
from llama_index.core.llms import ChatMessage  # noqa: E402
from llama_index.core.llms.mock import MockFunctionCallingLLM  # noqa: E402
from llama_index.core.memory import Memory  # noqa: E402
from llama_index.core.storage.chat_store.base_db import MessageStatus  # noqa: E402
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore  # noqa: E402

from statekeep_adapters.llamaindex import StatekeepChatStore  # noqa: E402

ACTIVE, ARCHIVED = MessageStatus.ACTIVE, MessageStatus.ARCHIVED
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
run = asyncio.run


def said(text, role="user"):
    return ChatMessage(role=role, content=text)


def memory_on(store, **options):
    return Memory.from_defaults("chat", chat_store=store, tokenizer_fn=str.split, **options)


def agent_with(stock_level):
    """It calls its tool once in each turn, and then says how many messages it was given."""

    def respond(messages, **_):
        if messages[-1].role == "tool":
            return said(f"I saw {len(messages)} messages.", "assistant")
        call = blocks.ToolCallBlock(tool_call_id=f"c{len(messages)}", tool_name="stock_level")
        return ChatMessage(role="assistant", blocks=[call])

    return FunctionAgent(
        tools=[stock_level], llm=MockFunctionCallingLLM(response_generator=respond)
    )


def stock_level() -> str:
    """Count the teapots."""
    return "Seven teapots"


@pytest.fixture
def store():
    with StatekeepChatStore("memory://") as opened:
        yield opened


@pytest.fixture
def stock(tmp_path):
    opened = SQLAlchemyChatStore("chat", f"sqlite+aiosqlite:///{tmp_path}/stock.db")
    yield opened
    run(opened._async_engine.dispose())


def varied(pick, number):
    more = [
        blocks.ImageBlock(image=PNG),
        blocks.ImageBlock(url="https://example.com/a.png"),
        blocks.ThinkingBlock(content="Hm", additional_information={"signature": "x"}),
        blocks.ToolCallBlock(tool_call_id="c", tool_name="t", tool_kwargs={"n": [1, None]}),
    ]
    return ChatMessage(
        role=pick.choice(["user", "assistant", "tool", "system"]),
        blocks=[blocks.TextBlock(text=f"é {number}"), *pick.sample(more, pick.randint(0, 1))],
        additional_kwargs=pick.choice([{}, {"pair": (1, 2), "bytes": b"\0", "big": 2**70}]),
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_calls_answer_as_the_stock_store_does(seed, stock, store):
    async def script(store):
        pick = random.Random(seed)
        for number in range(80):
            key, n = pick.choice(["a", "a", "b/c", ""]), pick.choice([0, 1, 1, 2, 3, 30, -1])
            status = pick.choice([ACTIVE, ACTIVE, ACTIVE, ARCHIVED])
            some = [varied(pick, number) for _ in range(pick.choice([1, 1, 2, 2, 3, 3, 70]))]
            calls = [
                *[(store.add_message, some[0], status), (store.add_messages, some, status)] * 4,
                *[(store.archive_oldest_messages, n)] * 4,
                (store.delete_oldest_messages, n),
                (store.set_messages, some[: max(n, 0)], status),
                (store.delete_messages, pick.choice([None, ACTIVE, ARCHIVED])),
            ]
            call, *arguments = pick.choice(calls)
            yield await call(key, *arguments)
            for wanted in (ACTIVE, ARCHIVED, None):
                page = [pick.choice([None, None, 0, 2, -1]) for _ in range(2)]
                yield await store.get_messages(key, wanted, *page)
                yield await store.count_messages(key, wanted)
            yield sorted(await store.get_keys())

    assert_same_answers(script, stock, store)


def test_delete_message_counts_from_one_as_a_new_table_does(stock, store):
    async def script(store):
        await store.add_messages("a", [said("One"), said("Two"), said("Three")])
        for place in (0, -1, 4, 2, 1):
            yield await store.delete_message("a", place)
        yield await store.get_messages("a")

    assert_same_answers(script, stock, store)


def test_an_agent_remembers_and_archives_as_on_the_stock_store(uri, stock):
    async def script(store):
        for turn in range(5):
            memory = memory_on(store, token_limit=50, token_flush_size=10)
            yield str(await agent_with(stock_level).run(f"Question {turn}?", memory=memory))
        archived, active = await memory.aget_all(ARCHIVED), await memory.aget()
        assert archived
        assert len(archived + active) == 20
        yield archived, active

    with StatekeepChatStore(uri) as store:
        assert_same_answers(script, stock, store)


def test_a_warm_turn_reads_only_what_is_new_and_a_cold_one_only_the_end(sqlite_uri):
    noise, length = random.Random(0), 2000
    old = [said(noise.randbytes(500).hex()) for _ in range(length)]

    async def bytes_of_a_turn(store):
        with log_reads(store.keep) as sizes:
            await agent_with(stock_level).run("How many?", memory=memory_on(store))
        return sum(sizes)

    async def scenario(store, other):
        for start in range(0, length, 20):
            await other.add_messages("chat", old[start : start + 20])
            await other.archive_oldest_messages("chat", 20 if start else 10)
        assert 10_000 < await bytes_of_a_turn(store) < 800_000  # of 4 MB
        await bytes_of_a_turn(store)
        unchanged = await bytes_of_a_turn(store)
        assert unchanged < 5000
        await other.add_message("chat", old[0])
        assert unchanged < await bytes_of_a_turn(store) < unchanged + 5000

    with StatekeepChatStore(sqlite_uri) as store, StatekeepChatStore(sqlite_uri) as other:
        run(scenario(store, other))


def test_processes_never_archive_one_message_twice(shared_uri):
    def work(worker, start):
        with StatekeepChatStore(shared_uri) as store:
            start()
            archived = []
            for turn in range(5):
                run(store.add_messages("chat", [said(f"{worker} {turn} {n}") for n in range(2)]))
                archived += run(store.archive_oldest_messages("chat", 1))
            return [message.content for message in archived]

    statekeep.open(shared_uri).close()
    archived = [text for texts in in_children(3, work) for text in texts]
    with StatekeepChatStore(shared_uri) as store:
        everything = [message.content for message in run(store.get_messages("chat", None))]
        assert (len({*everything}), sorted(archived)) == (30, sorted(everything[:15]))
        assert [m.content for m in run(store.get_messages("chat"))] == everything[15:]


def test_what_is_done_to_the_conversation_shows_at_once(store):
    run(store.add_messages("chat", [said(text) for text in ("One", "Two", "PIN 1234", "Four")]))
    run(store.archive_oldest_messages("chat", 2))
    run(store.get_messages("chat"))
    chat = store.keep.conversation("chat")
    _, second, third, _ = (entry.id for entry in chat.entries())
    chat.delete_message(second)
    chat.add_messages([said("PIN hidden").model_dump(mode="json")], ids=[third])
    assert run(store.archive_oldest_messages("chat", 1)) == [said("PIN hidden")]
    assert run(store.get_messages("chat", ARCHIVED)) == [said("One"), said("PIN hidden")]


@pytest.mark.parametrize("removal", ["delete_thread", "erase"])
@pytest.mark.parametrize("is_used_again", [False, True])
def test_an_agent_does_not_bring_back_a_chat_that_was_erased(removal, is_used_again, sqlite_uri):
    async def scenario(store, other):
        async def stock_level() -> str:
            """Wait while the user is erased."""
            in_tool.set()
            await erased.wait()
            return "Seven"

        in_tool, erased, memory = asyncio.Event(), asyncio.Event(), memory_on(store)
        running = agent_with(stock_level).run("I am Ann.", memory=memory)
        await in_tool.wait()
        await (other.aerase() if removal == "erase" else other.checkpointer.adelete_thread("chat"))
        afresh = [said("I am Bob.")] * is_used_again
        for message in afresh:
            await memory.aget()
            await memory.aput(message)
        erased.set()
        with pytest.raises(statekeep.ErasedError):
            await running
        assert await store.get_messages("chat") == afresh
        await agent_with(stock_level).run("Hello.", memory=memory)
        assert await store.count_messages("chat") == len(afresh) + 4

    with statekeep.open(sqlite_uri) as keep, statekeep.open(sqlite_uri) as other:
        run(scenario(StatekeepChatStore(keep.namespace("ann")), other.namespace("ann")))


def test_outside_a_workflow_a_run_lasts_from_a_read_or_a_put_until_the_reply(store):
    memory, delete = memory_on(store), store.keep.checkpointer.delete_thread
    memory.put(said("I am Ann."))
    delete("chat")
    with pytest.raises(statekeep.ErasedError):
        memory.put(said("Hello, Ann.", "assistant"))
    memory.put_messages([said("Hi"), said("Hello", "assistant")])
    delete("chat")
    memory.put_messages([said("Anew"), said("Hello", "assistant")])
    assert len(memory.get()) == 2
    delete("chat")
    with pytest.raises(statekeep.ErasedError):
        memory.put(said("What did I say?"))
    assert run(store.get_keys()) == []
    memory.put(said("One"))
    memory.reset()
    memory.put(said("Two"))
    assert memory.get() == [said("Two")]


def test_a_chat_is_read_without_llamaindex(sqlite_uri):
    async def talk(store):
        await agent_with(stock_level).run("I am Ann.", memory=memory_on(store))
        await store.archive_oldest_messages("chat", 1)

    with StatekeepChatStore(sqlite_uri) as store:
        run(talk(store))
    seen = read_without("llama_index", sqlite_uri, [], "chat", "am Ann")
    assert seen == {
        "roles": "user assistant tool assistant",
        "tools": ["stock_level"],
        "status": "finished",
        "found": "I am Ann.",
    }


def test_each_kind_of_block_has_its_part_in_a_transcript(store):
    text = blocks.TextBlock(text="Cited")
    call = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"n": 1}'}}
    parts = [
        blocks.ThinkingBlock(content="Hm"),
        blocks.ImageBlock(image=PNG),
        blocks.DocumentBlock(url="https://example.com/a.pdf", title="Terms"),
        blocks.CachePoint(cache_control=blocks.CacheControl(type="ephemeral")),
        blocks.CitableBlock(title="Manual", source="p. 3", content=[text]),
        blocks.ToolCallBlock(tool_call_id="c1", tool_name="look", tool_kwargs={"n": 1}),
    ]
    for given in (parts, []):
        more = {"tool_calls": [call], "mood": "calm"}
        run(
            store.add_message(
                "chat", ChatMessage(role="assistant", blocks=given, additional_kwargs=more)
            )
        )
    first, second = store.keep.transcript("chat")
    thought, image, document, cited, source, called = first.parts
    assert (thought.type, thought.text, cited.text) == ("reasoning", "Hm", "Cited")
    assert (image.data, image.mime_type, source.value["source"]) == (PNG, "image/png", "p. 3")
    assert (document.name, document.url) == ("Terms", "https://example.com/a.pdf")
    assert (
        [called]
        == second.parts
        == [statekeep.ToolCallPart(id="c1", name="look", arguments={"n": 1})]
    )
    assert first.extra == {"mood": "calm"}


def test_copying_keeps_statuses_and_adds_only_what_is_new(stock, store):
    async def scenario():
        await stock.add_messages("a", [said("Same"), said("Same"), said("Three")])
        await stock.add_message("a", said("Aside"), ARCHIVED)
        await stock.add_message("b", said("Other"))
        await stock.archive_oldest_messages("a", 1)
        assert [await store.copy_from(stock) for _ in range(2)] == [5, 0]
        await stock.add_message("a", said("More"))
        await stock.archive_oldest_messages("a", 1)
        assert await store.copy_from(stock) == 1
        for status in (ACTIVE, ARCHIVED, None):
            assert await store.get_messages("a", status) == await stock.get_messages("a", status)
        await stock.set_messages("b", [said("Changed")])
        with pytest.raises(statekeep.ConflictError, match="'b' already has other messages"):
            await store.copy_from(stock)

    run(scenario())


def test_a_copy_shares_the_storage_and_a_dump_holds_no_uri(sqlite_uri):
    with StatekeepChatStore(sqlite_uri) as store:
        with copy.deepcopy(memory_on(store)).sql_store as twin:
            run(twin.add_message("chat", said("Hi")))
        assert run(store.get_messages("chat")) == [said("Hi")]
        assert store.model_dump() == {}


def test_the_code_on_the_page_runs(tmp_path):
    run_page("docs/llamaindex.md", tmp_path)
    assert (tmp_path / "agent-data").is_dir()


async def take_turns(store, *asked):
    for text in asked:
        memory = memory_on(store, token_limit=50, token_flush_size=10)
        reply = await agent_with(stock_level).run(text, memory=memory)
    return str(reply)


@pytest.mark.parametrize("turns", [1, 4, None])
def test_a_fork_has_archived_messages_and_enough_active_ones_to_go_on(store, turns):
    asked = [f"Question {turn}?" for turn in range(7)]
    run(take_turns(store, *asked))
    whole, active = store.keep.transcript("chat"), run(store.get_messages("chat"))
    assert 4 <= len(active) <= 12
    assert store.keep.transcript("chat", include_removed=True) == whole
    assert (len(whole), store.keep.view("chat").abandoned()) == (28, [])
    with StatekeepChatStore("memory://") as other:
        store.keep.fork_thread("chat", "chat", turns and whole[4 * turns - 1].id, other.keep)
        data = stored_bytes(other.keep)
        assert [text for text in asked if text.encode() in data] == asked[:turns]
        kept = run(store.get_messages("chat", None))[: turns and 4 * turns]
        assert run(other.get_messages("chat")) == kept[-len(active) :]
        assert run(other.get_messages("chat", ARCHIVED)) == kept[: -len(active)]
        assert run(take_turns(other, "On?")) != "I saw 3 messages."
        assert run(other.count_messages("chat", None)) == len(kept) + 4


def test_an_archived_message_is_redacted_and_the_agent_goes_on(store):
    run(take_turns(store, CARD, *(f"Question {turn}?" for turn in range(5)), CARD))
    store.keep.redact("chat", CARD)
    assert keys_with(store.keep) == []
    run(take_turns(store, "On?"))
    assert run(store.get_messages("chat", ARCHIVED))[0].content == "[redacted]"
    assert (run(store.count_messages("chat", None)), keys_with(store.keep)) == (32, [])
