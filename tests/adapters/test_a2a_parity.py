"""Seeded random calls on the A2A SDK's own stores and on ours."""

# ruff: noqa: E402
import random
from contextlib import aclosing

import pytest

from support.packages import require
from support.parity import Raised, assert_same_answers, outcome

require("a2a")

from a2a.server.cluster import (
    DatabaseTaskEventStream,
    LegacyTaskStoreAdapter,
    TaskVersion,
    VersionedDatabaseTaskStore,
)
from a2a.server.owner_resolver import resolve_user_scope
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import Artifact, ListTasksRequest, Part, TaskStatusUpdateEvent
from sqlalchemy.ext.asyncio import create_async_engine

from statekeep_adapters.a2a import StatekeepEventStream, StatekeepTaskStore
from support.a2a_tasks import caller, message, save, task

OWNERS = "ann", "bob", ""
STATES = "SUBMITTED", "WORKING", "INPUT_REQUIRED", "COMPLETED", "FAILED"


def any_task(rng, task_id, states):
    found = task(task_id, rng.choice(states), rng.choice([None, -1, 0, 1, 2]), rng.choice("xy"))
    found.history.extend(message(f"é{rng.random()}") for _ in range(rng.randrange(3)))
    if rng.random() < 0.5:
        parts = [
            Part(raw=rng.randbytes(5)),
            Part(url="file:///a"),
            Part(data={"bool_value": False}),
        ]
        found.artifacts.append(Artifact(artifact_id="a", parts=rng.sample(parts, 2)))
        found.metadata.update({"a": [rng.random(), None, {"b": "c"}]})
    return found


async def pages(store, rng, owner):
    filters = {
        "context_id": rng.choice("xyz"),
        "status": f"TASK_STATE_{rng.choice(STATES)}",
        "status_timestamp_after": {"seconds": rng.randrange(3)},
        "page_token": "not a token",
    }
    chosen = {name: value for name, value in filters.items() if rng.random() < 0.2}
    request = ListTasksRequest(page_size=rng.randrange(3), **chosen)
    while True:
        yield (page := await outcome(lambda: store.list(request, caller(owner))))
        if isinstance(page, Raised) or not page.next_page_token:
            return
        request.page_token = page.next_page_token


@pytest.mark.parametrize("seed", range(2))
def test_it_answers_as_the_sql_store_and_its_stream_do(seed, tmp_path):
    async def script(given):
        (store, stream, close), rng = given, random.Random(seed)
        # By task: each save's version and event. The SQL store lets no two owners share an id.
        saves, deleted = {}, 0
        for _ in range(200):
            owner, roll = rng.choice(OWNERS), rng.random()
            name = f"{owner}-{rng.randrange(4) + deleted}"
            past = saves.setdefault(name, [(TaskVersion.MISSING, None)])
            if roll < 0.55:
                version = (past[-1] if rng.random() < 0.75 else rng.choice(past))[0]
                # A cancel from an old version differs on purpose.
                new = any_task(rng, name, STATES + ("CANCELED",) * (version == past[-1][0]))
                event = rng.choice([None, new, TaskStatusUpdateEvent(status=new.status)])
                result = await outcome(lambda: save(store, new, version, event, owner))  # noqa: B023
                if not isinstance(result, Raised):
                    past.append((result, event))
                yield result if isinstance(result, Raised) else result.is_after(past[-2][0])
            elif roll < 0.7:
                stored = await store.get(name, caller(rng.choice([owner, owner, "eve"])))
                yield stored and (stored.task, stored.version == past[-1][0])
            elif roll < 0.85:
                async for page in pages(store, rng, owner):
                    yield page
            elif roll < 0.97:
                at = rng.randrange(len(past))
                events = stream.subscribe(name, after=past[at][0], context=caller(owner))
                async with aclosing(events):
                    for version in [version for version, event in past[at + 1 :] if event]:
                        found = await anext(events)
                        yield found.event, found.version == version
            else:
                # The SQL stream keeps a deleted task's events, so its id is not used again.
                yield await store.delete(f"{owner}-{deleted}", caller(owner))
                deleted += 1
        await close()

    engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/stock.db")
    stream = DatabaseTaskEventStream(engine, owner_resolver=resolve_user_scope)
    ours = StatekeepTaskStore(f"sqlite:///{tmp_path}/ours.db")
    assert_same_answers(
        script,
        (VersionedDatabaseTaskStore(engine), stream, engine.dispose),
        (ours, StatekeepEventStream(ours.keep), ours.aclose),
    )


@pytest.mark.parametrize("seed", range(3))
def test_it_answers_as_the_memory_store_does(seed):
    async def script(store):
        rng = random.Random(seed)
        for _ in range(100):
            owner, name, roll = rng.choice(OWNERS), rng.choice("aBé/😀"), rng.random()
            stored = await store.get(name, caller(owner))
            yield stored and stored.task
            if roll < 0.6:
                new = any_task(rng, name, STATES)
                if new.status.HasField("timestamp"):
                    new.status.timestamp.nanos = rng.randrange(2)
                await save(
                    store, new, stored.version if stored else TaskVersion.MISSING, None, owner
                )
            elif roll < 0.7:
                await store.delete(name, caller(owner))
            else:
                async for page in pages(store, rng, owner):
                    yield page

    with StatekeepTaskStore("memory://") as ours:
        assert_same_answers(script, LegacyTaskStoreAdapter(InMemoryTaskStore()), ours)
