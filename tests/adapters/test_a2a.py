"""The A2A adapter under real request handlers, and what it stores and reads."""

# ruff: noqa: E402
import asyncio
import math
import random
import subprocess
import sys
from unittest.mock import patch

import pytest

import statekeep
from statekeep._storage.spaces import STATES, THREADS
from statekeep_core import ANY
from support.children import FORK, child
from support.packages import require
from support.store_calls import store_requests
from support.waiting import settled, without_polls

require("a2a")

from a2a.server.cluster import ConcurrentTaskModificationError, TaskVersion
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import (
    Artifact,
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Part,
    SubscribeToTaskRequest,
    TaskArtifactUpdateEvent,
    TaskState,
)
from a2a.utils.errors import TaskNotFoundError

from statekeep_adapters.a2a import StatekeepEventStream, StatekeepTaskStore, _interfaces, _thread
from support.a2a_tasks import caller, handler_on, message, request, save, task

MISSING, CANCELED = TaskVersion.MISSING, TaskState.TASK_STATE_CANCELED


@pytest.fixture
def local():
    with statekeep.open("memory://") as keep:
        yield keep


@pytest.fixture
def store(local):
    return StatekeepTaskStore(local)


@pytest.fixture(autouse=True)
def _followers_must_be_woken(monkeypatch):
    monkeypatch.setattr(_interfaces, "_LOOK_SECONDS", 3600)


def piece(text):
    return TaskArtifactUpdateEvent(artifact=Artifact(artifact_id="a", parts=[Part(text=text)]))


def text_of(event):
    return event.artifact.parts[0].text


def follow(keep, after=MISSING, owner="ann"):
    return StatekeepEventStream(keep).subscribe("t", after=after, context=caller(owner))


async def listed(store, owner="ann", **filters):
    page = await store.list(ListTasksRequest(**filters), caller(owner))
    return [each.id for each in page.tasks], page.total_size


async def work_until_cancelled(uri, tell, hear):
    with statekeep.open(uri) as keep:
        agent = (handler := handler_on(keep)).agent_executor
        started = await handler.on_message_send(request("Write"), caller())
        await tell(started.id)
        await hear()
        for text in "abc":
            agent.write(text)
        await hear()
        agent.write("too late")
        await agent.has_ended.wait()
        await handler.aclose()


async def follow_and_cancel(uri, tell, hear):
    task_id = await hear()
    with statekeep.open(uri) as keep:
        handler = handler_on(keep)
        events = handler.on_subscribe_to_task(SubscribeToTaskRequest(id=task_id), caller())
        assert (await anext(events)).id == task_id
        await tell("following")
        assert [text_of(await anext(events)) for _ in "abc"] == ["a", "b", "c"]
        with pytest.raises(TaskNotFoundError):
            await handler.on_cancel_task(CancelTaskRequest(id=task_id), caller("bob"))
        await handler.on_cancel_task(CancelTaskRequest(id=task_id), caller())
        assert [event.status.state async for event in events] == [CANCELED]
        await tell("cancelled")
    return task_id


def assert_cancelled(uri, task_id):
    with StatekeepTaskStore(uri) as store:
        found = asyncio.run(store.get(task_id, caller())).task
    assert found.status.state == CANCELED
    assert [artifact.parts[0].text for artifact in found.artifacts] == ["a", "b", "c"]


def test_one_handler_follows_and_cancels_the_task_of_another(uri):
    async def main():
        there, back = asyncio.Queue(), asyncio.Queue()
        worker = work_until_cancelled(uri, there.put, back.get)
        return await asyncio.gather(worker, follow_and_cancel(uri, back.put, there.get))

    assert_cancelled(uri, asyncio.run(main())[1])


def test_it_does_so_from_another_process(uri):
    if uri.startswith("memory"):
        pytest.skip("Processes do not share memory.")

    def play(role, pipe):
        async def tell(value):
            pipe.send(value)

        return asyncio.run(role(uri, tell, lambda: asyncio.to_thread(pipe.recv)))

    one, other = FORK.Pipe()
    with child(play, work_until_cancelled, one) as worker:
        with child(play, follow_and_cancel, other) as follower:
            task_id = follower.result()
        worker.result()
    assert_cancelled(uri, task_id)


