# ruff: noqa: E402
import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel

import statekeep
from support.layout import assert_is_one_thread, pruned_copy
from support.outputs import TOOL_OUTPUT
from support.packages import require
from support.parity import assert_same_answers, outcome
from support.runs import assert_runs_are_guarded
from support.turns import two_turns

require("google.adk")

from fastapi.openapi.models import OAuth2
from google.adk.agents import LlmAgent
from google.adk.auth.auth_tool import AuthConfig
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.genai.types import Content, FunctionCall, Part

from statekeep_adapters.adk import StatekeepSessionService
from statekeep_adapters.adk._framework import StaleSessionError

ADA = {"app_name": "app", "user_id": "ada"}
CHAT = ADA | {"session_id": "chat"}
IMAGE = Part.from_bytes(data=b"\x89PNG\xff", mime_type="image/png")
CALL = Part(
    function_call=FunctionCall(name="sky", args={"city": "Oslo"}), thought_signature=b"\xfe"
)
RESULT = Part.from_function_response(name="sky", response={"result": "Snow in Oslo"})


class Scripted(BaseLlm):
    """Calls the tool when asked about the weather, and otherwise answers."""

    model: str = "scripted"
    shown: dict = {}  # noqa: RUF012

    async def generate_content_async(self, llm_request, stream=False):
        self.shown = {
            "parts": [dumped(part) for content in llm_request.contents for part in content.parts],
            "instruction": llm_request.config.system_instruction.splitlines()[0],
        }
        asks = llm_request.contents[-1].parts[0].text == "Weather?"
        part = CALL.model_copy(deep=True) if asks else Part(text="Noted.")
        yield LlmResponse(content=Content(role="model", parts=[part]))


def dumped(part):
    return part.model_dump(mode="json", exclude_none=True)


def sky(city: str, tool_context) -> str:
    """The weather."""
    tool_context.state.update({"city": city, "user:unit": "cm", "app:v": 2, "temp:note": "now"})
    return f"Snow in {city}"


async def turn(uri, text):
    model = Scripted()
    instruction = "[{city?} {user:unit?} {app:v?} {temp:note?}]"
    service = StatekeepSessionService(uri)
    if not await service.get_session(**CHAT):
        await service.create_session(**CHAT)
    runner = Runner(
        app_name="app",
        agent=LlmAgent(name="agent", model=model, instruction=instruction, tools=[sky]),
        session_service=service,
    )
    message = Content(role="user", parts=[Part(text=text), IMAGE])
    async for _ in runner.run_async(user_id="ada", session_id="chat", new_message=message):
        pass
    return model.shown


@pytest.mark.newest
def test_two_turns_in_two_processes(file_uri, s3_uri):
    said = [Part(text=text) for text in ("Weather?", "Noted.", "Thanks")]
    parts = list(map(dumped, [said[0], IMAGE, CALL, RESULT, *said[1:], IMAGE]))
    for first, second in two_turns(turn, [file_uri, s3_uri], "Weather?", "Thanks"):
        assert first == {"parts": parts[:4], "instruction": "[Oslo cm 2 now]"}
        assert second == {"parts": parts, "instruction": "[Oslo cm 2 ]"}


def event(time, **delta):
    actions = EventActions(state_delta=delta)
    return Event(id=f"e{time}", author="ada", timestamp=4e9 + time, actions=actions)


def test_a_session_is_a_thread_like_any_other(file_uri, memory_uri):
    async def main():
        service = StatekeepSessionService(file_uri)
        session = await service.create_session(**CHAT, state={"first": 1})
        await service.append_event(session, event(1, city="Oslo"))
        await service.append_event(session, event(2))
        return await turn(pruned_copy(file_uri, memory_uri), "Hello")

    assert asyncio.run(main())["instruction"] == "[Oslo   ]"
    user = statekeep.open(memory_uri).namespace("app").namespace("ada")
    assert_is_one_thread(user, "chat")


