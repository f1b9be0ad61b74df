"""The base of all readers, which is also the reader of threads that no other recognises."""

from bisect import bisect
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

from statekeep import Checkpointer, Conversation, SavedState
from statekeep.adapter import comparable
from statekeep_readers._formats.messages import is_message
from statekeep_readers._merging import merged
from statekeep_readers._plugins import installed
from statekeep_readers._records import MemoryItem, RunStatus, Stored, from_entries

_MESSAGE_KEYS = ("messages", "context", "chat_history", "history")
_DEEPEST = 3
# How many older checkpoints are loaded to find where the conversation's messages belong.
_MOST_LOADS = 20


class Reader:
    """Knows one framework's layout. Name a subclass in the entry point group `statekeep.readers`.

    It sees only plain data, as `raw=True` gives it, and must not import its framework.
    """

    def __init__(
        self, checkpointer: Checkpointer, conversation: Conversation, latest: SavedState | None
    ) -> None:
        #: That of the thread's namespace.
        self.checkpointer = checkpointer
        #: The thread's messages. Its `thread_id` names the thread.
        self.conversation = conversation
        #: The latest checkpoint of the track that is being read.
        self.latest = latest

    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        """Whether this is a checkpoint of its framework."""
        return False

    @classmethod
    def item(cls, key: str, value: Any) -> MemoryItem | None:
        """The memory that a Store key holds, if it is one of its framework's."""
        return None

    def messages(self, *, whole_thread: bool) -> Sequence[Stored] | None:
        """The live messages, or None if they are the conversation just as it is.

        With `whole_thread`, no track was asked for, and other tracks may add theirs.
        """
        if self.latest is None:
            return None
        found = self._state_messages(self.latest)
        return self.with_conversation(found) if whole_thread else found

    def with_conversation(self, found: Sequence[Stored]) -> Sequence[Stored] | None:
        """Return a state's messages and the conversation's, each once and in order.

        Return None if that is the conversation just as it is.
        """
        if not self.conversation.count():
            return found
        # Most often it ends with the state's messages, and then the rest need not be read.
        last = self.conversation.list_messages(last=len(found), raw=True) if found else []
        if [*map(comparable, last)] == [comparable(each.value) for each in found]:
            return None
        return merged(found, from_entries(self.conversation.entries(raw=True)), self._states_at)

    def abandoned(self) -> Sequence[Stored]:
        """Messages that are stored, though the thread has since gone another way."""
        return ()

    def status(self) -> RunStatus | None:
        """How the last run ended, or None if the framework does not store that."""
        return None

    def restore(self, saved: SavedState) -> SavedState:
        """A checkpoint with its state as the framework would load it."""
        return saved

    def values(self, saved: SavedState) -> Any:
        """The program's own part of a restored state."""
        return saved.state

    def is_bookkeeping(self, path: str) -> bool:
        """Whether a path in a state, such as `a.b[0]`, is of the framework's own use."""
        return False

    def nodes(self, saved: SavedState, parent: SavedState | None) -> list[str]:
        """The nodes whose work led from `parent` to `saved`."""
        node = saved.checkpoint.metadata.get("node")
        return [node] if isinstance(node, str) else []

    def changed(self, saved: SavedState, parent: SavedState | None) -> list[str]:
        """The top-level fields that differ between two checkpoints, which are not restored."""
        new, old = self.values(self.restore(saved)), parent and self.values(self.restore(parent))
        if not isinstance(new, dict):
            return [] if parent and _is_same(new, old) else ["state"]
        old = old if isinstance(old, dict) else {}
        kept = {key for key in new if key in old and _is_same(new[key], old[key])}
        return [str(key) for key in {**new, **old} if key not in kept]

    def _state_messages(self, saved: SavedState) -> list[Stored]:
        return list(map(Stored, self.messages_in(self.values(self.restore(saved)))))

    def _states_at(self, times: list[datetime]) -> Iterator[Sequence[Stored] | None]:
        """Yield the messages that the state had at each time, or None if it has not moved since."""
        assert self.latest is not None
        name, track = self.conversation.thread_id, self.latest.checkpoint.track
        history = self.checkpointer.history(name, track=track, raw=True)
        history.sort(key=attrgetter("created_at"))
        places = [bisect(history, time, key=attrgetter("created_at")) for time in times]
        older = sorted({*places} - {0, len(history)})[-_MOST_LOADS:]
        ids = [history[place - 1].id for place in older]
        loaded = self.checkpointer.load_checkpoints(name, ids, track=track, raw=True)
        states = {saved.checkpoint.id: self._state_messages(saved) for saved in loaded}
        for place in places:
            if place == len(history):
                yield None
            else:
                yield states.get(history[max(place, older[0]) - 1].id, ()) if place else ()

    @staticmethod
    def messages_in(state: Any) -> list[Any]:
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


def _is_same(one: Any, other: Any) -> bool:
    # As text, since 1 equals True, and NaN does not equal itself.
    try:
        return repr(one) == repr(other)
    except ValueError:  # an integer with thousands of digits
        return bool(one == other)


def read_item(key: str, value: Any) -> MemoryItem | None:
    """The framework's memory that a Store key holds, if any. `value` is plain data."""
    return next(filter(None, (each.item(key, value) for each in installed("readers"))), None)
