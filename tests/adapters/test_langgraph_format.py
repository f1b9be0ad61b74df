"""Threads that the first release saved for LangGraph load, and go on.

To write a new release's archive, run this file with its path, and with `PYTHONPATH=tests`.
"""

# ruff: noqa: E402
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from support.packages import require
from support.programs import unpack

require("langgraph.checkpoint.sqlite")

from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from statekeep_adapters.langgraph import StatekeepSaver, StatekeepStore
from support.format_archives import unpacked
from support.graphs import STATES, Log, chat, each, say, thread

QUESTIONS = [f"question {number}" for number in range(7)]


def fan_out(saver):
    graph = StateGraph(Log)
    graph.add_node("quick", lambda pattern: {"log": [pattern]})
    graph.add_node("ask", lambda question: {"log": [interrupt(question)]})
    sends = [Send("quick", re.compile("a+")), Send("ask", "go on?")]
    return graph.add_conditional_edges(START, lambda _: sends).compile(checkpointer=saver)


def write(folder):
    with StatekeepSaver(folder) as saver:
        for name, schema in STATES.items():
            for question in QUESTIONS:
                say(chat(saver, schema), question, thread(name))
        fan_out(saver).invoke({"log": []}, thread("interrupted"))
        StatekeepStore(saver.keep).put(("users", "ada"), "likes", {"tea": True})


@pytest.fixture
def saver(tmp_path):
    archive = Path(__file__).parents[1] / "format" / "format-1-langgraph.tar.xz"
    unpack(archive, tmp_path)
    with StatekeepSaver(tmp_path) as saver:
        yield saver


@each("kind", STATES)
def test_a_chat_goes_on(saver, kind):
    graph = chat(saver, STATES[kind])
    say(graph, "later", thread(kind))
    texts = [message.content for message in graph.get_state(thread(kind)).values["messages"]]
    assert texts[::2] == [*QUESTIONS, "later"]
    assert texts[1::2] == [f"seen {count}" for count in range(1, 16, 2)]


def test_a_transcript_loads_as_a_list_even_where_langgraph_has_no_transcripts(saver):
    assert say(chat(saver), "later", thread("transcript"))[::2] == [*QUESTIONS, "later"]


def test_an_interrupted_run_resumes(saver):
    final = fan_out(saver).invoke(Command(resume="yes"), thread("interrupted"))
    assert final == {"log": [re.compile("a+"), "yes"]}


def test_the_store_has_its_item(saver):
    [item] = StatekeepStore(saver.keep).search(("users",))
    assert (item.namespace, item.key, item.value) == (("users", "ada"), "likes", {"tea": True})
    StatekeepStore(saver.keep).put(item.namespace, item.key, {"tea": False})
    assert StatekeepStore(saver.keep).get(item.namespace, item.key).created_at == item.updated_at


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        shutil.rmtree(f"{folder}/.locks")
        shutil.make_archive(sys.argv[1].removesuffix(".tar.xz"), "xztar", folder)


def test_a_send_that_the_first_release_saved_loads(tmp_path):
    with StatekeepSaver(unpacked("format-1-adapters", tmp_path) / "send") as saver:
        checkpoint = saver.get({"configurable": {"thread_id": "t"}})
    assert checkpoint["channel_values"] == {"tasks": [Send("node", 1)]}
