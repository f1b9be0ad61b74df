"""Async calls that pile up on one session leave workers for the others."""

# ruff: noqa: E402
import asyncio
import threading

import pytest

import statekeep
from support.packages import require

require("google.adk")

from google.adk.events import Event

from statekeep_adapters import adk, openai_agents

ITEM = {"role": "user", "content": "Hi"}


async def adk_calls(keep):
    service, user = adk.StatekeepSessionService(keep), {"app_name": "app", "user_id": "ann"}
    busy = await service.create_session(**user, session_id="busy")
    other = await service.create_session(**user, session_id="other")

    async def use_other():
        await service.append_event(other, Event(author="user"))
        return (await service.get_session(**user, session_id="other")).events

    # A copy for each call, since those that share a Session wait for each other in the adapter.
    return lambda: service.append_event(busy.model_copy(deep=True), Event(author="user")), use_other


async def openai_calls(keep):
    other = openai_agents.StatekeepSession("other", keep)

    async def use_other():
        await other.add_items([ITEM])
        return await other.get_items()

    return lambda: openai_agents.StatekeepSession("busy", keep).add_items([ITEM]), use_other


@pytest.mark.parametrize("calls", [adk_calls, openai_calls])
def test_a_busy_session_does_not_stall_another(monkeypatch, calls):
    keep, released = statekeep.open("memory://", workers=4), threading.Event()
    append, commit = keep._engine.logs.append, keep._engine.store.commit

    def hold(key):
        if key.endswith(b"busy".hex()):
            released.wait()

    def held_append(key, *arguments):
        hold(key)
        return append(key, *arguments)

    def held_commit(puts, discards, log=None):
        hold(log.key if log else "")
        return commit(puts, discards, log)

    async def main():
        use_busy, use_other = await calls(keep)
        monkeypatch.setattr(keep._engine.logs, "append", held_append)
        monkeypatch.setattr(keep._engine.store, "commit", held_commit)
        busy = [asyncio.create_task(use_busy()) for _ in range(40)]
        try:
            for count in range(1, 6):
                assert len(await asyncio.wait_for(use_other(), 60)) == count
            assert not any(call.done() for call in busy)
        finally:
            released.set()
        await asyncio.gather(*busy, return_exceptions=True)

    with keep:
        asyncio.run(main())
