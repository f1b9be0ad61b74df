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
    for module, runs, cases in GROUPS:
        for case in cases * (options.runs or runs):
            if re.search(options.only, name := report.case_name(module, *case)):
                results.setdefault(name, []).append(figures := _run(module, case))
                print(name, {key: float(f"{n:.3g}") for key, n in figures.items()}, file=sys.stderr)
    print(*report.tables(results).values(), sep="\n\n")
    # Kept, so that one module can be run again without losing the others' figures.
    results = (json.loads(_RESULTS.read_text()) if _RESULTS.exists() else {}) | results
    _RESULTS.write_text(json.dumps(results))
    if options.docs:
        report.write_docs(results, Path("docs/performance.md"))


def _run(module: str, case: tuple[Any, ...]) -> Figures:
    # Beside the checkout, since the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=_RESULTS.parent) as folder:
        os.sync()
        return in_new_process(measure_case, module, Path(folder).absolute(), *case)


if __name__ == "__main__":
    main()
