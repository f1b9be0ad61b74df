"""A thread's size over its checkpoints, as bars in a 100 by 100 box."""

from collections.abc import Sequence
from typing import NamedTuple

from statekeep import Checkpoint

_MOST_BARS = 120
_FEWEST_PLACES = 24


class Bar(NamedTuple):
    checkpoint: Checkpoint
    x: float
    width: float
    height: float
    is_current: bool


def bars(oldest_first: Sequence[Checkpoint], current: int | None = None) -> list[Bar]:
    """With many checkpoints, each bar stands for the largest of several."""
    total = len(oldest_first)
    count = min(total, _MOST_BARS)
    peak = max((step.size for step in oldest_first), default=0) or 1
    width = 100 / max(count, _FEWEST_PLACES)
    result = []
    for place in range(count):
        span = range(place * total // count, (place + 1) * total // count)
        step = max((oldest_first[n] for n in span), key=lambda step: step.size)
        height = max(2.0, 100 * step.size / peak)
        result.append(Bar(step, place * width, width, height, current in span))
    return result
