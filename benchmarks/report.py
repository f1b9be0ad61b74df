"""Figures as tables and a chart."""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.measuring import Results, case_name
from benchmarks.plan import COMPARISONS, LOCAL, MOST_SLOWDOWN, SCALES, Comparison


def published_cases() -> set[str]:
    """The names of the cases that the tables show."""
    return {
        case_name(row.module, side, *row.arguments)
        for row in COMPARISONS
        for side in (*row.ours, row.peer)
    } | {case_name("scaling", b, job, n) for job in SCALES for b in LOCAL for n in SCALES[job]}


def _samples(results: Results, figure: str, *case: object) -> list[float]:
    return [run[figure] for run in results.get(case_name(*case), ())]


def _pairs(results: Results) -> Iterator[tuple[Comparison, str, list[float], list[float], float]]:
    for row in COMPARISONS:
        for backend in row.ours:
            ours, peer = (
                _samples(results, row.figure, row.module, side, *row.arguments)
                for side in (backend, row.peer)
            )
            if ours and peer:
                yield row, backend, ours, peer, statistics.median(peer) / statistics.median(ours)


def _is_size(figure: str) -> bool:
    return figure == "bytes" or figure.endswith("memory")


def _cell(figure: str, samples: list[float]) -> str:
    median = statistics.median(samples)
    if _is_size(figure):
        return f"{median / 1e6:.3g} MB"
    scale, unit = (1, "s") if median >= 1 else (1e3, "ms") if median >= 1e-3 else (1e6, "µs")
    if len(samples) == 1:
        return f"{median * scale:.3g} {unit}"
    low, _, high = statistics.quantiles(samples)
    return f"{median * scale:.3g} {unit} ±{(high - low) / 2 / median:.0%}"


def _table(header: str, rows: list[list[str]]) -> str:
    names = header.split(",")
    return "\n".join(f"| {' | '.join(row)} |" for row in (names, ["---"] * len(names), *rows))


def tables(results: Results) -> dict[str, str]:
    compared = []
    for row, backend, ours, peer, ratio in _pairs(results):
        target = (
            f"{row.target:.3g}{'' if ratio >= row.target else ', missed'}" if row.target else ""
        )
        verdict = f"{ratio:.3g}" if round(ratio, 2) >= 1 else f"**{ratio:.2f}**"
        cells = _cell(row.figure, ours), row.peer, _cell(row.figure, peer)
        compared.append([row.work, backend, *cells, verdict, target])
    scaled = []
    for job, sizes in SCALES.items():
        for backend in LOCAL:
            if all(case_name("scaling", backend, job, size) in results for size in sizes):
                line = [f"{sizes[0]:,} → {sizes[1]:,} {job}", backend]
                for figure in ("write", "write memory", "read", "read memory"):
                    both = (_samples(results, figure, "scaling", backend, job, n) for n in sizes)
                    line.append(" → ".join(_cell(figure, samples) for samples in both))
                scaled.append(line)
    return {
        "peers": _table("Work,On,statekeep,Peer,Its figure,Ratio,Target", compared),
        "scale": _table("Size,On,Write,Its memory,Read,Its memory", scaled),
    }


def against_commit(ours: Results, theirs: Results) -> tuple[str, int]:
    """A table of every row, and how many of its times are too far above the commit's."""
    compared = {
        (case_name(row.module, backend, *row.arguments), row.figure)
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
    return _table("Case,Figure,Working tree,Commit,Ratio", rows), slower


def write_docs(results: Results, page: Path) -> None:
    text = page.read_text("utf-8")
    for name, table in tables(results).items():
        start, end = f"<!-- {name} -->\n", f"\n<!-- /{name} -->"
        text = re.sub(f"(?s){start}.*{end}", start + table + end, text)
    page.write_text(text, "utf-8")
    _chart(results, page.with_suffix(".svg"))


def _chart(results: Results, path: Path) -> None:
    bars = {
        f"{row.work}: {backend} beside {row.peer}": ratio
        for row, backend, _, _, ratio in _pairs(results)
        if row.target
    }
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure((9, 0.24 * len(bars) + 0.8), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7f62" if ratio >= 1 else "#b5533c" for ratio in bars.values()]
    drawn = axes.barh(list(bars), [ratio - 1 for ratio in bars.values()], left=1, color=colours)
    axes.bar_label(drawn, [f"{ratio:.3g}" for ratio in bars.values()], padding=3)
    axes.set(xscale="log", xlim=(0.3, 2000), ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlabel("The peer's time or bytes over statekeep's. Above 1, statekeep is ahead.")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
