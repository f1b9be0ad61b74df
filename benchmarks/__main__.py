"""Run the benchmarks. Each case gets a new process and folder, and the contenders alternate."""

import argparse
import json
import multiprocessing
import re
import sys
import tempfile
from pathlib import Path

from benchmarks import against_commit, report
from benchmarks.measuring import Results, case_name, run_case
from benchmarks.plan import GROUPS
from support.offline import stay_offline

_RESULTS = Path("build/benchmarks.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="patterns for the cases, such as 'graphs file'")
    parser.add_argument("--runs", type=int, help="of each case, in place of the plan's number")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--docs", action="store_true", help="rewrite docs/performance.md")
    mode.add_argument("--against", metavar="COMMIT", help="compare with a commit, not the peers")
    options = parser.parse_args()
    only = "|".join(options.parts)
    stay_offline()
    multiprocessing.set_start_method("spawn")
    _RESULTS.parent.mkdir(exist_ok=True)
    # In the checkout, because the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=_RESULTS.parent.absolute()) as root:
        if options.against:
            _against_commit(Path(root), options.against, only, options.runs)
        else:
            _against_peers(Path(root), only, options.runs, docs=options.docs)


def _against_commit(root: Path, commit: str, only: str, runs: int | None) -> None:
    ours, theirs = against_commit.run(root, commit, only, runs)
    if not ours:
        sys.exit(f"No case matches {only!r}.")
    table, slower = report.against_commit(ours, theirs)
    print(table)
    if slower:
        sys.exit(f"Slower than {commit}: {slower} of the rows. Repeat those with more --runs.")


def _against_peers(root: Path, only: str, runs: int | None, *, docs: bool) -> None:
    chosen = [
        (name, module, case)
        for module, planned, cases in GROUPS
        for case in cases * (runs or planned)
        if re.search(only, name := case_name(module, *case))
    ]
    if not chosen:
        sys.exit(f"No case matches {only!r}.")
    # Saved, so that one part can be run again without losing the others' figures.
    saved: Results = json.loads(_RESULTS.read_text()) if _RESULTS.exists() else {}
    if docs and (missing := report.published_cases() - {*saved, *(name for name, _, _ in chosen)}):
        parts = ", ".join(sorted({name.split()[0] for name in missing}))
        sys.exit(f"--docs rewrites every row, but {_RESULTS} lacks some. First run: {parts}.")
    results: Results = {}
    for name, module, case in chosen:
        results.setdefault(name, []).append(figures := run_case(root, module, case))
        print(name, {k: float(f"{n:.3g}") for k, n in figures.items()}, file=sys.stderr)
    print(*report.tables(results).values(), sep="\n\n")
    _RESULTS.write_text(json.dumps(saved | results))
    if docs:
        report.write_docs(saved | results, Path("docs/performance.md"))


if __name__ == "__main__":
    main()
