"""The code on each framework's page runs, offline."""

import pytest

from support.docs import run_page
from support.packages import require

# What frameworks.md leaves to the reader.
MODELS = """
from adapters import test_agent_framework, test_agentle, test_strands, test_adk
chat_client = test_agent_framework.Scripted()
provider = test_agentle.Scripted()
strands_model = test_strands.Scripted()
adk_model = test_adk.Scripted()
"""
# A framework that each page needs, and code to run before it.
PAGES = {
    "frameworks.md": ("strands", MODELS),
    "langgraph.md": ("langgraph", ""),
    "moving.md": ("langgraph", ""),
    "openai-agents.md": ("agents", ""),
}


@pytest.mark.parametrize("page", PAGES)
def test_the_code_on_a_page_runs(page, tmp_path):
    framework, setup = PAGES[page]
    require(framework)
    run_page(f"docs/{page}", tmp_path, setup=setup)
    assert any(tmp_path.iterdir()), "The page stored nothing."
