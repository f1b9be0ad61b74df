"""The examples of each release's manual run unchanged. tests/adapters runs the frameworks'."""

import os
import subprocess
import sys

import pytest

from release import RELEASES
from support.checkouts import write_metadata
from support.docs import run_page

FOR_FRAMEWORKS = {"frameworks.md", "langgraph.md", "moving.md", "openai-agents.md"}
PAGES = [p for release in RELEASES for p in release.glob("*.md") if p.name not in FOR_FRAMEWORKS]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: f"{page.parent.name}/{page.name}")
def test_a_page_runs(tmp_path, page):
    run_page(page, tmp_path)
    assert any(tmp_path.iterdir())


def test_a_changed_result_fails_the_guide(tmp_path):
    fault = "import statekeep; statekeep.Checkpointer.prune = lambda *_, **__: None"
    with pytest.raises(AssertionError, match=r"guide\.md\", line \d+"):
        run_page(RELEASES[0] / "guide.md", tmp_path, setup=fault)


@each_release
def test_the_example_resumes(release, tmp_path):
    command = [sys.executable, release / "examples/resume.py"]
    assert b"started" in subprocess.check_output(command, cwd=tmp_path)
    assert b"resumed after turn 2" in subprocess.check_output(command, cwd=tmp_path)


@each_release
def test_the_example_backend_passes_the_kit(release, tmp_path):
    example = release / "examples/statekeep-lmdb"
    write_metadata(example, tmp_path)
    options = ["-qx", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'stores'}"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "-c", example / "pyproject.toml", example],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(example), str(tmp_path)])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout
