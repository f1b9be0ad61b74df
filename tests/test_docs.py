"""The manual's code runs, and its links lead somewhere. tests/adapters runs the frameworks'."""

import re

import pytest

from support.docs import run_page
from support.programs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/reference.md",
        "docs/runs.md",
        "docs/branches.md",
        "docs/files.md",
        "docs/redacting.md",
        "docs/reading.md",
        "docs/search.md",
        "docs/sharing.md",
        "docs/writing-a-plugin.md",
        "docs/monitoring.md",
    ],
)
def test_the_code_runs(tmp_path, page):
    run_page(page, tmp_path)
    assert (tmp_path / ".statekeep").is_dir()


def test_the_testing_page_runs_and_leaves_no_files(tmp_path):
    run_page("docs/testing.md", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"(?m)^python3 -m venv .*nox$", (ROOT / "README.md").read_text("utf-8"))
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()
