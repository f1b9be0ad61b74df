"""Stored data names a class by its module, so each must still be found under its old name."""

import subprocess
import sys

from support.format_archives import unpacked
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
