"""Closing an adapter, and cancelling a call that makes several writes."""

# ruff: noqa: E402
import asyncio
import copy
import inspect
import subprocess
import sys
import threading
from functools import partial

import pytest

import statekeep
from support.packages import require

require("google.adk")

from google.adk.events import Event, EventActions
from pydantic_ai.conversation import Conversation
from pydantic_ai.messages import ModelRequest, UserPromptPart

from statekeep_adapters import (
    a2a,
    adk,
    agent_framework,
    agentle,
    agentswarm,
    langgraph,
    openai_agents,
    pyagenity,
    pydantic_ai,
    strands,
)

ADAPTERS = {
    "a2a events": a2a.StatekeepEventStream,
    "a2a tasks": a2a.StatekeepTaskStore,
    "adk": adk.StatekeepSessionService,
    "agent framework checkpoints": agent_framework.StatekeepCheckpointStorage,
    "agent framework history": agent_framework.StatekeepHistoryProvider,
    "agent framework sessions": agent_framework.StatekeepSessionStore,
    "agentle": agentle.StatekeepConversationStore,
    "agentswarm": agentswarm.StatekeepStore,
    "langgraph saver": langgraph.StatekeepSaver,
    "langgraph store": langgraph.StatekeepStore,
    "openai": partial(openai_agents.StatekeepSession, "chat"),
    "pyagenity": pyagenity.StatekeepCheckpointer,
    "pydantic-ai": pydantic_ai.StatekeepConversationStore,
    "strands": strands.StatekeepStorage,
}


async def close(adapter, how):
    if how == "with":
        with adapter as entered:
            assert entered is adapter
    elif how == "async with":
        async with adapter as entered:
            assert entered is adapter
    elif inspect.isawaitable(closing := getattr(adapter, how)()):
        await closing


def assert_closed(keep):
    with pytest.raises(statekeep.BackendError, match="closed"):
        keep.store.has("key")


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_closes_only_a_keep_that_it_opened(name):
    shared = statekeep.open("memory://")
    for how in ("close", "aclose", "with", "async with"):
        own = ADAPTERS[name]("memory://")
        opened = own.keep
        for adapter in (own, own, ADAPTERS[name](shared)):
            asyncio.run(close(adapter, how))
        assert_closed(opened)
        assert not shared.store.has("key")


def test_close_is_awaited_where_the_frameworks_own_stores_have_it_so():
    awaited = [n for n in ADAPTERS if inspect.iscoroutinefunction(ADAPTERS[n]("memory://").close)]
    assert awaited == ["adk", "agentle"]


def test_a_store_that_was_rebuilt_closes_its_new_keep(file_uri):
    keep = statekeep.open(file_uri).namespace("acme")
    for rebuilt in (
        agentswarm.StatekeepStore.recreate(agentswarm.StatekeepStore(keep).to_dict()),
        copy.deepcopy(agentle.StatekeepConversationStore(keep)),
    ):
        asyncio.run(rebuilt.aclose())
        assert_closed(rebuilt.keep)


async def cancel_after(monkeypatch, cls, write, call):
    """Cancel `call` just after its first write, which is to the method of that name."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(call)
    real, cancelled = getattr(cls, write), threading.Event()

    def then_cancel(*arguments, **options):
        result = real(*arguments, **options)
        loop.call_soon_threadsafe(task.cancel)
        assert cancelled.wait(60)
        return result

    monkeypatch.setattr(cls, write, then_cancel)
    with pytest.raises(asyncio.CancelledError):
        await task
    cancelled.set()


def test_a_cancelled_adk_append_leaves_no_event_without_its_shared_state(memory_uri, monkeypatch):
    chat = {"app_name": "app", "user_id": "ada", "session_id": "chat"}
    event = Event(actions=EventActions(state_delta={"app:a": 1, "user:u": 2}))

    async def main():
        async with adk.StatekeepSessionService(memory_uri) as service:
            append = service.append_event(await service.create_session(**chat), event)
            await cancel_after(monkeypatch, statekeep.Conversation, "add_messages", append)
        return await adk.StatekeepSessionService(memory_uri).get_session(**chat)

    session = asyncio.run(main())
    assert (session.events, session.state) == ([event], event.actions.state_delta)


def test_a_cancelled_pydantic_ai_delete_leaves_no_messages(memory_uri, monkeypatch):
    messages = [ModelRequest([UserPromptPart("Private")])]

    async def main():
        async with pydantic_ai.StatekeepConversationStore(memory_uri) as store:
            await store.save(Conversation(messages=messages, conversation_id="chat"))
            delete = store.delete("chat")
            await cancel_after(monkeypatch, statekeep.Checkpointer, "save_state", delete)

    asyncio.run(main())
    assert statekeep.open(memory_uri).checkpointer.list_threads() == []


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_deep_copy_has_the_same_data_and_closing_it_spares_the_original(name):
    adapter = ADAPTERS[name](statekeep.open("memory://"))
    adapter.keep.store.set("key", 1)
    twin = copy.deepcopy({"store": adapter})["store"]
    assert (type(twin), twin.keep.store["key"]) == (type(adapter), 1)
    asyncio.run(twin.aclose())
    assert adapter.keep.store["key"] == 1


AT_EXIT = """
import asyncio, atexit, sys
from statekeep_adapters.pyagenity import StatekeepCheckpointer

async def last_words():
    checkpointer = StatekeepCheckpointer(sys.argv[1])
    await checkpointer.arelease()
    await checkpointer.asetup()
    await checkpointer.aput_cache_value("notes", "last", "Bye")
    await checkpointer.aclose()
    print("closed")

atexit.register(lambda: asyncio.run(last_words()))
"""


def test_opening_calling_and_closing_work_in_an_exit_hook(file_uri):
    command = [sys.executable, "-c", AT_EXIT, file_uri]
    child = subprocess.run(command, capture_output=True, text=True, check=True)
    assert child.stdout == "closed\n", child.stderr
    assert statekeep.open(file_uri).store["cache/notes/last"] == "Bye"
