"""Which checkpoints a prune or a delete leaves, and the rewrite that follows."""

from collections.abc import Collection

from statekeep._errors import ConflictError
from statekeep._states.index import REPLACE, SAVE
from statekeep._states.log import Name, StateLog
from statekeep._storage.catalog import NO_TIMES


def prune(log: StateLog, keep_last: int | None, cutoff: int | None, dry_run: bool) -> int:
    """Remove what neither rule keeps and no kept checkpoint needs. Return how many."""
    doomed: set[Name] = set()
    for track in log.index.tracks():
        steps = list(log.index.newest_first(track))
        kept: set[str] = set()
        for rank, step in enumerate(steps):
            if rank < (keep_last or 1) or (cutoff is not None and step.created > cutoff):
                for needed in log.ancestry(step, only_needed=True):
                    if needed.id in kept:
                        break
                    kept.add(needed.id)
        doomed.update((track, step.id) for step in steps if step.id not in kept)
    has_replaced = any(step.kind == REPLACE for step in log.index.everything())
    if (doomed or has_replaced) and not dry_run:
        _remove(log, doomed)
    return len(doomed)


def delete(log: StateLog, track: str, ids: Collection[str]) -> int:
    """Remove these checkpoints and their attachments. Return how many there were."""
    for step in log.index.newest_first(track, log.journal.length):
        if step.needs_parent and step.parent_id in ids and step.id not in ids:
            raise ConflictError(
                f"The checkpoint {step.parent_id!r} cannot be deleted, since {step.id!r} needs it."
            )
    found = [step for step in log.index.everything() if step.track == track and step.id in ids]
    if found:
        _remove(log, {(track, step.id) for step in found})
    return sum(step.kind == SAVE for step in found)


def _remove(log: StateLog, doomed: set[Name]) -> None:
    # Items attached to a checkpoint that is not saved yet stay: its save may be on its way.
    log.rewrite(log.selection(name for name in log.names() if name not in doomed), NO_TIMES)
