"""The Claude Agent SDK's session store, called as the SDK calls it."""

import asyncio
import json
import os
import random
import signal
import uuid
from itertools import count
from unittest.mock import patch

import pytest

import statekeep
from support.children import child, in_children
from support.counting import log_reads
from support.packages import require
from support.parity import assert_same_answers
from support.store_calls import store_requests
from support.stores import damage, files_with

require("claude_agent_sdk")

import claude_agent_sdk as sdk  # noqa: E402
from claude_agent_sdk._internal.transcript_mirror_batcher import TranscriptMirrorBatcher  # noqa: E402
from claude_agent_sdk.testing import run_session_store_conformance  # noqa: E402

from statekeep_adapters.claude_agent import StatekeepSessionStore  # noqa: E402

KEY = {"project_key": "shop", "session_id": "s1"}
SUB = KEY | {"subpath": "subagents/agent-1"}
run = asyncio.run


def said(text, name=None, role="user", **more):
    message = {"role": role, "content": text}
    return {"type": role, "uuid": name or str(uuid.uuid4()), "message": message, **more}


def title(text):
    return {"type": "custom-title", "customTitle": text}


def assert_the_summary_is_right(store):
    [summary] = run(store.list_session_summaries("shop"))
    assert summary["data"] == sdk.fold_session_summary(None, KEY, run(store.load(KEY)))["data"]
    return summary["data"]


@pytest.fixture
def store():
    with StatekeepSessionStore("memory://") as opened:
        yield opened


def test_the_sdks_contracts_hold_and_none_is_skipped(uri):
    made = count()
    with statekeep.open(uri) as keep:
        run(
            run_session_store_conformance(
                lambda: StatekeepSessionStore(keep.namespace(f"n{next(made)}"))
            )
        )
    # One store to look for the optional methods, and one for each contract that runs.
    assert next(made) == 1 + 14


@pytest.mark.parametrize("seed", range(4))
def test_random_calls_answer_as_the_stock_store_does(seed, store):
    async def script(store):
        pick = random.Random(seed)
        for number in range(200):
            project = pick.choice(["a", "-home-ann", "é"])
            main = {"project_key": project, "session_id": pick.choice(["s1", "s2", "S1"])}
            key = main | pick.choice([{}, {}, {"subpath": "subagents/x"}, {"subpath": "y"}])
            if (roll := pick.random()) < 0.5:
                time = f"2025-01-01T00:00:{number % 60:02}Z"
                entries = [
                    said(f"Turn {number} \ud83d", f"u{number}", timestamp=time, cwd=project),
                    said([{"type": "text", "text": "Yes"}], f"a{number}", "assistant", n=2**70),
                    title(f"Title {number % 3}"),
                    {"type": "tag", "tag": pick.choice(["", "red"]), "more": [1.5, None, True]},
                ]
                await store.append(key, pick.sample(entries, pick.randint(1, 4)))
            elif roll < 0.6:
                await store.delete(key)
            yield await store.load(key)
            yield sorted(await store.list_subkeys(main))
            yield sorted(each["session_id"] for each in await store.list_sessions(project))
            yield {s["session_id"]: s["data"] for s in await store.list_session_summaries(project)}

    assert_same_answers(script, sdk.InMemorySessionStore(), store)


@pytest.mark.parametrize("key", [KEY, SUB], ids=["main", "subagent"])
def test_an_entry_with_a_uuid_counts_once_and_others_are_never_merged(key, store):
    first, second, changed = said("One"), said("Two", "b"), said("Two, again", "b")
    run(store.append(key, [first, title("T"), first, title("T")]))
    run(store.append(key, [first, second, title("T")]))
    run(store.append(key, [changed]))
    assert run(store.load(key)) == [first, title("T"), title("T"), changed, title("T")]


def test_processes_that_append_at_once_double_nothing_and_leave_the_summary_right(shared_uri):
    shared = [said(f"Turn {number}") for number in range(5)]

    def append(worker, start):
        with StatekeepSessionStore(shared_uri) as store:
            start()
            for entry in shared:
                for key in (KEY, SUB):
                    run(
                        store.append(
                            key, [entry, title(f"{worker} {entry['uuid']}"), title("T")][::-1]
                        )
                    )

    statekeep.open(shared_uri).close()
    in_children(3, append)
    with StatekeepSessionStore(shared_uri) as store:
        for key in (KEY, SUB):
            entries = run(store.load(key))
            assert [entry for entry in entries if "uuid" in entry] == shared
            assert (len(entries), entries.count(title("T"))) == (35, 15)
        assert_the_summary_is_right(store)


