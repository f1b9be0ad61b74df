"""The checkpointer of PyAgenity, and of its successor 10xgraph.

The framework's own sync methods wait on the event loop, which hangs when called from inside
it. Here the sync methods do the work, and the async ones run them in a thread.
"""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cached_property, wraps
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar
from urllib.parse import quote

import statekeep
from statekeep_adapters._setup import Where, needs_extra
from statekeep_adapters._values import keep_for_models, lenient

# With both installed, the one that the program has imported; with neither, the one to install.
if not TYPE_CHECKING and (
    "tenxgraph" not in sys.modules
    and ("pyagenity" in sys.modules or (find_spec("pyagenity") and not find_spec("tenxgraph")))
):
    from pyagenity.checkpointer import BaseCheckpointer
    from pyagenity.exceptions.storage_exceptions import StorageError
    from pyagenity.state import AgentState, Message
    from pyagenity.utils.thread_info import ThreadInfo
else:
    with needs_extra("10xgraph", python=(3, 12)):
        from tenxgraph.core.exceptions import StorageError
        from tenxgraph.core.state import AgentState, Message
        from tenxgraph.storage.checkpointer import BaseCheckpointer
        from tenxgraph.utils.thread_info import ThreadInfo

__all__ = ["StatekeepCheckpointer"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_State = TypeVar("_State", bound=AgentState)
_Config: TypeAlias = dict[str, Any]

# Tracks, beside the default one that holds the state.
_CACHE, _TOOL_RESULTS = "cache", "tool results"
_STOP, _STOP_SECONDS = "stop_request", 3600


def _threaded(
    method: Callable[Concatenate[Any, _P], _T],
) -> Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]]:
    @wraps(method)
    async def run(self: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        # By name, so that a subclass need override only the sync method.
        bound: Callable[_P, _T] = getattr(self, method.__name__)
        return await asyncio.to_thread(bound, *args, **kwargs)

    return run


class StatekeepCheckpointer(BaseCheckpointer[_State]):
    """For `graph.compile(checkpointer=...)`."""

    def __init__(self, where: Where = None) -> None:
        self._where = where
        self.setup()

    @cached_property
    def keep(self) -> statekeep.Keep:
        return keep_for_models(self._where)

    def setup(self) -> None:
        """Connect, as the constructor does, and any call after `release`."""
        _ = self.keep

    def release(self) -> bool:
        """Disconnect, unless the Keep is the caller's own."""
        keep = vars(self).pop("keep", None)
        if keep is not None and keep is not self._where:
            keep.close()
        return True

    def put_state(self, config: _Config, state: _State) -> _State:
        name = self._claim(config)
        # A graph reads the cache first, so that must never be the older of the two.
        for track in (_CACHE, ""):
            self.keep.checkpointer.save_state(name, lenient(state), track=track)
        return state

    def get_state(self, config: _Config) -> _State | None:
        return self._load(config, "")

    def clear_state(self, config: _Config) -> bool:
        if self._allows(config):
            self.keep.checkpointer.clear_state(_thread_id(config))
        return True

    def put_state_cache(self, config: _Config, state: _State) -> _State:
        # A graph calls this many times a turn, so the owner is read only if it matters.
        name = self._claim(config) if self._isolates(config) else _thread_id(config)
        self.keep.checkpointer.save_state(name, lenient(state), track=_CACHE)
        return state

    def get_state_cache(self, config: _Config) -> _State | None:
        return self._load(config, _CACHE)

    def put_messages(
        self, config: _Config, messages: list[Message], metadata: dict[str, Any] | None = None
    ) -> bool:
        # A graph delivers a message more than once.
        ids = [str(message.message_id) for message in messages]
        conversation = self.keep.conversation(self._claim(config))
        conversation.add_messages(map(lenient, messages), ids=ids, metadata=metadata)
        return True

    def get_message(self, config: _Config, message_id: str | int) -> Message:
        conversation = self.keep.conversation(_thread_id(config))
        message: Message | None = conversation.get_message(str(message_id))
        if message is None or not self._allows(config):
            raise _no_message(config, message_id)
        return message

    def list_messages(
        self,
        config: _Config,
        search: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
    ) -> list[Message]:
        if not self._allows(config):
            return []
        conversation = self.keep.conversation(_thread_id(config))
        if not search:
            return conversation.list_messages(offset=offset or 0, limit=limit or None)
        found = [message for message in conversation if _mentions([message.content], search)]
        return found[offset:][: limit or None]

    def delete_message(self, config: _Config, message_id: str | int) -> bool:
        conversation = self.keep.conversation(_thread_id(config))
        if not (self._allows(config) and conversation.delete_message(str(message_id))):
            raise _no_message(config, message_id)
        return True

    def put_thread(self, config: _Config, thread_info: ThreadInfo) -> bool:
        name = _thread_id({"thread_id": thread_info.thread_id} | config)
        if name != str(thread_info.thread_id):
            raise ValueError(f"The ThreadInfo is for {thread_info.thread_id!r}, not for {name!r}.")
        self._claim(config | {"thread_id": name}, thread_info)
        return True

    def get_thread(self, config: _Config) -> ThreadInfo | None:
        record = self._record(_thread_id(config))
        return None if self._is_denied(config, record) else record.metadata.get("info")

    def list_threads(
        self,
        config: _Config,
        search: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
    ) -> list[ThreadInfo]:
        records = self.keep.checkpointer.find_threads()
        records.sort(key=lambda record: record.updated_at or 0, reverse=True)
        found = [info for r in records if isinstance(info := r.metadata.get("info"), ThreadInfo)]
        if self._isolates(config):
            found = [info for info in found if str(info.user_id) == str(config["user_id"])]
        if search:
            found = [info for info in found if _mentions([*info.model_dump().values()], search)]
        return found[offset:][: limit or None]

    def clean_thread(self, config: _Config) -> bool:
        if allowed := self._allows(config):
            self.keep.checkpointer.delete_thread(_thread_id(config))
        return allowed

    def get_thread_owner(self, thread_id: str | int) -> str | int | None:
        metadata = self._record(str(thread_id)).metadata
        owner: str | int | None = getattr(metadata.get("info"), "user_id", None)
        return metadata.get("owner") if owner is None else owner

    def put_tool_result(self, config: _Config, tool_call_id: str, result: dict[str, Any]) -> bool:
        # Each needs the one before, or a prune could make a resumed graph run a tool again.
        self.keep.checkpointer.save_state(
            self._claim(config),
            lenient(result),
            track=_TOOL_RESULTS,
            checkpoint_id=tool_call_id,
            needs_parent=True,
        )
        return True

    def get_tool_result(self, config: _Config, tool_call_id: str) -> dict[str, Any] | None:
        result: dict[str, Any] | None = self.keep.checkpointer.load_state(
            _thread_id(config), track=_TOOL_RESULTS, checkpoint_id=tool_call_id
        )
        return result if self._allows(config) else None

    def put_cache_value(
        self, namespace: str, key: str, value: Any, ttl_seconds: int | None = None
    ) -> Any:
        self.keep.store.set(_cache_key(namespace, key), value, ttl=ttl_seconds or None)
        return value

    def get_cache_value(self, namespace: str, key: str) -> Any:
        return self.keep.store.get(_cache_key(namespace, key))

    def clear_cache_value(self, namespace: str, key: str) -> Any:
        if entry := self.keep.store.entry(_cache_key(namespace, key)):
            self.keep.store.delete(_cache_key(namespace, key))
        return entry.value if entry else None

    def list_cache_keys(self, namespace: str, prefix: str | None = None) -> list[str]:
        start = _cache_key(namespace, "")
        return [key.removeprefix(start) for key in self.keep.store.keys(start + (prefix or ""))]

    def request_stop(self, config: _Config) -> Any:
        return self.put_cache_value(_STOP, _stop_key(config), True, _STOP_SECONDS)

    def is_stop_requested(self, config: _Config) -> bool:
        return bool(self.get_cache_value(_STOP, _stop_key(config)))

    def clear_stop_request(self, config: _Config) -> Any:
        return self.clear_cache_value(_STOP, _stop_key(config))

    asetup = _threaded(setup)
    arelease = _threaded(release)
    aput_state = _threaded(put_state)
    aget_state = _threaded(get_state)
    aclear_state = _threaded(clear_state)
    aput_state_cache = _threaded(put_state_cache)
    aget_state_cache = _threaded(get_state_cache)
    aput_messages = _threaded(put_messages)
    aget_message = _threaded(get_message)
    alist_messages = _threaded(list_messages)
    adelete_message = _threaded(delete_message)
    aput_thread = _threaded(put_thread)
    aget_thread = _threaded(get_thread)
    alist_threads = _threaded(list_threads)
    aclean_thread = _threaded(clean_thread)
    aget_thread_owner = _threaded(get_thread_owner)
    aput_tool_result = _threaded(put_tool_result)
    aget_tool_result = _threaded(get_tool_result)
    aput_cache_value = _threaded(put_cache_value)
    aget_cache_value = _threaded(get_cache_value)
    aclear_cache_value = _threaded(clear_cache_value)
    alist_cache_keys = _threaded(list_cache_keys)
    arequest_stop = _threaded(request_stop)
    ais_stop_requested = _threaded(is_stop_requested)
    aclear_stop_request = _threaded(clear_stop_request)

    def _load(self, config: _Config, track: str) -> _State | None:
        if not self._allows(config):
            return None
        # 10xgraph names its graph's class. Reading into the base class would drop fields.
        bound = getattr(self, "state_type", AgentState)
        state: _State | None = self.keep.checkpointer.load_state(
            _thread_id(config), track=track, as_type=None if bound is AgentState else bound
        )
        return state

    def _record(self, name: str) -> statekeep.ThreadInfo:
        return self.keep.checkpointer.get_thread(name) or statekeep.ThreadInfo(thread_id=name)

    def _isolates(self, config: _Config) -> bool:
        # PyAgenity has no owners.
        policy = getattr(self, "_isolation_enabled", None)
        return policy is not None and policy(config, config.get("user_id"))

    def _is_denied(self, config: _Config, record: statekeep.ThreadInfo) -> bool:
        owner = record.metadata.get("owner")
        return self._isolates(config) and owner is not None and str(owner) != str(config["user_id"])

    def _allows(self, config: _Config) -> bool:
        return not (
            self._isolates(config) and self._is_denied(config, self._record(_thread_id(config)))
        )

    def _claim(self, config: _Config, info: ThreadInfo | None = None) -> str:
        """The id of a thread that the caller may write to. Its first user becomes its owner."""
        name, user = _thread_id(config), config.get("user_id")
        while user or info:
            record = self._record(name)
            if self._is_denied(config, record):
                raise StorageError("Thread is owned by a different user")
            if info:
                record.name, record.metadata["info"] = info.thread_name, info
            elif "owner" in record.metadata:
                break
            if user:
                record.metadata.setdefault("owner", user)
            with suppress(statekeep.ConflictError):
                self.keep.checkpointer.put_thread(record, if_version=record.version)
                break
        return name


def _thread_id(config: _Config) -> str:
    if config.get("thread_id") is None:
        raise statekeep.ConfigError("The config has no thread_id.")
    return str(config["thread_id"])


def _cache_key(namespace: str, key: str) -> str:
    return f"cache/{quote(namespace, safe='')}/{key}"


def _stop_key(config: _Config) -> str:
    return f"{config.get('thread_id')}:{config.get('user_id')}"


def _mentions(values: list[object], search: str) -> bool:
    return any(search.lower() in str(value).lower() for value in values)


def _no_message(config: _Config, message_id: str | int) -> IndexError:
    return IndexError(f"Thread {_thread_id(config)!r} has no message {message_id!r}.")
