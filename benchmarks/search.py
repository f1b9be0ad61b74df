"""Searching memories: recall on real conversations, and the time of a query.

Timings use vectors that were made beforehand, around 200 random centres, so embedding is left out.
"""

import json
import sqlite3
import statistics
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

import statekeep
from benchmarks.measuring import Figures, in_new_process, local_uri, texts, timed
from support.embedders import real_embedder
from support.postgres import pgvector_server

CONVERSATIONS = Path("../shared/data/long-conversations.jsonl")
_DIMS, _QUERIES = 384, 20

Embed = Callable[[list[str]], Any]
Put = Callable[[dict[str, str]], object]
Find = Callable[[str], list[str]]


def measure(folder: Path, contender: str, size: int | str) -> Figures:
    if contender == "SqliteStore" and not hasattr(sqlite3.Connection, "enable_load_extension"):
        warnings.warn("SqliteStore needs a Python that can load SQLite extensions.", stacklevel=1)
        return {}
    with ExitStack() as stack:
        uri = local_uri("sqlite", folder)
        if contender in ("postgresql", "PostgresStore"):
            uri = stack.enter_context(pgvector_server()).uri
        if isinstance(size, str):
            return {"recall": _recall(contender, uri, real_embedder() if size == "both" else None)}
        return _times(contender, uri, size)


@contextmanager
def _opened(contender: str, uri: str, embed: Embed | None, user: str) -> Iterator[tuple[Put, Find]]:
    if contender in ("sqlite", "postgresql"):
        with statekeep.open(uri) as keep:
            memories = keep.namespace(user).memories(embed, model="benchmark")
            yield memories.put_many, lambda query: [hit.key for hit in memories.search(query)]
        return
    index: Any = {"dims": _DIMS, "embed": embed, "fields": ["text"]}
    with ExitStack() as stack:
        store: BaseStore = InMemoryStore(index=index)
        if contender == "PostgresStore":
            index["ann_index_config"] = {"kind": "hnsw"}
            store = server = stack.enter_context(PostgresStore.from_conn_string(uri, index=index))
            server.setup()
        elif contender == "SqliteStore":
            index["text_fields"] = index["fields"]  # this store's name for them
            path = uri.removeprefix("sqlite:///")
            store = file = stack.enter_context(SqliteStore.from_conn_string(path, index=index))
            file.setup()

        def put(items: dict[str, str]) -> None:
            puts = [PutOp((user,), key, {"text": text}) for key, text in items.items()]
            # InMemoryStore refuses a batch with one text twice.
            size = 1 if contender == "InMemoryStore" else 500
            for start in range(0, len(puts), size):
                store.batch(puts[start : start + size])

        yield put, lambda query: [item.key for item in store.search((user,), query=query)]


def _recall(contender: str, uri: str, embed: Embed | None) -> float:
    """The mean share of a question's evidence that is among its first ten hits."""
    shares = []
    for conversation in map(json.loads, CONVERSATIONS.read_text("utf-8").splitlines()):
        with _opened(contender, uri, embed, str(conversation["id"])) as (put, find):
            put({turn["id"]: turn["text"] for turn in conversation["turns"]})
            for question in conversation["questions"]:
                evidence = set(question["evidence"])
                shares.append(len(evidence.intersection(find(question["text"]))) / len(evidence))
    return statistics.mean(shares)


def _samples(size: int) -> tuple[dict[str, str], list[str], Embed]:
    """Each query has some words of one memory, and a vector near that memory's."""
    random = np.random.default_rng(0)
    items = {str(n): f"{text} #{n}" for n, text in enumerate(texts(size, 120))}
    queries = [f"{items[str(n)][:40]} #q{n}" for n in range(_QUERIES + 1)]
    vectors = random.standard_normal((200, _DIMS), np.float32)[random.integers(200, size=size)]
    vectors += random.standard_normal((size, _DIMS), np.float32)
    near = vectors[: len(queries)] + random.standard_normal((len(queries), _DIMS), np.float32)
    known = dict(zip([*items.values(), *queries], [*vectors, *near], strict=True))
    return items, queries, lambda asked: [known[text].tolist() for text in asked]


def _fill(uri: str, put: Put, items: dict[str, str]) -> None:
    """On PostgreSQL, the store's own HNSW index is built last, which takes far less time."""
    if not uri.startswith("postgresql"):
        put(items)
        return
    put(dict(islice(items.items(), 1)))
    with psycopg.connect(uri, autocommit=True) as connection:
        graphs = "SELECT indexname, indexdef FROM pg_indexes WHERE indexdef LIKE '%USING hnsw%'"
        [(name, definition)] = connection.execute(graphs).fetchall()
        connection.execute(f"DROP INDEX {name}")
        put(dict(islice(items.items(), 1, None)))
        connection.execute("SET maintenance_work_mem = '1GB'")
        try:
            connection.execute(definition)
        except psycopg.errors.DiskFull:  # a container may lack the shared memory for workers
            connection.execute("SET max_parallel_maintenance_workers = 0")
            connection.execute(definition)
        connection.execute("VACUUM ANALYZE")


def _times(contender: str, uri: str, size: int) -> Figures:
    items, queries, embed = _samples(size)
    with _opened(contender, uri, embed, "user") as (put, find):
        _fill(uri, put, items)
        find(queries[0])
        runs = [timed(partial(find, query)) for query in queries[1:]]
    warm = statistics.median(seconds for seconds, _ in runs)
    recall = statistics.mean(str(n) in keys for n, (_, keys) in enumerate(runs, 1))
    figures = {"warm": warm, "first": warm, "recall": recall}
    if contender != "InMemoryStore":
        cold = [in_new_process(_first, contender, uri, size) for _ in range(3)]
        figures |= {name: statistics.median(run[name] for run in cold) for name in cold[0]}
    return figures


def _first(contender: str, uri: str, size: int) -> Figures:
    """The first query's time, and then the memory that another Keep's first query keeps."""
    _, queries, embed = _samples(size)
    with _opened(contender, uri, embed, "user") as (_, find):
        first = timed(partial(find, queries[1]))[0]
    tracemalloc.start()
    with _opened(contender, uri, embed, "user") as (_, find):
        find(queries[1])
        kept, peak = tracemalloc.get_traced_memory()
    return {"first": first, "memory": kept, "peak memory": peak}
