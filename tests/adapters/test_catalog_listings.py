"""The owners and names that adapters give the thread catalog, and the listings that use it."""

# ruff: noqa: E402
import asyncio
import time
from dataclasses import replace

import pytest

import statekeep
from statekeep._runtime import clock
from support.format_archives import unpacked
from support.packages import require

require("google.adk")

from pydantic_ai.conversation_store import ConversationConflict

from statekeep_adapters import adk, pydantic_ai
from support.owned_threads import OWNERS, Conversations, GraphThreads, conversation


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
def test_an_owner_finds_their_threads_old_and_new(tmp_path, memory_uri, kind, is_old):
    uri = unpacked("format-1-adapters", tmp_path) / kind.__name__ if is_old else memory_uri
    threads = kind(uri)
    keep = threads.adapter.keep

    async def main():
        for name, owner in () if is_old else OWNERS.items():
            await threads.add(name, owner)
        assert await threads.list("u1") == ["a", "b"]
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


def test_an_adk_session_is_its_users(memory_uri):
    service = adk.StatekeepSessionService(memory_uri)
    asyncio.run(service.create_session(app_name="app", user_id="ann", session_id="chat"))
    infos = service.keep.namespace("app").namespace("ann").checkpointer.find_threads()
    assert [info.owner for info in infos] == ["ann"]
