"""An ADK session's artifacts in a fork, and in a redaction."""

# ruff: noqa: E402
import asyncio

import pytest

import statekeep
from statekeep_files import Files
from support.forks import stored_bytes
from support.packages import require
from support.redaction import CARD, keys_with

require("google.adk")

from adapters.test_adk_artifacts import ADA, CHAT, NOTE, ada, new_runner, reference, say
from google.genai.types import Part

pytestmark = pytest.mark.newest


async def edited(keep):
    runner = new_runner(keep)
    await runner.session_service.create_session(**CHAT)
    save = runner.artifact_service.save_artifact
    await save(**CHAT, filename="upload", artifact=Part(text="UPLOAD"))
    await say(runner, "note.txt=FIRST")
    regret = await say(runner, "note.txt=REGRET")
    await say(runner, "ODD.txt=REGRET")
    await runner.rewind_async(user_id="ada", session_id="chat", rewind_before_invocation_id=regret)
    await say(runner, "note.txt=INSTEAD")
    await say(runner, "user:me=PRIVATE")
    await say(runner, "note.txt=LATER")
    await save(**CHAT, filename="upload", artifact=Part(text="NEWEST"))
    await save(
        **CHAT, filename="link", artifact=reference("ada/sessions/chat/artifacts/upload/versions/0")
    )


async def versions(service, where, name):
    numbers = await service.list_versions(**where, filename=name)
    parts = [await service.load_artifact(**where, filename=name, version=n) for n in numbers]
    return [part and part.text for part in parts]


@pytest.mark.parametrize(
    ("turns", "notes", "uploads"),
    [
        (1, ["FIRST"], ["UPLOAD"]),
        (2, ["FIRST", None, None, "INSTEAD"], ["UPLOAD"]),
        (None, ["FIRST", None, None, "INSTEAD", "LATER"], ["UPLOAD", "NEWEST"]),
    ],
)
def test_a_fork_has_the_artifacts_as_they_were_at_its_message(memory_uri, turns, notes, uploads):
    keep, other = statekeep.open(memory_uri), statekeep.open("memory://")
    asyncio.run(edited(keep))
    ends = [message.id for message in ada(keep).transcript("chat") if message.text == "Saved."]
    ada(keep).fork_thread("chat", "chat", turns and ends[turns - 1], ada(other))

    files = Files(ada(other))
    contents = [files.open(file.id).read().decode() for file in files.list()]
    assert sorted(contents) == sorted(filter(None, notes + uploads))
    data = stored_bytes(ada(other))
    words = ["REGRET", "ODD.txt", "INSTEAD", "LATER", "NEWEST", "artifact://"]
    assert [word for word in words if word.encode() in data and word not in contents] == []

    async def go_on():
        service = (runner := new_runner(other)).artifact_service
        assert await service.list_artifact_keys(**CHAT) == ["note.txt", "upload"]
        assert await versions(service, CHAT, "upload") == uploads
        newest = await say(runner, "note.txt=on")
        assert await versions(service, CHAT, "note.txt") == [*notes, "on"]
        await runner.rewind_async(
            user_id="ada", session_id="chat", rewind_before_invocation_id=newest
        )
        assert (await service.load_artifact(**NOTE)).text == notes[-1]

    asyncio.run(go_on())


def test_an_artifact_that_was_deleted_and_saved_again_later_stays_behind(memory_uri):
    keep = statekeep.open(memory_uri)
    service = (runner := new_runner(keep)).artifact_service
    asyncio.run(say(runner, "note.txt=FIRST"))
    asyncio.run(service.delete_artifact(**NOTE))
    asyncio.run(service.save_artifact(**NOTE, artifact=Part(text="LATER")))
    ada(keep).fork_thread("chat", "copy", ada(keep).transcript("chat")[-1].id)
    assert asyncio.run(service.list_artifact_keys(**ADA, session_id="copy")) == []


def test_deleting_a_forks_artifact_leaves_the_original(memory_uri):
    keep = statekeep.open(memory_uri)
    service, copy = (runner := new_runner(keep)).artifact_service, ADA | {"session_id": "copy"}
    asyncio.run(say(runner, "note.txt=FIRST"))
    ada(keep).fork_thread("chat", "copy")
    assert asyncio.run(versions(service, copy, "note.txt")) == ["FIRST"]
    asyncio.run(service.delete_artifact(**copy, filename="note.txt"))
    assert asyncio.run(versions(service, CHAT, "note.txt")) == ["FIRST"]


def test_an_artifacts_content_or_name_is_reported_until_it_is_deleted(memory_uri):
    keep = statekeep.open(memory_uri)
    service = (runner := new_runner(keep)).artifact_service
    asyncio.run(say(runner, f"note.txt={CARD}"))
    for about in ({"filename": f"{CARD}.txt"}, {"filename": "a", "custom_metadata": {"n": CARD}}):
        asyncio.run(service.save_artifact(**CHAT, **about, artifact=Part(text="Harmless")))
    with pytest.raises(statekeep.ConflictError, match=r"a file's content.*a name in the space"):
        ada(keep).redact("chat", CARD)
    for name in ("note.txt", f"{CARD}.txt"):
        asyncio.run(service.delete_artifact(**CHAT, filename=name))
    ada(keep).redact("chat", CARD)
    assert keys_with(keep) == []
    asyncio.run(say(runner, "note.txt=on"))
    assert asyncio.run(versions(service, CHAT, "note.txt")) == ["on"]
    assert asyncio.run(versions(service, CHAT, "a")) == ["Harmless"]
