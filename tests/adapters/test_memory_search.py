"""Search through LangGraph's store and ADK's memory service."""

# ruff: noqa: E402
import asyncio
import hashlib
import sys

import pytest

from support.packages import require

require("langgraph")
require("google.adk")

from google.adk.events import Event
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.sessions import Session
from google.genai.types import Content, Part
from langchain_core.embeddings import DeterministicFakeEmbedding
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

import statekeep
from statekeep_adapters.adk import StatekeepMemoryService, StatekeepSessionService
from statekeep_adapters.langgraph import StatekeepStore
from statekeep_postgres._connection import PgConnection
from support.embedders import Topics
from support.visible import visible_names


def index():
    return {"dims": 3, "embed": Topics(), "fields": ["text"]}


def filled(store):
    store.put(("ann",), "pet", {"text": "a kitten", "n": 1})
    store.put(("ann",), "drink", {"text": "black coffee", "n": 2})
    store.put(("ann", "trips"), "trip", {"text": "kitten", "how": "by train", "n": 3}, ["how"])
    store.put(("ann",), "hidden", {"text": "a kitten", "n": 4}, index=False)
    store.put(("anna",), "theirs", {"text": "a kitten", "n": 5})
    return store


def best(store, query, **options):
    return [item.key for item in store.search(("ann",), query=query, limit=1, **options)]


@pytest.mark.parametrize("backend", ["sqlite", "pgvector"])
def test_the_index_ranks_as_the_stock_store_does(backend, request):
    with StatekeepStore(request.getfixturevalue(f"{backend}_uri"), index=index()) as ours:
        for store in map(filled, (InMemoryStore(index=index()), ours)):
            assert [best(store, q) for q in ("cat", "tea", "bus")] == [["pet"], ["drink"], ["trip"]]
            assert best(store, "cat", filter={"n": 2}) == ["drink"]
            last = store.search(("ann",), query="cat")[-1]
            assert (last.key, last.score) == ("hidden", None)
            store.delete(("ann",), "pet")
            assert "pet" not in [item.key for item in store.search(("ann",), query="cat")]


@pytest.mark.parametrize("has_plugin", [True, False])
def test_without_an_index_a_query_ranks_by_words(has_plugin, monkeypatch):
    if not has_plugin:
        monkeypatch.setitem(sys.modules, "statekeep_search", None)
    assert best(filled(StatekeepStore("memory://")), "Coffee?") == ["drink"]


def test_items_from_before_the_index_can_be_indexed(memory_uri):
    with statekeep.open(memory_uri) as keep:
        filled(StatekeepStore(keep))
        store = StatekeepStore(keep, index=index())
        assert [store.reindex(), store.reindex()] == [4, 0]
        assert best(store, "tea") == ["drink"]


def test_langchain_embeddings_serve_async_calls():
    embed = DeterministicFakeEmbedding(size=16)
    store = filled(StatekeepStore("memory://", index={"dims": 16, "embed": embed}))
    assert asyncio.run(store.asearch(("ann",), query="black coffee"))[0].key == "drink"


def test_a_page_without_a_query_reads_about_what_it_returns(postgres_uri, monkeypatch):
    rows, execute, ask = [], PgConnection.execute, PgConnection.ask

    def asked(*arguments):
        found = ask(*arguments)
        rows.append(len(found))
        return found

    def counted(*arguments, **options):
        cursor = execute(*arguments, **options)
        rows.append(cursor.rowcount)
        return cursor

    monkeypatch.setattr(PgConnection, "execute", counted)
    monkeypatch.setattr(PgConnection, "ask", asked)
    with statekeep.open(postgres_uri) as keep:
        store = StatekeepStore(keep)
        store.batch([PutOp(("u", f"{n % 500:03}"), str(n), {"n": n}) for n in range(5000)])
        for read in (store.search, lambda _, limit: store.list_namespaces(limit=limit)):
            rows.clear()
            assert len(read(("u",), limit=10)) == 10
            assert 0 < len(rows) <= 5
            assert sum(rows) <= 100


def test_adk_finds_a_users_own_sessions_until_they_are_deleted(sqlite_uri):
    async def main(keep):
        sessions, memory = StatekeepSessionService(keep), StatekeepMemoryService(keep)

        async def found(user_id):
            answer = await memory.search_memory(app_name="app", user_id=user_id, query="kittens")
            return [(each.author, each.content.parts[0].text) for each in answer.memories]

        session = await sessions.create_session(app_name="app", user_id="ann")
        for text in ("I have a kitten", "Book a train"):
            content = Content(role="user", parts=[Part(text=text)])
            await sessions.append_event(session, Event(author="user", content=content))
        for _ in range(2):
            await memory.add_session_to_memory(session)
        assert (await found("ann"), await found("bob")) == ([("user", "I have a kitten")], [])
        await sessions.delete_session(app_name="app", user_id="ann", session_id=session.id)
        assert await found("ann") == []

    with statekeep.open(sqlite_uri) as keep:
        asyncio.run(main(keep))


