"""LangGraph's checkpointer interface."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)

from statekeep import Checkpointer, ConfigError, NotFoundError, SavedState
from statekeep.adapter import ErasureGuard, twin
from statekeep_adapters._setup import Where
from statekeep_adapters.langgraph import _transcripts
from statekeep_adapters.langgraph._beta import Transcript, TranscriptRef
from statekeep_adapters.langgraph._copy_in import copy_in
from statekeep_adapters.langgraph._copy_out import copy_out
from statekeep_adapters.langgraph._copying import blocking
from statekeep_adapters.langgraph._layout import (
    Draft,
    Place,
    Writes,
    checkpoint_of,
    is_checkpoint,
    pending_writes,
)
from statekeep_adapters.langgraph._listing import made_by, search
from statekeep_adapters.langgraph._owner import KeepOwner
from statekeep_adapters.langgraph._strict_source import strict
from statekeep_adapters.langgraph._tenants import NamespaceSource, thread_in
from statekeep_adapters.langgraph._thread_owners import OwnerSource, ThreadOwners, owner_of
from statekeep_adapters.langgraph._versions import next_version

if TYPE_CHECKING:
    from langgraph.checkpoint.base import DeltaChannelHistory


T = TypeVar("T")


class _Thread(NamedTuple):
    path: tuple[str, ...]
    id: str


def _by_config(saver: "StatekeepSaver", config: RunnableConfig | None) -> Hashable:
    """The queue of a call on one thread. A call on many threads joins no queue."""
    thread_id = (config or {}).get("configurable", {}).get("thread_id")
    return object() if thread_id is None else _Thread(saver._path(config), str(thread_id))


def _by_id(saver: "StatekeepSaver", thread_id: object) -> Hashable:
    return _Thread(saver._path(), str(thread_id))


def _by_ids(saver: "StatekeepSaver", thread_ids: Sequence[object]) -> Hashable:
    return _by_id(saver, thread_ids[0]) if len(thread_ids) == 1 else object()


class StatekeepSaver(KeepOwner, BaseCheckpointSaver[str]):
    """A checkpointer for sync and async graphs. `where` is a `Keep` or a URI.

    As the stock savers do, it leaves out a model's private attributes and its fields with
    `exclude=True`, unless `store_excluded=True`. `owner` is a config key, or a function of the config,
    that gives a thread its owner in `recent_threads`. `namespace` is one too, and chooses the
    namespace of each call. A call whose config names none is refused.

    Raises:
        ConfigError: `owner` was given, and the store has format 1.
    """

    def __init__(
        self,
        where: Where = None,
        *,
        namespace: NamespaceSource | None = None,
        owner: OwnerSource | None = None,
        store_excluded: bool | None = None,
    ) -> None:
        super().__init__(where, store_excluded, namespace)
        try:
            self._owners = None if owner is None else ThreadOwners(self.keep, owner)
        except ConfigError:
            self.close()
            raise

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, place, threads = self._locate(config)
        if place.track and (guard := self._guard(thread, config)) and not guard.is_erased:
            saved = place.load(threads)  # a subgraph is part of its caller's run
        else:
            saved, guard = self._runs.load(thread, partial(place.load, threads))
        if not place.track:
            self._runs.enter(thread, guard)
        if saved is None:
            return None
        self._runs.mark(thread, saved.checkpoint.id, guard)
        found = _as_tuple(place.at(saved.checkpoint.id), saved)
        # As the stock savers do, which keeps a subgraph's checkpoint_map.
        return found._replace(config=config) if place.id else found

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = await self._aget_tuple(config)
        if not Place.of(config).track:
            self._runs.enter(_by_config(self, config))
        return found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        cursor = get_checkpoint_id(before) if before else None
        path = self._path(config)
        for place, saved in search(self._threads(path), config, filter or {}, cursor, limit):
            yield _as_tuple(place._replace(thread_id=thread_in(path, place.thread_id)), saved)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        listing = self.list(config, filter=filter, before=before, limit=limit)
        while found := await self._queued(_by_config(self, config), next, listing, None):
            yield found

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, parent, threads = self._locate(config)
        draft = Draft(parent, checkpoint, get_checkpoint_metadata(config, metadata))
        owner = self._owners.named_by(config) if self._owners else None

        def save() -> None:
            if writes := _transcripts.writes_in(checkpoint["channel_values"]):
                _transcripts.put(threads, draft, writes, new_versions)
            else:
                draft.save(threads)
            if self._owners and owner:
                self._owners.saved(thread, threads, parent, checkpoint["id"], owner)

        if (parent.id or parent.track) and (guard := self._guard(thread, config)):
            # Marked first, so that what builds on a refused checkpoint is refused too.
            self._runs.mark(thread, checkpoint["id"], guard)
            _in_run(guard, save)
        else:
            self._runs.mark(thread, checkpoint["id"], self._runs.start(thread, save))
        return parent.at(checkpoint["id"]).config()

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread, place, threads = self._locate(config)
        guard = self._guard(thread, config) or ErasureGuard()
        guard.call(Writes().add(task_id, task_path, writes).attach, threads, place)

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        thread, place, threads = self._locate(config)
        guard = self._guard(thread, config) or ErasureGuard()
        return _in_run(guard, lambda: _transcripts.Track(threads, place).read(ref))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, "DeltaChannelHistory"]:
        histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        unseeded = set(channels)
        ancestors = _ancestors(*self._locate(config)[1:])
        while unseeded and (saved := next(ancestors, None)):
            for write in reversed(pending_writes(saved)):
                if write[1] in unseeded:
                    histories[write[1]]["writes"].append(write)
            values = _transcripts.release(saved).state["channel_values"]
            for channel in unseeded & values.keys():
                histories[channel]["seed"] = values[channel]
                unseeded.remove(channel)
        for history in histories.values():
            history["writes"].reverse()
        return histories

    def get_next_version(self, current: str | None, channel: None) -> Any:
        return next_version(current)

    def delete_thread(self, thread_id: str) -> None:
        thread = _Thread(self._path(), str(thread_id))
        self._threads(thread.path).delete_thread(thread.id)
        if self._owners:
            self._owners.forget(thread)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Look through every thread. Raises `ConflictError` sooner than break a `DeltaChannel`."""
        runs = set(_names(run_ids, "run_ids"))
        threads = self._checkpointer
        for (thread_id, track, _), ids in made_by(threads, runs) if runs else ():
            threads.delete_checkpoints(thread_id, ids, track=track)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Raises `ConflictError` if the target has checkpoints already."""
        threads, source, target = self._checkpointer, str(source_thread_id), str(target_thread_id)
        threads.copy_state(source, target)
        if self._owners and (owner := owner_of(threads, source)) and not owner_of(threads, target):
            threads.update_thread(target, owner=owner)

    def prune(
        self,
        thread_ids: Sequence[str],
        *,
        strategy: str = "keep_latest",
        finished_tracks: bool = False,
    ) -> None:
        """`keep_latest` also keeps the checkpoints that a `DeltaChannel` is rebuilt from.

        With `finished_tracks` it keeps nothing of the subgraph calls that have finished.
        """
        # LangGraph's server says "delete_all".
        if strategy not in ("keep_latest", "delete", "delete_all"):
            raise ConfigError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        for thread_id in _names(thread_ids, "thread_ids"):
            if strategy == "keep_latest":
                self._checkpointer.prune(thread_id, keep_last=1, finished_tracks=finished_tracks)
            else:
                self._checkpointer.clear_state(thread_id)

    def copy_from(
        self,
        source: BaseCheckpointSaver[Any],
        thread_ids: Iterable[str] | None = None,
        *,
        allow_plain: bool = False,
    ) -> builtins.list[str]:
        """Copy another saver's threads, with history and pending writes, and return their ids.

        If it is interrupted, or the source has moved on, call it again. It raises `EncodingError`
        if the source cannot rebuild an object here, unless `allow_plain` accepts its plain data.
        """
        reader = source if allow_plain else strict(source)
        return copy_in(reader, self._checkpointer, _selection(thread_ids))

    async def acopy_from(
        self,
        source: BaseCheckpointSaver[Any],
        thread_ids: Iterable[str] | None = None,
        *,
        allow_plain: bool = False,
    ) -> builtins.list[str]:
        """As `copy_from`, through the source's async methods."""
        reader = blocking(source if allow_plain else strict(source))
        # Not on the Keep's threads, which the source may need in order to answer.
        return await asyncio.to_thread(self.copy_from, reader, thread_ids, allow_plain=True)

    def copy_to(
        self, target: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None = None
    ) -> builtins.list[str]:
        """Copy threads to another saver, where they carry on, and return their ids.

        If it is interrupted, or the threads have moved on here, call it again.
        """
        return copy_out(self._checkpointer, target, _selection(thread_ids))

    async def acopy_to(
        self, target: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None = None
    ) -> builtins.list[str]:
        """As `copy_to`, through the target's async methods."""
        return await asyncio.to_thread(self.copy_to, blocking(target), thread_ids)

    _aget_tuple = twin(get_tuple, queue=_by_config)
    aput = twin(put, queue=_by_config)
    aput_writes = twin(put_writes, queue=_by_config)
    aget_transcript = twin(get_transcript, queue=_by_config)
    aget_delta_channel_history = twin(get_delta_channel_history, queue=_by_config)
    adelete_thread = twin(delete_thread, queue=_by_id)
    adelete_for_runs = twin(delete_for_runs)
    acopy_thread = twin(copy_thread, queue=_by_id)
    aprune = twin(prune, queue=_by_ids)

    @property
    def _checkpointer(self) -> Checkpointer:
        """For a call that takes no config."""
        return self._threads(self._path())

    def _threads(self, path: tuple[str, ...]) -> Checkpointer:
        return self._keep_at(path).checkpointer

    def _locate(self, config: RunnableConfig) -> tuple[_Thread, Place, Checkpointer]:
        thread_id, track, checkpoint_id = Place.of(config)
        path = self._path(config)
        place = Place(thread_in(path, thread_id), track, checkpoint_id)
        return _Thread(path, thread_id), place, self._threads(path)

    def _guard(self, thread: _Thread, config: RunnableConfig) -> ErasureGuard | None:
        """That of the checkpoint which `config` points at, or of one that called its subgraph."""
        fields = config["configurable"]
        marks = [fields.get("checkpoint_id"), *(fields.get("checkpoint_map") or {}).values()]
        # Only a graph writes to a checkpoint that it has not begun to save.
        if "__pregel_runtime" in fields:
            return self._runs.guard(thread, marks)
        return self._runs.marked(thread, marks)


