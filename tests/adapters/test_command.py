"""The command and the inspector on the adapters' threads, in a process without their classes."""

import asyncio
import importlib
import inspect
import json
import subprocess
import sys
from urllib.parse import urlencode

import pytest

from support.browser import chromium, inspector, new_page
from support.command import run, run_json
from support.packages import require

SKY = '→ sky({"city": "Oslo"})\n  ← '
# By the test module whose `turn` drives it: how its tool call reads. Agentle stores none.
CALLS = {
    "10xgraph": SKY + '"Snow in Oslo"',
    "adk": SKY + '{"result": "Snow in Oslo"}',
    "agent_framework": SKY + '"Snow in Oslo"',
    "agentle": "",
    "langgraph_graphs": '→ remember({"city": "Weather?"})\n  ← "before: []"',
    "openai_agents": '→ weather({"city": "Weather?"})\n  ← "rain in Weather?"',
    "pydantic_ai": SKY + '{"snow": "1.50"}',
    "strands": SKY + '"Snow in Oslo"',
}
PRUNE_THEN_SHOW = """
import contextlib, json, sys, statekeep_cli
for arguments in json.loads(sys.argv[1]):
    with contextlib.suppress(SystemExit):
        statekeep_cli.main(arguments)
assert "statekeep_adapters" not in sys.modules
"""


@pytest.mark.filterwarnings("ignore:.*is experimental")
@pytest.mark.parametrize("framework", CALLS)
def test_a_thread_reads_as_a_chat_and_goes_on_after_a_prune(file_uri, framework):
    module = importlib.import_module(f"adapters.test_{framework}")

    def turn(text):
        result = (getattr(module, "turn", None) or module.agent_turn)(file_uri, text)
        if inspect.iscoroutine(result):
            asyncio.run(result)

    path = ["app", "ada"] if framework == "adk" else []
    where = ["--uri", file_uri, *(f"--namespace={name}" for name in path)]
    turn("Weather?")
    turn("Thanks")
    [row] = run_json("threads", *where)
    name = row["thread_id"]
    if row["checkpoint"]:
        assert run_json("history", name, *where)[0]["id"] == row["checkpoint"]
        assert run_json("diff", name, *where)["changes"]
    commands = [["prune", "--keep-last=1", *where], ["show", name, *where]]
    program = [sys.executable, "-c", PRUNE_THEN_SHOW, json.dumps(commands)]
    shown = subprocess.check_output(program, text=True)
    assert all(text in shown for text in ("\n  Weather?\n", CALLS[framework], "\n  Thanks\n"))
    turn("Third")
    assert run_json("threads", *where)[0]["messages"] > row["messages"]
    # The browser comes last, since its driver keeps an event loop running.
    with inspector(file_uri) as address, chromium() as browser:
        page = new_page(browser, address)
        page.goto("/?" + urlencode({"ns": path, "q": "third", "deep": 1}, doseq=True))
        page.click("a.row")
        assert page.inner_text("#at mark") == "Third"
        assert page.locator(".data, .pill.warn, .status.bad, .status.warn").count() == 0
        assert page.locator(".half.result").count() >= bool(CALLS[framework])
        with page.expect_response("**/timeline?*") as answer:
            page.click("text=Timeline")
        assert answer.value.ok


@pytest.fixture
def graphs():
    require("langgraph.checkpoint.sqlite")
    return importlib.import_module("support.graphs")


@pytest.fixture
def saver(graphs, memory_uri, monkeypatch):
    monkeypatch.setenv("STATEKEEP_URI", memory_uri)
    return importlib.import_module("statekeep_adapters.langgraph").StatekeepSaver(memory_uri)


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("channel", ["plain", "delta", "transcript"])
def test_every_kind_of_langgraph_channel_reads_as_the_graph_does(
    graphs, saver, channel, durability
):
    graph = graphs.chat(saver, graphs.STATES[channel])
    for text in "abcdefg":
        expected = graphs.say(graph, text, durability=durability)
        assert [message["content"] for message in run_json("show", "t")["messages"]] == expected
        assert (
            f"+ channel_values.messages[{len(expected) - 1}]: (assistant)" in run("diff", "t").out
        )
        run("prune", "--keep-last", 1)


def test_a_graph_that_waits_for_a_person_stands_out(graphs, saver):
    graphs.approval(saver, []).invoke({"log": ["go"]}, graphs.thread())
    assert run_json("threads")[0]["status"] == "interrupted"
    assert (
        'Waiting at b > ask: It asked a question, and waits for the answer.\n  "refund"'
        in run("show", "t").out
    )
