"""Bringing threads over from another saver."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple

from statekeep import Checkpointer
from statekeep_adapters.langgraph._beta import TranscriptRef
from statekeep_adapters.langgraph._copying import is_ahead
from statekeep_adapters.langgraph._layout import Draft, Place, Writes
from statekeep_adapters.langgraph._transcripts import Held, Pointer, hold


def copy_in(
    source: BaseCheckpointSaver[Any], target: Checkpointer, thread_ids: Iterable[str] | None
) -> list[str]:
    # Savers list newest first, and a long thread's states do not fit in memory together.
    # So this notes where they are, and fetches them again one by one.
    threads: defaultdict[str, list[RunnableConfig]] = defaultdict(list)
    queries: list[RunnableConfig | None] = [None]
    if thread_ids is not None:
        queries = [{"configurable": {"thread_id": name}} for name in dict.fromkeys(thread_ids)]
    for query in queries:
        for found in source.list(query):
            threads[Place.of(found.config).thread_id].append(found.config)
    for thread_id, configs in threads.items():
        _copy_thread(source, target, thread_id, configs)
    return sorted(threads)


def _copy_thread(
    source: BaseCheckpointSaver[Any],
    target: Checkpointer,
    thread_id: str,
    configs: list[RunnableConfig],
) -> None:
    places = {Place.of(config): config for config in configs}
    present = {
        Place(thread_id, track, checkpoint.id)
        for track in target.tracks(thread_id)
        for checkpoint in target.history(thread_id, track=track, raw=True)
    }
    if is_ahead(thread_id, source=places.keys(), target=present):
        return
    highest: dict[tuple[str, str], int] = {}
    for place in sorted(places, key=lambda place: place.id or ""):
        if (found := source.get_tuple(places[place])) is None:
            continue
        transcripts = dict(_transcripts(source, found, highest))
        writes = _writes(found)
        if place in present:
            writes.attach(target, place)
            continue
        parent = place.at(Place.of(found.parent_config).id if found.parent_config else None)
        draft = hold(Draft(parent, found.checkpoint, found.metadata), transcripts)
        draft.save(target, attachments=writes.items)


def _writes(found: CheckpointTuple) -> Writes:
    tasks: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
    for task_id, channel, value in found.pending_writes or ():
        tasks[task_id].append((channel, value))
    writes = Writes()
    for rank, (task_id, written) in enumerate(tasks.items()):
        # Errors, interrupts and resumes are listed first, but must not shift the others' indexes.
        writes.add(task_id, rank, sorted(written, key=lambda write: write[0] in WRITES_IDX_MAP))
    return writes


def _transcripts(
    source: BaseCheckpointSaver[Any], found: CheckpointTuple, highest: dict[tuple[str, str], int]
) -> Iterator[tuple[str, Held]]:
    for channel, ref in found.checkpoint["channel_values"].items():
        if isinstance(ref, TranscriptRef):
            key = Place.of(found.config).track, ref.transcript_id
            highest[key] = max(highest.get(key, 0), ref.head)
            entries = source.get_transcript(config=found.config, ref=ref).entries
            yield channel, (Pointer(*ref, highest[key]), entries)