def test_a_task_that_waits_for_input_goes_on_under_another_handler(local):
    async def main():
        first, second = handler_on(local), handler_on(local)
        question = message("Which size?", "ROLE_AGENT")
        first.agent_executor.steps.put_nowait(lambda updater: updater.requires_input(question))
        asked = await first.on_message_send(request("A hat", wait=True), caller())
        [waiting] = local.checkpointer.recent_threads(status="waiting", recursive=True).threads
        assert (waiting.thread_id, waiting.owner) == (asked.id, "ann")
        assert local.namespace("ann").view(asked.id).status().detail == "Which size?"
        second.agent_executor.write("Ordered")
        second.agent_executor.steps.put_nowait(lambda updater: updater.complete())
        await second.on_message_send(request("Large", wait=True, task_id=asked.id), caller())
        await asyncio.gather(first.aclose(), second.aclose())
        return local.namespace("ann").transcript(asked.id)

    assert [(each.role, each.text) for each in asyncio.run(main())] == [
        ("user", "A hat"),
        ("assistant", "Which size?"),
        ("user", "Large"),
        ("assistant", "Ordered"),
    ]


def test_owners_stay_apart_even_with_one_task_id(uri):
    async def main(keep):
        store, handler = StatekeepTaskStore(keep), handler_on(keep)
        version = await save(store, task(), event=piece("Ann's"))
        for other in ("bob", "", "<empty id>", "ann/"):
            with pytest.raises(TaskNotFoundError):
                await handler.on_get_task(GetTaskRequest(id="t"), caller(other))
            with pytest.raises(TaskNotFoundError):
                await save(store, task(state="CANCELED"), version, owner=other)
            await store.delete("t", caller(other))
            assert await listed(store, other) == ([], 0)
            assert [event async for event in follow(keep, owner=other)] == []
        assert keep.namespaces() == ["ann"]
        await save(store, task(), event=piece("Bob's"), owner="bob")
        assert text_of((await anext(follow(keep, owner="bob"))).event) == "Bob's"
        await store.delete("t", caller("bob"))
        assert text_of((await anext(follow(keep))).event) == "Ann's"
        assert (await store.get("t", caller())).version == version

    with statekeep.open(uri) as keep:
        asyncio.run(main(keep))


def test_racing_writers_events_come_once_and_in_order(uri):
    async def write(name):
        versions = {}
        with StatekeepTaskStore(uri) as store:
            while len(versions) < 6:
                stored, text = await store.get("t", caller()), f"{name}{len(versions)}"
                stored.task.history.append(message(text))
                stored.task.status.timestamp.FromSeconds(len(stored.task.history))
                try:
                    versions[text] = await save(store, stored.task, stored.version, piece(text))
                except ConcurrentTaskModificationError:
                    continue
        return versions

    async def main(store):
        events = follow(store.keep, await save(store, task()))
        writing = asyncio.gather(*map(write, "xyz"))
        seen = [await anext(events) for _ in range(18)]
        versions = {text: v for each in await writing for text, v in each.items()}
        history = (await store.get("t", caller())).task.history
        assert [text_of(each.event) for each in seen] == [m.parts[0].text for m in history]
        assert {text_of(each.event): each.version for each in seen} == versions
        assert await listed(store, status_timestamp_after={"seconds": 18}) == (["t"], 1)

    with StatekeepTaskStore(uri) as store:
        asyncio.run(main(store))


def test_a_follower_is_notified_of_a_save_and_of_a_delete(uri, monkeypatch):
    if not uri.startswith(("memory", "postgres", "redis", "valkey")):
        pytest.skip("This backend has no notifications.")
    without_polls(monkeypatch)

    async def main(store, keep):
        version = await save(store, task())
        events = follow(keep, version)
        waiting = asyncio.ensure_future(anext(events))
        await asyncio.to_thread(settled, keep, listening=True)
        await save(store, task(), version, piece("news"))
        assert text_of((await waiting).event) == "news"
        waiting = asyncio.ensure_future(anext(events, "ended"))
        await asyncio.to_thread(settled, keep, listening=True)
        await store.delete("t", caller())
        assert await waiting == "ended"
        assert keep.usage().total_bytes == 0

    with StatekeepTaskStore(uri) as store, statekeep.open(uri) as keep:
        asyncio.run(main(store, keep))


