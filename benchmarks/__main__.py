"""Run the benchmarks. Each case gets a new process and folder, and the contenders alternate."""

import argparse
import json
import multiprocessing
import re
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import against_commit, chart, report
from benchmarks.measuring import Results, case_name, in_new_process, run_cases
from benchmarks.plan import ADAPTERS, BY_NAME, CREWAI, NEVER_FORKED, PAGE, TABLES
from support.offline import stay_offline

_RESULTS = Path("build/benchmarks.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="patterns for the cases, such as 'graphs file'")
    parser.add_argument("--runs", type=int, help="of each case, in place of the plan's number")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--docs", nargs="?", const="peers", choices=TABLES, help="rewrite a table of the docs"
    )
    mode.add_argument("--against", metavar="COMMIT", help="compare with a commit, not the peers")
    options = parser.parse_args()
    if options.docs and (options.parts or options.runs):
        parser.error("--docs writes the page from one whole run, so it takes no parts or --runs")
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


def _against_peers(root: Path, only: str, runs: int | None, *, docs: str | None) -> None:
    groups = PAGE + ADAPTERS + CREWAI + BY_NAME if only else TABLES[docs or "peers"]
    chosen: dict[str, list[tuple[object, ...]]] = {}
    for module, planned, cases in groups:
        for case in cases * (runs or planned):
            if re.search(only, case_name(module, *case)):
                chosen.setdefault(module, []).append(case)
    if not chosen:
        sys.exit(f"No case matches {only!r}.")
    began = time.perf_counter()
    results: Results = {}
    for module, in_order in chosen.items():
        start_method = "spawn" if module in NEVER_FORKED else "fork"
        results |= in_new_process(run_cases, root, module, in_order, start_method)
        _RESULTS.write_text(json.dumps(results))
    print(*filter(None, [report.peers(results), report.scale(results)]), sep="\n\n")
    print(f"Took {time.perf_counter() - began:.0f} s. Each run is in {_RESULTS}.", file=sys.stderr)
    if docs:
        report.write_table(docs, report.peers(results))
    if docs == "peers":
        chart.draw(results, report.DOCS.with_suffix(".svg"))


if __name__ == "__main__":
    main()
