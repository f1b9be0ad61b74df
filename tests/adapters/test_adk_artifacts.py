# ruff: noqa: E402
"""ADK's artifacts: as the stock service, under a real runner, and gone with their user."""

import asyncio
import contextvars
import html
import random
import re
import sys

import pytest

import statekeep
from statekeep._runtime import clock
from statekeep_cli._inspector.app import create_app
from statekeep_files import Files
from support.children import in_children
from support.packages import require
from support.parity import assert_same_answers, outcome
from support.store_calls import store_requests

require("google.adk")

from google.adk import artifacts
from google.adk.agents import LlmAgent
from google.adk.artifacts import InMemoryArtifactService
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.genai.types import Blob, Content, FileData, FunctionCall, Part

from statekeep_adapters.adk import (
    StatekeepArtifactService,
    StatekeepMemoryService,
    StatekeepSessionService,
)
from statekeep_adapters.adk._artifact_scope import Scope
from statekeep_adapters.adk._framework import SessionNotFoundError

ADA = {"app_name": "app", "user_id": "ada"}
CHAT = ADA | {"session_id": "chat"}
NOTE = CHAT | {"filename": "note.txt"}
IMAGE = Part.from_bytes(data=b"\x89PNG\xff", mime_type="image/png")


class Writer(BaseLlm):
    """Given "name=text", it has its tool save that."""

    model: str = "writer"

    async def generate_content_async(self, llm_request, stream=False):
        name, _, text = (llm_request.contents[-1].parts[0].text or "").partition("=")
        call = FunctionCall(name="write", args={"name": name, "text": text})
        part = Part(function_call=call) if text else Part(text="Saved.")
        yield LlmResponse(content=Content(role="model", parts=[part]))


def new_runner(keep, before_saving=lambda: None, artifacts_at=None):
    async def write(name: str, text: str, tool_context) -> int:
        """Save a text."""
        before_saving()
        return await tool_context.save_artifact(name, Part(text=text))

    return Runner(
        app_name="app",
        agent=LlmAgent(name="agent", model=Writer(), tools=[write]),
        session_service=StatekeepSessionService(keep),
        artifact_service=StatekeepArtifactService(artifacts_at or keep),
    )


async def say(runner, text):
    """Return the invocation's id."""
    if not await runner.session_service.get_session(**CHAT):
        await runner.session_service.create_session(**CHAT)
    said = Content(role="user", parts=[Part(text=text)])
    events = [e async for e in runner.run_async(user_id="ada", session_id="chat", new_message=said)]
    return events[0].invocation_id


def ada(keep):
    return keep.namespace("app").namespace("ada")


def reference(path):
    return Part(file_data=FileData(file_uri=f"artifact://apps/app/users/{path}"))


@pytest.fixture
def keep(memory_uri):
    with statekeep.open(memory_uri) as keep:
        yield keep


@pytest.fixture
def service(keep):
    return StatekeepArtifactService(keep)


def random_calls(seed, count):
    parts = [
        *(IMAGE, Part(text="é"), Part(text=""), Part(), {"inlineData": {"data": "QUJD"}}),
        Part(text="signed", thought=True, thought_signature=b"\xfe"),
        Part(inline_data=Blob(data=b"x", mime_type="no type", display_name="X")),
        Part.from_bytes(data=b"", mime_type="application/octet-stream"),
        Part.from_bytes(data=b"", mime_type="text/csv"),
        Part(file_data=FileData(file_uri="gs://bucket/a", mime_type="image/png")),
        *map(reference, ["ada/sessions/one/artifacts/a/versions/0", "ada"]),
        *map(reference, ["ada/artifacts/user:a/versions/0", "bob/artifacts/user:a/versions/0"]),
    ]

    def comparable(found):
        if isinstance(found, list):
            return list(map(comparable, found))
        is_version = hasattr(found, "canonical_uri")
        return (found.version, found.mime_type, found.custom_metadata) if is_version else found

    async def script(service):
        pick = random.Random(seed).choice
        for _ in range(count):
            scope = {"app_name": "app", "user_id": pick(["ada"] * 8 + ["bob", ".."])}
            scope["session_id"] = pick(["one", "one", "one", "two", None])
            named = scope | {"filename": pick(["a", "a", "a", "user:a", "../" + "ü" * 600, ""])}
            one = named | {"version": pick([None, None, 0, 1, 9, -1])}
            new = named | {"artifact": pick(parts), "custom_metadata": pick([None, {"n": (1,)}])}
            name, arguments = pick(
                [("save_artifact", new), ("load_artifact", one)] * 4
                + [("get_artifact_version", one), ("list_artifact_keys", scope)]
                + [(each, named) for each in ("list_versions", "list_artifact_versions")]
                + [("delete_artifact", named)]
            )
            found = await outcome(lambda: getattr(service, name)(**arguments))  # noqa: B023
            yield name, comparable(found)

    return script


