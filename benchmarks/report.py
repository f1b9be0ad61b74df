"""Figures as tables."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import Results, case_name
from benchmarks.plan import COMPARISONS, LOCAL, MOST_SLOWDOWN, SCALES, Comparison

DOCS = Path("docs/performance.md")


class Pair(NamedTuple):
    """A comparison on one backend, with each side's figure from every run."""

    row: Comparison
    backend: str
    ours: list[float]
    peer: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(self.peer) / statistics.median(self.ours)

    @property
    def result(self) -> str:
        # Bytes hardly vary, but one time says nothing of its noise.
        if len(self.ours) == 1 and not _is_size(self.row.work.figure):
            return "one run"
        return standing(self.ours, self.peer)


def spread(samples: Sequence[float]) -> float:
    """Half the interquartile range. Of three samples, that is half their range."""
    if len(samples) == 1:
        return 0
    low, _, high = statistics.quantiles(samples)
    return (high - low) / 2


def standing(ours: Sequence[float], other: Sequence[float]) -> str:
    """Whether our cost is lower, higher, or within the two spreads of the other."""
    lead = statistics.median(other) - statistics.median(ours)
    if abs(lead) <= spread(ours) + spread(other):
        return "level"
    return "ahead" if lead > 0 else "**behind**"


def with_spread(samples: Sequence[float], scale: float = 1, unit: str = "") -> str:
    median = statistics.median(samples)
    noise = f" ±{spread(samples) / median:.0%}" if len(samples) > 1 else ""
    return f"{rounded(median * scale)}{unit}{noise}"


def rounded(number: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{float(f'{number:.3g}'):,g}"


def _samples(results: Results, figure: str, *case: object) -> list[float]:
    return [run[figure] for run in results.get(case_name(*case), ())]


def pairs(results: Results) -> Iterator[Pair]:
    for row in COMPARISONS:
        for backend in row.ours:
            ours, peer = (
                _samples(results, row.work.figure, row.work.module, side, *row.work.arguments)
                for side in (backend, row.peer)
            )
            if ours and peer:
                yield Pair(row, backend, ours, peer)


def _is_size(figure: str) -> bool:
    return figure == "bytes" or figure.endswith("memory")


def _cell(figure: str, samples: list[float]) -> str:
    median = statistics.median(samples)
    if _is_size(figure):
        return f"{rounded(median / 1e6)} MB"
    factor, unit = (1, " s") if median >= 1 else (1e3, " ms") if median >= 1e-3 else (1e6, " µs")
    return with_spread(samples, factor, unit)


def table(names: Sequence[str], rows: list[list[str]]) -> str:
    """Markdown, or nothing if there are no rows."""
    lines = (names, ["---"] * len(names), *rows) if rows else ()
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def peers(results: Results) -> str:
    rows = []
    for pair in pairs(results):
        work, _, peer, least = pair.row
        target = f"{least:.3g}{'' if pair.ratio >= least else ', missed'}" if least else ""
        cells = _cell(work.figure, pair.ours), peer, _cell(work.figure, pair.peer)
        rows.append([work.title, pair.backend, *cells, rounded(pair.ratio), pair.result, target])
    names = "Work", "On", "statekeep", "Peer", "Its figure", "Ratio", "Result", "Target"
    return table(names, rows)


def scale(results: Results) -> str:
    scaled = []
    for job, sizes in SCALES.items():
        for backend in LOCAL:
            if all(case_name("scaling", backend, job, size) in results for size in sizes):
                line = [f"{sizes[0]:,} → {sizes[1]:,} {job}", backend]
                for figure in ("write", "write memory", "read", "read memory"):
                    both = (_samples(results, figure, "scaling", backend, job, n) for n in sizes)
                    line.append(" → ".join(_cell(figure, samples) for samples in both))
                scaled.append(line)
    return table(("Size", "On", "Write", "Its memory", "Read", "Its memory"), scaled)


def against_commit(ours: Results, theirs: Results) -> tuple[str, int]:
    """A table of every row, and how many of its times are too far above the commit's."""
    compared = {
        (case_name(row.work.module, backend, *row.work.arguments), row.work.figure)
        for row in COMPARISONS
        for backend in row.ours
    }
    rows, slower = [], 0
    for case, runs in ours.items():
        for figure in runs[0]:
            if (case, figure) in compared or case.startswith("scaling"):
                now, before = _samples(ours, figure, case), _samples(theirs, figure, case)
                # A rise in memory can be zero.
                ratio = statistics.median(now) / (statistics.median(before) or 1)
                is_slower = ratio > MOST_SLOWDOWN and not _is_size(figure)
                slower += is_slower
                verdict = f"{ratio:.2f}{', slower' if is_slower else ''}"
                rows.append([case, figure, _cell(figure, now), _cell(figure, before), verdict])
    return table(("Case", "Figure", "Working tree", "Commit", "Ratio"), rows), slower


def write_table(name: str, markdown: str) -> None:
    """Replace what stands between the page's two comments of that name."""
    start, end = f"<!-- {name} -->\n", f"<!-- /{name} -->"
    before, rest = DOCS.read_text("utf-8").split(start)
    _, after = rest.split(end)
    DOCS.write_text(f"{before}{start}{markdown}\n{end}{after}", "utf-8")
