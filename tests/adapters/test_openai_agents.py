"""The OpenAI Agents SDK on a statekeep session."""

# ruff: noqa: E402
import asyncio
import enum
import random
import threading
from functools import partial

import pytest

from support.packages import require
from support.parity import assert_same_answers, outcome
from support.runs import assert_runs_are_guarded
from support.tool_writes import assert_tools_are_guarded

require("agents")

from agents import Agent, Model, ModelResponse, Runner, SQLiteSession, Usage, function_tool, memory
from agents.memory import Session
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

import statekeep
from statekeep_adapters.openai_agents import StatekeepSession
from support.turns import two_turns


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


class Scripted(Model):
    def __init__(self, *replies):
        self.replies = list(replies)

    async def get_response(self, system_instructions, input, *arguments, **options):
        self.shown = input
        return ModelResponse([self.replies.pop(0)], Usage(), None)

    def stream_response(self, *arguments, **options):
        raise NotImplementedError


async def converse(session, city, tool=None):
    @function_tool
    async def weather(city: str) -> str:
        if tool:
            await tool(session.get_items)
        return f"rain in {city}"

    call = ResponseFunctionToolCall(
        type="function_call", name="weather", arguments=f'{{"city": "{city}"}}', call_id=city
    )
    reply = ResponseOutputMessage(
        type="message",
        id=f"reply-{city}",
        role="assistant",
        status="completed",
        content=[{"type": "output_text", "text": "wet", "annotations": []}],
    )
    model = Scripted(call, reply)
    await Runner.run(Agent("forecaster", model=model, tools=[weather]), city, session=session)
    return model.shown


async def turn(uri, city):
    return await converse(StatekeepSession("chat", uri), city)


def test_an_agent_remembers_a_tool_call_in_another_process(file_uri, s3_uri):
    stock = SQLiteSession("chat")
    expected = tuple(asyncio.run(converse(stock, city)) for city in ("Oslo", "Lima"))
    outputs = [item["output"] for item in expected[1] if "output" in item]
    assert outputs == ["rain in Oslo", "rain in Lima"]
    assert two_turns(turn, [file_uri, s3_uri], "Oslo", "Lima") == [expected, expected]


@pytest.mark.newest
@pytest.mark.parametrize("wrap", [False, True])
def test_a_limit_shows_the_model_what_sqlite_would(wrap):
    async def shown(session):
        if wrap:
            session = memory.OpenAIResponsesCompactionSession(
                "chat", session, should_trigger_compaction=lambda _: False
            )
        await converse(session, "Oslo")
        return await converse(session, "Lima")

    settings = {"limit": 2}
    ours = asyncio.run(shown(StatekeepSession("chat", "memory://", session_settings=settings)))
    assert ours == asyncio.run(shown(SQLiteSession("chat", session_settings=settings)))
    assert "rain in Oslo" not in str(ours)


class Role(enum.StrEnum):
    USER = "user"


class Text(str):
    pass


@pytest.mark.parametrize("settings", [None, pytest.param({"limit": 3}, marks=pytest.mark.newest)])
def test_the_same_calls_give_the_same_answers_as_sqlite(settings, tmp_path):
    items = [
        *said("yes", "a\x00b\ud83d", Text("subclass")),
        {"role": Role.USER, "content": [{"type": "input_image", "image_url": "data:,x"}]},
        {"type": "reasoning", "id": "rs_1", "encrypted_content": "gAAA", "summary": []},
        *([None] if settings else []),  # which old releases return
    ]
    options = {"session_settings": settings} if settings else {}

    async def script(make):
        rng = random.Random(0)
        sessions = [make(name, **options) for name in ("chat", "chat", "", 7, "7")]
        assert isinstance(sessions[0], Session)
        for _ in range(400):
            name, *arguments = rng.choice(
                [("add_items", rng.choices(items, k=rng.randint(0, 3)))] * 6
                + [("get_items", rng.choice([None, -1, 0, 1, 4, 100]))] * 6
                + [("pop_item",)] * 3
                + [("clear_session",)]
            )
            session = rng.choice(sessions)
            if rng.random() < 0.02:
                session.session_id = "renamed"
            await session.get_items(1)  # as a run begins
            yield await getattr(session, name)(*arguments)
        for session in sessions:
            session.close()

    assert_same_answers(
        script,
        partial(SQLiteSession, db_path=tmp_path / "stock.db"),
        partial(StatekeepSession, where=statekeep.open("memory://")),
    )


