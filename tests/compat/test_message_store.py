import asyncio
import json
from decimal import Decimal

import pytest

import statekeep
from statekeep.compat import ChatMessageStore

PHOTO = statekeep.Message(role="user", parts=[statekeep.FilePart(data=b"\xff")])
MESSAGES = [
    {"role": "user", "content": "Hi"},
    PHOTO,
    (Decimal("1.50"), 2**70),
    {"type": "message", "contents": "Another program's dict"},
]


def test_messages_outlive_the_store_and_its_json(file_uri):
    async def main():
        await ChatMessageStore(statekeep.open(file_uri).conversation("a")).add_messages(MESSAGES)
        store = ChatMessageStore(statekeep.open(file_uri).conversation("a"))
        assert await store.list_messages() == MESSAGES
        state = json.loads(json.dumps(await store.serialize(), allow_nan=False))
        assert (state["type"], state["messages"][0]) == ("chat_message_store_state", MESSAGES[0])
        assert await (await ChatMessageStore.deserialize(state)).list_messages() == MESSAGES
        target = statekeep.open(file_uri).conversation("b")
        await ChatMessageStore.deserialize(state, conversation=target)
        assert target.entries() == store.conversation.entries()

    asyncio.run(main())


def test_stores_without_a_conversation_share_nothing():
    asyncio.run(ChatMessageStore().add_messages(["Hi"]))
    assert asyncio.run(ChatMessageStore().list_messages()) == []


@pytest.mark.parametrize(
    ("state", "after"),
    [
        (None, ["old"]),
        ({}, ["old"]),
        ({"messages": []}, ["old"]),
        ({"messages": None}, ["old"]),
        ({"messages": ["new"]}, ["new"]),
    ],
)
def test_a_state_replaces_the_messages_unless_it_has_none(state, after):
    store = ChatMessageStore()
    store.conversation.add_messages(["old"])
    asyncio.run(store.update_from_state(state))
    assert list(store.conversation) == after


@pytest.mark.parametrize(
    "state",
    [
        "text",
        {"other": 1},
        {"messages": "text"},
        {"messages": [{"$statekeep": "not base64!"}]},
        {"messages": ["a", "b"], "entries": [{"id": "1"}]},
        {"messages": ["a", "b"], "entries": [{"id": "1"}, {"id": "1"}]},
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(state):
    store = ChatMessageStore()
    store.conversation.add_messages(["old"])
    with pytest.raises(statekeep.ConfigError):
        asyncio.run(store.update_from_state(state))
    assert list(store.conversation) == ["old"]


class Note:
    def __init__(self, text):
        self.text = text

    def to_dict(self):
        return {"text": self.text}

    @classmethod
    def from_dict(cls, data):
        return cls(**data)


def test_message_type_converts_both_ways():
    async def main():
        store = ChatMessageStore(message_type=Note)
        await store.add_messages([Note("Hi")])
        copy = await ChatMessageStore.deserialize(await store.serialize(), message_type=Note)
        return [note.text for note in await copy.list_messages()], list(store.conversation)

    assert asyncio.run(main()) == (["Hi"], [{"text": "Hi"}])


def test_bad_arguments_are_refused():
    with pytest.raises(statekeep.ConfigError, match=r"keep\.conversation"):
        ChatMessageStore(["a message"])
    with pytest.raises(statekeep.ConfigError, match="lone dict"):
        asyncio.run(ChatMessageStore().add_messages({"role": "user"}))
    with pytest.raises(statekeep.EncodingError, match="Note"):
        asyncio.run(ChatMessageStore().add_messages([Note("Hi")]))
