"""Setting and getting 200 bytes, each store through its own usual interface."""

import asyncio
import sqlite3
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import diskcache
from key_value.aio.stores.filetree import FileTreeStore
from key_value.aio.stores.memory import MemoryStore
from langgraph.store.sqlite import SqliteStore

import statekeep
from benchmarks.measuring import Figures, atypical, expect, local_uri, texts, typical

Values = dict[str, Any]


def _edit_first(values: Values, found: list[Any]) -> tuple[str, Any]:
    """Spoil the caller's copies of a value. Return its key, and what a get must still give."""
    key = next(iter(values))
    stored = dict(values[key])
    values[key].clear()
    found[0].clear()
    return key, stored


def _use(values: Values, put: Callable[[str, Any], Any], get: Callable[[str], Any]) -> Figures:
    put_time, _ = typical(lambda key: put(key, values[key]), values)
    get_time, found = typical(get, values)
    expect(found, list(values.values()))
    key, stored = _edit_first(values, found)
    expect(get(key), stored)
    return {"set": put_time, "get": get_time}


async def _use_async(values: Values, store: Any) -> Figures:
    await store.setup()
    put_time, _ = await atypical(lambda key: store.put(key, values[key]), values)
    get_time, found = await atypical(store.get, values)
    expect(found, list(values.values()))
    key, stored = _edit_first(values, found)
    expect(await store.get(key), stored)
    return {"set": put_time, "get": get_time}


def _floor(values: Values, folder: Path) -> Figures:
    run = sqlite3.connect(folder / "bare.db", isolation_level=None).execute
    run("PRAGMA journal_mode=WAL")
    run("PRAGMA synchronous=FULL")
    run("CREATE TABLE items (key TEXT PRIMARY KEY, value TEXT)")
    return _use(
        values,
        lambda key, value: run("REPLACE INTO items VALUES (?, ?)", (key, value["text"])),
        lambda key: {"text": run("SELECT value FROM items WHERE key = ?", (key,)).fetchone()[0]},
    )


def measure(folder: Path, store: str, keys: int) -> Figures:
    values = {f"key{n}": {"text": text} for n, text in enumerate(texts(keys, 200))}
    if store == "floor":
        return _floor(values, folder)
    if store == "diskcache":
        cache = diskcache.Cache(folder)
        return _use(values, cache.set, cache.get)
    if store == "SqliteStore":
        with SqliteStore.from_conn_string(str(folder / "peer.db")) as peer:
            peer.setup()
            return _use(
                values,
                partial(peer.put, ("n",)),
                lambda key: getattr(peer.get(("n",), key), "value", None),
            )
    if store == "FileTreeStore":
        return asyncio.run(_use_async(values, FileTreeStore(data_directory=folder)))
    if store == "MemoryStore":
        return asyncio.run(_use_async(values, MemoryStore()))
    backend, mark, query = store.partition("?")
    uri = "memory://" if backend == "memory" else local_uri(backend, folder) + mark + query
    with statekeep.open(uri) as keep:
        return _use(values, keep.store.set, keep.store.get)
