"""statekeep's side of every row, on the working tree and on a commit in turn."""

import compileall
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.measuring import Results, case_name, run_cases
from benchmarks.plan import AGAINST_COMMIT
from support.checkouts import check_out, install
from support.programs import ROOT


def run(root: Path, commit: str, only: str, runs: int | None) -> tuple[Results, Results]:
    """The working tree's results, and the commit's."""
    trees = {"working tree": ROOT, "commit": check_out(root / "checkout", commit)}
    pythons = {side: install(tree, root / side) for side, tree in trees.items()}
    results: dict[str, Results] = {side: {} for side in trees}
    for side in trees:
        compileall.compile_dir(root / side, quiet=1)
    for module, planned, every_case in AGAINST_COMMIT:
        cases = [case for case in every_case if re.search(only, case_name(module, *case))]
        for number in range((runs or planned) if cases else 0):
            # The side that goes first alternates, so that a drift in speed favours neither.
            for side in sorted(trees, reverse=number % 2 == 1):
                print(f"{module}, run {number + 1}: {side}", file=sys.stderr)
                for name, figures in _run_side(pythons[side], root, module, cases).items():
                    results[side].setdefault(name, []).extend(figures)
    return results["working tree"], results["commit"]


def _run_side(python: Path, root: Path, module: str, cases: list[Any]) -> Any:
    command = [str(python), "-m", __name__, json.dumps([str(root), module, cases])]
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))


if __name__ == "__main__":
    _root, _module, _cases = json.loads(sys.argv[1])
    print(json.dumps(run_cases(Path(_root), _module, _cases, "fork")))
