"""The memory service in place of ADK's own."""

# ruff: noqa: E402
import asyncio
import contextvars
import random
from collections import defaultdict

import pytest

from support.packages import require

require("google.adk")

from google.adk.events import Event, EventActions
from google.adk.memory import InMemoryMemoryService
from google.adk.sessions import Session
from google.genai.types import Content, FunctionCall, Part

import statekeep
from statekeep_adapters.adk import StatekeepMemoryService
from support.embedders import Topics
from support.visible import remains_of

pytestmark = pytest.mark.newest

WORDS = ["kitten", "coffee", "train", "walrus", "zebra", "violin", "granite", "otter"]
ANN = {"app_name": "app", "user_id": "ann"}


def random_event(rng, number, earlier):
    text, thought = Part(text=rng.choice(WORDS)), Part(text=rng.choice(WORDS), thought=True)
    call = Part(function_call=FunctionCall(name="look"))
    parts = rng.choice([[text], [text], [text], [thought, text], [thought], [call, text], []])
    fields = {"id": f"e{number}", "author": rng.choice(["user", "bot"]), "timestamp": 1e9 + number}
    if rng.random() < 0.15:
        target = rng.choice([*(event.invocation_id for event in earlier[-4:]), "unknown"])
        actions = EventActions(rewind_before_invocation_id=target)
        return Event(**fields, invocation_id=f"r{number}", actions=actions)
    goes_on = earlier and rng.random() < 0.4
    invocation = earlier[-1].invocation_id if goes_on else f"i{number}"
    content = Content(role="user", parts=parts) if parts else None
    return Event(**fields, invocation_id=invocation, content=content)


async def recalled(service, user, query):
    memories = (await service.search_memory(**user, query=query)).memories
    return sorted((memory.model_dump() for memory in memories), key=lambda memory: memory["id"])


@pytest.mark.parametrize("seed", range(4))
def test_random_calls_give_what_the_stock_service_gives(seed):
    rng, histories, given = random.Random(seed), defaultdict(list), []

    def random_call(user):
        session_id = rng.choice(["s", "s", "t", "", None])
        history, new = histories[user["user_id"], session_id], []
        if rng.random() < 0.25:
            memory_id = rng.choice([None, "", "unknown", *(event.id for event in given[-8:])])
            return "delete_memory", user | {"memory_id": memory_id}
        for _ in range(rng.randrange(4)):
            new.append(random_event(rng, len(given), history))
            history.append(new[-1])
            given.append(new[-1])
        if session_id is None or rng.random() < 0.5:
            again = history[:1] if rng.random() < 0.2 else []
            return "add_events_to_memory", user | {"session_id": session_id, "events": new + again}
        events = history[rng.choice([0, 0, 2]) :]
        return "add_session_to_memory", {"session": Session(id=session_id, events=events, **user)}

    async def main():
        services, count = (StatekeepMemoryService("memory://"), InMemoryMemoryService()), 0
        for _ in range(50):
            user = {"app_name": "app", "user_id": rng.choice(["ann", "ann", ""])}
            method, arguments = random_call(user)
            for service in services:
                await getattr(service, method)(**arguments)
            for query in [*rng.sample(WORDS, 3), ""]:
                found, expected = [await recalled(service, user, query) for service in services]
                # Each has its own way to choose the ten best.
                assert found == expected or len(found) == len(expected) == 10, (method, arguments)
                count += len(found)
        return count

    assert asyncio.run(main()) > 50


def said(text, **fields):
    return Event(author="bot", content=Content(parts=[Part(text=text)]), **fields)


def both(events, query, **options):
    async def ask(service):
        await service.add_events_to_memory(**ANN, events=events, **options)
        return (await service.search_memory(**ANN, query=query)).memories

    services = StatekeepMemoryService("memory://"), InMemoryMemoryService()
    return [asyncio.run(ask(service)) for service in services]


def test_both_give_ten_at_most():
    assert list(map(len, both([said(f"kitten {n}") for n in range(12)], "kitten"))) == [10, 10]


def test_on_purpose_custom_metadata_is_kept():
    found = both([said("kitten")], "kitten", custom_metadata={"by": "form"})
    assert [memory.custom_metadata for [memory] in found] == [{"by": "form"}, {}]


def test_on_purpose_a_streamed_fragment_does_not_stand_for_its_reply():
    found = both([said("a kitten", id="e", partial=True), said("a kitten, Miso", id="e")], "kitten")
    assert [memory.content.parts[0].text for [memory] in found] == ["a kitten, Miso", "a kitten"]


def test_an_erase_while_a_session_is_embedded_leaves_nothing(memory_uri):
    def embed(texts):
        contextvars.Context().run(keep.namespace("app").namespace("ann").erase)
        return Topics()(texts)

    with statekeep.open(memory_uri) as keep:
        service = StatekeepMemoryService(keep, embed=embed)
        with pytest.raises(statekeep.ErasedError):
            asyncio.run(service.add_session_to_memory(Session(id="s", events=[said("cat")], **ANN)))
        assert remains_of(keep, "app", "ann") == []