def test_adk_adds_a_memory_once_and_deletes_only_the_one_that_is_named(sqlite_uri):
    def entry(text, **fields):
        return MemoryEntry(content=Content(parts=[Part(text=text)]), **fields)

    async def main(memory):
        async def found(user):
            answer = await memory.search_memory(**user, query="kitten")
            return sorted((m.content.parts[0].text, m.custom_metadata) for m in answer.memories)

        ann, bob = ({"app_name": "app", "user_id": name} for name in ("ann", "bob"))
        black, white = ("black kitten", {"by": "form"}), ("white kitten", {"by": "form"})
        for user in (ann, ann, bob):
            entries = [entry("black kitten", id="black"), entry("white kitten")]
            await memory.add_memory(**user, memories=entries, custom_metadata={"by": "form"})
        assert await found(ann) == [black, white]
        await memory.delete_memory(**ann, memory_id="black")
        assert await found(ann) == [white]
        await memory.delete_memory(**ann)
        assert (await found(ann), await found(bob)) == ([white], [black, white])

    with statekeep.open(sqlite_uri) as keep:
        asyncio.run(main(StatekeepMemoryService(keep)))


ANN = {"app_name": "app", "user_id": "ann"}


def said(text, *more):
    return Content(role="user", parts=[Part(text=text), *more])


def recalled(memory, query):
    return asyncio.run(memory.search_memory(**ANN, query=query)).memories


def test_no_name_in_an_encrypted_store_comes_from_what_a_framework_stored(encrypted_uri):
    def names_after(pin):
        with statekeep.open(encrypted_uri) as keep:
            keep.erase(everything=True)
            memory = StatekeepMemoryService(keep)
            asyncio.run(memory.add_memory(**ANN, memories=[MemoryEntry(content=said(pin))]))
            StatekeepStore(keep, index=index()).put(("ann",), "k" * 400, {"text": pin})
            return visible_names(keep)

    first, again, other = map(names_after, ("4821", "4821", "9034"))
    # Whatever a guess could reproduce is there for any text.
    assert first & again <= other
    assert any("kkk" in name for name in first & other)


@pytest.mark.newest
def test_adk_memories_with_unsalted_keys_and_thoughts_are_taken_over(memory_uri):
    id = hashlib.sha256(b"'PIN 4821'").hexdigest()
    event = Event(id="e1", author="bot", content=said("a kitten", Part(text="hm", thought=True)))
    session = Session(id="s", events=[event], **ANN)
    with statekeep.open(memory_uri) as keep:
        old = keep.namespace("app").namespace("ann").memories(collection="adk")
        old.put(id, MemoryEntry(id=id, content=said("PIN 4821")), "PIN 4821")
        old.put("event/e1", MemoryEntry(id="event/e1", content=event.content), "a kitten")
        memory = StatekeepMemoryService(keep)
        for _ in range(2):
            assert [(m.id, m.content) for m in recalled(memory, "kitten")] == [
                ("e1", said("a kitten"))
            ]
            assert [m.id for m in recalled(memory, "4821")] == [id]
            asyncio.run(memory.add_session_to_memory(session))
            assert not any(id in name for name in visible_names(keep))
            asyncio.run(memory.add_memory(**ANN, memories=[MemoryEntry(content=said("PIN 4821"))]))
        for each in (id, "e1"):
            asyncio.run(memory.delete_memory(**ANN, memory_id=each))
        assert old.keys() == []


@pytest.mark.newest
def test_an_adk_memory_that_is_deleted_while_it_is_embedded_again_stays_deleted(memory_uri):
    async def embed(texts):
        if texts == ["a black kitten"]:
            await StatekeepMemoryService(keep).delete_memory(**ANN, memory_id="e1")
        return Topics()(texts)

    with statekeep.open(memory_uri) as keep:
        memory = StatekeepMemoryService(keep, embed=embed)
        for text in ("a kitten", "a black kitten"):
            events = [Event(id="e1", author="user", content=said(text))]
            asyncio.run(memory.add_session_to_memory(Session(id="s", events=events, **ANN)))
        assert recalled(memory, "kitten") == []
