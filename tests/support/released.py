"""The first release, taken from git history, to run beside the working tree."""

import fcntl
import os
import shutil
import subprocess
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path

import pytest

from support import missing
from support.programs import ROOT, unpack

RELEASE = "f77ad9fc5a2a47e71c5523e8cce1c10c865aa13c"
SECOND_RELEASE = "e2368c21a8f74a9d38789bfb39014293a1de65c9"


def check_out(folder, commit=RELEASE):
    """Write a release's whole tree to `folder`, and return that."""
    with tempfile.NamedTemporaryFile() as archive:
        if subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=archive).returncode:
            missing(f"Commit {commit[:7]} is missing: git fetch --unshallow")
        unpack(archive.name, folder)
    return folder


def sources(tree):
    """The `src` folder of each distribution in a checkout."""
    return sorted([*tree.glob("*/src"), *tree.glob("plugins/*/src")])


def write_metadata(project, folder):
    """Make the entry points of the distribution in `project` visible from `folder`."""
    about = tomllib.loads((project / "pyproject.toml").read_text("utf-8"))["project"]
    name, version = about["name"], about["version"]
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = []
    for group, entries in about.get("entry-points", {}).items():
        lines += [f"[{group}]", *map(" = ".join, entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))


def install(tree, folder):
    """Make an environment with every distribution of a checkout, and return its interpreter.

    Other libraries come from the running environment, so nothing is built or downloaded.
    """
    venv.create(folder, symlinks=True)
    packages = folder / "packages"
    for source in sources(tree):
        shutil.copytree(source, packages, dirs_exist_ok=True)
        write_metadata(source.parent, packages)
    # First on the path, so that neither PYTHONPATH nor an editable install can replace them.
    Path(sysconfig.get_path("purelib", "venv", {"base": folder}), "statekeep.pth").write_text(
        f"import site, sys; sys.path.insert(0, {str(packages)!r}); "
        f"site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    )
    return folder / "bin" / "python"


def run_script(python, script, *arguments, cwd=None, env=None):
    """Run source text, which may import `support`. Return its output, or fail with its error."""
    child = subprocess.run(
        [python, "-c", script, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")} | (env or {}),
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout


@pytest.fixture(scope="session")
def _release(tmp_path_factory):
    """Built once for all the workers of pytest-xdist, whose folders have one parent."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "release"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            install(check_out(folder / "tree"), folder / "env")
    return folder


@pytest.fixture(scope="session")
def released_tree(_release):
    """The release's checkout, with its docs, examples and tests. Do not write to it."""
    return _release / "tree"


@pytest.fixture(scope="session")
def released_python(_release):
    """An interpreter that has the release and all its plugins. See `run_script`."""
    return _release / "env" / "bin" / "python"