def view(session):
    return session and (session.id, session.user_id, session.state, [e.id for e in session.events])


async def script(service):
    yield await service.get_session(**CHAT), await service.get_user_state(**ADA)
    state = {"own": 1, "app:a": 1, "user:u": 1, "temp:t": 1}
    session = await service.create_session(**ADA, session_id=" chat ", state=state)
    yield view(session)
    yield await outcome(lambda: service.create_session(**CHAT, state={"app:a": "refused"}))
    other = await service.create_session(app_name="app", user_id="bob", session_id="chat")
    yield view(other), view(await service.create_session(**CHAT | {"app_name": "another"}))
    yield len((await service.create_session(app_name="third", user_id="ada")).id)
    yield await service.append_event(session, event(1, **{"temp:t": 2, "app:a": 2, "own": None}))
    await service.append_event(session, Event(partial=True))
    await service.append_events(session, [event(2, **{"user:u": 2}), event(3), event(4, new=[1])])
    yield view(session), session.last_update_time, await service.get_user_state(**ADA)
    for last in (None, 0, 1, 9):
        for since in (None, 4e9 + 3):
            config = GetSessionConfig(num_recent_events=last, after_timestamp=since)
            yield view(await service.get_session(**CHAT, config=config))
    yield (await service.get_session(**CHAT)).events[0].actions.state_delta
    for user in (None, "ada", "nobody"):
        listed = await service.list_sessions(app_name="app", user_id=user)
        yield list(map(view, listed.sessions))
    for _ in range(2):
        yield await service.delete_session(**CHAT), await service.get_session(**CHAT)
    yield await outcome(lambda: service.append_event(session, event(5)))
    yield view(await service.create_session(**CHAT))


@pytest.mark.newest
@pytest.mark.parametrize("own", ["memory", "sqlite"])
def test_it_answers_as_adks_own_services_do(memory_uri, tmp_path, own):
    from google.adk.sessions.sqlite_session_service import SqliteSessionService  # noqa: PLC0415

    path = str(tmp_path / "adk.db")
    theirs = InMemorySessionService() if own == "memory" else SqliteSessionService(path)
    assert_same_answers(script, theirs, StatekeepSessionService(memory_uri))


class Cart(BaseModel):
    total: Decimal


def test_events_and_state_come_back_exactly(memory_uri):
    flows = {"authorizationCode": {"authorizationUrl": "https://a", "tokenUrl": "https://t"}}
    delta = {
        "cart": Cart(total=Decimal("1.50")),
        "user:blob": b"\xff",
        "app:out": TOOL_OUTPUT,
        "out": TOOL_OUTPUT,
    }
    actions = EventActions(
        state_delta=delta, requested_auth_configs={"1": AuthConfig(auth_scheme=OAuth2(flows=flows))}
    )
    rich = Event(
        author="ada",
        content=Content(parts=[IMAGE, CALL]),
        long_running_tool_ids={"1"},
        actions=actions,
    )

    async def main():
        service = StatekeepSessionService(memory_uri)
        session = await service.create_session(**CHAT)
        await service.append_event(session, rich)
        await service.append_event(session, rich)
        loop = []
        loop.append(loop)
        with pytest.raises(statekeep.EncodingError, match=r"state_delta\['loop'\]"):
            await service.append_events(session, [event(1, lost=1), event(2, loop=loop)])
        return session, await service.get_session(**CHAT)

    for session in asyncio.run(main()):
        assert (session.events, session.state) == ([rich], delta)


@pytest.mark.parametrize("how", ["appended to", "made anew", "sent as JSON"])
def test_a_stale_append_raises_and_writes_nothing(memory_uri, how):
    async def main():
        service = StatekeepSessionService(memory_uri)
        stale = await service.create_session(**CHAT)
        if how == "made anew":
            await service.delete_session(**CHAT)
            await service.create_session(**CHAT)
        else:
            await service.append_event(await service.get_session(**CHAT), event(1))
        if how == "sent as JSON":
            stale = Session.model_validate_json(stale.model_dump_json())
        before = list(service.keep.dump())
        with pytest.raises(StaleSessionError):
            await service.append_event(stale, event(2, **{"app:a": 1, "own": 1}))
        assert list(service.keep.dump()) == before
        assert (stale.events, stale.state) == ([], {})

    asyncio.run(main())


