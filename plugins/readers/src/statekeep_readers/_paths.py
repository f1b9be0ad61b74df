"""Where a state has its list of messages."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from statekeep import EncodingError
from statekeep_readers._formats.messages import is_message

#: The keys that lead from a state to the list.
Path = tuple[Any, ...]
MESSAGE_KEYS = ("messages", "context", "chat_history", "history")
_DEEPEST = 3


def path_in(state: Any) -> Path:
    """To the least deeply nested list that has the name and shape of messages, if any."""
    level: list[tuple[Path, Any]] = [((), state)]
    for _ in range(_DEEPEST):
        level = [(path, value) for path, value in level if isinstance(value, dict)]
        for key in MESSAGE_KEYS:
            for path, value in level:
                if any(map(is_message, messages_at(value, (key,)))):
                    return (*path, key)
        level = [((*path, key), child) for path, value in level for key, child in value.items()]
    return ()


def messages_at(state: Any, path: Path) -> list[Any]:
    for key in path:
        state = state.get(key) if isinstance(state, dict) else None
    return list(state) if path and isinstance(state, list | tuple | deque) else []


def put_messages(state: Any, path: Path, messages: Iterable[Any]) -> None:
    holder = state
    for key in path[:-1]:
        holder = holder.setdefault(key, {}) if isinstance(holder, dict) else None
    if not isinstance(holder, dict):
        raise EncodingError(
            "The state's messages are in a value that cannot be cut without its class."
        )
    old = holder.get(path[-1])
    if isinstance(old, deque):
        holder[path[-1]] = deque(messages, old.maxlen)
    else:
        holder[path[-1]] = tuple(messages) if isinstance(old, tuple) else list(messages)
