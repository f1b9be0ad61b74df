"""`langgraph dev`, with the files that docs/langgraph.md gives."""

# ruff: noqa: E402
import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path

from support.packages import require

require("langgraph_api")

from langgraph_sdk import get_sync_client

import statekeep
from statekeep_adapters.langgraph import StatekeepSaver, StatekeepStore
from support.programs import ROOT, free_port, running, wait_until

AGENT = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

async def reply(state: MessagesState, *, store):
    answer = interrupt("Go on?")
    await store.aput(("answers",), answer, {"after": len(state["messages"])})
    return {"messages": [("ai", answer)]}

graph = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
"""
OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_ENDPOINT": "http://127.0.0.1:9",
}


@contextmanager
def server(folder):
    page = (ROOT / "docs/langgraph.md").read_text("utf-8")
    files = re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```$', page, re.MULTILINE | re.DOTALL)
    for name, text in [*files, ("agent.py", AGENT)]:
        (folder / name).write_text(text)
    port = free_port()
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    # Without a key, the server reports to no one.
    env = {name: value for name, value in os.environ.items() if not name.endswith("_KEY")}
    with (
        running(command, cwd=folder, env=env | OFFLINE, stdout=None, stderr=None),
        get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None) as client,
    ):
        wait_until(client.assistants.search, "langgraph dev")
        yield client


def test_the_server_keeps_its_threads_and_memories_in_statekeep(tmp_path):
    with server(tmp_path) as client:
        name = client.threads.create()["thread_id"]
        asked = client.runs.wait(name, "agent", input={"messages": [["user", "Hi"]]})
        assert asked["__interrupt__"][0]["value"] == "Go on?"
        done = client.runs.wait(name, "agent", command={"resume": "yes"})
        assert [message["content"] for message in done["messages"]] == ["Hi", "yes"]
        assert len(client.threads.get_history(name)) == 3
        assert client.store.get_item(["answers"], "yes")["value"] == {"after": 1}

    with statekeep.open(tmp_path / "agent-data") as keep:
        saved = StatekeepSaver(keep).get({"configurable": {"thread_id": name}})
        assert [message.content for message in saved["channel_values"]["messages"]] == ["Hi", "yes"]
        assert StatekeepStore(keep).get(("answers",), "yes").value == {"after": 1}
