"""Finding checkpoints across threads and tracks, without loading those that do not match."""

import heapq
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any

from langchain_core.runnables import RunnableConfig

from statekeep import Checkpoint, Checkpointer, NotFoundError, SavedState
from statekeep_adapters.langgraph._layout import Place, is_checkpoint


def search(
    checkpointer: Checkpointer,
    config: RunnableConfig | None,
    wanted: Mapping[str, Any],
    before: str | None,
    limit: int | None,
) -> Iterator[tuple[Place, SavedState]]:
    """Newest first: within a track by the order of saving, and between tracks by id."""

    def matches(track: Place) -> Iterator[Place]:
        enough = None if wanted or track.id else limit
        for checkpoint in _history(checkpointer, track, before, enough):
            if track.id in (None, checkpoint.id) and all(
                checkpoint.metadata.get(key) == value for key, value in wanted.items()
            ):
                yield track.at(checkpoint.id)

    listings = [matches(track) for track in _tracks(checkpointer, config)]
    places = islice(heapq.merge(*listings, key=lambda place: place.id or "", reverse=True), limit)
    for track, run in groupby(places, lambda place: place.at(None)):
        ids = [place.id or "" for place in run]
        for saved in checkpointer.load_checkpoints(track.thread_id, ids, track=track.track):
            yield track.at(saved.checkpoint.id), saved


def _tracks(checkpointer: Checkpointer, config: RunnableConfig | None) -> Iterator[Place]:
    fields = (config or {}).get("configurable", {})
    named = fields.get("thread_id")
    for thread_id in checkpointer.list_threads() if named is None else [str(named)]:
        track = fields.get("checkpoint_ns")
        names = checkpointer.tracks(thread_id) if track is None else [track]
        if named is None and not any(
            is_checkpoint(checkpointer.load_state(thread_id, track=name, raw=True))
            for name in names
        ):
            continue
        for name in names:
            yield Place(thread_id, name, fields.get("checkpoint_id") or None)


def _history(
    checkpointer: Checkpointer, track: Place, before: str | None, limit: int | None
) -> list[Checkpoint]:
    try:
        return checkpointer.history(track.thread_id, track=track.track, before=before, limit=limit)
    except NotFoundError:
        # The cursor is on another track, or was pruned. LangGraph's ids rise with time.
        everything = checkpointer.history(track.thread_id, track=track.track)
        return [checkpoint for checkpoint in everything if checkpoint.id < (before or "")]
