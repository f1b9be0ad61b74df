"""The other checks mean nothing unless `released_python` really runs the release."""

import os
from pathlib import Path

from support.programs import ROOT
from support.released import run_script, sources

WHERE = """
import statekeep, statekeep_adapters, statekeep_sqlite
for module in (statekeep, statekeep_adapters, statekeep_sqlite):
    print(module.__file__)
statekeep.open("sqlite:///store.db").close()
"""


def test_the_working_tree_cannot_stand_in_for_the_release(released_python, tmp_path):
    path = {"PYTHONPATH": os.pathsep.join(map(str, sources(ROOT)))}
    files = run_script(released_python, WHERE, cwd=tmp_path, env=path).splitlines()
    assert [Path(file).is_relative_to(released_python.parents[1]) for file in files] == [True] * 3
