"""Where each part of a LangGraph checkpoint is kept.

The thread is the thread, a checkpoint namespace is a track, the checkpoint is the state, and
each pending write is an attachment.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint, PendingWrite, get_checkpoint_id
from langgraph.constants import START

from statekeep import ANY, Checkpointer, ConfigError, SavedState
from statekeep_adapters.langgraph._values import storable

_COUNTERS = "counters_since_delta_snapshot"


class Place(NamedTuple):
    """What a config points at. Without an id, that is the track's latest checkpoint."""

    thread_id: str
    track: str
    id: str | None

    @classmethod
    def of(cls, config: RunnableConfig) -> Self:
        fields = config["configurable"]
        track = fields.get("checkpoint_ns") or ""
        return cls(str.__str__(str(fields["thread_id"])), track, get_checkpoint_id(config) or None)

    def at(self, checkpoint_id: str | None) -> "Place":
        return Place(self.thread_id, self.track, checkpoint_id)

    def config(self) -> RunnableConfig:
        fields = {"thread_id": self.thread_id, "checkpoint_ns": self.track}
        return {"configurable": {**fields, "checkpoint_id": self.id}}

    def load(self, checkpointer: Checkpointer) -> SavedState | None:
        return checkpointer.load_checkpoint(self.thread_id, checkpoint_id=self.id, track=self.track)


class Draft(NamedTuple):
    """A checkpoint on its way to be saved."""

    parent: Place
    checkpoint: Mapping[str, Any]
    metadata: Mapping[str, Any]
    #: The checkpoint that it must follow. Without one, it goes behind any that have higher ids.
    if_latest: Any = ANY

    def save(self, checkpointer: Checkpointer, **more: Any) -> None:
        state = dict(self.checkpoint)
        checkpoint_id = state.pop("id")
        metadata = self.metadata
        if counters := metadata.get(_COUNTERS):
            # LangGraph documents that these tuples come back as lists.
            metadata = {**metadata, _COUNTERS: {key: list(pair) for key, pair in counters.items()}}
        checkpointer.save_state(
            self.parent.thread_id,
            storable(state, "", _path_to_users_keys(state)),
            metadata=storable(metadata, "metadata"),
            track=self.parent.track,
            checkpoint_id=checkpoint_id,
            parent_id=self.parent.id,
            needs_parent=self.parent.id is not None and self._replays_writes(),
            created_at=self._time(),
            latest_if_newer=self.if_latest is ANY,
            **{"if_latest": self.if_latest, **more},
        )

    def delta_channels(self) -> Iterable[str]:
        return self.metadata.get(_COUNTERS) or ()

    def _replays_writes(self) -> bool:
        """Whether a `DeltaChannel` has a value that only the ancestors' writes can give."""
        return any(
            channel in self.checkpoint["channel_versions"]
            and channel not in self.checkpoint["channel_values"]
            for channel in self.delta_channels()
        )

    def _time(self) -> datetime | None:
        try:
            moment = datetime.fromisoformat(self.checkpoint["ts"])
        except (KeyError, TypeError, ValueError):
            return None
        return moment if moment.tzinfo else None


def _path_to_users_keys(state: Mapping[str, Any]) -> list[str]:
    # A run's input is all that is new in its first checkpoint, and it has a channel of its own.
    is_input = isinstance(state["channel_values"].get(START), dict)
    return ["channel_values", START] if is_input else ["channel_values"]


def is_checkpoint(state: object) -> bool:
    """Other frameworks' threads may share the namespace."""
    return isinstance(state, dict) and "channel_values" in state


def is_own(checkpointer: Checkpointer, thread_id: str, track: str) -> bool:
    return is_checkpoint(checkpointer.load_state(thread_id, track=track, raw=True))


def checkpoint_of(saved: SavedState) -> Checkpoint:
    checkpoint: Checkpoint = saved.state
    checkpoint["id"] = saved.checkpoint.id
    return checkpoint


class Writes:
    """Pending writes as attachments: `"<task id>/<index>"` holds `[path, channel, value]`.

    Savers do not give out task paths, so a copied task has its rank in place of its path.
    """

    def __init__(self) -> None:
        self.items: dict[str, Any] = {}
        # A repeat of these is ignored. An error, interrupt or resume replaces the last.
        self.final: list[str] = []

    def add(self, task_id: str, path: str | int, writes: Iterable[tuple[str, Any]]) -> Self:
        for position, (channel, value) in enumerate(writes):
            index = WRITES_IDX_MAP.get(channel, position)
            key = f"{task_id}/{index}"
            self.items[key] = storable([path, channel, value], channel, [2])
            if index >= 0:
                self.final.append(key)
        return self

    def attach(self, checkpointer: Checkpointer, to: Place, **more: Any) -> None:
        if to.id is None:
            raise ConfigError("Pending writes need a config with a checkpoint_id.")
        more |= {"track": to.track, "if_absent": self.final}
        checkpointer.attach(to.thread_id, to.id, self.items, **more)


def sorted_writes(saved: SavedState) -> list[tuple[str, str, str, Any]]:
    """Each write's task path, task id, channel and value, in the order that a run applies them."""
    writes = [(*key.rsplit("/", 1), *write) for key, write in saved.attachments.items()]
    # A copied task keeps its rank when it resumes and writes under its real path.
    ranks = {task: f"{path:09}" for task, _, path, _, _ in writes if isinstance(path, int)}
    writes.sort(key=lambda w: (ranks.get(w[0], w[2]), w[0], int(w[1])))
    return [(ranks.get(task, path), task, name, value) for task, _, path, name, value in writes]


def pending_writes(saved: SavedState) -> list[PendingWrite]:
    return [write[1:] for write in sorted_writes(saved)]
