"""Embedders in a service: many at once, one for each request, long texts and changes of model."""

import asyncio
import gc
import threading
import weakref
import zlib

import numpy as np
import pytest

import statekeep
from statekeep import ConfigError, ErasedError
from statekeep.plugin import Rows, SavedIndex
from statekeep_search._index import Index
from support.embedders import Topics


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri, workers=4) as keep:
        yield keep


@pytest.fixture(params=["memory", "pgvector"])
def either_uri(request):
    return request.getfixturevalue(f"{request.param}_uri")


class Deployment:
    """Each seed is a model of its own, and all have one name."""

    model = "text-embedding-ada-002"

    def __init__(self, seed):
        self.seed, self.calls = seed, 0

    def __call__(self, texts):
        self.calls += 1
        seeds = ([self.seed, zlib.crc32(text.encode())] for text in texts)
        return [np.random.default_rng(seed).standard_normal(32) for seed in seeds]


def keys(hits):
    return [hit.key for hit in hits]


@pytest.mark.parametrize("is_async", [True, False])
def test_forty_embedders_at_once_hold_no_worker_and_may_use_their_keep(keep, is_async):
    keep.memories(Topics(), model="m").put("pet", "a kitten")

    async def main():
        loop, together = asyncio.get_running_loop(), asyncio.Barrier(41)

        async def embed(texts):
            await together.wait()
            await together.wait()
            await keep.store.amodify("calls", lambda count: count + 1, 0)
            assert await keep.memories(Topics(), model="m").asearch("cat")
            return Topics()(texts)

        def blocking(texts):
            return asyncio.run_coroutine_threadsafe(embed(texts), loop).result()

        memories = keep.memories(embed if is_async else blocking, model="m")
        searches = asyncio.gather(*(memories.asearch("cat") for _ in range(40)))
        await together.wait()
        assert keep.stats().workers.busy == 0
        assert await keep.store.aget("calls") is None
        await together.wait()
        return await searches

    assert list(map(keys, asyncio.run(asyncio.wait_for(main(), 60)))) == [["pet"]] * 40
    assert keep.store["calls"] == 40


def test_closing_on_the_loop_does_not_wait_for_an_embedder_that_needs_it(keep):
    async def main():
        entered = asyncio.Event()

        async def embed(texts):
            entered.set()
            await asyncio.Event().wait()

        put = asyncio.create_task(keep.memories(embed).aput("k", "text"))
        await entered.wait()
        keep.close()
        with pytest.raises(statekeep.BackendError, match="closed while the embedder ran"):
            await put

    asyncio.run(main())