@pytest.mark.parametrize("before", [[], [said("First"), title("Old")]], ids=["new", "existing"])
def test_a_kill_between_the_entries_and_their_summary_leaves_it_right(before, shared_uri):
    def die():
        with StatekeepSessionStore(shared_uri) as store:
            run(store.append(KEY, before))
            statekeep.Checkpointer.put_thread = lambda *_, **__: os.kill(
                os.getpid(), signal.SIGKILL
            )
            run(store.append(KEY, [title("New")]))

    with child(die) as dying:
        dying.process.join()
        assert dying.process.exitcode == -signal.SIGKILL
    with StatekeepSessionStore(shared_uri) as store:
        assert assert_the_summary_is_right(store)["custom_title"] == "New"


def test_a_summary_that_cannot_be_stored_fails_neither_the_append_nor_the_listing(store):
    with patch.object(
        statekeep.Checkpointer, "put_thread", side_effect=statekeep.BackendError("full")
    ):
        run(store.append(KEY, [title("T")]))
        assert assert_the_summary_is_right(store)["custom_title"] == "T"


def test_listing_reads_no_entry(shared_uri):
    names = [str(uuid.uuid4()) for _ in range(10)]
    project = sdk.project_key_for_directory("/shop")
    with StatekeepSessionStore(shared_uri) as store:
        for name in names:
            key = {"project_key": project, "session_id": name}
            run(store.append(key, [said(f"About {name}")]))
            run(store.append(key | {"subpath": "x"}, [said("Below")]))
    with StatekeepSessionStore(shared_uri) as store, log_reads(store.keep) as sizes:
        found = run(sdk.list_sessions_from_store(store, "/shop"))
        assert {each.session_id: each.summary for each in found} == {n: f"About {n}" for n in names}
        assert sum(sizes) == 0
        run(store.load(key))
        assert sum(sizes) > 0


def test_an_append_reads_its_conversation_twice(store):
    run(store.append(KEY, [said("Hi")]))
    with log_reads(store.keep) as sizes:
        run(store.append(KEY, [title("T")]))
    assert len(sizes) == 2


def test_the_sdks_listing_looks_at_the_store_once_and_is_never_stale(store):
    project, names = sdk.project_key_for_directory("/shop"), [str(uuid.uuid4()) for _ in "ab"]
    for number, name in enumerate(names, 1):
        run(store.append({"project_key": project, "session_id": name}, [said("Hi")]))
        assert len(run(sdk.list_sessions_from_store(store, "/shop"))) == number
    with store_requests(store.keep) as requests:
        run(sdk.list_sessions_from_store(store, "/shop"))
    assert requests == ["scan"]


def test_the_session_that_was_appended_to_last_has_the_latest_time(store):
    for at, name in enumerate(["s1", "s2", "s1"]):
        with patch("statekeep._runtime.clock.now", lambda at=at: 1_800_000_000_000_000 + at * 5000):
            run(store.append(KEY | {"session_id": name}, [said("Hi")]))
    times = {each["session_id"]: each["mtime"] for each in run(store.list_sessions("shop"))}
    assert times == {"s1": 1_800_000_000_010, "s2": 1_800_000_000_005}


def test_a_summary_follows_what_is_done_to_the_conversation(store):
    project = store.keep.namespace("shop")
    run(store.append(KEY, [said("My PIN is 1234", "m1"), said("Hello", "m2"), title("Cards")]))
    assert project.checkpointer.get_thread("s1").name == "Cards"
    project.conversation("s1").add_messages([said("My PIN is hidden", "m1")], ids=["m1"])
    assert assert_the_summary_is_right(store)["first_prompt"] == "My PIN is hidden"
    project.conversation("s1").delete_message("m1")
    run(store.append(KEY, [said("More")]))
    assert "PIN" not in repr(project.checkpointer.get_thread("s1"))
    project.conversation("s1").clear()
    assert run(store.list_sessions("shop")) == []
    info = project.checkpointer.get_thread("s1")
    assert (info.name, info.metadata) == (None, {})