def test_a_follower_finds_a_save_whose_writer_could_not_wake_it(store, monkeypatch):
    monkeypatch.setattr(_interfaces, "_LOOK_SECONDS", 0.05)

    async def main():
        version = await save(store, task())
        waiting = asyncio.ensure_future(anext(follow(store.keep, version)))
        await asyncio.to_thread(settled, store.keep)
        with patch.object(_thread.Logs, "append", side_effect=statekeep.BackendError("Down.")):
            await save(store, task(), version, piece("news"))
        assert text_of((await waiting).event) == "news"

    asyncio.run(main())


def test_after_a_prune_the_task_stands_in_for_the_events_that_went(store):
    async def main():
        start = version = await save(store, task())
        for text in "abcd":
            version = await save(store, task(history=[message(text)]), version, piece(text))
        store.keep.prune(keep_last=2)
        events = follow(store.keep, start)
        assert (await anext(events)).event == task(history=[message("c")])
        assert text_of((await anext(events)).event) == "d"
        await save(store, task(state="COMPLETED"), version)

    asyncio.run(main())


def test_a_late_cancel_keeps_the_saves_that_it_missed(store):
    async def main():
        first = await save(store, task())
        await save(store, task(history=[message("kept")]), first)
        await save(store, task(state="CANCELED"), first)
        return (await store.get("t", caller())).task

    assert asyncio.run(main()) == task(state="CANCELED", history=[message("kept")])


@pytest.mark.parametrize("how", ["delete", "erase", "erase before the first save"])
def test_a_handler_does_not_bring_back_what_was_erased(local, how):
    async def write_a_key(_):
        await local.namespace("ann").store.aset("note", "private")

    async def main():
        agent = (handler := handler_on(local)).agent_executor
        agent.makes_task = how != "erase before the first save"
        local.namespace("ann").store.set("name", "Ann")
        sending = asyncio.ensure_future(handler.on_message_send(request("Hi", wait=True), caller()))
        await agent.has_begun.wait()
        while agent.makes_task and not (ids := local.namespace("ann").checkpointer.list_threads()):
            await asyncio.sleep(0)
        if how == "delete":
            await local.namespace("ann").aerase_thread(ids[0])
        else:
            await local.namespace("ann").aerase()
        agent.write("late") if agent.makes_task else agent.steps.put_nowait(write_a_key)
        with pytest.raises(TaskNotFoundError if agent.makes_task else statekeep.ErasedError):
            await sending
        await handler.aclose()
        assert local.namespace("ann").checkpointer.list_threads() == []
        assert local.namespaces() == (["ann"] if how == "delete" else [])
        fresh = await handler_on(local).on_message_send(request("Hello again"), caller())
        assert await listed(handler.task_store) == ([fresh.id], 1)

    asyncio.run(main())


def test_a_deleted_tasks_version_means_nothing_for_a_new_task_with_its_id(store):
    async def main():
        old = await save(store, task())
        await store.delete("t", caller())
        await save(store, task(), event=piece("new"))
        with pytest.raises(TaskNotFoundError):
            await save(store, task(), old)
        assert [event async for event in follow(store.keep, old)] == []

    asyncio.run(main())


def test_text_that_was_changed_in_the_store_is_not_written_back(store):
    async def main():
        secret = task(history=[message("secret")])
        version = await save(store, secret)
        threads = store.keep.namespace("ann").checkpointer
        saved = threads.load_checkpoint("t")
        saved.state["a2a_task"]["history"] = [{"parts": [{"text": "[redacted]"}]}]
        threads.save_state("t", saved.state, checkpoint_id=saved.checkpoint.id)
        with pytest.raises(ConcurrentTaskModificationError):
            await save(store, secret, version)
        await save(store, task(state="CANCELED", history=secret.history), version)
        assert "secret" not in str((await store.get("t", caller())).task)

    asyncio.run(main())


