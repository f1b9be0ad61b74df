# ruff: noqa: E402
import asyncio
from datetime import UTC, datetime

import pytest

import statekeep
from support.packages import require

require("google.adk")

from google.adk.events import Event, EventActions
from google.adk.sessions.sqlite_session_service import SqliteSessionService

from statekeep_adapters.adk import StatekeepSessionService

APP = {"app_name": "app"}


async def add(service, user, name, time, **delta):
    ids = APP | {"user_id": user, "session_id": name}
    session = await service.get_session(**ids)
    session = session or await service.create_session(**ids, state={"first": name})
    event = Event(id=f"e{time}", timestamp=1e9 + time, actions=EventActions(state_delta=delta))
    await service.append_event(session, event)


async def filled(service):
    await add(service, "ada", "z", 1, own=1, **{"user:unit": "cm", "app:v": 1})
    await add(service, "ada", "a", 2, **{"user:unit": "inch"})
    await add(service, "ada", "z", 3, own=2)
    await add(service, "bob", "z", 4, **{"app:v": 2})
    return service


async def contents(service):
    found = {}
    for listed in (await service.list_sessions(**APP)).sessions:
        session = await service.get_session(**APP, user_id=listed.user_id, session_id=listed.id)
        found[session.user_id, session.id] = session.model_dump()
    assert found
    return found


@pytest.mark.parametrize("way", ["in", "out"])
def test_sessions_move_whole_with_their_times_and_only_once(way, memory_uri, tmp_path):
    ours, stock = StatekeepSessionService(memory_uri), SqliteSessionService(str(tmp_path / "a.db"))
    source, target = (stock, ours) if way == "in" else (ours, stock)

    def copy(**options):
        return (ours.copy_from if way == "in" else ours.copy_to)(stock, **APP, **options)

    async def main():
        await filled(source)
        assert [await copy(user_id="bob"), await copy(), await copy()] == [1, 2, 0]
        assert await contents(target) == await contents(source)
        await add(source, "ada", "a", 5, **{"user:unit": "mm"})
        assert await copy() == 1
        assert await contents(target) == await contents(source)
        await add(target, "ada", "a", 6, own="there")
        assert await copy() == 0
        await add(source, "ada", "a", 7, own="here")
        await add(source, "bob", "z", 8)
        with pytest.raises(statekeep.ConflictError, match="'a' of 'ada'"):
            await copy()
        after = await contents(target)
        assert after["ada", "a"]["state"]["own"] == "there"
        assert after["bob", "z"] == (await contents(source))["bob", "z"]

    asyncio.run(main())


def test_a_session_with_no_events_keeps_its_time_and_replaces_no_other(memory_uri):
    source, ours = StatekeepSessionService("memory://"), StatekeepSessionService(memory_uri)

    async def main():
        old = await source.create_session(**APP, user_id="ada", session_id="a", state={"user:x": 1})
        await source.create_session(**APP, user_id="ada", session_id="b")
        await ours.create_session(**APP, user_id="ada", session_id="b", state={"mine": 1})
        with pytest.raises(statekeep.ConflictError, match="'b' of 'ada'"):
            await ours.copy_from(source, **APP)
        found = await contents(ours)
        assert found["ada", "a"] == old.model_dump()
        assert found["ada", "b"]["state"] == {"mine": 1, "user:x": 1}
        (saved,) = ours.keep.namespace("app").namespace("ada").checkpointer.history("a")
        assert saved.created_at == datetime.fromtimestamp(old.last_update_time, UTC)

    asyncio.run(main())