def test_a_listing_sees_another_workers_changes_and_shares_nothing_with_its_caller(sqlite_uri):
    with StatekeepSessionStore(sqlite_uri) as store, StatekeepSessionStore(sqlite_uri) as other:
        for text in ("One", "Two"):
            run(other.delete(KEY))
            run(other.append(KEY, [said(text)]))
            assert assert_the_summary_is_right(store).pop("first_prompt") == text
            assert assert_the_summary_is_right(store)["first_prompt"] == text


def test_a_listing_leaves_out_a_damaged_session_and_loading_it_raises(tmp_path, caplog):
    with StatekeepSessionStore(tmp_path) as store:
        run(store.append(KEY | {"session_id": "s2"}, [said("Fine")]))
        with patch.object(statekeep.Checkpointer, "put_thread"):
            run(store.append(KEY, [{"type": "zq-damaged"}]))
    damage(tmp_path, b"zq-damaged")
    with StatekeepSessionStore(tmp_path) as store:
        assert [each["session_id"] for each in run(store.list_sessions("shop"))] == ["s2"]
        assert "leaves out 's1'" in caplog.text
        with pytest.raises(statekeep.CorruptDataError):
            run(store.load(KEY))


def test_the_programs_own_labels_and_threads_are_left_alone(store):
    project = store.keep.namespace("shop")
    project.checkpointer.update_thread("s1", name="Mine", owner="ann", metadata={"plan": "pro"})
    project.conversation("chat").add_messages([{"type": "message"}])
    project.checkpointer.save_state("graph", {"step": 1})
    run(store.append(KEY, [said("Hi")]))
    assert [each["session_id"] for each in run(store.list_sessions("shop"))] == ["s1"]
    info = project.checkpointer.get_thread("s1")
    assert (info.name, info.owner, info.metadata["plan"]) == ("Mine", "ann", "pro")
    with pytest.raises(statekeep.ConfigError, match="another framework"):
        run(store.append(KEY | {"session_id": "graph"}, [said("Hi")]))


def test_a_pruned_and_copied_session_is_whole(store):
    entries = [said("One"), said("Two"), said("Three")]
    for entry in entries:
        run(store.append(KEY, [entry]))
        run(store.append(SUB, [entry]))
    store.keep.namespace("shop").checkpointer.prune("s1", keep_last=1, finished_tracks=True)
    with StatekeepSessionStore("memory://") as other:
        store.keep.copy_to(other.keep)
        assert run(other.load(KEY)) == run(other.load(SUB)) == entries
        assert_the_summary_is_right(other)


