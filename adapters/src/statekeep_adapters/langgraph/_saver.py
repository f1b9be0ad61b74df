"""LangGraph's checkpointer interface."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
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
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from statekeep import Checkpointer, ConfigError, Keep, NotFoundError, SavedState
from statekeep.adapter import ErasureGuard, Report, owner_at_load, reporting, twin
from statekeep_adapters._recent import Recent
from statekeep_adapters._setup import Where
from statekeep_adapters.langgraph import _transcripts
from statekeep_adapters.langgraph._beta import Transcript, TranscriptRef
from statekeep_adapters.langgraph._copy_in import copy_in
from statekeep_adapters.langgraph._copy_out import copy_out
from statekeep_adapters.langgraph._copying import blocking
from statekeep_adapters.langgraph._graph_runs import GraphRun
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
from statekeep_adapters.langgraph._status import has_nodes_due, shown_by
from statekeep_adapters.langgraph._strict_source import strict
from statekeep_adapters.langgraph._switching import switch_branch
from statekeep_adapters.langgraph._tenants import NamespaceSource, checked_source, thread_in
from statekeep_adapters.langgraph._thread_owners import (
    OwnerSource,
    check_owner,
    claim,
    owner_of,
    user_named_by,
)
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

    `owner` is a config key, or a function of the config, that names the user. A thread belongs to
    its first user, and any other config gets `NotOwnerError`. `namespace` is one too, and chooses
    the namespace of each call. A call whose config names none is refused. A model's private
    attributes and its fields with `exclude=True` are stored only with `store_excluded=True`.
    """

    def __init__(
        self,
        where: Where = None,
        *,
        namespace: NamespaceSource | None = None,
        owner: OwnerSource | None = None,
        store_excluded: bool | None = None,
        serde: SerializerProtocol | None = None,
    ) -> None:
        self.serde = serde or BaseCheckpointSaver.serde
        self._owner = checked_source(owner, "owner")
        super().__init__(where, store_excluded, namespace)
        # The checkpoints that runs saved after their end, and the loads outside any run.
        self._abandoned = Recent[None]()
        self._updates = Recent[GraphRun]()

    @property
    def serde(self) -> SerializerProtocol:
        """LangGraph's default, unused. Any other, such as one that encrypts, is refused."""
        return self._serde

    @serde.setter
    def serde(self, serde: SerializerProtocol) -> None:
        if not isinstance(serde, JsonPlusSerializer):
            raise ConfigError(
                f"StatekeepSaver encodes values itself, and would ignore {type(serde).__name__}. "
                "To encrypt, start the URI with encrypted+. For a class, use saver.keep.register."
            )
        self._serde = serde

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, place, keep = self._locate(config)
        load = partial(place.load, keep.checkpointer)
        if run := GraphRun.of(config):
            saved = load()  # a run may look around after it has begun
        else:
            saved, run = self._begin(thread, place, config, load)
            if GraphRun.is_graphs(config) and not place.track:
                run.status.watch_end(keep, place.thread_id, run)
        if self._owner is not None:
            owner = owner_at_load(keep, place.thread_id)
            check_owner(place.thread_id, owner, self._user(config))
            run.has_owner = owner is not None
        if saved is None:
            return None
        found = _as_tuple(place.at(saved.checkpoint.id), saved)
        # As the stock savers do, which keeps a subgraph's checkpoint_map.
        return found._replace(config=config) if place.id else found

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = await self._aget_tuple(config)
        if (run := GraphRun.of(config)) and not run.loaded.track:
            run.enter((id(self), _by_config(self, config)))
            _, place, keep = self._locate(config)
            run.status.watch_end(keep, place.thread_id, run)
            if task := asyncio.current_task():
                run.watch(task)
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
        path, user = self._path(config), self._user(config)
        threads = self._keep_at(path).checkpointer
        if (named := (config or {}).get("configurable", {}).get("thread_id")) is not None:
            self._check_owner(threads, str(named), config)
        is_hidden = cache(lambda name: user and owner_of(threads, name) not in (None, user))
        for place, saved in search(threads, config, filter or {}, cursor, limit, is_hidden):
            yield _as_tuple(place._replace(thread_id=thread_in(path, place.thread_id, user)), saved)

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
        thread, parent, keep = self._locate(config)
        threads, new_id = keep.checkpointer, checkpoint["id"]
        draft = Draft(parent, checkpoint, get_checkpoint_metadata(config, metadata))
        run = self._run_of(thread, parent, config)
        has_ended = run is not None and run.has_ended()

        def store(draft: Draft) -> None:
            if writes := _transcripts.writes_in(checkpoint["channel_values"]):
                _transcripts.put(threads, draft, writes, new_versions)
            else:
                draft.save(threads)

        def save() -> None:
            # First, so that no crash leaves a checkpoint that anyone may read.
            if self._owner is not None and not (run and run.has_owner):
                claim(threads, parent.thread_id, self._user(config))
            if run is None:
                store(draft)
                return
            run.has_owner = True
            # An `update_state` runs nothing, so what it leaves due waits for the next run.
            due: Report = "working" if GraphRun.is_graphs(config) else "waiting"
            status = due if has_nodes_due(checkpoint) else "finished"
            is_silent = parent.track or has_ended
            with nullcontext() if is_silent else reporting(run.status.note(new_id, status)):
                run.save(threads, run.with_unknown_channels(threads, draft), store, has_ended)

        if (run or parent.id or parent.track) and (guard := self._guard(thread, config, run)):
            # Marked first, so that what builds on a refused checkpoint is refused too.
            self._runs.mark(thread, new_id, guard)
            _in_run(guard, save)
        else:
            self._runs.mark(thread, new_id, self._runs.start(thread, save)[1])
        return parent.at(new_id).config()

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        thread, place, keep = self._locate(config)
        pending = Writes().add(task_id, task_path, writes)
        if run := self._run_of(thread, place, config):
            has_ended = run.has_ended()
            status = None if place.track or has_ended else shown_by(writes, task_path)
            with reporting(run.status.note(place.id or "", status)) if status else nullcontext():
                run.guard.call(run.attach, keep.checkpointer, pending, place, has_ended)
        else:
            place, threads, guard = self._reach(config)
            guard.call(pending.attach, threads, place)

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> Transcript:
        place, threads, guard = self._reach(config)
        return _in_run(guard, lambda: _transcripts.Track(threads, place).read(ref))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, "DeltaChannelHistory"]:
        histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        unseeded = set(channels)
        ancestors = _ancestors(*self._reach(config)[:2])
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

    def switch_to(self, config: RunnableConfig, message_id: str) -> RunnableConfig:
        """Make the newest branch through a message the live one, and return the config of its end.

        The next run that names only the thread goes on from there.

        Raises:
            NotFoundError: No checkpoint of the thread has such a message.
        """
        thread, place, keep = self._locate(config)
        self._check_owner(keep.checkpointer, place.thread_id, config)
        switch = partial(switch_branch, keep, place, message_id)
        return place.at(self._runs.start(thread, switch)[0]).config()

    def get_next_version(self, current: str | None, channel: None) -> Any:
        return next_version(current)

    def delete_thread(self, thread_id: str) -> None:
        self._checkpointer.delete_thread(str(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Look through every thread. Raises `ConflictError` sooner than break a `DeltaChannel`."""
        runs = set(_names(run_ids, "run_ids"))
        threads = self._checkpointer
        for (thread_id, track, _), ids in made_by(threads, runs) if runs else ():
            threads.delete_checkpoints(thread_id, ids, track=track)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Raises `ConflictError` if the target has checkpoints already."""
        threads, source, target = self._checkpointer, str(source_thread_id), str(target_thread_id)
        if (
            self._owner is not None
            and (owner := owner_of(threads, source))
            and not threads.tracks(target)
        ):
            claim(threads, target, owner)
        with suppress(NotFoundError):  # LangGraph's contract is to do nothing
            threads.copy_state(source, target)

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
    aswitch_to = twin(switch_to, queue=_by_config)
    adelete_thread = twin(delete_thread, queue=_by_id)
    adelete_for_runs = twin(delete_for_runs)
    acopy_thread = twin(copy_thread, queue=_by_id)
    aprune = twin(prune, queue=_by_ids)

    @property
    def _checkpointer(self) -> Checkpointer:
        """For a call that takes no config."""
        return self._keep_at(self._path()).checkpointer

    def _user(self, config: RunnableConfig | None) -> str | None:
        return user_named_by(self._owner, config) if self._owner is not None and config else None

    def _locate(self, config: RunnableConfig) -> tuple[_Thread, Place, Keep]:
        thread_id, track, checkpoint_id = Place.of(config)
        path = self._path(config)
        place = Place(thread_in(path, thread_id, self._user(config)), track, checkpoint_id)
        return _Thread(path, thread_id), place, self._keep_at(path)

    def _reach(self, config: RunnableConfig) -> tuple[Place, Checkpointer, ErasureGuard]:
        """For a call that neither loads nor saves a checkpoint."""
        thread, place, keep = self._locate(config)
        if not (run := GraphRun.of(config)):
            self._check_owner(keep.checkpointer, place.thread_id, config)
        return place, keep.checkpointer, self._guard(thread, config, run) or ErasureGuard()

    def _check_owner(
        self, threads: Checkpointer, thread_id: str, config: RunnableConfig | None
    ) -> None:
        if self._owner is not None:
            check_owner(thread_id, owner_of(threads, thread_id), self._user(config))

    def _begin(
        self,
        thread: _Thread,
        place: Place,
        config: RunnableConfig,
        load: Callable[[], SavedState | None],
    ) -> tuple[SavedState | None, GraphRun]:
        is_graphs, name = GraphRun.is_graphs(config), (id(self), thread)
        # A subgraph is part of its caller's run.
        caller = GraphRun.entered(name) if is_graphs and place.track else None
        saved, guard = (load(), caller.guard) if caller else self._runs.load(thread, load)
        run = GraphRun(place, saved, guard, caller, self._abandoned)
        if saved:
            self._runs.mark(thread, saved.checkpoint.id, guard)
        if is_graphs:
            run.join(config)
            if not place.track:
                run.enter(name)
        elif GraphRun.is_langgraphs(config):
            self._updates.renew((thread, run.loaded), run)
        return saved, run

    def _run_of(self, thread: _Thread, parent: Place, config: RunnableConfig) -> GraphRun | None:
        """Return the run that saves a checkpoint. None if the program calls `put` itself."""
        if GraphRun.is_graphs(config):
            return GraphRun.of(config)
        return self._updates.get((thread, parent)) if GraphRun.is_langgraphs(config) else None

    def _guard(
        self, thread: _Thread, config: RunnableConfig, run: GraphRun | None
    ) -> ErasureGuard | None:
        """Return the guard of the run, or else of whoever loaded or saved that checkpoint."""
        if run:
            return run.guard
        return self._runs.marked(thread, [config["configurable"].get("checkpoint_id")])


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
