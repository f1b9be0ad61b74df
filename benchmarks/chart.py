"""A chart of each ratio that has a target."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.measuring import Results

_COLOURS = {"ahead": "#2a7f62", "**behind**": "#b5533c"}
_GREY = "#8a8f98"


def draw(results: Results, path: Path) -> None:
    pairs = [pair for pair in report.pairs(results) if pair.row.target]
    names = [f"{pair.row.work.title}: {pair.backend} beside {pair.row.peer}" for pair in pairs]
    ratios = [pair.ratio for pair in pairs]
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure((10, 0.24 * len(pairs) + 1), layout="constrained")
    axes = figure.subplots()
    colours = [_COLOURS.get(pair.result, _GREY) for pair in pairs]
    drawn = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(drawn, list(map(report.rounded, ratios)), padding=3)
    limits = min(1, *ratios) / 2, max(1, *ratios) * 3
    axes.set(xscale="log", xlim=limits, ylim=(len(pairs) - 0.4, -0.6))
    axes.set_xlabel(
        "The peer's time or bytes over statekeep's.\n"
        "Green is ahead, red is behind, and grey is level or a single run."
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
