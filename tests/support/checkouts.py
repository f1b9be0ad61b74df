"""Running any commit beside the working tree, for benchmarks and for recording a release."""

import shutil
import subprocess
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path

from support.programs import ROOT, unpack


def check_out(folder, commit):
    """Write a commit's whole tree to `folder`, and return that."""
    with tempfile.NamedTemporaryFile() as archive:
        subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=archive, check=True)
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
