"""One run of a graph as its saver sees it: what it loaded, and where its checkpoints may go."""

import asyncio
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from itertools import takewhile
from typing import Any
from weakref import ref

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from statekeep import ANY, Checkpointer, ConflictError, SavedState
from statekeep.adapter import ErasureGuard, Retry
from statekeep_adapters._recent import Recent
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters.langgraph._layout import Draft, Place, Writes, is_checkpoint
from statekeep_adapters.langgraph._status import RunStatus

# LangGraph makes one of these for each run of a graph, and puts it in the run's own config.
_RUNTIME = "__pregel_runtime"
_TASK = "__pregel_task_id"
# Ours, in that same config. LangGraph keeps keys with this prefix out of streams and metadata.
_RUN = "__pregel_statekeep_run"
_entered: ContextVar[Mapping[Hashable, "ref[GraphRun]"]] = ContextVar("statekeep_graph_runs")
_origin: ContextVar[None] = ContextVar("statekeep_graph_origin")


class GraphRun:
    """A run, a call of a subgraph within one, or an `update_state`."""

    def __init__(
        self,
        place: Place,
        saved: SavedState | None,
        guard: ErasureGuard,
        caller: "GraphRun | None",
        abandoned: Recent[None],
    ) -> None:
        """`abandoned` has the checkpoints that runs saved after their end. Those may be hidden."""
        self.guard = guard
        self.status = RunStatus()
        self._abandoned = abandoned
        self.loaded = place.at(saved.checkpoint.id if saved else None)
        #: It named the checkpoint to start from, and so means to leave later ones behind.
        self.is_fork: bool = place.id is not None or bool(caller and caller.is_fork)
        # The checkpoints that it has saved, or that its caller or their other subgraphs have.
        self._saved_ids: set[str] = caller._saved_ids if caller else set()
        #: Whether the thread is known to have its owner.
        self.has_owner = caller is not None
        self._versions = _versions_of_values(saved.state) if saved else {}
        self._runtime: object = None
        self._is_cancelled: Callable[[], bool] = caller._is_cancelled if caller else bool
        self._origin = _origin.set(None)

    def __contains__(self, checkpoint_id: object) -> bool:
        """Whether the run may go on from this checkpoint, since it is no other run's turn."""
        is_own = checkpoint_id == self.loaded.id or checkpoint_id in self._saved_ids
        return is_own or checkpoint_id in self._abandoned

    @staticmethod
    def is_graphs(config: RunnableConfig) -> bool:
        return _RUNTIME in config["configurable"]

    @staticmethod
    def is_langgraphs(config: RunnableConfig) -> bool:
        """Whether LangGraph completed `config`, as it does for `update_state` too."""
        return "recursion_limit" in config

    @staticmethod
    def of(config: RunnableConfig) -> "GraphRun | None":
        """Return the run that made `config`. A subgraph inherits its caller's, which is not it."""
        run: GraphRun | None = config["configurable"].get(_RUN)
        return run if run and run._runtime is config["configurable"].get(_RUNTIME) else None

    @staticmethod
    def entered(name: Hashable) -> "GraphRun | None":
        run = _entered.get({}).get(name)
        return run() if run else None

    def join(self, config: RunnableConfig) -> None:
        """Put this in a run's config, from which LangGraph makes that of each later call."""
        self._runtime = config["configurable"][_RUNTIME]
        config["configurable"][_RUN] = self

    def enter(self, name: Hashable) -> None:
        """Count what the graph's nodes write as this run's. Call it in the context of the graph."""
        thread_id, run = self.loaded.thread_id, ref(self)

        def is_in_a_node() -> bool | None:
            fields = (var_child_runnable_config.get() or {}).get("configurable") or {}
            if _TASK in fields and str(fields.get("thread_id")) == thread_id:
                return True
            return False if (live := run()) and not live.status.is_over else None

        self.guard.enter(name, is_in_a_node)
        _entered.set({key: each for key, each in _entered.get({}).items() if each()} | {name: run})

    def watch(self, task: "asyncio.Task[Any]") -> None:
        earlier = task.cancelling()
        self._is_cancelled = lambda: task.cancelling() > earlier

    def has_ended(self) -> bool:
        """Whether nobody waits for the run's result, so that a write from it is a late one."""
        try:
            # A running graph saves in the background, never in the very context that loaded.
            _origin.reset(self._origin)
        except (ValueError, RuntimeError):
            return self._is_cancelled()
        self._origin = _origin.set(None)
        return self._runtime is not None

    def with_unknown_channels(self, threads: Checkpointer, draft: Draft) -> Draft:
        """Add the loaded values of channels that this worker's graph lacks, and so left out."""
        checkpoint = draft.checkpoint
        values, versions = checkpoint["channel_values"], checkpoint["channel_versions"]
        unchanged = {name for name, was in self._versions.items() if versions.get(name) == was}
        missing = unchanged.difference(values, draft.delta_channels())
        if not (missing and (parent := draft.parent.load(threads))):
            return draft
        kept = {name: v for name, v in parent.state["channel_values"].items() if name in missing}
        return draft._replace(checkpoint={**checkpoint, "channel_values": {**values, **kept}})

    def save(
        self, threads: Checkpointer, draft: Draft, store: Callable[[Draft], object], has_ended: bool
    ) -> None:
        """Call `store` with the condition that keeps `draft` from hiding another run's turn."""
        new_id, parent = draft.checkpoint["id"], draft.parent
        self._saved_ids.add(new_id)
        if has_ended:
            self._abandoned.note(new_id, None)
        expected = ANY if self.is_fork else parent.id
        for _ in Retry():
            with losing_a_race():
                store(draft._replace(if_latest=expected))
                return
            history = [each.id for each in threads.history(parent.thread_id, track=parent.track)]
            if all(newer in self for newer in takewhile(lambda other: other != parent.id, history)):
                expected = history[0] if history else None
            elif has_ended and new_id < history[0]:
                expected = ANY  # it goes into the history, behind the other run
            else:
                raise self._overtaken()

    def attach(self, threads: Checkpointer, writes: Writes, to: Place, has_ended: bool) -> None:
        """Refuse pending writes too: a `DeltaChannel` would replay them in the other run's turn."""
        with losing_a_race():
            writes.attach(threads, to, if_latest_in=None if self.is_fork or has_ended else self)
            return
        raise self._overtaken()

    def _overtaken(self) -> ConflictError:
        return ConflictError(
            f"Another run moved the thread {str.__str__(self.loaded.thread_id)!r} on after this "
            "one loaded it, so this step was not saved. Run it again, or put keep.lock(thread_id, "
            "wait=...) around each run so that they take turns."
        )


def _versions_of_values(state: Mapping[str, Any]) -> dict[str, Any]:
    versions = state.get("channel_versions", {}) if is_checkpoint(state) else {}
    return {name: version for name, version in versions.items() if name in state["channel_values"]}
