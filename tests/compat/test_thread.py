import asyncio
import json

import pytest

import statekeep
from statekeep.compat import AgentThread, AgentThreadException, ChatMessageStore


class ListStore:
    """A store of someone else's, which is falsy while empty and has a state of its own form."""

    def __init__(self):
        self.messages = []

    def __len__(self):
        return len(self.messages)

    async def list_messages(self):
        return self.messages

    async def add_messages(self, messages):
        self.messages += messages

    async def serialize(self):
        return {"messages": [[message] for message in self.messages]}

    async def update_from_state(self, state):
        self.messages = [message for (message,) in state["messages"]]

    @classmethod
    async def deserialize(cls, state):
        store = cls()
        await store.update_from_state(state)
        return store


STORES = pytest.mark.parametrize("kind", [ChatMessageStore, ListStore])


def messages_of(thread):
    return asyncio.run(thread.message_store.list_messages())


def state_of(thread):
    return json.loads(json.dumps(asyncio.run(thread.serialize())))


@STORES
def test_a_thread_has_a_service_id_or_a_store_and_never_switches(kind):
    with pytest.raises(AgentThreadException, match="never both"):
        AgentThread(service_thread_id="id", message_store=kind())
    remote, local = AgentThread(), AgentThread(context_provider="provider")
    assert not local.is_initialized
    remote.service_thread_id, local.message_store = "id", (store := kind())
    with pytest.raises(AgentThreadException):
        remote.message_store = kind()
    with pytest.raises(AgentThreadException):
        local.service_thread_id = "id"
    for thread in (remote, local):
        thread.service_thread_id = thread.message_store = None
        assert thread.is_initialized
    assert (remote.service_thread_id, remote.message_store) == ("id", None)
    assert (local.service_thread_id, local.context_provider) == (None, "provider")
    assert local.message_store is store


@pytest.mark.parametrize("kind", [ChatMessageStore, ListStore, lambda: None])
def test_new_messages_come_alone_or_several(kind):
    thread = AgentThread(message_store=kind())
    for new in ("text", {"role": "user"}, b"\xff", ["a", "b"], ("c",), []):
        asyncio.run(thread.on_new_messages(new))
    assert messages_of(thread) == ["text", {"role": "user"}, b"\xff", "a", "b", "c"]


def test_a_service_thread_keeps_only_its_id():
    thread = AgentThread(service_thread_id="id")
    asyncio.run(thread.on_new_messages("Hi"))
    copy = asyncio.run(AgentThread.deserialize(state_of(thread), message_store=ListStore()))
    assert (copy.service_thread_id, copy.message_store, thread.message_store) == ("id", None, None)


def test_an_unused_thread_comes_back_unused():
    assert not asyncio.run(AgentThread.deserialize(state_of(AgentThread()))).is_initialized


@STORES
def test_a_state_adds_its_messages_to_the_store(kind):
    source = AgentThread(message_store=kind())
    asyncio.run(source.on_new_messages(["a", "b"]))
    copy = asyncio.run(AgentThread.deserialize(state_of(source), message_store=kind()))
    assert messages_of(copy) == ["a", "b"]
    used = AgentThread(message_store=kind())
    asyncio.run(used.on_new_messages("own"))
    asyncio.run(used.update_from_thread_state(state_of(source)))
    assert messages_of(used) == ["own", "a", "b"]


def test_an_old_state_neither_doubles_nor_loses_durable_messages(file_uri):
    def store():
        return ChatMessageStore(statekeep.open(file_uri).conversation("chat"))

    thread = AgentThread(message_store=store())
    asyncio.run(thread.on_new_messages(["yes", "yes"]))
    state = state_of(thread)
    asyncio.run(thread.on_new_messages("newer"))
    resumed = asyncio.run(AgentThread.deserialize(state, message_store=store()))
    assert messages_of(resumed) == ["yes", "yes", "newer"]


STORED = {"chat_message_store_state": {"messages": ["a"]}}


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({}, "text"),
        ({}, STORED | {"service_thread_id": "id"}),
        ({}, {"service_thread_id": 7}),
        ({}, {"chat_message_store_state": {"messages": "text"}}),
        ({"service_thread_id": "id"}, STORED),
        ({"message_store": ListStore()}, {"service_thread_id": "id"}),
        ({"message_store": ListStore()}, {"chat_message_store_state": {"other": 1}}),
    ],
)
def test_a_state_that_breaks_a_rule_changes_nothing(options, state):
    thread = AgentThread(**options)
    before = state_of(thread)
    with pytest.raises(AgentThreadException):
        asyncio.run(thread.update_from_thread_state(state))
    assert state_of(thread) == before
