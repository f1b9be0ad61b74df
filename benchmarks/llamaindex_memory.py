"""LlamaIndex: the calls that an agent makes on its `Memory` in a turn, archiving included."""

import asyncio
from pathlib import Path

from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore

from benchmarks.measuring import Figures, atypical, chat, expect, local_uri
from statekeep_adapters.llamaindex import StatekeepChatStore


async def _use(store: AsyncDBChatStore, turns: int) -> Figures:
    # Counting real tokens would take most of the time on both sides.
    memory = Memory.from_defaults("thread", chat_store=store, tokenizer_fn=str.split)
    said = [ChatMessage(**message) for message in chat(2 * turns)]
    await memory.aget()

    async def take_turn(at: int) -> None:
        await memory.aput(said[at])
        await memory.aget()
        await memory.aput_messages([said[at + 1]])
        await memory.aget()

    turn, _ = await atypical(take_turn, range(0, len(said), 2))
    whole, found = await atypical(memory.aget_all, [None] * 3)
    expect(found, [said] * 3)
    expect(0 < await store.count_messages("thread", MessageStatus.ARCHIVED) < len(said), True)
    if isinstance(store, SQLAlchemyChatStore) and store._async_engine:
        await store._async_engine.dispose()  # or its OS thread keeps the process alive
    return {"turn": turn, "all": whole}


def measure(folder: Path, store: str, turns: int) -> Figures:
    if store.startswith("SQLAlchemy"):
        path = ":memory:" if store.endswith("memory") else folder / "peer.db"
        return asyncio.run(_use(SQLAlchemyChatStore("chat", f"sqlite+aiosqlite:///{path}"), turns))
    uri = "memory://" if store == "memory" else local_uri(store, folder)
    return asyncio.run(_use(StatekeepChatStore(uri), turns))
