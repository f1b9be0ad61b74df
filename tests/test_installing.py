"""The product, installed outside the checkout into empty environments."""

import os
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest
from uv import find_uv_bin

from support.programs import ROOT
from support.scale import scaled

UV = find_uv_bin()


def run(*command, cwd):
    environment = {k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "PYTHONPATH")}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a new repository, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("clone")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run("git", *author, "-c", "commit.gpgsign=false", "commit", "-m", "test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheels(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--all-packages", "--python", sys.executable, "-o", folder, cwd=clone)
    return folder


def install(installer, folder, *arguments):
    """Make an environment in `folder`, install into it, and return its programs' folder."""
    programs = folder / "env" / "bin"
    seed = ["--seed"] if installer == "pip" else []
    run(UV, "venv", *seed, "--python", sys.executable, "env", cwd=folder)
    if installer == "pip":
        run(programs / "pip", "install", "--no-compile", *arguments, cwd=folder)
    else:
        run(UV, "pip", "install", "--python", programs / "python", *arguments, cwd=folder)
    return programs


@pytest.mark.parametrize(
    ("route", "installer"),
    [
        *[("path", "pip"), ("path", "uv"), ("git", "uv"), ("wheels", "uv")],
        *scaled([], [("git", "pip"), ("wheels", "pip")]),
    ],
)
def test_each_route_gives_a_working_install(request, clone, tmp_path, installer, route):
    source = shutil.copytree(clone, tmp_path / "source")
    if route == "wheels":
        folder = request.getfixturevalue("wheels")
        arguments = ["--find-links", folder, *folder.glob("statekeep-*.whl")]
    else:
        arguments = [source if route == "path" else f"git+{source.as_uri()}"]
    programs = install(installer, tmp_path, *arguments)
    shutil.rmtree(source)
    example = [programs / "python", clone / "examples" / "resume.py"]
    assert "started" in run(*example, cwd=tmp_path)
    assert "resumed after turn 2" in run(*example, cwd=tmp_path)
    assert "bike-repair" in run(programs / "statekeep", "threads", cwd=tmp_path)
    schemes = run(programs / "statekeep", "backends", cwd=tmp_path)
    assert all(scheme in schemes for scheme in ("file", "memory", "sqlite"))
    plugins = "import importlib.metadata as m; print(*(d.name for d in m.distributions()))"
    installed = run(programs / "python", "-c", plugins, cwd=tmp_path).split()
    assert {"statekeep-arrays", "statekeep-readers"} <= {*installed}
    assert {"numpy", "pandas"}.isdisjoint(installed)


def test_each_wheel_holds_its_whole_package(clone, wheels):
    shipped = {name for wheel in wheels.glob("*.whl") for name in ZipFile(wheel).namelist()}
    tracked = run("git", "ls-files", "*/src/*", cwd=clone).splitlines()
    assert {name.partition("/src/")[2] for name in tracked} - shipped == set()
    packages = {name.partition("/src/")[0] for name in tracked}
    assert len([name for name in shipped if name.endswith("py.typed")]) == len(packages)


def test_a_third_party_backend_installs_and_passes_the_kit(clone, wheels, tmp_path):
    plugin = shutil.copytree(clone / "examples" / "statekeep-lmdb", tmp_path / "plugin")
    (whole,) = wheels.glob("statekeep-*.whl")
    programs = install("uv", tmp_path, "--find-links", wheels, f"{whole}[testing]", plugin)
    program = "import statekeep; print(statekeep.open('lmdb://./data').store.modify('n', abs, -3))"
    assert run(programs / "python", "-c", program, cwd=tmp_path) == "3\n"
    report = run(programs / "pytest", "-q", "tests", cwd=plugin)
    assert " passed" in report
    assert "skipped" not in report
