"""Packages that only some test environments have, and those that exist only for a test."""

from importlib.util import find_spec

from support import missing


def require(module):
    """Call this before importing a framework."""
    try:
        found = find_spec(module)
    except ModuleNotFoundError:
        found = None
    if found is None:
        missing(f"{module} is missing: install the requirements.txt beside this test")


def install_fake(folder, package, schemes, source):
    """Lay out an installed plugin in `folder`, and return the folder to put on the path."""
    module = package.replace("-", "_")
    info = folder / f"{module}-1.0.dist-info"
    info.mkdir(parents=True)
    (folder / f"{module}.py").write_text(source)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    claims = "".join(f"{scheme} = {module}\n" for scheme in schemes)
    (info / "entry_points.txt").write_text(f"[statekeep.backends]\n{claims}")
    return folder
