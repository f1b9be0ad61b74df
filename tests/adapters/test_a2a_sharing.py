"""A real A2A handler goes on from a fork, and from a redacted task."""

# ruff: noqa: E402
import asyncio

import pytest

import statekeep
from support.forks import id_of, stored_bytes, texts
from support.packages import require
from support.redaction import CARD, keys_with

require("a2a")

from a2a.types import ListTasksRequest, Part

from support.a2a_tasks import caller, handler_on, request

pytestmark = pytest.mark.newest


async def turn(keep, text, pieces, task_id=None, user="ann", ends=False):
    """The agent streams an artifact, and then asks for more or completes the task."""

    async def work(updater):
        for at, piece in enumerate(pieces):
            await updater.add_artifact([Part(text=piece)], f"a{hash(text)}", append=at > 0)
        reply = updater.new_agent_message([Part(text=f"Re: {text}")])
        await (updater.complete if ends else updater.requires_input)(reply)

    handler = handler_on(keep)
    for step in (work, None):
        handler.agent_executor.steps.put_nowait(step)
    asked = request(text, wait=True, task_id=task_id)
    asked.message.message_id = f"m{hash(text)}"
    task = await handler.on_message_send(asked, caller(user))
    listed = await handler.on_list_tasks(ListTasksRequest(), caller(user))
    await handler.aclose()
    assert [each.id for each in listed.tasks] == [task.id]
    return task


@pytest.mark.parametrize(
    ("last", "history", "artifacts"),
    [
        (None, ["FIRST", "Re: FIRST", "LATER", "Re: LATER"], ["Early draft", "FINAL"]),
        ("LATER", ["FIRST", "Re: FIRST", "LATER"], ["Early draft"]),
        ("Re: FIRST", ["FIRST", "Re: FIRST"], ["Early draft"]),
        ("Early draft", ["FIRST"], ["Early draft"]),
        ("FIRST", ["FIRST"], []),
    ],
)
def test_a_fork_of_a_completed_task_takes_more_messages(memory_uri, last, history, artifacts):
    keep, other = statekeep.open(memory_uri), statekeep.open("memory://")
    old = asyncio.run(turn(keep, "FIRST", ["Early", " draft"]))
    asyncio.run(turn(keep, "LATER", ["FINAL"], old.id, ends=True))
    ann, bob = keep.namespace("ann"), other.namespace("bob")

    ann.fork_thread(old.id, "shared", last and id_of(ann, old.id, last), bob, owner="bob")
    data, kept = stored_bytes(bob), history + artifacts
    words = ["Re: FIRST", "LATER", "Re: LATER", "FINAL", old.id, old.context_id]
    assert [word for word in words if (word.encode() in data) != (word in kept)] == []
    assert sorted(texts(bob.transcript("shared"))) == sorted(kept)

    task = asyncio.run(turn(other, "on", ["More"], "shared", "bob"))
    assert [message.parts[0].text for message in task.history] == [*history, "on"]
    assert ["".join(p.text for p in each.parts) for each in task.artifacts] == [*artifacts, "More"]


def test_a_text_that_was_streamed_in_parts_is_redacted(memory_uri):
    keep, pieces = statekeep.open(memory_uri), ["Card 4111 11", "11 1111 12", "34, thanks."]
    old = asyncio.run(turn(keep, f"Use {CARD}", pieces))
    keep.namespace("ann").redact(old.id, CARD)
    assert [keys_with(keep, each) for each in ("4111 11", "1111 12", "34, th")] == [[]] * 3
    asyncio.run(turn(keep, "on", [], old.id))
    said = texts(keep.namespace("ann").transcript(old.id))
    assert said == [
        "Use [redacted]",
        "Re: Use [redacted]",
        "on",
        "Card [redacted], thanks.",
        "Re: on",
    ]
