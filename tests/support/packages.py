"""Packages that only some test environments have."""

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
