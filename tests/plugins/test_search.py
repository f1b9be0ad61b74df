"""Memories, in this process and on PostgreSQL."""

import asyncio
import logging
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

import statekeep
import statekeep.testing
from statekeep import ConfigError
from statekeep._runtime import clock
from support.backends import BACKENDS
from support.embedders import TOPICS, Topics, real_embedder
from support.proxy import proxy_to

NOTES = {
    "pet": {"text": "Ann has a kitten called Miso", "year": 2023, "since": date(2023, 1, 2)},
    "drink": {"text": "She takes coffee without sugar", "year": 2024},
    "trip": {"text": "Order 88231 was a train ticket to München", "year": 2025},
}


def keys(hits):
    return [hit.key for hit in hits]


@pytest.fixture(params=["sqlite", "pgvector"])
def either_uri(request):
    return request.getfixturevalue(f"{request.param}_uri")


@pytest.fixture
def keep(either_uri):
    with statekeep.open(either_uri) as keep:
        yield keep


class TestOnPostgreSQL(statekeep.testing.SearchConformance):
    @pytest.fixture
    def uri(self, pgvector_uri):
        return pgvector_uri


@pytest.mark.parametrize("backend", [*BACKENDS, "pgvector"])
def test_another_keep_sees_each_put_and_delete_and_no_other_tenant(backend, request):
    uri = request.getfixturevalue("minio_uri" if backend == "s3" else f"{backend}_uri")
    with statekeep.open(uri) as one, statekeep.open(uri) as other:
        writer, reader = (k.namespace("ann").memories(Topics()) for k in (one, other))
        one.namespace("anna").memories(Topics()).put("theirs", "a cat")
        assert reader.search("cat") == []
        writer.put_many(NOTES)
        best = reader.search("cat")[0]
        assert (best.key, best.value) == ("pet", NOTES["pet"])
        writer.put("drink", "a cat, a kitten, any pet")
        writer.delete("pet")
        assert keys(reader.search("cat")) == ["drink", "trip"]
        assert reader.runs_on_server() == (backend == "pgvector")
        assert one.verify() == []


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("She was running late", "runs"),
        ("Order 88231", "88231"),
        ("Grüße aus München", "MUNCHEN"),
        ("cafe\u0301 noir", "café"),
        ("私は東京に住んでいます", "東京"),
        ("我喜欢猫", "猫"),
        ("ฉันชอบกินข้าวผัด", "ข้าวผัด"),
        ("O'Brien; DROP TABLE -- \\ %s", "o'brien \\ ' & | %s"),
    ],
)
def test_words_are_found_in_any_script(keep, text, query):
    memories = keep.memories()
    memories.put_many({"wanted": text, "other": "nothing of the kind"})
    assert [(hit.key, hit.value) for hit in memories.search(query)] == [("wanted", text)]


def test_filters_apply_before_the_limit(keep):
    memories = keep.memories(Topics())
    memories.put_many({f"a{n}": {"text": "cat cat", "n": n} for n in range(300)})
    memories.put_many({f"b{n}": {"text": "cat, tea and a bus", "n": -n} for n in range(1, 6)})
    rare = [f"b{n}" for n in range(1, 6)]
    assert sorted(keys(memories.search("cat", prefix="b", limit=5))) == rare
    assert sorted(keys(memories.search("cat", where={"n": {"$lt": 0}}, limit=5))) == rare
    assert sorted(keys(memories.search("cat", where={"text": {"$ne": "cat cat"}}))) == rare


