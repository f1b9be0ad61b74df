"""Finding checkpoints across threads and tracks, without loading those that do not match."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import groupby, islice
from typing import Any

from langchain_core.runnables import RunnableConfig

from statekeep import Checkpoint, Checkpointer, NotFoundError, SavedState
from statekeep_adapters._reading import UNREADABLE, report
from statekeep_adapters.langgraph._layout import Place, is_own

_FIRST_PAGE = 8


def search(
    checkpointer: Checkpointer,
    config: RunnableConfig | None,
    wanted: Mapping[str, Any],
    before: str | None,
    limit: int | None,
    is_hidden: Callable[[str], object],
) -> Iterator[tuple[Place, SavedState]]:
    """Newest first: within a track in the order of its history, and between tracks by id.

    Unless `config` names a thread, a track ends where it cannot be read.
    """
    fields = (config or {}).get("configurable", {})
    named, only_id = fields.get("thread_id"), fields.get("checkpoint_id") or None
    only_track = fields.get("checkpoint_ns")

    def matches(thread_id: str, history: Iterable[Checkpoint]) -> Iterator[Place]:
        for checkpoint in history:
            if only_id in (None, checkpoint.id) and all(
                checkpoint.metadata.get(key) == value for key, value in wanted.items()
            ):
                yield Place(thread_id, checkpoint.track, checkpoint.id)
            if only_id == checkpoint.id:
                return

    listings: list[Iterable[Place]]
    if named is None:
        listings = [
            list(islice(matches(thread_id, _older(history, before)), limit))
            for thread_id, history in checkpointer.histories(track=only_track, on_error=report)
            if not is_hidden(thread_id)
        ]
    else:
        names = checkpointer.tracks(str(named)) if only_track is None else [only_track]
        page = _FIRST_PAGE if only_id or (wanted and limit is not None) else limit
        tracks = (Place(str(named), name, None) for name in names)
        listings = [matches(t.thread_id, _history(checkpointer, t, before, page)) for t in tracks]
    places = heapq.merge(*listings, key=lambda place: place.id or "", reverse=True)
    return _load(checkpointer, places, limit, are_mixed=named is None)


def made_by(checkpointer: Checkpointer, runs: Collection[str]) -> Iterator[tuple[Place, list[str]]]:
    """Each of LangGraph's tracks that has checkpoints of these runs, with their ids."""
    for thread_id, history in checkpointer.histories(raw=True, on_error=report):
        ids = [
            checkpoint.id
            for checkpoint in history
            if "run_id" in checkpoint.metadata and str(checkpoint.metadata["run_id"]) in runs
        ]
        track = Place(thread_id, history[0].track, None)
        if ids and _is_listed(checkpointer, track):
            yield track, ids


def _load(
    checkpointer: Checkpointer, places: Iterator[Place], limit: int | None, *, are_mixed: bool
) -> Iterator[tuple[Place, SavedState]]:
    """`are_mixed` says to pass over other programs' tracks, and over what cannot be read."""
    tolerated = UNREADABLE if are_mixed else ()
    is_listed: dict[Place, bool] = {}
    given = 0
    while page := list(islice(places, None if limit is None else limit - given)):
        for track, run in groupby(page, lambda place: place.at(None)):
            if track not in is_listed:
                is_listed[track] = not are_mixed or _is_listed(checkpointer, track)
            ids = [place.id or "" for place in run] if is_listed[track] else []
            try:
                for saved in checkpointer.load_checkpoints(track.thread_id, ids, track=track.track):
                    given += 1
                    yield track.at(saved.checkpoint.id), saved
            except tolerated as error:
                report(error)
                is_listed[track] = False


def _is_listed(checkpointer: Checkpointer, track: Place) -> bool:
    try:
        return is_own(checkpointer, track.thread_id, track.track)
    except UNREADABLE as error:
        report(error)
        return False


def _history(
    checkpointer: Checkpointer, track: Place, before: str | None, page: int | None
) -> Iterator[Checkpoint]:
    """Lazily, in pages that grow from `page`."""
    while True:
        try:
            found = checkpointer.history(
                track.thread_id, track=track.track, before=before, limit=page
            )
        except NotFoundError:
            yield from _older(checkpointer.history(track.thread_id, track=track.track), before)
            return
        yield from found
        if not page or len(found) < page:
            return
        before, page = found[-1].id, 4 * page


def _older(history: list[Checkpoint], before: str | None) -> list[Checkpoint]:
    if before is None:
        return history
    for place, checkpoint in enumerate(history, 1):
        if checkpoint.id == before:
            return history[place:]
    # The cursor is on another track, or was pruned. LangGraph's ids rise with time.
    return [checkpoint for checkpoint in history if checkpoint.id < before]
