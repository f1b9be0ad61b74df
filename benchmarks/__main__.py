"""Run the benchmarks, each case in a new process and folder, the contenders taking turns."""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.measuring import Figures, in_new_process, measure_case
from benchmarks.plan import GROUPS
from support.offline import stay_offline

_RESULTS = Path("build/benchmarks.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern, such as 'graphs|sessions'")
    parser.add_argument("--runs", type=int, help="of each case, in place of the plan's number")
    parser.add_argument("--docs", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    stay_offline()
    _RESULTS.parent.mkdir(exist_ok=True)
    results: report.Results = {}
    # Beside the checkout, since the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=_RESULTS.parent) as root:
        for module, runs, cases in GROUPS:
            for case in cases * (options.runs or runs):
                if re.search(options.only, name := report.case_name(module, *case)):
                    results.setdefault(name, []).append(figures := _run(root, module, case))
                    print(name, {k: float(f"{n:.3g}") for k, n in figures.items()}, file=sys.stderr)
    print(*report.tables(results).values(), sep="\n\n")
    # Kept, so that one module can be run again without losing the others' figures.
    results = (json.loads(_RESULTS.read_text()) if _RESULTS.exists() else {}) | results
    _RESULTS.write_text(json.dumps(results))
    if options.docs:
        report.write_docs(results, Path("docs/performance.md"))


def _run(root: str, module: str, case: tuple[Any, ...]) -> Figures:
    folder = Path(tempfile.mkdtemp(dir=root)).absolute()
    os.sync()
    figures = in_new_process(measure_case, module, folder, *case)
    # Emptied, not removed: on ext4, files that were just deleted can slow the making of new ones.
    for path in filter(Path.is_file, folder.rglob("*")):
        os.truncate(path, 0)
    return figures


if __name__ == "__main__":
    main()
