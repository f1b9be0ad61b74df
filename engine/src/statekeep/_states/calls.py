"""Telling which tracks belong to calls that have finished.

A graph gives each call of a subgraph a track of its own, with a colon in its name. The metadata
of its checkpoints has `source`, `step` and `parents`: the checkpoint at which each enclosing
track waits for it. A track without all of these is never taken for a call.
"""

from collections.abc import Container, Mapping

from statekeep._codec import PLAIN
from statekeep._states.index import Step
from statekeep._states.log import Name


def has_finished(tip: Step, latest: Mapping[str, Step], kept: Container[Name]) -> bool:
    """Whether a caller of `tip`'s track has moved on, from a checkpoint that is not `kept`."""
    for track, waiting_at in _callers(tip):
        # By id, since the checkpoint of a caller that is still running may not be saved yet.
        if track in latest and latest[track].id > waiting_at and (track, waiting_at) not in kept:
            return True
        if ":" not in track:
            break  # this track outlives its own callers, so they say nothing
    return False


def _callers(tip: Step) -> list[Name]:
    """The nearest first."""
    notes = PLAIN.decode_metadata(tip.metadata, True) if ":" in tip.track else {}
    parents = notes.get("parents")
    if type(parents) is not dict or not notes.keys() >= {"source", "step"}:
        return []
    callers = [
        (track, at)
        for track, at in parents.items()
        if type(track) is type(at) is str and (not track or tip.track.startswith(f"{track}|"))
    ]
    return sorted(callers, reverse=True)
