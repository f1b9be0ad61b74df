"""Where two values differ, word by word."""

import re
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from operator import eq
from typing import Any

from statekeep_cli._wording import UNCUT, one_line

#: Some text, and whether the other value lacks it.
Stretch = tuple[str, bool]

_WORD = re.compile(r"\w{1,40}\s*|\s+|.")
_SENTENCE = re.compile(r".+?(?:[.!?,] |\\n|$)")
_LONG_TEXT = 10_000
_LONGEST_CONTEXT = 80
# Comparing takes quadratic time. Past the first limit, common words are not used to align texts.
# Past the second, all between the first change and the last counts as changed.
_MOST_PAIRS = 2_000_000
_MOST_UNITS = 100_000


def differing(before: Any, after: Any, length: int) -> tuple[list[Stretch], list[Stretch]]:
    """Two values in a line each. If one is longer than `length`, what they share is shortened."""
    old, new = one_line(before, UNCUT), one_line(after, UNCUT)
    if old == new:
        old, new = f"{old} ({type(before).__name__})", f"{new} ({type(after).__name__})"
    is_long, context = max(len(old), len(new)) > length, min(length // 4, _LONGEST_CONTEXT)
    pairs = _by_words(old, new)
    sides: tuple[list[Stretch], list[Stretch]] = [], []
    for at, pair in enumerate(pairs):
        is_changed = pair[0] != pair[1]
        ends = (
            (length // 2,) * 2
            if is_changed
            else (context * (at > 0), context * (at < len(pairs) - 1))
        )
        for side, text in zip(sides, pair, strict=True):
            side += [(_cut(text, *ends) if is_long else text, is_changed)] if text else []
    return sides


def _by_words(old: str, new: str) -> list[tuple[str, str]]:
    """Pairs of texts that are in turn equal and different. Long texts go by sentences first."""
    if len(old) + len(new) < _LONG_TEXT:
        return _aligned(old, new, _WORD)
    pairs = (
        pair
        for one, other in _aligned(old, new, _SENTENCE)
        for pair in ([(one, other)] if one == other else _aligned(one, other, _WORD))
    )
    runs = (list(run) for _, run in groupby(pairs, lambda pair: pair[0] == pair[1]))
    return [("".join(a for a, _ in run), "".join(b for _, b in run)) for run in runs]


def _aligned(before: str, after: str, unit: re.Pattern[str]) -> list[tuple[str, str]]:
    old, new = unit.findall(before), unit.findall(after)
    head = sum(takewhile(bool, map(eq, old, new)))
    tail = sum(takewhile(bool, map(eq, reversed(old[head:]), reversed(new[head:]))))
    start, end = "".join(old[:head]), "".join(old[len(old) - tail :])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    middle = [("".join(old), "".join(new))]
    if len(old) + len(new) <= _MOST_UNITS:
        edits = SequenceMatcher(None, old, new, len(old) * len(new) > _MOST_PAIRS).get_opcodes()
        middle = [("".join(old[a:b]), "".join(new[c:d])) for _, a, b, c, d in edits]
    return [pair for pair in [(start, start), *middle, (end, end)] if any(pair)]


def _cut(text: str, start: int, end: int) -> str:
    """Keep so many characters at each end."""
    return text if len(text) <= start + end + 1 else f"{text[:start]}…{text[len(text) - end :]}"
