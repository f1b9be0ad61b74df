"""Moving in from another saver."""

# ruff: noqa: E402
import asyncio
import dataclasses
import enum
import json
import sys
from collections import namedtuple

import pytest

from support.packages import require

require("langgraph.checkpoint.sqlite")

import pydantic
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver
from support.graphs import (
    LOGS,
    STATES,
    approval,
    chat,
    contents,
    each,
    say,
    sqlite_saver,
    thread,
)


def listed(saver):
    """The oldest savers list a checkpoint's pending writes in another order."""
    return [
        found._replace(pending_writes=sorted(found.pending_writes, key=lambda write: write[:2]))
        for found in saver.list(None)
    ]


@each("schema", LOGS)
def test_a_thread_interrupted_on_sqlite_resumes_on_statekeep(file_uri, schema):
    source, ran = sqlite_saver(), []
    approval(source, ran, schema).invoke({"log": ["go"]}, thread())
    say(chat(source), "hi", thread("other"))
    assert StatekeepSaver(file_uri).copy_from(source) == ["other", "t"]
    saver = StatekeepSaver(file_uri)
    assert listed(saver) == listed(source)
    latest = saver.keep.checkpointer.history("t")[0]
    assert latest.created_at.isoformat() == source.get(thread())["ts"]
    graph = approval(saver, ran, schema)
    assert graph.invoke(Command(resume="yes"), thread())["log"] == ["go", "a", "yes", "c", "end"]
    assert graph.get_state(thread()).values["log"] == ["go", "a", "yes", "c", "end"]
    assert sorted(ran) == ["a", "c", "draft", "end"]


@each("schema", STATES)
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


class Invoice(pydantic.BaseModel):
    total: int


@dataclasses.dataclass
class Line:
    price: int


class Status(enum.Enum):
    OPEN = "open"


Point = namedtuple("Point", "x y")


class Reversing:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


def holding(source, value):
    checkpoint = empty_checkpoint() | {"channel_values": {"x": [value]}}
    checkpoint["channel_versions"] = {"x": 1}
    source.put(thread(checkpoint_ns=""), checkpoint, {}, {"x": 1})
    return source


@pytest.mark.parametrize("value", [Invoice(total=1), Line(2), Status.OPEN, Point(1, 2)], ids=repr)
@pytest.mark.parametrize(
    "new_source",
    [sqlite_saver, InMemorySaver, lambda: InMemorySaver(serde=EncryptedSerializer(Reversing()))],
)
def test_a_copy_is_refused_where_a_class_cannot_be_imported(new_source, value, monkeypatch):
    source, saver = holding(new_source(), value), StatekeepSaver("memory://")
    say(chat(source), "hi", thread("a"))
    name = type(value).__name__
    with monkeypatch.context() as patch:
        patch.delattr(sys.modules[__name__], name)
        with pytest.raises(statekeep.EncodingError, match=f"{name} that it cannot rebuild"):
            saver.copy_from(source)
        assert saver.keep.checkpointer.list_threads() == []
        # The source itself is left as forgiving as it was.
        assert type(source.get(thread())["channel_values"]["x"][0]) is not type(value)
    assert saver.copy_from(source) == ["a", "t"]
    [loaded] = saver.get(thread())["channel_values"]["x"]
    assert (type(loaded), loaded) == (type(value), value)


def test_plain_data_is_copied_only_on_request(monkeypatch):
    source, saver = holding(InMemorySaver(), Invoice(total=1)), StatekeepSaver("memory://")
    monkeypatch.delattr(sys.modules[__name__], "Invoice")
    with pytest.raises(statekeep.EncodingError, match="allow_plain=True"):
        asyncio.run(saver.acopy_from(source))
    asyncio.run(saver.acopy_from(source, allow_plain=True))
    assert saver.get(thread())["channel_values"] == {"x": [{"total": 1}]}


def test_a_missing_class_in_json_is_refused():
    class Early(JsonPlusSerializer):
        def dumps_typed(self, value):
            return "json", json.dumps(value).encode()

    gone = {"lc": 2, "type": "constructor", "id": ["gone", "Invoice"], "kwargs": {"total": 1}}
    with pytest.raises(statekeep.EncodingError, match=r"gone\.Invoice"):
        StatekeepSaver("memory://").copy_from(holding(InMemorySaver(serde=Early()), gone))
