"""A thread's state, its cached state and its tool results are three tracks of checkpoints.

The framework's own sync methods wait on the event loop, which hangs when called from inside
it. Here the sync methods do the work, and the async ones run them in a thread.
"""

from functools import cached_property, partial
from typing import Any, Self, TypeVar

import statekeep
from statekeep.adapter import twin
from statekeep_adapters._setup import Where
from statekeep_adapters._values import lenient
from statekeep_adapters.pyagenity._cache import CacheValues
from statekeep_adapters.pyagenity._framework import AgentState, BaseCheckpointer, Config
from statekeep_adapters.pyagenity._messages import Messages
from statekeep_adapters.pyagenity._threads import by_thread, guarded, storable, thread_of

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
        enforce_user_isolation: bool = False,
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
        name = self._claim(config)
        # A graph reads the cache first, so that must never be the older of the two.
        for track in (_CACHE, ""):
            self._data.checkpointer.save_state(name, storable(state, "state"), track=track)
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
        name = self._claim(config) if self._isolates(config) else thread_of(config)
        self._data.checkpointer.save_state(name, storable(state, "state"), track=_CACHE)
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
            checkpoint_id=tool_call_id,
            needs_parent=True,
        )
        return True

    def get_tool_result(self, config: Config, tool_call_id: str) -> dict[str, Any] | None:
        result: dict[str, Any] | None = self._data.checkpointer.load_state(
            thread_of(config), track=_TOOL_RESULTS, checkpoint_id=tool_call_id
        )
        return result if self._allows(config) else None

    aput_state = twin(put_state, queue=by_thread)
    aget_state = twin(get_state, queue=by_thread)
    aclear_state = twin(clear_state, queue=by_thread)
    aput_state_cache = twin(put_state_cache, queue=by_thread)
    aget_state_cache = twin(get_state_cache, queue=by_thread)
    aput_tool_result = twin(put_tool_result, queue=by_thread)
    aget_tool_result = twin(get_tool_result, queue=by_thread)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # A second object would be left with a closed Keep when this one is released.
        return self

    def _release(self) -> statekeep.Keep | None:
        return vars(self).pop("keep", None) if self._opened else None

    def _load(self, config: Config, track: str) -> _State | None:
        if not self._allows(config):
            return None
        # 10xgraph names its graph's class. Reading into the base class would drop fields.
        bound: Any = getattr(self, "state_type", AgentState)
        load = partial(self._data.checkpointer.load_state, thread_of(config), track=track)
        as_type = None if bound is AgentState else bound
        state: _State | None = self._read_in_run(config, partial(load, as_type=as_type))
        return state
