"""Which checkpoints a prune or a delete leaves, and the rewrite that follows."""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from statekeep._codec import PLAIN
from statekeep._errors import ConfigError, ConflictError
from statekeep._limits import check_counts
from statekeep._runtime import clock
from statekeep._states.calls import has_finished
from statekeep._states.index import REPLACE, SAVE, Step
from statekeep._states.log import Name, StateLog
from statekeep._storage.catalog import NO_TIMES

# How long attachments wait for their checkpoint, from the first prune that finds them without it.
_WAIT_MICROSECONDS = 24 * 3600 * 1_000_000
# In a checkpoint's metadata, where several runs share a track and each must be able to resume.
_KEEP_BRANCH = "statekeep/keep_branch"
_TIME_ORDERED_UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-([67])[0-9a-f]{3}-[0-9a-f-]{17}")


class Rules(NamedTuple):
    keep_last: int | None
    #: Checkpoints that were made after this time stay.
    cutoff: int | None
    finished_tracks: bool

    @classmethod
    def of(
        cls,
        keep_last: int | None,
        older_than: float | timedelta | datetime | None,
        finished_tracks: bool,
    ) -> Self:
        check_counts(keep_last=keep_last)
        if keep_last is None and older_than is None:
            raise ConfigError("prune needs keep_last or older_than.")
        cutoff = None
        if isinstance(older_than, datetime):
            cutoff = clock.from_datetime(older_than, "older_than") - 1
        elif older_than is not None:
            cutoff = clock.now() - clock.duration(older_than, "older_than")
        return cls(keep_last, cutoff, finished_tracks)

    def keeps(self, rank: int, step: Step) -> bool:
        is_recent = self.cutoff is not None and step.created > self.cutoff
        return is_recent or rank < (self.keep_last or 1)


class Pruned(NamedTuple):
    checkpoints: int = 0
    tracks: int = 0
    #: Checkpoints that stay only because a later one needs them.
    needed: int = 0


def prune(log: StateLog, rules: Rules, dry_run: bool) -> Pruned:
    """Remove what no rule keeps and no kept checkpoint needs."""
    histories = {track: list(log.index.newest_first(track)) for track in log.index.tracks()}
    latest = {track: steps[0] for track, steps in histories.items() if steps}
    parents = {(step.track, step.parent_id) for steps in histories.values() for step in steps}
    wanted = {
        (step.track, step.id): step
        for steps in histories.values()
        for rank, step in enumerate(steps)
        if rules.keeps(rank, step) or ((step.track, step.id) not in parents and _keeps_branch(step))
    }
    tips = latest.values() if rules.finished_tracks else ()
    finished = {tip.track for tip in tips if has_finished(tip, latest, wanted)}
    wanted = {name: step for name, step in wanted.items() if step.track not in finished}
    kept: set[Name] = set()
    for step in wanted.values():
        for needed in log.ancestry(step, only_needed=True):
            if (needed.track, needed.id) in kept:
                break
            kept.add((needed.track, needed.id))
    saved = {(step.track, step.id) for steps in histories.values() for step in steps}
    doomed, records = saved - kept, log.index.everything()
    unsaved = {(s.track, s.id): s for s in records if (s.track, s.id) not in saved}
    late = {name for name, step in unsaved.items() if _is_late(step, latest)}
    is_untidy = _has_replaced(records)
    is_undated = any(not step.created for step in unsaved.values())
    if (doomed or late or is_untidy or is_undated) and not dry_run:
        _remove(log, doomed | late)
    return Pruned(len(doomed), len(finished), len(kept) - len(wanted))


def compact(log: StateLog) -> None:
    """Remove the old content of checkpoints and attachments that were written again."""
    if _has_replaced(log.index.everything()):
        _remove(log, set())


def _has_replaced(records: Sequence[Step]) -> bool:
    keys = [(step.track, step.id, key) for step in records for key in step.keys]
    return len(set(keys)) < len(keys) or any(step.kind == REPLACE for step in records)


def _keeps_branch(tip: Step) -> bool:
    return PLAIN.decode_metadata(tip.metadata, True).get(_KEEP_BRANCH) is True


def _is_late(attached: Step, latest: Mapping[str, Step]) -> bool:
    """Whether attachments came after their checkpoint was removed, and not before its save."""
    if attached.created and attached.created + _WAIT_MICROSECONDS < clock.now():
        return True
    newest = latest[attached.track].id if attached.track in latest else ""
    own, other = map(_TIME_ORDERED_UUID.fullmatch, (attached.id, newest))
    return bool(own and other and own[1] == other[1] and attached.id < newest)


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
    log.rewrite(log.selection(name for name in log.names() if name not in doomed), NO_TIMES)
