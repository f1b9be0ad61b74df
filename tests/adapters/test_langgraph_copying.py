"""Moving in from another saver."""

# ruff: noqa: E402
import asyncio

import pytest

from support.packages import require

require("langgraph.checkpoint.sqlite")

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver
from support.graphs import (
    STATES,
    DeltaLog,
    Log,
    approval,
    chat,
    contents,
    say,
    sqlite_saver,
    thread,
)


@pytest.mark.parametrize("schema", [Log, DeltaLog])
def test_a_thread_interrupted_on_sqlite_resumes_on_statekeep(file_uri, schema):
    source, ran = sqlite_saver(), []
    approval(source, ran, schema).invoke({"log": ["go"]}, thread())
    say(chat(source), "hi", thread("other"))
    assert StatekeepSaver(file_uri).copy_from(source) == ["other", "t"]
    saver = StatekeepSaver(file_uri)
    assert list(saver.list(None)) == list(source.list(None))
    graph = approval(saver, ran, schema)
    assert graph.invoke(Command(resume="yes"), thread())["log"] == ["go", "a", "yes", "c", "end"]
    assert graph.get_state(thread()).values["log"] == ["go", "a", "yes", "c", "end"]
    assert sorted(ran) == ["a", "c", "draft", "end"]


@pytest.mark.parametrize("schema", STATES.values(), ids=STATES)
def test_a_copy_has_every_branch_and_goes_on(schema):
    source, saver = InMemorySaver(), StatekeepSaver("memory://")
    before, after = chat(source, schema), chat(saver, schema)
    say(before, "a")
    past = before.get_state(thread()).config
    say(before, "b")
    say(before, "c", past)
    asyncio.run(saver.acopy_from(source))
    assert list(after.get_state_history(thread())) == list(before.get_state_history(thread()))
    assert say(after, "d", past) == ["a", "seen 1", "d", "seen 3"]
    saver.prune(["t"])
    assert contents(after.get_state(thread()).values) == ["a", "seen 1", "d", "seen 3"]


def test_an_async_saver_is_copied(tmp_path):
    source = sqlite_saver(tmp_path / "old.db")
    for name in ("wanted", "unwanted"):
        say(chat(source), "hi", thread(name))
    saver = StatekeepSaver("memory://")

    async def copy():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "old.db")) as old:
            return await saver.acopy_from(old, ["wanted", "unknown"])

    assert asyncio.run(copy()) == ["wanted"]
    assert list(saver.list(None)) == list(source.list(thread("wanted")))


def test_copying_again_adds_only_what_is_new_and_buries_nothing():
    source, saver = sqlite_saver(), StatekeepSaver("memory://")
    say(chat(source), "a")
    saver.copy_from(source)
    size = saver.keep.usage().total_bytes
    saver.copy_from(source)
    assert saver.keep.usage().total_bytes == size
    say(chat(source), "b")
    saver.copy_from(source)
    assert list(saver.list(None)) == list(source.list(None))
    say(chat(saver), "here")
    saver.copy_from(source)
    say(chat(source), "there")
    with pytest.raises(statekeep.ConflictError, match="source lacks"):
        saver.copy_from(source)
    assert say(chat(saver), "c")[::2] == ["a", "b", "here", "c"]
