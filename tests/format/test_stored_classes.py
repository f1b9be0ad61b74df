"""Stored data names a class by its module, so each must still be found under its old name."""

import pkgutil
import subprocess
import sys

from statekeep._codec.registry import Registry
from support.format_archives import ARCHIVES, unpacked
from support.programs import ROOT

# In a new process, since a module that only some other test imports would hide a fault.
READ = """
import sys
from support.format_classes import *
with sk.open(sys.argv[1]) as keep:
    for loaded, made in zip(keep.store["all"], instances(), strict=True):
        assert (type(loaded), loaded) == (type(made), made), loaded
"""


def test_every_class_of_the_first_release_loads_as_itself(tmp_path):
    store = unpacked("format-1-classes", tmp_path)
    subprocess.run([sys.executable, "-c", READ, store], cwd=ROOT / "tests", check=True)


def test_every_class_of_the_second_release_is_found():
    """Each line has a class that it exported, and the name that it stored for it."""
    for line in (ARCHIVES / "format-2-classes.txt").read_text().splitlines():
        exported, stored = line.split()
        cls = pkgutil.resolve_name(exported)
        assert Registry().candidates(stored) == ([cls], []), line
