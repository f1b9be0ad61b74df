"""OpenAI Agents: appending to a session of 10,000 messages, and reading its end."""

import asyncio
from pathlib import Path
from typing import Any

from agents import SQLiteSession

from benchmarks.measuring import Figures, atypical, chat, expect, local_uri
from statekeep_adapters.openai_agents import StatekeepSession

_LENGTH, _SAMPLES = 10_000, 1000


async def _use(session: Any) -> Figures:
    said = chat(_LENGTH + _SAMPLES)
    for start in range(0, _LENGTH, 100):
        await session.add_items(said[start : start + 100])
    append, _ = await atypical(session.add_items, ([message] for message in said[_LENGTH:]))
    tail, found = await atypical(session.get_items, [20] * _SAMPLES)
    expect(found, [said[-20:]] * _SAMPLES)
    whole, found = await atypical(session.get_items, [None] * 3)
    expect(found, [said] * 3)
    return {"append": append, "last 20": tail, "all": whole}


def measure(folder: Path, store: str) -> Figures:
    if store == "SQLiteSession":
        return asyncio.run(_use(SQLiteSession("thread", folder / "peer.db")))
    return asyncio.run(_use(StatekeepSession("thread", local_uri(store, folder))))
