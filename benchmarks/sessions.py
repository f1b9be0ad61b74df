"""OpenAI Agents: appending to a long session, and reading its end."""

import asyncio
from pathlib import Path
from typing import Any

from agents import SQLiteSession

from benchmarks.measuring import Figures, atypical, chat, expect, local_uri
from statekeep_adapters.openai_agents import StatekeepSession


async def _use(session: Any, length: int) -> Figures:
    samples = length // 10
    said = chat(length + samples)
    for start in range(0, length, 100):
        await session.add_items(said[start : start + 100])
    append, _ = await atypical(session.add_items, ([message] for message in said[length:]))
    tail, tails = await atypical(session.get_items, [20] * samples)
    expect(tails, [said[-20:]] * samples)
    whole, found = await atypical(session.get_items, [None] * 3)
    expect(found, [said] * 3)
    # The session must share no object with its caller.
    last = dict(said[-1])
    for messages in (said, tails[-1], found[-1]):
        messages[-1].clear()
    expect(await session.get_items(1), [last])
    return {"append": append, "last 20": tail, "all": whole}


def measure(folder: Path, store: str, length: int) -> Figures:
    if store == "SQLiteSession":
        return asyncio.run(_use(SQLiteSession("thread", folder / "peer.db"), length))
    return asyncio.run(_use(StatekeepSession("thread", local_uri(store, folder)), length))