def test_an_embedder_for_each_request_leaves_nothing(keep):
    threads, alive = set(), weakref.WeakSet()

    class Client:
        async def embed(self, texts):
            threads.add(threading.current_thread())
            return Topics()(texts)

    for n in range(30):
        alive.add(client := Client())
        keep.memories(client.embed).put("k", f"cat {n}")
        assert keys(keep.memories(client.embed).search("pet")) == ["k"]
    del client
    gc.collect()
    assert not alive
    [thread] = threads
    keep.close()
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.parametrize(("filler", "size"), [("word ", 1_000_100), ("語", 20_000), ("x", 20_100)])
def test_long_texts_are_split_and_batches_have_a_budget(keep, filler, size):
    def provider(texts):
        sizes = [len(text.encode()) for text in texts]
        assert all(map(str.strip, texts))
        assert max(sizes) <= 8191
        assert sum(sizes) <= 300_000
        return Topics()(texts)

    memories, text = keep.memories(provider), filler * (size // len(filler)) + " kitten"
    keep.conversation("t").add_messages([{"role": "tool", "content": text, "tool_call_id": "c"}])
    assert memories.add_thread("t") == 1
    memories.put_many({str(n): f"{n} tea {'x' * 7000}" for n in range(64)})
    best = memories.search("pet")[0]
    assert (best.text, best.similarity) == (text, pytest.approx(1))
    assert memories.search("pet " + filler * 20_000)
    assert keep.memories(provider, model="next").reembed() == 65


@pytest.mark.parametrize("stored_by_name_alone", [False, True])
def test_embedders_with_one_name_and_other_vectors_are_refused(keep, stored_by_name_alone):
    name = Deployment.model if stored_by_name_alone else None
    keep.memories(Deployment(1), model=name).put("a", "first")
    with pytest.raises(ConfigError, match=r"other vectors.*reembed"):
        keep.memories(Deployment(2)).put("b", "second")
    keep.memories(same := Deployment(1)).put("b", "second")
    with pytest.raises(ConfigError, match=r"other vectors.*reembed"):
        keep.memories(Deployment(2)).search("first")
    calls = same.calls
    found = [keep.memories(same).search(text)[0].similarity for text in ("first", "second")]
    assert (found, same.calls) == (pytest.approx([1, 1]), calls + 2)
    assert keep.memories(Deployment(2)).reembed() == 2
    assert keep.memories(Deployment(2)).search("first")[0].similarity == pytest.approx(1)


def test_reembed_tells_models_apart_that_were_stored_by_name_alone(keep):
    keep.memories(Deployment(1), model=Deployment.model).put("a", "first")
    assert [keep.memories(Deployment(seed)).reembed() for seed in (1, 2, 2)] == [0, 1, 0]


def found_by_meaning(memories):
    return {hit.key for hit in memories.search("?", limit=100) if hit.similarity is not None}


@pytest.mark.parametrize("when", ["before the write", "after the write"])
def test_a_writer_with_the_old_model_is_refused_and_spoils_nothing(either_uri, monkeypatch, when):
    write = Rows.put_many

    def overtaken(*arguments):
        monkeypatch.undo()
        steps = [new.reembed, lambda: write(*arguments)]
        for step in steps if when == "before the write" else steps[::-1]:
            step()

    with statekeep.open(either_uri) as one, statekeep.open(either_uri) as other:
        old, new = one.memories(Deployment(1)), other.memories(Deployment(2))
        old.put_many({f"k{n}": f"text {n}" for n in range(5)})
        monkeypatch.setattr(Rows, "put_many", overtaken)
        with pytest.raises(ConfigError, match="changed the model"):
            old.put_many({"late": "a late one"})
        assert len(found_by_meaning(new)) == (5 if when == "before the write" else 6)
        new.reembed()
        assert len(found_by_meaning(new)) == 6


def test_reembed_takes_in_what_a_refused_writer_stored_behind_it(keep, monkeypatch):
    old, new = keep.memories(Deployment(1)), keep.memories(Deployment(2))
    old.put("z", "the last key")
    write, listed, written = Rows.put_many, threading.Event(), threading.Event()
    reembed = threading.Thread(
        target=new.reembed, kwargs={"progress": lambda *_: (listed.set(), written.wait(60))}
    )

    def overtaken(*arguments):
        reembed.start()
        listed.wait(60)
        write(*arguments)

    monkeypatch.setattr(Rows, "put_many", overtaken)
    with pytest.raises(ConfigError, match="changed the model"):
        old.put("a", "the first key")
    written.set()
    reembed.join()
    assert found_by_meaning(new) == {"a", "z"}


def test_a_search_is_right_at_once_after_a_writer_died(either_uri, monkeypatch):
    write = Rows.put_many

    def die(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with statekeep.open(either_uri) as writer, statekeep.open(either_uri) as reader:
        writer.memories().put("k", "walrus")
        assert keys(reader.memories().search("walrus")) == ["k"]
        monkeypatch.setattr(Rows, "put_many", die)
        for old, new in [("walrus", "zebra"), ("zebra", "yak")]:
            with pytest.raises(KeyboardInterrupt):
                writer.memories().put("k", new)
            assert [keys(reader.memories().search(word)) for word in (old, new)] == [[], ["k"]]


def test_a_run_that_may_not_write_searches_and_is_told_of_a_put(either_uri, monkeypatch):
    def refuse(*_):
        raise ErasedError("erased")

    with statekeep.open(either_uri) as keep:
        with monkeypatch.context() as unindexed:
            unindexed.setattr(Index, "after_changes", lambda _: None)
            keep.memories().put("k", "walrus")
        monkeypatch.setattr(SavedIndex, "write", refuse)
        monkeypatch.setattr(Rows, "put_row", refuse)
        assert keys(keep.memories().search("walrus")) == ["k"]
        with pytest.raises(ErasedError):
            keep.memories(Topics()).put("k", "zebra")
