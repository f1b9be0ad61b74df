"""Finding checkpoints across threads and tracks, without loading those that do not match."""

import heapq
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any

from langchain_core.runnables import RunnableConfig

from statekeep import Checkpoint, Checkpointer, NotFoundError, SavedState
from statekeep_adapters.langgraph._layout import Place, own_tracks
from statekeep_adapters.langgraph._unreadable import UNREADABLE, report


def search(
    checkpointer: Checkpointer,
    config: RunnableConfig | None,
    wanted: Mapping[str, Any],
    before: str | None,
    limit: int | None,
) -> Iterator[tuple[Place, SavedState]]:
    """Newest first: within a track in the order of its history, and between tracks by id.

    Unless `config` names a thread, a track ends where it cannot be read.
    """
    fields = (config or {}).get("configurable", {})
    named, only_id = fields.get("thread_id"), fields.get("checkpoint_id") or None
    tolerated = UNREADABLE if named is None else ()
    failed: set[Place] = set()

    def matches(track: Place) -> Iterator[Place]:
        try:
            history = _history(checkpointer, track, before, None if wanted or only_id else limit)
        except tolerated as error:
            report(error)
            return
        for checkpoint in history:
            if only_id in (None, checkpoint.id) and all(
                checkpoint.metadata.get(key) == value for key, value in wanted.items()
            ):
                yield track.at(checkpoint.id)

    listings = map(matches, _tracks(checkpointer, named, fields.get("checkpoint_ns")))
    places = heapq.merge(*listings, key=lambda place: place.id or "", reverse=True)
    given = 0
    while page := list(islice(places, None if limit is None else limit - given)):
        for track, run in groupby(page, lambda place: place.at(None)):
            ids = [] if track in failed else [place.id or "" for place in run]
            try:
                for saved in checkpointer.load_checkpoints(track.thread_id, ids, track=track.track):
                    given += 1
                    yield track.at(saved.checkpoint.id), saved
            except tolerated as error:
                report(error)
                failed.add(track)


def all_tracks(checkpointer: Checkpointer, only: str | None = None) -> Iterator[Place]:
    """LangGraph's tracks in all the threads that can be read."""
    for thread_id in checkpointer.list_threads():
        try:
            names = own_tracks(checkpointer, thread_id)
        except UNREADABLE as error:
            report(error)
            continue
        yield from (Place(thread_id, name, None) for name in names if only in (None, name))


def _tracks(checkpointer: Checkpointer, thread_id: object, track: str | None) -> Iterator[Place]:
    if thread_id is None:
        return all_tracks(checkpointer, track)
    names = checkpointer.tracks(str(thread_id)) if track is None else [track]
    return (Place(str(thread_id), name, None) for name in names)


def _history(
    checkpointer: Checkpointer, track: Place, before: str | None, limit: int | None
) -> list[Checkpoint]:
    try:
        return checkpointer.history(track.thread_id, track=track.track, before=before, limit=limit)
    except NotFoundError:
        # The cursor is on another track, or was pruned. LangGraph's ids rise with time.
        everything = checkpointer.history(track.thread_id, track=track.track)
        return [checkpoint for checkpoint in everything if checkpoint.id < (before or "")]