@pytest.mark.newest
def test_random_calls_give_what_the_stock_service_gives(uri):
    calls = random_calls(uri.partition(":")[0], 1000 if uri.startswith("memory") else 80)
    with statekeep.open(uri) as keep:
        assert_same_answers(calls, InMemoryArtifactService(), StatekeepArtifactService(keep))


def test_saves_from_several_processes_each_get_a_version(shared_uri):
    def save_some(number, start):
        service = StatekeepArtifactService(shared_uri)
        texts = [f"{number}.{n}" for n in range(4)]

        async def save():
            saves = (service.save_artifact(**NOTE, artifact=Part(text=t)) for t in texts)
            return dict(zip(await asyncio.gather(*saves), texts, strict=True))

        start()
        return asyncio.run(save())

    saved = {n: text for each in in_children(3, save_some) for n, text in each.items()}
    with StatekeepArtifactService(shared_uri) as service:
        assert asyncio.run(service.list_versions(**NOTE)) == sorted(saved) == list(range(12))
        for number, text in saved.items():
            assert asyncio.run(service.load_artifact(**NOTE, version=number)).text == text


def test_versions_are_files_that_go_with_the_artifact_or_the_session(keep):
    async def main():
        runner, files = new_runner(keep), Files(ada(keep))
        service = runner.artifact_service
        for text in ("note.txt=one", "note.txt=two", "plan=three", "user:me=four"):
            await say(runner, text)
        assert [files.open(f.id).read() for f in files.list("chat")] == [b"one", b"two", b"three"]
        await service.delete_artifact(**NOTE)
        assert [file.name for file in files.list()] == ["plan", "user:me"]
        await runner.session_service.delete_session(**CHAT)
        assert [f.name for f in files.list()] == await service.list_artifact_keys(**CHAT)
        assert await service.list_artifact_keys(**CHAT) == ["user:me"]
        assert await service.save_artifact(**CHAT, filename="plan", artifact=IMAGE) == 0

    asyncio.run(main())


def test_a_save_during_a_delete_leaves_no_file(keep, service, monkeypatch):
    def save_first(*arguments):
        monkeypatch.undo()
        Scope(Files(ada(keep)), "ada", "chat").save("note.txt", Part(text="late"), 0.0, None)
        return Files.delete(*arguments)

    asyncio.run(service.save_artifact(**NOTE, artifact=IMAGE))
    monkeypatch.setattr(Files, "delete", save_first)
    asyncio.run(service.delete_artifact(**NOTE))
    assert (Files(ada(keep)).list(), asyncio.run(service.list_versions(**NOTE))) == ([], [])


def test_a_save_and_a_load_take_few_requests(keep, service):
    with store_requests(keep) as requests:
        asyncio.run(service.save_artifact(**NOTE, artifact=Part(text="first")))
        requests.clear()
        asyncio.run(service.save_artifact(**NOTE, artifact=IMAGE))
        assert len(requests) == 15
        assert asyncio.run(service.load_artifact(**NOTE)) == IMAGE
        assert len(requests) == 15 + 6


