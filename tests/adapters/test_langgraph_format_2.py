"""Threads and items that the second release saved for LangGraph load, and go on."""

# ruff: noqa: E402
import pytest

from support.format_archives import ARCHIVES
from support.format_contents import KEY
from support.packages import require
from support.programs import unpack

require("langgraph.checkpoint.sqlite")

from langgraph.types import Command

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver, StatekeepStore
from support.format_2_langgraph import QUESTIONS, approval, config, index
from support.graphs import STATES, chat, each, say


@pytest.fixture(params=["plain", "encrypted"])
def keep(request, tmp_path):
    unpack(ARCHIVES / "format-2-langgraph.tar.xz", tmp_path)
    uri, options = (tmp_path / request.param).as_uri(), {}
    if request.param == "encrypted":
        uri, options = f"encrypted+{uri}", {"keys": KEY}
    with statekeep.open(uri, create=False, **options) as keep:
        yield keep


@each("kind", STATES)
def test_a_chat_goes_on(keep, kind):
    graph = chat(StatekeepSaver(keep, owner="user"), STATES[kind])
    assert say(graph, "later", config(kind))[::2] == [*QUESTIONS, "later"]
    owned = keep.checkpointer.recent_threads(owner="ann").threads
    assert {thread.thread_id for thread in owned} == {*STATES, "interrupted"}


def test_a_run_that_was_interrupted_in_a_subgraph_resumes(keep):
    graph = approval(StatekeepSaver(keep, owner="user"))
    assert graph.invoke(Command(resume="yes"), config("interrupted")) == {"log": ["yes"]}


def test_the_store_lists_and_searches_its_items(keep):
    store = StatekeepStore(keep, index=index())
    assert {item.key for item in store.search(("users",))} == {"drink", "pet"}
    assert store.search(("users",), query="cat")[0].value == {"text": "a kitten"}
    assert store.list_namespaces() == [("users", "ann"), ("users", "bob")]
