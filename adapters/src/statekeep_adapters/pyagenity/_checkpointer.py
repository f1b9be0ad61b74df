"""A thread's state, its cached state and its tool results are three tracks of checkpoints.

The framework's own sync methods wait on the event loop, which hangs when called from inside
it. Here the sync methods do the work, and the async ones run them in a thread.
"""

from functools import cached_property, partial
from typing import Any, Self, TypeVar

import statekeep
from statekeep.adapter import Report, Retry, reporting, twin
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters._setup import Where
from statekeep_adapters._values import lenient
from statekeep_adapters.pyagenity._cache import CacheValues
from statekeep_adapters.pyagenity._framework import AgentState, BaseCheckpointer, Config, StaleError
from statekeep_adapters.pyagenity._graph_runs import guarded, name_for, thread_of
from statekeep_adapters.pyagenity._messages import Messages
from statekeep_adapters.pyagenity._threads import by_thread, storable

_State = TypeVar("_State", bound=AgentState)

_CACHE, _TOOL_RESULTS = "cache", "tool results"


class StatekeepCheckpointer(Messages, CacheValues, BaseCheckpointer[_State]):
    """For `graph.compile(checkpointer=...)`.

    `enforce_user_isolation` keeps a thread to its first user when a config has no policy.
    """

    def __init__(
        self,
        where: Where = None,
        *,
        enforce_user_isolation: bool = True,
        store_excluded: bool | None = None,
    ) -> None:
        super().__init__(where, store_excluded=store_excluded)
        self._where = where
        self.enforce_user_isolation = enforce_user_isolation

    @cached_property
    def keep(self) -> statekeep.Keep:  # type: ignore[override]
        # Closing one graph releases a checkpointer that others may still use.
        return self._open(self._where)

    def setup(self) -> None:
        """Connect, as the constructor does, and any call after `release`."""
        _ = self.keep

    async def asetup(self) -> None:
        if "keep" not in vars(self) and not isinstance(self._where, statekeep.Keep):
            opened = await statekeep.aopen(self._where)
            if vars(self).setdefault("keep", self._open(opened)) is not opened:
                await opened.aclose()

    def release(self) -> bool:
        """The framework's name for `close`."""
        self.close()
        return True

    async def arelease(self) -> bool:
        await self.aclose()
        return True

    @guarded
    def put_state(self, config: Config, state: _State) -> _State:
        name, run = self._claim(config), self._run_of(config)
        # A graph reads the cache first, so that goes first, unless only the state was loaded and
        # can tell of a conflict.
        first, second = ("", _CACHE) if run and _CACHE not in run.built_on else (_CACHE, "")
        self._save(config, state, first)
        with reporting(_status(state)):
            self._data.checkpointer.save_state(name, storable(state, "state"), track=second)
        if run and not state.is_running():
            run.has_ended = True
        return state

    def get_state(self, config: Config) -> _State | None:
        return self._load(config, "")

    def clear_state(self, config: Config) -> bool:
        if self._allows(config):
            self._data.checkpointer.clear_state(thread_of(config))
            self._start_afresh(config)
        return True

    @guarded
    def put_state_cache(self, config: Config, state: _State) -> _State:
        # A graph calls this many times a turn, so the owner is read only if it matters.
        run = self._run_of(config)
        if self._isolates(config) and not (run and run.is_owner):
            self._claim(config)
            if run:
                run.is_owner = True
        if _asks_to_stop(state) and run and run.built_on.get(_CACHE):
            self._pass_on_stop(config, state)
        else:
            self._save(config, state, _CACHE)
        return state

    def get_state_cache(self, config: Config) -> _State | None:
        return self._load(config, _CACHE)

    @guarded
    def put_tool_result(self, config: Config, tool_call_id: str, result: dict[str, Any]) -> bool:
        # Each needs the one before, or a prune could make a resumed graph run a tool again.
        self._data.checkpointer.save_state(
            self._claim(config),
            lenient(result, "result"),
            track=_TOOL_RESULTS,
            checkpoint_id=name_for(tool_call_id),
            needs_parent=True,
        )
        return True

    def get_tool_result(self, config: Config, tool_call_id: str) -> dict[str, Any] | None:
        result: dict[str, Any] | None = self._data.checkpointer.load_state(
            thread_of(config), track=_TOOL_RESULTS, checkpoint_id=name_for(tool_call_id)
        )
        return result if self._allows(config) else None

    async def aget_state(self, config: Config) -> _State | None:
        state = await self._aget_state(config)
        self._enter(config)
        return state

    async def aget_state_cache(self, config: Config) -> _State | None:
        state = await self._aget_state_cache(config)
        self._enter(config)
        return state

    aput_state = twin(put_state, queue=by_thread)
    _aget_state = twin(get_state, queue=by_thread)
    aclear_state = twin(clear_state, queue=by_thread)
    aput_state_cache = twin(put_state_cache, queue=by_thread)
    _aget_state_cache = twin(get_state_cache, queue=by_thread)
    aput_tool_result = twin(put_tool_result, queue=by_thread)
    aget_tool_result = twin(get_tool_result, queue=by_thread)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # A second object would be left with a closed Keep when this one is released.
        return self

    def _release(self) -> statekeep.Keep | None:
        return vars(self).pop("keep", None) if self._opened else None

    def _save(self, config: Config, state: _State, track: str) -> None:
        """Save `state`, unless the track has moved since the run loaded or last saved it."""
        name, run = thread_of(config), self._run_of(config)
        save = partial(self._data.checkpointer.save_state, name, storable(state, "state"))
        if not run or track not in run.built_on:
            save(track=track)
            return
        with losing_a_race():
            run.built_on[track] = save(track=track, if_latest=run.built_on[track]).id
            return
        run.guard.check()
        raise StaleError(
            f"Another run has saved the thread {name!r} since this one loaded it, so nothing "
            "was written. Run it again, or hold keep.lock() for the whole run."
        )

    def _pass_on_stop(self, config: Config, asking: _State) -> None:
        """Flag the newest cached state in place, so that the run to stop finds no conflict."""
        for _ in Retry():
            saved = self._read(config, _CACHE)
            if not (saved and saved.state.is_running()):
                return
            meta, latest = saved.state.execution_meta, saved.checkpoint.id
            meta.stop_current_execution = asking.execution_meta.stop_current_execution
            with losing_a_race():
                self._data.checkpointer.save_state(
                    thread_of(config),
                    storable(saved.state, "state"),
                    track=_CACHE,
                    checkpoint_id=latest,
                    if_latest=latest,
                )
                return

    def _load(self, config: Config, track: str) -> _State | None:
        run = self._run_under_way(config)
        if not ((run and run.is_owner) or self._allows(config)):
            return None
        saved, run = self._read_in_run(config, partial(self._read, config, track))
        run.built_on.setdefault(track, saved.checkpoint.id if saved else None)
        return saved.state if saved else None

    def _read(self, config: Config, track: str) -> "statekeep.SavedState[_State] | None":
        # 10xgraph names its graph's class. Reading into the base class would drop fields.
        bound: Any = getattr(self, "state_type", AgentState)
        return self._data.checkpointer.load_checkpoint(
            thread_of(config), track=track, as_type=None if bound is AgentState else bound
        )


def _status(state: AgentState) -> Report:
    status = str(getattr(state.execution_meta.status, "value", state.execution_meta.status))
    if status.startswith("interrupted"):
        return "cancelled" if state.is_stopped_requested() else "waiting"
    return "finished" if status == "completed" else "failed" if status == "error" else "working"


def _asks_to_stop(state: AgentState) -> bool:
    """Whether `graph.stop` is saving this, and not the run that has stopped."""
    return bool(state.is_stopped_requested() and state.is_running())
