"""Moving threads to another saver, in a form in which they carry on there."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import UUID

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver

from statekeep import Checkpoint, Checkpointer, ConfigError, SavedState
from statekeep_adapters.langgraph import _transcripts
from statekeep_adapters.langgraph._copying import is_ahead
from statekeep_adapters.langgraph._layout import Place, checkpoint_of, is_own, sorted_writes
from statekeep_adapters.langgraph._versions import Translator

# For each track, the id that each of its checkpoints gets in the target, newest first.
_Ids = Mapping[str, Mapping[str, str]]


def copy_out(
    source: Checkpointer, target: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None
) -> list[str]:
    copied = []
    for thread_id in source.list_threads() if thread_ids is None else sorted(set(thread_ids)):
        ids = {
            track: _rising_ids(thread_id, source.history(thread_id, track=track, raw=True))
            for track in source.tracks(thread_id)
            if is_own(source, thread_id, track)
        }
        if ids:
            _copy_thread(source, target, thread_id, ids)
            copied.append(thread_id)
    return copied


def _rising_ids(thread_id: str, history: Sequence[Checkpoint]) -> dict[str, str]:
    """The stock savers take the highest id for the latest, and look for ancestors below it.

    After a worker with a slow clock, that is not so here. The latest keeps its id, from which the
    ids of its pending tasks are derived, and the checkpoints that are too high get lower ones.
    """
    ids: dict[str, str] = {}
    taken = {checkpoint.id for checkpoint in history}
    ceilings: dict[str | None, str] = {}
    for checkpoint in history:
        new = checkpoint.id
        ceiling = ceilings.get(new, history[0].id)
        if new > ceiling:
            new = ceiling
            while new in taken:
                new = _one_lower(thread_id, new)
            taken.add(new)
        ids[checkpoint.id] = new
        ceilings[checkpoint.parent_id] = min(new, ceilings.get(checkpoint.parent_id, new))
    return ids


def _one_lower(thread_id: str, checkpoint_id: str) -> str:
    try:
        return str(UUID(int=UUID(checkpoint_id).int - 1))
    except ValueError:
        raise ConfigError(
            f"The thread {thread_id!r} has checkpoint ids that are neither rising nor UUIDs, so "
            "another saver would take the wrong one for the latest. Prune it first."
        ) from None


def _copy_thread(
    source: Checkpointer, target: BaseCheckpointSaver[Any], thread_id: str, ids: _Ids
) -> None:
    places = {Place(thread_id, track, new) for track in ids for new in ids[track].values()}
    listing = target.list({"configurable": {"thread_id": thread_id}})
    present = {Place.of(found.config) for found in listing}
    if is_ahead(thread_id, source=places, target=present):
        return
    # The root track is last, so that its latest checkpoint arrives only when all else is there.
    for track, new_ids in sorted(ids.items(), reverse=True):
        translator = Translator(target)
        for saved in source.load_checkpoints(thread_id, list(new_ids)[::-1], track=track):
            place = Place(thread_id, track, new_ids[saved.checkpoint.id])
            parent_id = saved.checkpoint.parent_id
            parent = place.at(parent_id and new_ids.get(parent_id, parent_id))
            checkpoint = checkpoint_of(_transcripts.as_lists(saved))
            checkpoint["id"] = new_ids[saved.checkpoint.id]
            changed = translator.translate(checkpoint, parent.id)
            if place not in present:
                target.put(parent.config(), checkpoint, _metadata(saved, ids), changed)
            _put_writes(target, place, saved)


def _metadata(saved: SavedState, ids: _Ids) -> Any:
    metadata = saved.checkpoint.metadata
    if parents := metadata.get("parents"):
        renamed = {track: ids.get(track, {}).get(old, old) for track, old in parents.items()}
        return {**metadata, "parents": renamed}
    return metadata


def _put_writes(target: BaseCheckpointSaver[Any], place: Place, saved: SavedState) -> None:
    # Errors, interrupts and resumes go in a call of their own, in which they replace older ones.
    calls: defaultdict[tuple[str, str, bool], list[tuple[str, Any]]] = defaultdict(list)
    for path, task_id, channel, value in sorted_writes(saved):
        calls[task_id, path, channel in WRITES_IDX_MAP].append((channel, value))
    for (task_id, path, _), writes in calls.items():
        target.put_writes(place.config(), writes, task_id, path)