def test_a_fork_is_a_task_of_its_own(store):
    async def main():
        version = await save(store, task(seconds=1))
        threads = store.keep.namespace("ann").checkpointer
        threads.fork("t", "u")
        await save(store, task(state="COMPLETED", seconds=2), version)
        threads.update_thread("u", metadata=threads.get_thread("t").metadata)
        assert (await store.get("u", caller())).task == task("u", seconds=1)
        assert await listed(store, status="TASK_STATE_WORKING") == (["u"], 1)

    asyncio.run(main())


def test_another_frameworks_thread_is_left_alone(store):
    async def main():
        (threads := store.keep.namespace("ann").checkpointer).save_state("t", {"step": 1})
        assert await store.get("t", caller()) is await store.get("x" * 500, caller()) is None
        assert await listed(store) == ([], 0)
        await store.delete("t", caller())
        with pytest.raises(statekeep.ConflictError, match="not an A2A task"):
            await save(store, task())
        assert threads.load_state("t") == {"step": 1}

    asyncio.run(main())


def test_a_task_comes_back_exactly(store):
    parts = [Part(text=""), Part(raw=b"\0\xff"), Part(url=""), Part(), Part(data={}), Part(data={})]
    parts[-1].data.null_value = 0
    odd = task(seconds=0, artifacts=[Artifact(parts=parts, extensions=[""]), Artifact()])
    odd.metadata.update({"n": [math.nan, -math.inf, -0.0, True, None, [], {}], "fields": {"": ""}})
    odd.metadata.fields["unset"].SetInParent()
    odd.status.state, odd.status.timestamp.nanos = 99, 1
    odd.status.message.metadata.SetInParent()
    odd.status.MergeFromString(b"\xf8\x07\x01")  # a field of a later protocol
    asyncio.run(save(store, odd))
    found = asyncio.run(store.get("t", caller())).task
    assert found.SerializeToString(deterministic=True) == odd.SerializeToString(deterministic=True)


def test_a_growing_task_is_stored_in_proportion_to_its_size(store):
    async def grow(owner, saves):
        rng, version = random.Random(1), MISSING
        grown = task(artifacts=[Artifact(artifact_id="a"), Artifact(artifact_id="b")])
        for number in range(saves):
            text = rng.randbytes(150).hex()
            grown.metadata.update({f"key {number % 9}": number})
            if number % 3 == 2:
                grown.history.append(message(text))
            else:
                grown.artifacts[number % 3].parts.add(text=text)
            event = grown if number % 3 == 2 else piece(text)
            version = await save(store, grown, version, event, owner)
        return store.keep.namespace(owner).usage().total_bytes

    small, large = asyncio.run(grow("ann", 100)), asyncio.run(grow("bob", 400))
    assert large < 6 * small
    assert large < 400 * 300 * 5


def test_a_listing_loads_only_its_page(store):
    async def main():
        for n in range(60):
            state = ("WORKING", "COMPLETED")[n % 2]
            version = await save(store, task(f"t{n}", "SUBMITTED", context_id=f"c{n % 3}"))
            await save(store, task(f"t{n}", state, n, f"c{n % 3}"), version)
        logs = store.keep._engine.logs
        with (
            patch.object(logs, "read", wraps=logs.read) as read,
            patch.object(logs, "read_many", return_value={}),
        ):
            filters = {"status": "TASK_STATE_WORKING", "context_id": "c0", "page_size": 2}
            assert await listed(store, **filters) == (["t54", "t48"], 10)
        assert read.call_count == 2

    asyncio.run(main())


def test_a_first_listing_reads_all_summaries_in_one_request(store):
    for n in range(100):
        asyncio.run(save(store, task(f"t{n}", seconds=n)))
    with store_requests(store.keep) as requests:
        assert asyncio.run(listed(store, page_size=1)) == (["t99"], 100)
    assert requests == ["get_many"]


def test_a_listing_leaves_out_a_damaged_task_and_reads_past_a_damaged_summary(store, caplog):
    for name in "abc":
        asyncio.run(save(store, task(name)))
    assert asyncio.run(listed(store)) == (["c", "b", "a"], 3)
    ann, engine = store.keep.namespace("ann")._namespace, store.keep._engine
    engine.store.put(ann.key(THREADS, "a"), b"not what was stored", ANY)
    engine.logs.delete(key := ann.key(STATES, "b"), ANY)
    engine.logs.append(key, [b"not what was stored"], None)
    assert asyncio.run(listed(store)) == (["c", "a"], 2)
    assert "leaves out 'b'" in caplog.text


