"""All output goes through here, so that control codes in stored text never reach the terminal."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from textwrap import indent
from typing import Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from statekeep import Damage, jsonable

# Control codes, the marks that break or reorder a line, and what UTF-8 cannot hold.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

#: Some text, or some text and its style.
Span = str | tuple[str, str]


def safe(text: str, *, lines: bool = False) -> str:
    """`text` with its control codes spelled out. With `lines`, line ends and tabs stay."""

    def spell(match: re.Match[str]) -> str:
        return match[0] if lines and match[0] in "\n\t" else ascii(match[0])[1:-1]

    return _UNSAFE.sub(spell, text.replace("\r\n", "\n") if lines else text)


def say(*spans: Span) -> None:
    _print(spans, stderr=False)


def say_piece(text: str) -> None:
    """Print at once, and leave the line open."""
    print(safe(text, lines=True), end="", flush=True)


def note(*spans: Span) -> None:
    """Print to standard error, so that a program that reads the output does not see it."""
    _print(spans, stderr=True)


def hint(text: str) -> None:
    note((text, "dim"))


def _print(spans: Iterable[Span], *, stderr: bool) -> None:
    styled = [(span, "") if isinstance(span, str) else span for span in spans]
    cleaned = [(safe(text, lines=True), style) for text, style in styled]
    stream = sys.stderr if stderr else sys.stdout
    if stream.isatty():
        Console(file=stream, soft_wrap=True).print(Text.assemble(*cleaned))
    else:
        print("".join(text for text, _ in cleaned), file=stream)


def unreadable(damage: Damage, label: str = "Damaged") -> tuple[Span, Span]:
    """A line about what could not be read. A newer release's data is never called damaged."""
    return ("Newer: ", "yellow") if damage.is_newer else (f"{label}: ", "red"), safe(damage.problem)


def fail_for(left_out: Sequence[Damage]) -> None:
    """Name what a command had to leave out, and if there is any, exit with 1."""
    for damage in left_out:
        note(*unreadable(damage, "Left out"))
    if left_out:
        raise typer.Exit(1)


def say_json(value: Any) -> None:
    print(json.dumps(jsonable(value), indent=2))


def say_json_line(value: Any) -> None:
    print(json.dumps(jsonable(value)), flush=True)


def say_json_list(values: Iterable[Any]) -> None:
    """`say_json` for a list, printing each item as it comes."""
    start = "["
    for value in values:
        item = indent(json.dumps(jsonable(value), indent=2), "  ")
        print(f"{start}\n{item}", end="", flush=True)
        start = ","
    print("[]" if start == "[" else "\n]")


def say_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], right: str = "", page: int | None = None
) -> None:
    """One line a row, with no name ever cut. `right` lists the numbers of right-aligned columns.

    With a `page`, so many rows decide the widths, and the rest are printed as they come.
    """
    pending = ([safe(cell) for cell in row] for row in rows)
    table = [list(headings), *islice(pending, page and page + 1)]
    has_more = page is not None and len(table) > page + 1
    columns = [n for n in range(len(headings)) if has_more or any(row[n] for row in table[1:])]
    widths = {n: min(48, max(cell_len(row[n]) for row in table)) for n in columns}

    def line(row: Sequence[str]) -> str:
        pads = {n: " " * (width - cell_len(row[n])) for n, width in widths.items()}
        cells = (pads[n] + row[n] if str(n) in right else row[n] + pads[n] for n in columns)
        return "  ".join(cells).rstrip()

    if columns:
        say((line(headings), "bold"), *("\n" + line(row) for row in table[1:]))
    for row in pending:
        sys.stdout.flush()
        say(line(row))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A `progress` callback that draws a bar, or None if there is no terminal to draw on.

    Until it is first called, the bar pulses beside the time that has passed.
    """
    if not sys.stderr.isatty():
        yield None
        return
    columns = label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