REMOVALS = {
    "delete_thread": lambda project: project.checkpointer.delete_thread("s1"),
    "erase_thread": lambda project: project.erase_thread("s1"),
    "erase": lambda project: project.erase(),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_all_of_a_session_goes_and_a_run_that_loaded_it_cannot_bring_it_back(removal, tmp_path):
    async def scenario(store, other):
        for key in (KEY, SUB):
            await store.append(key, [said("zq-secret"), title("zq-secret")])
        await store.load(KEY)
        await asyncio.to_thread(REMOVALS[removal], other.namespace("shop"))
        for key in (KEY, SUB, KEY | {"subpath": "new"}):
            with pytest.raises(statekeep.ErasedError):
                await store.append(key, [said("zq-secret")])
        assert await store.list_sessions("shop") == await store.list_subkeys(KEY) == []
        assert other.namespace("shop").checkpointer.list_threads() == []
        assert not files_with(tmp_path, b"zq-secret")
        assert await store.load(KEY) is None
        await store.append(KEY, [title("Afresh")])
        assert await store.load(KEY) == [title("Afresh")]

    with StatekeepSessionStore(tmp_path) as store, statekeep.open(tmp_path) as other:
        run(scenario(store, other))


def test_after_an_erase_the_sdks_mirror_stores_a_new_session_but_not_an_old_one(sqlite_uri):
    async def scenario(store, other):
        async def on_error(key, _):
            refused.append(key["session_id"])

        async def mirror(name):
            batcher.enqueue(f"/projects/shop/{name}.jsonl", [said("Hi")])
            await batcher.flush()

        refused, batcher = [], TranscriptMirrorBatcher(store, "/projects", on_error)
        await mirror("old")
        await store.load(KEY)
        await other.namespace("shop").aerase()
        await mirror("old")
        await mirror("new")
        assert refused == ["old"]
        assert [each["session_id"] for each in await store.list_sessions("shop")] == ["new"]

    with StatekeepSessionStore(sqlite_uri) as store, statekeep.open(sqlite_uri) as other:
        run(scenario(store, other))


def test_a_delete_just_before_the_summary_is_stored_leaves_nothing(store):
    threads, put = store.keep.namespace("shop").checkpointer, statekeep.Checkpointer.put_thread

    def late(*arguments, **options):
        threads.delete_thread("s1")
        return put(*arguments, **options)

    with patch.object(statekeep.Checkpointer, "put_thread", late):
        run(store.append(KEY, [said("Hi")]))
    assert threads.list_threads() == []


def test_the_status_is_how_the_last_turn_ended(store):
    def status_after(*entries):
        run(store.append(KEY, list(entries)))
        return store.keep.namespace("shop").view("s1").status()

    def reply(reason, **more):
        return said("", role="assistant", **more) | {"message": {"stop_reason": reason}}

    assert status_after(said("Hi"), reply("tool_use")) is None
    assert status_after(reply("stop_sequence", isApiErrorMessage=True)).state == "failed"
    assert status_after(title("Renamed")).state == "failed"
    assert status_after(said("Again"), reply("end_turn"), title("T")).state == "finished"


def test_a_transcript_is_the_live_branch_and_survives_odd_entries(store):
    entries = [
        said("Hi", "a", parentUuid=None, timestamp="never"),
        said("First try", "b", "assistant", parentUuid="a"),
        {"type": "user", "uuid": 5, "message": "?"},
        {"type": "assistant", "uuid": "x", "parentUuid": ["a"], "message": {"id": []}},
        said("Second try", "c", "assistant", parentUuid="a"),
        said("Thanks", "d"),
    ]
    run(store.append(KEY, entries))
    view = store.keep.namespace("shop").view("s1")
    assert [(m.id, m.text) for m in view.messages()] == [
        ("a", "Hi"),
        ("c", "Second try"),
        ("d", "Thanks"),
    ]
    assert [m.text for m in view.abandoned()] == ["First try"]


def test_bad_entries_are_refused_and_none_of_their_batch_is_stored(store):
    for entries in ({"type": "user"}, [said("Hi"), "text"]):
        with pytest.raises(TypeError, match="list of dicts"):
            run(store.append(KEY, entries))
    with pytest.raises(statekeep.EncodingError):
        run(store.append(KEY, [said("Hi"), said(object())]))
    run(store.append(KEY, []))
    assert (run(store.load(KEY)), run(store.list_sessions("shop"))) == (None, [])


def test_copying_another_store_adds_only_what_is_new(store):
    old = sdk.InMemorySessionStore()
    run(old.append(KEY, [said("Hi"), title("T")]))
    run(old.append(SUB, [said("Below")]))
    run(old.append(KEY | {"project_key": "other"}, [said("Elsewhere")]))
    assert [run(store.copy_from(old, "shop")) for _ in range(2)] == [3, 0]
    run(old.append(KEY, [title("T"), said("More")]))
    assert run(store.copy_from(old, "shop")) == 2
    assert [run(store.load(key)) for key in (KEY, SUB)] == [run(old.load(k)) for k in (KEY, SUB)]
    assert store.keep.namespaces() == ["shop"]
    with pytest.raises(statekeep.ConfigError, match="name those to copy"):
        run(store.copy_from(old))


def test_copying_a_folder_waits_for_a_half_written_line_and_names_a_bad_one(store, tmp_path):
    with pytest.raises(statekeep.ConfigError, match="no config folder"):
        run(store.copy_from(tmp_path))
    (path := tmp_path / "projects/shop/s1.jsonl").parent.mkdir(parents=True)
    entries = [said("One\u2028line"), said("Two")]
    text = "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)
    for written in (text[:-9], text):
        path.write_text(written, "utf-8")
        assert run(store.copy_from(tmp_path)) == 1
    assert run(store.load(KEY)) == entries
    path.write_text(text + "oops\n", "utf-8")
    with pytest.raises(statekeep.ConfigError, match=r"Line 3 of .*s1\.jsonl"):
        run(store.copy_from(tmp_path))
    assert run(store.copy_from(tmp_path, "another project")) == 0