def test_an_expired_memory_is_not_found(keep, monkeypatch):
    memories = keep.memories()
    memories.put("brief", "a cat", ttl=60)
    memories.put("lasting", "a cat too")
    assert len(memories.search("cat")) == 2
    monkeypatch.setattr(clock, "now", lambda: time.time_ns() // 1000 + 61_000_000)
    assert keys(memories.search("cat")) == ["lasting"]


def test_no_text_is_embedded_again_by_a_put_a_copy_or_a_backup(keep, tmp_path):
    embed, texts = Topics(), {key: note["text"] for key, note in NOTES.items()}
    for _ in range(2):
        keep.memories(embed).put_many(NOTES, texts=texts)
    keep.export_file(tmp_path / "backup.statekeep")
    with statekeep.open("memory://") as restored, statekeep.open("memory://") as copied:
        restored.import_file(tmp_path / "backup.statekeep")
        keep.copy_to(copied)
        assert embed.seen == list(texts.values())
        for each in (restored, copied):
            assert keys(each.memories(embed).search("tea", limit=1)) == ["drink"]
    assert embed.seen[3:] == ["tea", "tea"]


def test_an_embedder_that_fails_stores_nothing(keep):
    def embed(texts):
        if "train" in texts[0]:
            raise TimeoutError
        return Topics()(texts)

    with pytest.raises(TimeoutError):
        keep.memories(embed, batch_size=1).put_many(NOTES)
    assert keep.memories().keys() == []


def test_another_model_is_refused_until_all_is_embedded_again(keep):
    keep.memories(Topics()).put_many(NOTES)
    larger = Topics(topics=(*TOPICS, "sugar"))
    for other in (larger, Topics("renamed")):
        with pytest.raises(ConfigError, match=r"call reembed\(\)"):
            keep.memories(other).search("cat")
        with pytest.raises(ConfigError, match=r"call reembed\(\)"):
            keep.memories(other).put("new", "a cat")
    assert keep.memories(larger).reembed() == 3
    assert keys(keep.memories(larger).search("cat", limit=1)) == ["pet"]


def test_an_async_embedder_runs_on_the_callers_loop(keep):
    loops = set()

    async def embed(texts):
        loops.add(asyncio.get_running_loop())
        return Topics()(texts)

    async def main():
        await keep.memories(embed).aput_many(NOTES)
        assert keys(await keep.memories(embed).asearch("bus", limit=1)) == ["trip"]
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(main())
    assert keys(keep.memories(embed).search("bus", limit=1)) == ["trip"]


def test_erasing_a_thread_removes_what_was_indexed_from_it(keep):
    memories = keep.memories()
    for thread_id in ("t", "t2"):
        keep.conversation(thread_id).add_messages([{"role": "user", "content": "my cat"}])
        assert [memories.add_thread(thread_id) for _ in range(2)] == [1, 0]
    assert len(memories.search("cat")) == 2
    keep.erase_thread("t")
    assert [hit.thread_id for hit in memories.search("cat")] == ["t2"]
    assert len(memories.keys()) == 1


def test_an_erased_namespace_leaves_no_word_in_the_files(file_uri, tmp_path):
    with statekeep.open(file_uri) as keep:
        memories = keep.namespace("ann").memories()
        memories.put("k", {"diagnosis": "zq"})
        assert keys(memories.search("zq")) == ["k"]
        keep.namespace("ann").erase()
        assert memories.search("zq") == []
    assert not any(b"diagnosis" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_racing_writers_each_find_what_they_put(either_uri):
    def work(worker):
        with statekeep.open(either_uri) as keep:
            for n in range(30):
                keep.memories().put(key := f"w{worker}n{n}", key)
                assert keys(keep.memories().search(key)) == [key]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_postgresql_without_pgvector_falls_back_and_says_so(pgvector, caplog):
    uri = f"{pgvector.new_database()}?schema=own"
    statekeep.open(uri).close()
    with statekeep.open(pgvector.new_worker(uri)) as keep, caplog.at_level(logging.WARNING):
        keep.memories().put_many(NOTES)
        assert keys(keep.memories().search("sugar")) == ["drink"]
        assert not keep.memories().runs_on_server()
    assert caplog.text.count("searched in this process instead") == 1
    with statekeep.open(uri) as owner:
        assert keys(owner.memories().search("sugar")) == ["drink"]
        assert owner.memories().runs_on_server()


def test_a_large_collection_on_postgresql_gives_its_best_matches_and_reads_little(pgvector):
    choose, common = random.Random(0).sample, [f"word{letter}x" for letter in "abcdefghijkl"]
    texts = {f"k{n}": " ".join(choose(common, 3)) for n in range(5000)}
    texts |= {"rare": "wordax zebra", "all": " ".join(common[:5]), "tea": "wordlx coffee"}
    uri = pgvector.new_database()
    with statekeep.open(uri) as keep:
        keep.memories(Topics()).put_many(texts)
    with proxy_to(pgvector.port, b"") as proxy, statekeep.open(proxy.reroute(uri)) as keep:
        assert keys(keep.memories(Topics()).search("coffee"))[0] == "tea"
        assert proxy.reply_bytes < 20_000
        by_words = keep.memories()
        assert keys(by_words.search("wordbx zebra"))[0] == "rare"
        assert keys(by_words.search(texts["all"]))[0] == "all"
        assert len(by_words.search("wordax")) == 10
        assert len(by_words.search("wordax wordbx", prefix="k49", limit=20)) == 20


def test_a_real_model_finds_meaning_and_words_find_numbers(keep):
    memories = keep.memories(real_embedder())
    memories.put_many(NOTES | {"other": {"text": "Order 88213 was a train ticket to München"}})
    asked = {"Does she own an animal?": "pet", "favourite beverage": "drink", "88231": "trip"}
    assert {query: memories.search(query)[0].key for query in asked} == asked
