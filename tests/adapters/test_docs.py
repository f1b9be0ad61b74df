"""The code on each framework's page runs, offline."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import statekeep
from release import RELEASES
from statekeep_runs import Runs
from support.docs import run_page
from support.packages import require
from support.programs import ROOT

# A framework that each page needs, and code to run before it.
PAGES = {
    "frameworks.md": ("strands", ""),
    "langgraph.md": ("langgraph", ""),
    "moving.md": ("langgraph", ""),
    "openai-agents.md": ("agents", ""),
    "pydantic-ai.md": ("pydantic_ai", ""),
    "strands.md": ("strands", "from adapters.test_strands import Scripted; model = Scripted()"),
    "agentle.md": ("agentle", "from adapters.test_agentle import Scripted; provider = Scripted()"),
    "a2a.md": ("a2a", ""),
    "adk.md": ("google.adk", "from adapters.test_adk import Scripted; adk_model = Scripted()"),
    "agent-framework.md": (
        "agent_framework",
        "from adapters.test_agent_framework import Scripted; chat_client = Scripted()",
    ),
    "10xgraph.md": ("tenxgraph", ""),
    "agentswarm.md": ("agentswarm", ""),
}


@pytest.mark.parametrize("page", PAGES)
def test_the_code_on_a_page_runs(page, tmp_path):
    framework, setup = PAGES[page]
    require(framework)
    run_page(f"docs/{page}", tmp_path, setup=setup)
    assert any(tmp_path.iterdir()), "The page stored nothing."


@pytest.mark.parametrize(
    ("title", "framework"),
    [("LangGraph", "langgraph"), ("OpenAI Agents SDK", "agents"), ("pydantic-ai", "pydantic_ai")],
)
def test_a_frameworks_run_is_streamed_as_the_runs_page_says(title, framework, tmp_path):
    require(framework)
    page = (ROOT / "docs/runs.md").read_text("utf-8")
    [code] = re.findall(rf'(?ms)^```python title="{title}"\n(.*?)^```$', page)
    (tmp_path / "page.md").write_text(f"```python\n{code}```\n")
    setup = "import statekeep, statekeep_runs; keep = statekeep.open()\n"
    run_page(tmp_path / "page.md", tmp_path, setup=setup + "runs = statekeep_runs.Runs(keep)")
    with statekeep.open(tmp_path / ".statekeep") as keep:
        _, *pieces, end = (event.data for event in Runs(keep).follow("chat-1"))
        assert "".join(pieces) == keep.transcript("chat-1")[-1].text == "Hello, Ann."
        assert end["status"] == keep.checkpointer.recent_threads().threads[0].status == "finished"


# What the releases' frameworks.md leaves to the reader.
MODELS = """
from adapters import test_agent_framework, test_agentle, test_strands, test_adk
chat_client = test_agent_framework.Scripted()
provider = test_agentle.Scripted()
strands_model = test_strands.Scripted()
adk_model = test_adk.Scripted()
"""


@pytest.mark.parametrize(
    "page",
    [release / name for release in RELEASES for name in PAGES if (release / name).exists()],
    ids=lambda page: f"{page.parent.name}/{page.name}",
)
def test_the_code_on_a_releases_page_runs(page, tmp_path):
    require(PAGES[page.name][0])
    run_page(page, tmp_path, setup=MODELS if page.name == "frameworks.md" else "")
    assert any(tmp_path.iterdir()), "The page stored nothing."


def test_the_tutorials_commands_print_what_it_says(tmp_path):
    require("langgraph")
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    for name, code in re.findall(r'(?ms)^```python title="(.*?)"\n(.*?)^```$', page):
        (tmp_path / name).write_text(code)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    steps = re.findall(r"(?m)^\$ (.*)\n((?:[^$`].*\n)+)", page)
    assert len(steps) == 5
    for command, printed in steps:
        assert (
            subprocess.check_output(command, shell=True, cwd=tmp_path, env=env, text=True)
            == printed
        )
