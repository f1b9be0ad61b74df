"""What one thread holds never fails a listing of the others."""

# ruff: noqa: E402
import asyncio
from dataclasses import dataclass

import pytest

import statekeep
from support.packages import require

require("google.adk")

from agent_framework import WorkflowCheckpoint
from pydantic_ai.conversation import Conversation
from pydantic_ai.messages import ModelRequest, UserPromptPart
from tenxgraph.utils import ThreadInfo

from statekeep_adapters import adk, agent_framework, agentswarm, pyagenity, pydantic_ai, strands


def spoil(uri, *path):
    """Add threads and keys of other programs, one of them damaged."""

    @dataclass
    class Theirs:
        size: int = 1

    keep = statekeep.open(uri)
    for name in path:
        keep = keep.namespace(name)
    for name, value in {"a class": Theirs(), "a dict": {"step": 1}, "a list": [1]}.items():
        keep.checkpointer.save_state(name, value, checkpoint_id="theirs")
        keep.conversation(name).add_messages([value])
        keep.checkpointer.put_thread(statekeep.ThreadInfo(thread_id=name, metadata={"info": value}))
    keep.store.set("a class", Theirs())
    namespace = keep._namespace
    for space in ("states", "messages"):
        namespace.engine.logs.append(namespace.key(space, "a damaged one"), [b"\xc1" * 40], None)
    with pytest.raises(statekeep.CorruptDataError):
        keep.checkpointer.history("a damaged one")
    return keep


async def adk_sessions(uri):
    service = adk.StatekeepSessionService(uri)
    await service.create_session(app_name="app", user_id="ada", session_id="mine")
    spoil(uri, "app", "ada").store.set("state", "not ADK's")
    return [session.id for session in (await service.list_sessions(app_name="app")).sessions]


async def conversations(uri):
    store = pydantic_ai.StatekeepConversationStore(uri)
    messages = [ModelRequest([UserPromptPart("Hi")])]
    (entry,) = await store.save(Conversation(messages=messages, conversation_id="mine"))
    spoil(uri)
    await store.read_record("absent")
    assert await store.read_entry(entry.id) == entry
    return [record.conversation_id for record in await store.list_conversations()]


async def graph_threads(uri):
    checkpointer = pyagenity.StatekeepCheckpointer(uri)
    await checkpointer.aput_thread({}, ThreadInfo(thread_id="mine"))
    spoil(uri)
    return [info.thread_id for info in await checkpointer.alist_threads({})]


async def snapshots(uri):
    storage = strands.StatekeepStorage(uri)
    await storage.write("mine/scopes/agent/default/latest", b"{}")
    spoil(uri)
    return [key.partition("/")[0] for key in await storage.list("")]


async def workflow_checkpoints(uri):
    spoil(uri)
    storage = agent_framework.StatekeepCheckpointStorage(uri)
    assert await storage.get_latest(workflow_name="a dict") is None
    assert await storage.list_checkpoints(workflow_name="a dict") == []
    await storage.save(WorkflowCheckpoint("z", "hash", "last"))
    assert await agent_framework.StatekeepCheckpointStorage(uri).load("last")
    await storage.save(WorkflowCheckpoint("a class", "hash", "mine"))
    return [c.checkpoint_id for c in await storage.list_checkpoints(workflow_name="a class")]


async def keys(uri):
    store = agentswarm.StatekeepStore(uri)
    store.set("mine", None)
    spoil(uri)
    return list(store.items())


@pytest.mark.parametrize(
    "listing", [adk_sessions, conversations, graph_threads, snapshots, workflow_checkpoints, keys]
)
def test_a_listing_leaves_out_and_logs_what_it_cannot_read(listing, memory_uri, caplog):
    assert asyncio.run(listing(memory_uri)) == ["mine"]
    assert "A listing leaves out" in caplog.text
