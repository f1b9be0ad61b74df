"""The core stays small, and opening a store loads only what everyday calls need."""

import subprocess
import sys
from pathlib import Path

import statekeep_core

LOADED_FILES = """
import sys, statekeep
statekeep.open("memory://")
for name, module in sys.modules.items():
    if name.startswith("statekeep"):
        print(module.__file__)
"""


def lines(paths):
    return sum(len(Path(path).read_bytes().splitlines()) for path in paths)


def test_the_core_has_at_most_2500_lines():
    assert 0 < lines(Path(statekeep_core.__file__).parent.rglob("*.py")) <= 2_500


def test_opening_memory_loads_at_most_14000_lines():
    paths = subprocess.check_output([sys.executable, "-c", LOADED_FILES], text=True).splitlines()
    assert 0 < lines(paths) <= 14_000