def test_racing_appends(file_uri):
    async def main():
        services = [StatekeepSessionService(file_uri) for _ in range(6)]
        await services[0].create_session(**CHAT)
        sessions = [await service.get_session(**CHAT) for service in services]
        races = [s.append_event(sessions[n], event(n, winner=n)) for n, s in enumerate(services)]
        results = await asyncio.gather(*races, return_exceptions=True)
        (winner,) = (n for n, r in enumerate(results) if not isinstance(r, StaleSessionError))
        session = await services[0].get_session(**CHAT)
        assert session.state == {"winner": winner}
        # Tasks that share one Session object are never stale.
        await asyncio.gather(*(services[0].append_event(session, event(n)) for n in range(10, 50)))
        assert (await services[1].get_session(**CHAT)).events == session.events
        assert len(session.events) == 41

    asyncio.run(main())


def test_a_session_goes_on_after_some_of_its_events_are_removed(memory_uri):
    async def main():
        service = StatekeepSessionService(memory_uri)
        session = await service.create_session(**CHAT)
        await service.append_events(session, [event(1), event(2), event(3, own=1)])
        conversation = service.keep.namespace("app").namespace("ada").conversation("chat")
        for entry in conversation.entries(limit=2):
            conversation.delete_message(entry.id)
        session = await service.get_session(**CHAT)
        for later in (event(4), event(5), event(6), event(7, more=2)):
            await service.append_event(session, later)
        return view(await service.get_session(**CHAT))[2:]

    assert asyncio.run(main()) == ({"own": 1, "more": 2}, ["e3", "e4", "e5", "e6", "e7"])


def test_a_crash_between_writes_loses_no_session_state_and_revives_no_events(memory_uri):
    async def main():
        service = StatekeepSessionService(memory_uri)
        user = service.keep.namespace("app").namespace("ada")
        await service.create_session(**CHAT)
        user.conversation("chat").add_messages([event(1, own=1)])
        assert (await service.get_session(**CHAT)).state == {"own": 1}
        user.checkpointer.clear_state("chat")
        assert (await service.list_sessions(**ADA)).sessions == []
        await service.create_session(**CHAT)
        assert view(await service.get_session(**CHAT)) == ("chat", "ada", {}, [])

    asyncio.run(main())


def test_a_worker_that_lacks_a_class_carries_on_and_leaves_all_state_exact(memory_uri, monkeypatch):
    cart = Cart(total=1)

    async def main():
        await StatekeepSessionService(memory_uri).create_session(
            **CHAT, state={"cart": cart, "user:cart": cart, "app:carts": [cart], "app:\ud800": 1}
        )
        with monkeypatch.context() as patch:
            patch.delitem(globals(), "Cart")
            service = StatekeepSessionService(memory_uri)
            session = await service.get_session(**CHAT)
            assert session.state["cart"] == {"total": 1}
            await service.append_event(session, event(1, own=1, **{"user:unit": "cm", "app:n": 1}))
        return (await StatekeepSessionService(memory_uri).get_session(**CHAT)).state

    assert asyncio.run(main()) == {
        "cart": cart,
        "own": 1,
        "user:cart": cart,
        "user:unit": "cm",
        "app:carts": [cart],
        "app:\ud800": 1,
        "app:n": 1,
    }


@pytest.mark.newest
def test_a_run_that_is_erased_or_loses_its_lock_stores_nothing(sqlite_uri):
    path = CHAT["app_name"], CHAT["user_id"]
    assert_runs_are_guarded(turn, sqlite_uri, CHAT["session_id"], path)
