"""Choosing other messages than the live ones. Each choice reads the thread's whole history."""

from collections.abc import Sequence
from typing import NamedTuple

from statekeep.reading import OutlineEntry, ThreadView


class Chosen(NamedTuple):
    view: ThreadView
    #: One for each of the view's stored messages, or none if those are just the live ones.
    entries: Sequence[OutlineEntry] = ()

    def at(self, number: int) -> OutlineEntry | None:
        return self.entries[number - 1] if self.entries else None


def choose(
    view: ThreadView, *, branch: str | None, include_removed: bool, abandoned: bool
) -> Chosen:
    """The branch through a message, or the abandoned messages, or the live and removed ones."""
    if branch:
        entries = view.outline().branch(branch)
    elif abandoned or include_removed:
        entries = [each for each in view.outline() if (each.standing == "abandoned") == abandoned]
    else:
        return Chosen(view)
    return Chosen(view.showing(each.stored for each in entries), entries)