@pytest.mark.parametrize("dies_in", ["save_state", "the summary"])
def test_a_listing_is_right_after_a_writer_dies(store, dies_in):
    put_summary = _thread.put_summary

    def put_only_blanks(*arguments):
        return None if arguments[-1] else put_summary(*arguments)

    async def main():
        version, done = await save(store, task()), task(state="COMPLETED")
        if dies_in == "save_state":
            with (
                patch.object(statekeep.Checkpointer, "save_state", side_effect=OSError),
                pytest.raises(OSError),  # noqa: PT011
            ):
                await save(store, done, version)
        else:
            with patch.object(_thread, "put_summary", put_only_blanks):
                await save(store, done, version)
        return [
            (await listed(store, status=f"TASK_STATE_{s}"))[1] for s in ("WORKING", "COMPLETED")
        ]

    assert asyncio.run(main()) == ([1, 0] if dies_in == "save_state" else [0, 1])


@pytest.mark.parametrize(
    ("state", "status"),
    [
        ("WORKING", None),
        ("INPUT_REQUIRED", "waiting"),
        ("AUTH_REQUIRED", "waiting"),
        ("COMPLETED", "finished"),
        ("FAILED", "failed"),
        ("REJECTED", "failed"),
        ("CANCELED", "cancelled"),
    ],
)
def test_the_catalog_and_the_reader_agree_on_the_status(store, state, status):
    version = asyncio.run(save(store, task(state="INPUT_REQUIRED")))
    asyncio.run(save(store, task(state=state), version))
    ann = store.keep.namespace("ann")
    assert [t.status for t in ann.checkpointer.recent_threads(status=status).threads] == [status]
    assert getattr(ann.view("t").reader().status(), "state", None) == status


def test_a_task_is_read_and_searched_without_the_sdk(tmp_path):
    parts = [Part(text="A stre"), Part(text="amed reply"), Part(raw=b"%PDF", filename="a.pdf")]
    parts.append(Part(data={"number_value": 7}))
    report = Artifact(artifact_id="a", name="report", parts=parts)
    with StatekeepTaskStore(tmp_path) as store:
        asyncio.run(
            save(store, task(state="COMPLETED", history=[message("Hi")], artifacts=[report]))
        )
    code = """
import sys; sys.modules["a2a"] = sys.modules["google"] = None
import statekeep
ann = statekeep.open(sys.argv[1]).namespace("ann")
asked, reply = ann.transcript("t")
text, file, data = reply.parts
assert (asked.role, asked.text, asked.id) == ("user", "Hi", "m-Hi")
assert (reply.role, reply.name, text.text) == ("assistant", "report", "A streamed reply")
assert (file.name, file.data, data.value) == ("a.pdf", b"%PDF", 7)
assert [match.where for match in ann.search_threads("streamed")] == ["message"]
assert ann.view("t").status().state == "finished"
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_copying_again_brings_only_what_changed_and_hides_nothing(store):
    async def main():
        source = InMemoryTaskStore()
        for n in range(55):
            await source.save(task(f"t{n}", seconds=n, history=[message("Hi")]), caller())
        await source.save(task("bobs"), caller("bob"))
        assert [await store.copy_from(source, caller()) for _ in range(2)] == [55, 0]
        everything = ListTasksRequest(page_size=100), caller()
        assert await store.list(*everything) == await source.list(*everything)
        await save(store, task("t1", "FAILED"), (await store.get("t1", caller())).version)
        await source.save(task("t0", "COMPLETED"), caller())
        with pytest.raises(statekeep.ConflictError, match=r"\(1 in all\): 't1'"):
            await store.copy_from(source, caller())
        found = [(await store.get(name, caller())).task for name in ("t0", "t1")]
        assert found == [task("t0", "COMPLETED"), task("t1", "FAILED")]

    asyncio.run(main())
