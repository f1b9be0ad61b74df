"""`statekeep.compat` against the last release of Agent Framework that had threads."""

# ruff: noqa: E402
import asyncio
import json

import pytest

import statekeep
from statekeep import compat
from support.packages import require
from support.parity import assert_same_answers
from support.turns import two_turns

require("agent_framework._threads")

import agent_framework as af
from agent_framework import Content, Message
from agent_framework.exceptions import AgentThreadException

IMAGE = Content.from_data(b"\x89PNG\xff", "image/png")
MESSAGES = [Message("user", ["Hi", IMAGE], message_id="1"), Message("assistant", ["Hello"])]


class Scripted(af.FunctionInvocationLayer, af.BaseChatClient):
    async def _inner_get_response(self, *, messages, **options):
        self.shown = [
            [m.role, *(c.uri or c.arguments or c.result or c.text for c in m.contents)]
            for m in messages
        ]
        call = Content.from_function_call("1", "sky", arguments={"city": "Oslo"})
        asks = messages[-1].text == "Weather?"
        return af.ChatResponse(messages=[Message("assistant", [call if asks else "Noted."])])


@af.tool(approval_mode="never_require")
def sky(city: str) -> str:
    """The weather."""
    return f"Snow in {city}"


async def converse(thread, text):
    client = Scripted()
    await af.Agent(client=client, tools=[sky]).run(Message("user", [text, IMAGE]), thread=thread)
    return client.shown


async def turn(uri, text):
    """The same turn on our thread and on theirs, each over our store."""
    keep = statekeep.open(uri)
    return [
        await converse(kind(message_store=compat.ChatMessageStore(keep.conversation(name))), text)
        for name, kind in (("ours", compat.AgentThread), ("theirs", af.AgentThread))
    ]


EXPECTED = [
    ["user", "Weather?", IMAGE.uri],
    ["assistant", {"city": "Oslo"}],
    ["tool", "Snow in Oslo"],
    ["assistant", "Noted."],
    ["user", "Thanks", IMAGE.uri],
]


def test_two_turns_in_two_processes(file_uri, s3_uri):
    for first, second in two_turns(turn, [file_uri, s3_uri], "Weather?", "Thanks"):
        assert first == [EXPECTED[:3]] * 2
        assert second == [EXPECTED] * 2


@pytest.mark.parametrize("writer", [af, compat], ids=["theirs", "ours"])
@pytest.mark.parametrize("reader", [af, compat], ids=["theirs", "ours"])
def test_each_thread_resumes_what_the_other_serialized(writer, reader):
    async def main():
        thread = writer.AgentThread()
        await converse(thread, "Weather?")
        state = json.loads(json.dumps(await thread.serialize()))
        return await converse(await reader.AgentThread.deserialize(state), "Thanks")

    assert asyncio.run(main()) == EXPECTED


async def listed(store):
    return store and [message.to_dict() for message in await store.list_messages()]


def test_the_store_answers_as_theirs_does():
    async def script(kind):
        store = kind()
        yield await listed(store), (await store.serialize())["type"]
        await store.add_messages(MESSAGES)
        await store.add_messages(MESSAGES[:1])
        state = await store.serialize()
        yield state["messages"], await listed(await kind.deserialize(state))
        for update in ({}, {"messages": []}, {"messages": None}, {"messages": MESSAGES[1:]}, state):
            await store.update_from_state(update)
            yield await listed(store)

    assert_same_answers(script, af.ChatMessageStore, compat.ChatMessageStore)


@pytest.mark.parametrize("store_kind", [af.ChatMessageStore, compat.ChatMessageStore])
def test_the_thread_answers_as_theirs_does(store_kind):
    stored = asyncio.run(af.AgentThread(message_store=af.ChatMessageStore(MESSAGES)).serialize())
    remote = asyncio.run(af.AgentThread(service_thread_id="remote").serialize())
    both = stored | {"service_thread_id": "remote"}

    async def with_store(kind):
        thread = kind(message_store=store_kind())
        await thread.on_new_messages(MESSAGES[1])
        return thread

    async def after(thread, change):
        try:
            result = change(thread)
            thread = (await result if result else None) or thread
        except (AgentThreadException, compat.AgentThreadException):
            return "refused"
        state = await thread.serialize()
        store = state.pop("chat_message_store_state")
        return thread.is_initialized, state, store is None, await listed(thread.message_store)

    def changes():
        yield lambda t: None
        yield lambda t: type(t)(service_thread_id="remote", message_store=store_kind())
        yield lambda t: t.on_new_messages(MESSAGES)
        for name, value in (("service_thread_id", "other"), ("message_store", store_kind())):
            yield lambda t, name=name: setattr(t, name, None)
            yield lambda t, name=name, value=value: setattr(t, name, value)
        for state in ({}, stored, remote, both):
            yield lambda t, state=state: t.deserialize(state, message_store=t.message_store)
            if state is not stored:
                yield lambda t, state=state: t.update_from_thread_state(state)

    async def script(kind):
        for change in changes():
            for thread in (kind(), kind(service_thread_id="mine"), await with_store(kind)):
                yield await after(thread, change)
        for thread in (kind(), kind(service_thread_id="mine"), await with_store(kind)):
            yield await after(thread, lambda t: t.update_from_thread_state(stored))

    assert_same_answers(script, af.AgentThread, compat.AgentThread)
