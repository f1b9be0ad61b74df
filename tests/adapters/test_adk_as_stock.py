"""ADK's session service against ADK's own, and when storage fails or a user is erased."""

# ruff: noqa: E402
import asyncio
import itertools
import random
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import pytest

import statekeep
from support.packages import require
from support.parity import assert_same_answers, outcome
from support.runs import elsewhere

require("google.adk")

from adapters.test_adk import ADA, CHAT, Scripted, event, view
from google.adk.agents import LlmAgent
from google.adk.events import Event, EventActions
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.genai.types import Content, Part

from statekeep_adapters.adk import StatekeepSessionService, _framework

SHARED = {"user:unit": "cm", "app:version": 2}


async def say(service, text, tools=(), user_id="ada"):
    agent = LlmAgent(name="agent", model=Scripted(), instruction="Help.", tools=list(tools))
    runner = Runner(app_name="app", agent=agent, session_service=service)
    message = Content(role="user", parts=[Part(text=text)])
    run = runner.run_async(user_id=user_id, session_id="chat", new_message=message)
    return runner, [each async for each in run]


def random_script(seed):
    async def script(service):
        rng = random.Random(seed)
        for time in range(120):
            user = {"app_name": rng.choice(["app", "app", ""]), "user_id": rng.choice(["ada", ""])}
            chat = user | {"session_id": rng.choice(["chat", " chat ", "other"])}
            missing = user | {"session_id": rng.choice(["", None])}
            keys = rng.sample(["a", "b", "app:a", "user:a", "user:", "temp:a"], rng.randrange(4))
            delta = {key: rng.choice([time, None, [time]]) for key in keys}
            match rng.randrange(8):
                case 0 | 1:
                    made = await outcome(partial(service.create_session, **chat, state=delta))
                    yield view(made) if isinstance(made, Session) else made
                case 2 | 3 | 4 if session := await service.get_session(**chat):
                    new = event(time, **delta)
                    new.partial = rng.random() < 0.1
                    yield await service.append_events(session, [new] * rng.choice([1, 1, 2]))
                    yield view(session)
                case 5:
                    yield await service.delete_session(**rng.choice([chat, missing]))
                case 6:
                    only = rng.choice([None, user["user_id"]])
                    found = await service.list_sessions(app_name=user["app_name"], user_id=only)
                    yield list(map(view, found.sessions))
            config = GetSessionConfig(
                num_recent_events=rng.choice([None, 0, 1, 3]),
                after_timestamp=rng.choice([None, 4e9 + time - 20]),
            )
            yield view(await service.get_session(**chat, config=config))
            yield await service.get_session(**missing), await service.get_user_state(**user)

    return script


@pytest.mark.newest
@pytest.mark.parametrize("seed", range(3))
def test_random_calls_answer_as_on_adks_own_service(memory_uri, seed):
    ours = StatekeepSessionService(memory_uri)
    assert_same_answers(random_script(seed), InMemorySessionService(), ours)


@pytest.mark.newest
def test_where_the_in_memory_service_takes_a_stale_append_we_differ(memory_uri):
    async def is_taken(service):
        stale = await service.create_session(**CHAT)
        await service.append_event(await service.get_session(**CHAT), event(1))
        return isinstance(await outcome(lambda: service.append_event(stale, event(2))), Event)

    services = InMemorySessionService(), StatekeepSessionService(memory_uri)
    assert [asyncio.run(is_taken(service)) for service in services] == [True, False]


@pytest.mark.newest
def test_the_newest_release_has_the_names_that_we_lean_on():
    assert "_storage_update_marker" in Session.__private_attributes__
    for name in ("AlreadyExistsError", "SessionNotFoundError", "StaleSessionError", "get_time"):
        assert getattr(_framework, name).__module__.startswith("google.adk")
    assert _framework.new_uuid.__module__.startswith("google.adk")


@pytest.mark.newest
def test_a_rewound_turn_leaves_the_transcript(memory_uri):
    async def main():
        service = StatekeepSessionService(memory_uri)
        await service.create_session(**CHAT)
        await say(service, "Kept")
        runner, [reply] = await say(service, "Undone")
        await runner.rewind_async(
            user_id="ada", session_id="chat", rewind_before_invocation_id=reply.invocation_id
        )
        await say(service, "Instead")
        return service.keep.namespace("app").namespace("ada")

    user = asyncio.run(main())
    assert [m.text for m in user.transcript("chat")] == ["Kept", "Noted.", "Instead", "Noted."]
    assert [m.text for m in user.view("chat").abandoned()] == ["Undone", "Noted."]


