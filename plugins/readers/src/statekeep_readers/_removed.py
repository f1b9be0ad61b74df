"""Showing messages that have left a state beside those of its thread, each of them once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from statekeep import RemovedEntry
from statekeep_readers._records import Stored, from_entries
from statekeep_readers._tree import key_of


def with_entries(live: Sequence[Stored], removed: Iterable[RemovedEntry]) -> list[Stored]:
    """Put a conversation's removed messages in their places. Those of other branches have none."""
    runs = defaultdict[str | None, list[Stored]](list)
    for entry in removed:
        runs[entry.before_id] += from_entries([entry])
    found = runs.pop(None, [])
    for stored in live:
        found += (*runs.pop(stored.id, ()), stored)
    return found


def with_runs(live: Sequence[Stored], runs: Iterable[tuple[list[Stored], Any]]) -> list[Stored]:
    """Put each run of removed messages in front of the live one that follows it."""
    found: list[Stored] = []
    values, done = [stored.value for stored in live], 0
    # Those with a time are the conversation's, which may still have what the state has dropped.
    shown = Counter(key_of(stored.value) for stored in live if stored.created_at)
    for run, following in runs:
        at = len(values) if following is None else done
        with suppress(ValueError):
            at = values.index(following, done)
        found += live[done:at]
        found += besides(run, shown)
        done = at
        if at < len(values) and values[at] == following:
            found.append(live[at])
            done += 1
    return found


def besides(found: Iterable[Stored], others: Counter[str | bytes]) -> Iterator[Stored]:
    """Those that are not among `others`. Each of those stands for one message only."""
    for stored in found:
        others[key := key_of(stored.value)] -= 1
        if others[key] < 0:
            yield stored