def _in_run(guard: ErasureGuard, call: Callable[[], T]) -> T:
    try:
        return guard.call(call)
    except ValueError:
        guard.check()  # an erased transcript would look like a broken one
        raise


def _ancestors(place: Place, threads: Checkpointer) -> Iterator[SavedState]:
    lineage = threads.lineage(place.thread_id, checkpoint_id=place.id, track=place.track)
    oldest = next(lineage, None)
    for oldest in lineage:
        yield oldest
    if oldest and oldest.checkpoint.needs_parent:
        raise NotFoundError(
            f"The thread {place.thread_id!r} lacks the checkpoint "
            f"{oldest.checkpoint.parent_id!r}, from which a DeltaChannel is rebuilt."
        )


def _as_tuple(place: Place, saved: SavedState) -> CheckpointTuple:
    if not is_checkpoint(saved.state):
        raise ConfigError(f"The thread {place.thread_id!r} holds a state that is not LangGraph's.")
    header = _transcripts.release(saved).checkpoint
    metadata: Any = header.metadata
    parent = place.at(header.parent_id).config() if header.parent_id else None
    return CheckpointTuple(
        place.config(), checkpoint_of(saved), metadata, parent, pending_writes(saved)
    )


def _selection(thread_ids: Iterable[object] | None) -> list[str] | None:
    return None if thread_ids is None else _names(thread_ids, "thread_ids")


def _names(values: Iterable[object], what: str) -> list[str]:
    if isinstance(values, str):
        raise ConfigError(f"{what} must be a list, not a lone string. Wrap it in [ ].")
    return [str(value) for value in values]