@pytest.mark.newest
@pytest.mark.parametrize("seed", range(5))
def test_random_rewinds_leave_the_events_that_adk_shows_its_model(memory_uri, seed):
    from google.adk.events._rewind_events import get_active_events  # noqa: PLC0415

    async def main():
        rng, service = random.Random(seed), StatekeepSessionService(memory_uri)
        session = await service.create_session(**CHAT)
        for number in range(40):
            target = f"run {rng.randrange(number // 2 + 2)}" if rng.random() < 0.15 else None
            actions = EventActions(rewind_before_invocation_id=target)
            new = Event(author="ada", invocation_id=f"run {number // 2}", actions=actions)
            await service.append_event(session, new)
            stored = service.keep.namespace("app").namespace("ada").view("chat").stored()
            assert [s.value["id"] for s in stored] == [
                each.id for each in get_active_events(session.events)
            ]

    asyncio.run(main())


@contextmanager
def failing_after(writes):
    """Let so many of the adapter's writes through, and fail the rest."""
    count = itertools.count()

    def failing(cls, name):
        real = getattr(cls, name)

        def write(*arguments, **options):
            if next(count) >= writes:
                raise statekeep.BackendError("The storage is down.")
            return real(*arguments, **options)

        return patch.object(cls, name, write)

    with failing(statekeep.Store, "modify"), failing(statekeep.Conversation, "add_messages"):
        yield


@pytest.mark.parametrize("then", ["retry", "overwrite", "delete"])
@pytest.mark.parametrize("writes", range(5))
def test_an_event_and_its_shared_state_are_stored_both_or_neither(memory_uri, writes, then):
    async def main():
        service, new = StatekeepSessionService(memory_uri), event(1, **SHARED, **{"temp:t": 1})
        other = await service.create_session(**ADA, session_id="other")
        session = await service.create_session(**CHAT)
        with failing_after(writes), pytest.raises(statekeep.BackendError):
            await service.append_event(session, new)

        async def others_state():
            return (await service.get_session(**ADA, session_id="other")).state

        expected = SHARED if writes > 2 else {}
        assert await others_state() == expected
        session = await service.get_session(**CHAT)
        assert (len(session.events), session.state) == (writes > 2, expected)
        if then == "delete":
            await service.delete_session(**CHAT)
        elif then == "overwrite":
            expected = dict.fromkeys(SHARED, "later")
            await service.append_event(other, event(2, **expected))
        else:
            expected = SHARED
            await service.append_event(session, new)
            assert len((await service.get_session(**CHAT)).events) == 1
        assert await others_state() == expected

    asyncio.run(main())


def test_appends_that_succeed_or_lose_a_race_leave_only_the_state_in_its_key(file_uri):
    async def main():
        services = [StatekeepSessionService(file_uri) for _ in range(4)]
        await services[0].create_session(**CHAT)
        sessions = [await service.get_session(**CHAT) for service in services]
        races = [
            s.append_event(sessions[n], event(n, **{"app:n": n})) for n, s in enumerate(services)
        ]
        results = await asyncio.gather(*races, return_exceptions=True)
        (winner,) = (n for n, result in enumerate(results) if isinstance(result, Event))
        assert services[0].keep.namespace("app").store["state"] == {"n": winner}

    asyncio.run(main())


@pytest.mark.parametrize("is_first_turn", [True, False])
def test_a_tool_stores_nothing_for_a_user_erased_during_its_run(memory_uri, is_first_turn):
    service, refusals = StatekeepSessionService(memory_uri), []
    app = service.keep.namespace("app")
    ada = app.namespace("ada")

    async def sky(city: str, tool_context) -> str:
        """The weather."""
        elsewhere(ada.erase)
        tool_context.state.update(SHARED)
        for keep in (ada, ada.namespace("notes")):
            refusals.append((await outcome(partial(keep.store.aset, "city", city))).kind)
        return "Snow"

    async def main():
        await service.create_session(**CHAT)
        if not is_first_turn:
            await say(service, "Hello")
        with pytest.raises(_framework.SessionNotFoundError):
            await say(service, "Weather?", [sky])
        assert refusals == [statekeep.ErasedError] * 2
        assert (app.namespaces(), list(app.store)) == ([], [])
        await service.create_session(**CHAT)
        await say(service, "Hello")
        assert ada.conversation("chat").count() == 2

    asyncio.run(main())
