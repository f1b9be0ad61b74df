"""A track's checkpoints as steps: what made each, and which of them are still live."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from statekeep import Checkpoint, SavedState
from statekeep_readers._reader import Reader

# Decoding states to say what changed is only worth so much.
_LARGEST_STATE = 4_000_000
_BATCH = 50


class Step(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """A checkpoint, with what made it."""

    checkpoint: Checkpoint
    #: Its place in its track's history, from 1.
    number: int
    nodes: list[str]
    #: The top-level fields that differ from its parent's. None if the states were too large.
    fields: list[str] | None
    #: Its parent is not the checkpoint before it.
    is_fork: bool
    #: The latest checkpoint does not descend from it.
    is_abandoned: bool


def read_steps(reader: Reader, history: Sequence[Checkpoint], wanted: range) -> Iterator[Step]:
    """`history` is oldest first, and `wanted` are positions in it."""
    by_id, abandoned = {step.id: step for step in history}, _abandoned(history)
    for first in range(0, len(wanted), _BATCH):
        batch = wanted[first : first + _BATCH]
        ids = [name for at in batch for name in (history[at].parent_id, history[at].id) if name]
        small = [name for name in ids if name in by_id and by_id[name].size <= _LARGEST_STATE]
        loaded = reader.checkpointer.load_checkpoints(
            reader.conversation.thread_id, small, track=history[0].track, raw=True
        )
        states: dict[str | None, SavedState] = {saved.checkpoint.id: saved for saved in loaded}
        for at in batch:
            step = history[at]
            saved, parent = states.get(step.id), states.get(step.parent_id)
            is_known = parent or step.parent_id not in by_id
            yield Step(
                checkpoint=step,
                number=at + 1,
                nodes=reader.nodes(saved, parent) if saved else [],
                fields=reader.changed(saved, parent) if saved and is_known else None,
                is_fork=step.parent_id in by_id and step.parent_id != history[at - 1].id,
                is_abandoned=step.id in abandoned,
            )


def _abandoned(history: Sequence[Checkpoint]) -> set[str]:
    """Before the oldest ancestor that is left, there is no telling."""
    abandoned: set[str] = set()
    passed: set[str] = set()
    wanted = history[-1].id if history else None
    for step in reversed(history):
        if step.id == wanted:
            abandoned |= passed
            passed, wanted = set(), step.parent_id
        else:
            passed.add(step.id)
    return abandoned