def sweep_later(keep, monkeypatch):
    later = clock.now() + 11 * 60_000_000
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: later)
        contextvars.Context().run(keep.sweep)


@pytest.mark.parametrize("name", ["note.txt", "user:me"])
@pytest.mark.parametrize(("step", "kept"), [((Scope, "_record"), 1), ((Files, "confirm"), 2)])
def test_a_sweep_frees_the_file_of_a_save_that_was_killed(service, monkeypatch, name, step, kept):
    at, parts = CHAT | {"filename": name}, [Part(text="first"), IMAGE]
    asyncio.run(service.save_artifact(**at, artifact=parts[0]))
    monkeypatch.setattr(*step, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(service.save_artifact(**at, artifact=parts[1]))
    sweep_later(service.keep, monkeypatch)
    assert len(Files(ada(service.keep)).list()) == kept
    assert asyncio.run(service.load_artifact(**at)) == parts[kept - 1]


def test_a_save_that_stalls_until_a_sweep_frees_its_file_puts_it_again(keep, service, monkeypatch):
    def sweep_first(*arguments):
        monkeypatch.undo()
        sweep_later(keep, monkeypatch)
        assert Files(ada(keep)).list() == []
        return Scope._record(*arguments)

    monkeypatch.setattr(Scope, "_record", sweep_first)
    assert asyncio.run(service.save_artifact(**NOTE, artifact=IMAGE)) == 0
    assert asyncio.run(service.list_versions(**NOTE)) == [0]
    assert (asyncio.run(service.load_artifact(**NOTE)), len(Files(ada(keep)).list())) == (IMAGE, 1)


@pytest.mark.newest
def test_a_runner_rewinds(keep):
    async def main():
        runner = new_runner(keep)
        load = runner.artifact_service.load_artifact
        await say(runner, "note.txt=first")
        second = await say(runner, "note.txt=second")
        await say(runner, "new=third")
        await runner.rewind_async(
            user_id="ada", session_id="chat", rewind_before_invocation_id=second
        )
        assert ((await load(**NOTE)).text, await load(**CHAT, filename="new")) == ("first", None)
        assert (await load(**NOTE, version=1)).text == "second"

    asyncio.run(main())


@pytest.mark.newest
def test_erasing_a_user_takes_sessions_memories_and_artifacts(keep):
    async def main():
        runner, memory = new_runner(keep), StatekeepMemoryService(keep)
        sessions, service = runner.session_service, runner.artifact_service
        for text in ("note.txt=quagga", "user:me=quagga"):
            await say(runner, text)
        await memory.add_session_to_memory(await sessions.get_session(**CHAT))
        await service.save_artifact(**NOTE | {"user_id": "bob"}, artifact=IMAGE)
        assert (await memory.search_memory(**ADA, query="quagga")).memories
        ada(keep).erase()
        assert await sessions.get_session(**CHAT) is None
        assert (await memory.search_memory(**ADA, query="quagga")).memories == []
        assert await service.list_artifact_keys(**CHAT) == list(ada(keep).dump()) == []
        assert await service.load_artifact(**NOTE | {"user_id": "bob"}) == IMAGE

    asyncio.run(main())


@pytest.mark.parametrize(
    ("name", "erase"),
    [
        ("user:me", lambda user: user.erase()),
        ("note.txt", lambda user: user.erase()),
        ("note.txt", lambda user: user.erase_thread("chat")),
    ],
)
def test_a_tool_brings_back_nothing_that_was_erased_during_its_run(keep, name, erase):
    runner = new_runner(keep, lambda: contextvars.Context().run(erase, ada(keep)))
    with pytest.raises((statekeep.ErasedError, SessionNotFoundError)):
        asyncio.run(say(runner, f"{name}=text"))
    assert (Files(ada(keep)).list(), ada(keep).checkpointer.list_threads()) == ([], [])


@pytest.mark.parametrize("ending", ["closed", "deleted", "found missing"])
def test_a_session_that_the_caller_is_done_with_refuses_no_save(service, memory_uri, ending):
    async def main():
        sessions = StatekeepSessionService(memory_uri)
        await sessions.create_session(**CHAT)
        if ending == "closed":
            await sessions.close()
        elif ending == "deleted":
            await sessions.delete_session(**CHAT)
        else:
            ada(service.keep).erase()
            assert await sessions.get_session(**CHAT) is None
        assert await service.save_artifact(**NOTE, artifact=IMAGE) == 0

    asyncio.run(main())


def test_sessions_may_be_in_another_store(keep, sqlite_uri):
    runner = new_runner(keep, artifacts_at=sqlite_uri)
    asyncio.run(say(runner, "note.txt=text"))
    with runner.artifact_service as service:
        assert asyncio.run(service.load_artifact(**NOTE)).text == "text"


def test_artifacts_are_in_a_copy_and_their_names_are_encrypted(service, encrypted_uri, tmp_path):
    named = CHAT | {"filename": "quagga"}
    asyncio.run(service.save_artifact(**named, artifact=IMAGE))
    with StatekeepArtifactService(encrypted_uri) as other:
        service.keep.copy_to(other.keep)
        assert asyncio.run(other.save_artifact(**named, artifact=Part(text="next"))) == 1
        assert asyncio.run(other.load_artifact(**named, version=0)) == IMAGE
    disk = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"quagga" not in disk
    assert b"quagga".hex().encode() not in disk


def test_the_inspector_offers_them_with_their_session(keep):
    asyncio.run(say(runner := new_runner(keep), "note.txt=Pack light."))
    asyncio.run(runner.artifact_service.save_artifact(**ADA, filename="user:me", artifact=IMAGE))
    client = create_app(keep).test_client()
    for page in ("chat", "files"):
        text = client.get(f"/{page}?ns=app&ns=ada&thread=chat").text
        [address] = re.findall(r'href="(/files/download[^"]*)"', text)
        assert client.get(html.unescape(address)).data == b"Pack light."


@pytest.mark.newest
@pytest.mark.parametrize("kind", ["memory", "folder"])
def test_copying_keeps_numbers_and_times_and_then_adds_only_what_is_new(service, kind, tmp_path):
    async def main():
        stock = (
            artifacts.FileArtifactService(tmp_path)
            if kind == "folder"
            else InMemoryArtifactService()
        )
        absent = Part.from_bytes(data=b"", mime_type="application/octet-stream")
        for part in (IMAGE, absent, Part(text="third")):
            await stock.save_artifact(**NOTE, artifact=part, custom_metadata={"by": "ada"})
        await stock.save_artifact(**ADA, filename="user:me", artifact=IMAGE)
        assert [await service.copy_from(stock, **ADA, session_ids=["chat"]) for _ in "12"] == [4, 0]
        ours, theirs = [await each.list_artifact_versions(**NOTE) for each in (service, stock)]
        assert [(v.create_time, v.custom_metadata) for v in ours] == [
            (v.create_time, v.custom_metadata) for v in theirs
        ]
        found = [await service.load_artifact(**NOTE, version=n) for n in range(3)]
        assert found == [IMAGE, None, Part(text="third")]
        for each, text in [(stock, "there"), (service, "here")]:
            await each.save_artifact(**ADA, filename="user:me", artifact=Part(text=text))
        await stock.save_artifact(**NOTE, artifact=IMAGE)
        with pytest.raises(statekeep.ConflictError, match="user:me"):
            await service.copy_from(stock, **ADA, session_ids=["chat"])
        assert await service.list_versions(**NOTE) == [0, 1, 2, 3]

    asyncio.run(main())


def test_metadata_that_has_no_exact_form_is_stored_as_text(service):
    asyncio.run(service.save_artifact(**NOTE, artifact=IMAGE, custom_metadata={"by": len}))
    assert asyncio.run(service.get_artifact_version(**NOTE)).custom_metadata == {"by": str(len)}


def test_the_error_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "statekeep_files", None)
    with pytest.raises(ImportError, match=r"statekeep\[files\]"):
        StatekeepArtifactService("memory://")
