"""The code on each framework's page runs, offline."""

import pytest

from support.docs import run_page
from support.packages import require
from support.programs import ROOT

PAGES = {
    "frameworks.md": "strands",
    "langgraph.md": "langgraph",
    "openai-agents.md": "agents",
}


@pytest.mark.parametrize("page", [page for page in PAGES if (ROOT / "docs" / page).exists()])
def test_the_code_on_a_page_runs(page, tmp_path):
    require(PAGES[page])
    run_page(f"docs/{page}", tmp_path)
    assert any(tmp_path.iterdir()), "The page stored nothing."
