"""A thread's messages, wherever its framework keeps them."""

from collections import deque
from datetime import datetime
from typing import Any, NamedTuple

from statekeep import Keep
from statekeep_cli._chat import Turn, as_turn, is_message
from statekeep_cli._states import Track

_MESSAGE_KEYS = ("messages", "context", "chat_history", "history")
_DEEPEST = 3
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)


class Line(NamedTuple):
    number: int
    message: Any
    created_at: datetime | None = None

    def turn(self) -> Turn:
        return as_turn(*self)


class Transcript:
    """The thread's conversation or, if it has none, the messages inside its latest state."""

    def __init__(self, keep: Keep, thread_id: str, track: Track | None = None) -> None:
        self._conversation = keep.conversation(thread_id)
        stored = self._conversation.count()
        #: The latest checkpoint, if that had to be read.
        self.saved = None if stored else (track or Track(keep, thread_id)).read()
        self.from_state = _messages_in(self.saved.state) if self.saved else []
        self.count = stored or len(self.from_state)

    def lines(self, offset: int = 0, limit: int | None = None) -> list[Line]:
        if self.from_state:
            part = self.from_state[offset:][:limit]
            return [Line(number, message) for number, message in enumerate(part, offset + 1)]
        if not self.count:
            return []
        entries = self._conversation.entries(offset=offset, limit=limit, raw=True)
        return [Line(n, e.message, e.created_at) for n, e in enumerate(entries, offset + 1)]

    def search(self, text: str) -> list[Line]:
        return [line for line in self.lines() if mentions(line.message, text)]


def _messages_in(state: Any) -> list[Any]:
    """The least deeply nested list in a state that has the name and shape of messages."""
    level = [state]
    for _ in range(_DEEPEST):
        level = [value for value in level if isinstance(value, dict)]
        for key in _MESSAGE_KEYS:
            for value in level:
                found = value.get(key)
                if isinstance(found, list | tuple | deque) and any(map(is_message, found)):
                    return list(found)
        level = [child for value in level for child in value.values()]
    return []


def mentions(value: Any, text: str) -> bool:
    """Whether any string in some plain data contains `text`, ignoring case."""
    wanted, pending = text.casefold(), [value]
    for item in pending:
        if isinstance(item, str):
            if wanted in item.casefold():
                return True
        elif isinstance(item, _CONTAINERS):
            pending += item.values() if isinstance(item, dict) else item
    return False