def test_an_id_of_none_is_refused_at_once_where_sqlite_fails_at_the_first_write():
    with pytest.raises(TypeError, match="must be a string"):
        StatekeepSession(None, "memory://")
    stock = SQLiteSession(None)
    assert asyncio.run(outcome(lambda: stock.add_items(said("hi")))) is not None


def test_a_run_is_shown_the_newest_items_of_the_runs_before():
    session = StatekeepSession("chat", "memory://", session_settings={"limit": 1})
    asyncio.run(converse(session, "Oslo"))
    shown = asyncio.run(converse(session, "Lima"))
    assert [item.get("id") or item["content"] for item in shown[:2]] == ["reply-Oslo", "Lima"]


def test_a_session_is_an_ordinary_thread(uri):
    keep = statekeep.open(uri)
    session = StatekeepSession("chat", keep)
    asyncio.run(session.add_items(said("hi", "there")))
    session.close()
    assert keep.conversation("chat").list_messages() == said("hi", "there")
    keep.checkpointer.delete_thread("chat")
    assert asyncio.run(session.get_items()) == []


@pytest.mark.parametrize("items", [said("fine", threading.Lock()), said("lone")[0]])
def test_a_bad_add_stores_nothing(items):
    session = StatekeepSession("chat", "memory://")
    with pytest.raises(statekeep.StatekeepError, match=r"messages\[1\]\['content'\]|lone dict"):
        asyncio.run(session.add_items(items))
    assert asyncio.run(session.get_items()) == []


def test_a_cancelled_add_has_settled_when_it_raises():
    keep, release = statekeep.open("memory://"), threading.Event()

    class Slow:
        pass

    keep.register(Slow, encode=lambda _: release.wait(), decode=bool)

    async def cancel():
        adding = asyncio.create_task(StatekeepSession("chat", keep).add_items(said(Slow())))
        await asyncio.sleep(0.01)
        adding.cancel()
        asyncio.get_running_loop().call_later(0.05, release.set)
        with pytest.raises(asyncio.CancelledError):
            await adding
        assert len(keep.conversation("chat")) == 1

    asyncio.run(cancel())


@pytest.mark.newest
def test_a_session_is_copied_whole_and_once():
    source = SQLiteSession("old", session_settings={"limit": 1})
    session = StatekeepSession("chat", "memory://")

    async def copy():
        await source.add_items(said("a", "b"))
        assert [await session.copy_from(source) for _ in range(2)] == [2, 0]
        await source.add_items(said("c"))
        assert await session.copy_from(source) == 1
        await session.add_items(said("here"))
        await source.add_items(said("there"))
        with pytest.raises(statekeep.ConflictError, match="other items"):
            await session.copy_from(source)
        return await session.get_items()

    assert asyncio.run(copy()) == said("a", "b", "c", "here")


@pytest.mark.newest
def test_a_copy_sees_past_the_limit_of_a_wrapped_session():
    inner = SQLiteSession("old", session_settings={"limit": 1})
    asyncio.run(inner.add_items(said("a", "b")))
    source = memory.OpenAIResponsesCompactionSession("old", inner)
    assert asyncio.run(StatekeepSession("chat", "memory://").copy_from(source)) == 2


def test_a_run_that_is_erased_or_loses_its_lock_stores_nothing(sqlite_uri):
    assert_runs_are_guarded(turn, sqlite_uri)


def test_a_tool_of_an_erased_run_stores_nothing_even_after_reading_the_session(memory_uri):
    def run(keep, tool):
        asyncio.run(converse(StatekeepSession("chat", keep), "Oslo", tool))

    assert_tools_are_guarded(run, memory_uri)


def test_one_task_and_one_session_object_serve_a_new_run_after_an_erase(memory_uri):
    ann = statekeep.open(memory_uri).namespace("ann")
    session = StatekeepSession("chat", ann)

    async def main():
        await converse(session, "Oslo")
        await asyncio.to_thread(statekeep.open(memory_uri).namespace("ann").erase)
        await converse(session, "Lima")

    asyncio.run(main())
    assert ann.conversation("chat").list_messages()[0] == said("Lima")[0]
