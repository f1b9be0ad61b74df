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


def _values() -> dict[str, Any]:
    return {f"key{n}": {"text": text} for n, text in enumerate(texts(3000, 200))}


def _use(put: Callable[[str, Any], Any], get: Callable[[str], Any]) -> Figures:
    values = _values()
    put_time, _ = typical(lambda key: put(key, values[key]), values)
    get_time, found = typical(get, values)
    expect(found, list(values.values()))
    return {"set": put_time, "get": get_time}


async def _use_async(store: Any) -> Figures:
    values = _values()
    await store.setup()
    put_time, _ = await atypical(lambda key: store.put(key, values[key]), values)
    get_time, found = await atypical(store.get, values)
    expect(found, list(values.values()))
    return {"set": put_time, "get": get_time}


def _floor(folder: Path) -> Figures:
    run = sqlite3.connect(folder / "bare.db", isolation_level=None).execute
    run("PRAGMA journal_mode=WAL")
    run("PRAGMA synchronous=FULL")
    run("CREATE TABLE items (key TEXT PRIMARY KEY, value TEXT)")
    return _use(
        lambda key, value: run("REPLACE INTO items VALUES (?, ?)", (key, value["text"])),
        lambda key: {"text": run("SELECT value FROM items WHERE key = ?", (key,)).fetchone()[0]},
    )


def measure(folder: Path, store: str) -> Figures:
    if store == "floor":
        return _floor(folder)
    if store == "diskcache":
        cache = diskcache.Cache(folder)
        return _use(cache.set, cache.get)
    if store == "SqliteStore":
        with SqliteStore.from_conn_string(str(folder / "peer.db")) as peer:
            peer.setup()
            return _use(
                partial(peer.put, ("n",)), lambda key: getattr(peer.get(("n",), key), "value", None)
            )
    if store == "FileTreeStore":
        return asyncio.run(_use_async(FileTreeStore(data_directory=folder)))
    if store == "MemoryStore":
        return asyncio.run(_use_async(MemoryStore()))
    backend, mark, query = store.partition("?")
    uri = "memory://" if backend == "memory" else local_uri(backend, folder) + mark + query
    with statekeep.open(uri) as keep:
        return _use(keep.store.set, keep.store.get)
