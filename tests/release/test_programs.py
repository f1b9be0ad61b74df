"""Programs that were written for the release run unchanged on the working tree."""

import os
import subprocess
import sys

import pytest

from support.docs import run_page
from support.programs import ROOT
from support.released import sources, write_metadata

PATH = os.pathsep.join(map(str, sources(ROOT)))


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/encryption.md"])
def test_the_releases_manual_runs(released_tree, tmp_path, page):
    run_page(released_tree / page, tmp_path, env={"PYTHONPATH": PATH})
    assert any(tmp_path.iterdir())


def test_a_changed_result_fails_the_guide(released_tree, tmp_path):
    fault = "import statekeep; statekeep.Checkpointer.prune = lambda *_, **__: None"
    with pytest.raises(AssertionError, match=r"guide\.md\", line \d+"):
        run_page(released_tree / "docs/guide.md", tmp_path, setup=fault, env={"PYTHONPATH": PATH})


def run_example_backend(released_tree, folder, fault=""):
    """The release's own test of its LMDB backend, which is the whole conformance kit."""
    example = released_tree / "examples" / "statekeep-lmdb"
    write_metadata(example, folder)
    (folder / "fault.py").write_text(fault)
    options = ["-qx", "-p", "fault", "-p", "no:cacheprovider", f"--basetemp={folder / 'stores'}"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *options, "-c", example / "pyproject.toml", example],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(example), str(folder), PATH])},
        capture_output=True,
        text=True,
    )


def test_the_releases_example_backend_passes_its_own_test(released_tree, tmp_path):
    result = run_example_backend(released_tree, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


def test_a_new_demand_on_backends_fails_it(released_tree, tmp_path):
    fault = (
        "import abc, statekeep.backend as backend\n"
        "backend.StoreBackend.ping = abc.abstractmethod(lambda self: None)\n"
        "abc.update_abstractmethods(backend.StoreBackend)"
    )
    result = run_example_backend(released_tree, tmp_path, fault)
    assert result.returncode == 1
    assert "abstract class LmdbStore" in result.stdout
