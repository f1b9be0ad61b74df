"""The owners and names that adapters give the thread catalog, and the listings that use it."""

# ruff: noqa: E402
import asyncio
import time
from dataclasses import replace

import pytest

import statekeep
from statekeep._runtime import clock
from support.formats import as_format_1
from support.packages import require

require("google.adk")

from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationConflict
from pydantic_ai.messages import ModelRequest, UserPromptPart
from tenxgraph.utils import ThreadInfo

from statekeep_adapters import adk, pyagenity, pydantic_ai


def conversation(name):
    return Conversation(messages=[ModelRequest([UserPromptPart("Hi")])], conversation_id=name)


class Conversations:
    def __init__(self, uri):
        self.adapter = pydantic_ai.StatekeepConversationStore(uri)

    async def add(self, name, owner):
        await self.adapter.save(conversation(name), scope=owner)
        await self.adapter.update(name, title=name.upper())

    async def list(self, owner, limit=None):
        found = await self.adapter.list_conversations(scope=owner, limit=limit)
        return [record.conversation_id for record in found]


class GraphThreads:
    def __init__(self, uri):
        self.adapter = pyagenity.StatekeepCheckpointer(uri, enforce_user_isolation=True)

    async def add(self, name, owner):
        info = ThreadInfo(thread_id=name, thread_name=name.upper(), user_id=owner)
        await self.adapter.aput_thread({"thread_id": name, "user_id": owner}, info)

    async def list(self, owner, limit=None):
        found = await self.adapter.alist_threads({"user_id": owner}, limit=limit)
        return [info.thread_id for info in found]


def catalog(keep):
    return {t.thread_id: (t.owner, t.name) for t in keep.checkpointer.recent_threads().threads}


def count_reads(monkeypatch, keep):
    """The keys and logs that `keep` reads from now on."""
    keys = []
    for backend, method in ((keep._engine.store, "get"), (keep._engine.logs, "read")):
        real = getattr(backend, method)
        monkeypatch.setattr(backend, method, lambda k, *a, real=real: keys.append(k) or real(k, *a))
    return keys


@pytest.mark.parametrize("kind", [Conversations, GraphThreads])
@pytest.mark.parametrize("is_old", [False, True])
def test_an_owner_finds_their_threads_across_an_upgrade(memory_uri, monkeypatch, kind, is_old):
    monkeypatch.setattr("statekeep._admin.upgrade.FORMAT_TRUSTED_SECONDS", 0)
    threads = kind(as_format_1(memory_uri) if is_old else memory_uri)
    keep = threads.adapter.keep

    async def main():
        for name, owner in (("b", "u1"), ("c", "u10"), ("a", "u1")):
            await threads.add(name, owner)
        assert await threads.list("u1") == ["a", "b"]
        if is_old:
            assert not list(keep.store)
            assert not any(info.owner for info in keep.checkpointer.find_threads())
            keep.upgrade()
        await threads.add("d", "u1")
        assert await threads.list("u1") == ["d", "a", "b"]
        assert await threads.list("u1", 2) == ["d", "a"]
        assert await threads.list("nobody") == []

    asyncio.run(main())
    assert catalog(keep) == {
        "a": ("u1", "A"),
        "b": ("u1", "B"),
        "c": ("u10", "C"),
        "d": ("u1", "D"),
    }


@pytest.mark.parametrize("kind", [Conversations, GraphThreads])
def test_a_listing_reads_nothing_of_other_owners(memory_uri, monkeypatch, kind):
    threads = kind(memory_uri)
    keys = count_reads(monkeypatch, threads.adapter.keep)

    async def reads():
        keys.clear()
        assert await threads.list("ann") == ["mine"]
        return len(keys)

    async def main():
        await threads.add("mine", "ann")
        await reads()
        alone = await reads()
        for n in range(20):
            await threads.add(f"theirs {n}", "bob")
        assert await reads() == alone

    asyncio.run(main())


@pytest.mark.parametrize("scope", [None, "ann"])
def test_the_newest_conversations_cost_what_they_return(memory_uri, monkeypatch, scope):
    threads, now = Conversations(memory_uri), [time.time() - 1000]
    store = threads.adapter

    async def main():
        with monkeypatch.context() as patch:
            patch.setattr(clock, "now", lambda: int(now[0] * 1_000_000))
            for name in map(str, range(30)):
                now[0] += 10
                await store.save(conversation(name), scope="ann")
                record = await store.read_record(name)
                dated = replace(record, updated_at=clock.to_datetime(clock.now()))
                await store.write_record(dated, expected_revision=record.revision)
        # It moves to the top of the catalog, and keeps its place in the framework's order.
        await store.update("0", title="Renamed")
        await threads.list(scope, 3)
        keys = count_reads(monkeypatch, store.keep)
        assert await threads.list(scope, 3) == ["29", "28", "27"]
        assert len([key for key in keys if key.startswith("states")]) == 8

    asyncio.run(main())


def test_a_conversations_owner_and_name_follow_its_record(memory_uri):
    store = pydantic_ai.StatekeepConversationStore(memory_uri)

    async def main():
        await Conversations(memory_uri).add("chat", "ann")
        with pytest.raises(ConversationConflict):
            await store.save(conversation("chat"), scope="bob")
        record = await store.read_record("chat")
        refused = replace(record, conversation_id="new", head_id=None, metadata={"a": object()})
        with pytest.raises(statekeep.EncodingError):
            await store.write_record(refused, expected_revision=None)
        assert catalog(store.keep) == {"chat": ("ann", "CHAT")}
        await store.update("chat", title=None)
        assert catalog(store.keep) == {"chat": ("ann", None)}
        store.keep.checkpointer.update_thread("chat", name="The program's")
        await store.write_record(record, expected_revision=record.revision)
        assert catalog(store.keep) == {"chat": ("ann", "The program's")}
        await store.delete("chat")
        assert catalog(store.keep) == {}

    asyncio.run(main())


@pytest.mark.parametrize("is_old", [False, True])
def test_an_adk_session_is_its_users(memory_uri, is_old):
    service = adk.StatekeepSessionService(as_format_1(memory_uri) if is_old else memory_uri)
    asyncio.run(service.create_session(app_name="app", user_id="ann", session_id="chat"))
    infos = service.keep.namespace("app").namespace("ann").checkpointer.find_threads()
    assert [info.owner for info in infos] == ([] if is_old else ["ann"])
