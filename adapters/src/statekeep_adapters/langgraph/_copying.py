"""Bringing threads over from another saver."""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine, Iterable, Iterator
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

from statekeep import Checkpointer, ConflictError
from statekeep_adapters.langgraph._layout import Draft, Place, Writes
from statekeep_adapters.langgraph._transcripts import Held, Pointer, hold

T = TypeVar("T")


def copy_threads(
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
    if present - places.keys():
        if places.keys() <= present:
            return
        raise ConflictError(
            f"The thread {thread_id!r} has checkpoints here that the source lacks, and copying "
            "would bury them. Delete it here first, or leave it out of thread_ids."
        )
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
        if isinstance(ref, _TranscriptRef):
            key = Place.of(found.config).track, ref.transcript_id
            highest[key] = max(highest.get(key, 0), ref.head)
            entries = source.get_transcript(config=found.config, ref=ref).entries
            yield channel, (Pointer(*ref, highest[key]), entries)


class Blocking(BaseCheckpointSaver[Any]):
    """An async saver's reads, for a thread other than the one that runs its loop."""

    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        self._saver = saver
        self._loop = asyncio.get_running_loop()

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._wait(self._saver.aget_tuple(config))

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        return self._wait(self._saver.aget_transcript(config=config, ref=ref))

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        listing = self._saver.alist(config, **options)

        async def advance() -> CheckpointTuple | None:
            return await anext(listing, None)

        while found := self._wait(advance()):
            yield found

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()
