"""What a search on PostgreSQL asks of the server."""

import math
from pkgutil import resolve_name

import pytest

import statekeep
from statekeep._runtime import clock
from support.postgres import pgbouncer
from support.proxy import proxy_to

TEXTS = {f"k{n}": f"memory {n}" for n in range(120)}


def embed(texts):
    """Texts are as near as the numbers that they end in."""
    angles = [float(text.split()[-1]) / 100 for text in texts]
    return [[math.cos(angle), math.sin(angle)] for angle in angles]


def first(memories, query, **options):
    return memories.search(query, **options)[0].key


@pytest.fixture(autouse=True)
def collections_are_large(pgvector, monkeypatch):
    monkeypatch.setattr("statekeep_postgres._search_sql._EXACT_UP_TO", 100)


def test_a_warm_search_takes_7_round_trips_even_after_a_pause_or_a_write(pgvector, monkeypatch):
    """The latest erase, the settings, the notes, the head, the sample, the search, the rows."""
    with (
        proxy_to(pgvector.port, b"") as proxy,
        statekeep.open(proxy.reroute(pgvector.new_uri())) as keep,
    ):
        memories = keep.namespace("ann").memories(embed, model="angles")
        memories.put_many(TEXTS)

        def cost(query, key):
            before = proxy.requests
            assert first(memories, query) == key
            return proxy.requests - before

        assert cost("memory 7", "k7") == 7
        later = clock.now() + 600_000_000
        monkeypatch.setattr(clock, "now", lambda: later)
        assert cost("memory 90", "k90") == 7
        memories.put("new", "zebra 150")
        assert cost("zebra 150", "new") == 7


def test_memories_with_several_vectors_do_not_have_every_vector_compared(pgvector_uri, monkeypatch):
    search = resolve_name("statekeep_postgres._search_sql:Search")
    by_vector, used_the_graph = search._by_vector, []

    def spy(self, dims, indexed_as, nearest):
        used_the_graph.append(indexed_as is not None)
        return by_vector(self, dims, indexed_as, nearest)

    monkeypatch.setattr(search, "_by_vector", spy)
    with statekeep.open(pgvector_uri) as keep:
        memories = keep.memories(embed, model="angles")
        texts = {key: [text, f"{text}.25", f"{text}.5"] for key, text in TEXTS.items()}
        memories.put_many({key: {"is_last": key == "k119"} for key in texts}, texts=texts)
        hits = memories.search("unheard -0.125", limit=50)
        assert {hit.key for hit in hits} == {f"k{n}" for n in range(50)}
        assert used_the_graph == [True, True]
        assert first(memories, "unheard 0", where={"is_last": True}) == "k119"


def test_a_large_collection_is_searched_behind_a_transaction_pooler(pgvector):
    with pgbouncer(pgvector) as port:
        uri = pgvector.new_uri().replace(f":{pgvector.port}/", f":{port}/")
        with statekeep.open(uri) as keep:
            memories = keep.memories(embed, model="angles")
            memories.put_many(TEXTS)
            assert first(memories, "memory 7") == "k7"
            memories.delete("k7")
            assert first(memories, "memory 7") in ("k6", "k8")
