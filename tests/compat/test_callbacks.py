import asyncio

import pytest

import statekeep
from statekeep.compat import CallbackConversationStore


def store_over(chats, kind="sync", **limits):
    def wrapped(function):
        async def later(*arguments):
            await asyncio.sleep(0)
            return function(*arguments)

        return {"sync": function, "async": later, "lambda": lambda *a: later(*a)}[kind]

    return CallbackConversationStore(
        get_callback=wrapped(chats.get),
        add_callback=wrapped(lambda chat, message: chats.setdefault(chat, []).append(message)),
        clear_callback=wrapped(lambda chat: chats.get(chat, []).clear()),
        **limits,
    )


@pytest.mark.parametrize("kind", ["sync", "async", "lambda"])
def test_callbacks_may_be_sync_or_async(kind):
    async def main():
        store = store_over({}, kind)
        assert await store.get_conversation_history_async("a") == []
        for chat, message in [("a", "yes"), ("b", "no"), ("a", "yes")]:
            await store.add_message_async(chat, message)
        assert await store.get_conversation_history_async("a") == ["yes", "yes"]
        await store.clear_conversation_async("a")
        assert [await store.get_conversation_history_length(chat) for chat in "ab"] == [0, 1]

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize(
    ("limit", "override", "kept"),
    [
        (None, True, [0, 1, 2, 3, 4]),
        (2, None, [0, 1]),
        (2, False, [0, 1]),
        (2, True, [3, 4]),
        (1, True, [4]),
    ],
)
def test_limits_hold_when_tasks_add_at_once(kind, limit, override, kept):
    chats = {}
    store = store_over(chats, kind, message_limit=limit, override_old_messages=override)

    async def main():
        await asyncio.gather(*(store.add_message_async("a", number) for number in range(5)))

    asyncio.run(main())
    assert chats == {"a": kept}


def test_a_history_past_the_limit_is_cut_to_it_across_event_loops():
    chats = {"a": [0, 1, 2, 3]}
    store = store_over(chats, "async", message_limit=3, override_old_messages=True)
    for number in (4, 5):
        asyncio.run(store.add_message_async("a", number))
    assert chats["a"] == [3, 4, 5]


def test_a_message_that_the_callback_refuses_costs_no_other():
    chats = {"a": ["one", "two"]}

    def add(chat, message):
        chats[chat].append(message.lower())

    store = CallbackConversationStore(chats.get, add, lambda chat: chats[chat].clear(), 2, True)
    with pytest.raises(AttributeError):
        asyncio.run(store.add_message_async("a", 3))
    assert chats["a"] == ["one", "two"]


def test_a_keep_can_be_the_callbacks(memory_uri):
    chat = statekeep.open(memory_uri).conversation
    store = CallbackConversationStore(
        lambda name: chat(name).alist_messages(),
        lambda name, message: chat(name).aadd_messages([message]),
        lambda name: chat(name).clear(),
    )
    asyncio.run(store.add_message_async("a", b"\xff"))
    assert asyncio.run(store.get_conversation_history_async("a")) == [b"\xff"]


@pytest.mark.parametrize("limit", [0, -1, "2", 1.5])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(statekeep.ConfigError, match="message_limit"):
        store_over({}, message_limit=limit)


def test_a_callback_that_cannot_be_called_is_refused():
    with pytest.raises(statekeep.ConfigError, match="add_callback"):
        CallbackConversationStore(print, None, print)
