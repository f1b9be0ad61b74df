"""The base of all readers, which is also the reader of threads that no other recognises."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

from statekeep import Checkpoint, Checkpointer, Conversation, Keep, SavedState
from statekeep.adapter import comparable, incremental, remembered
from statekeep_readers._cutting import alone, rename
from statekeep_readers._data import as_dict
from statekeep_readers._fork_source import ForkSource, no_message
from statekeep_readers._llamaindex import with_active_end
from statekeep_readers._merging import merged
from statekeep_readers._paths import MESSAGE_KEYS, Path, messages_at, path_in
from statekeep_readers._plugins import installed
from statekeep_readers._records import Fork, MemoryItem, RunStatus, Stored, from_entries
from statekeep_readers._removed import besides, with_entries, with_runs
from statekeep_readers._tree import Listing, MessageTree, key_of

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
        own = from_entries(self.conversation.abandoned(raw=True))
        found = (stored for tree in self._trees for stored in tree.abandoned())
        return [*besides(found, Counter(key_of(stored.value) for stored in own)), *own]

    def siblings_of(self, message_ids: Sequence[str]) -> dict[str, list[str]]:
        """For each that exists, the ids of the messages with its parent, oldest first."""
        found = {id: tree.siblings(id) for id in message_ids if (tree := self._tree_with(id))}
        rest = [id for id in message_ids if id not in found]
        return found | self.conversation.siblings_of(rest) if rest else found

    def parents(self) -> dict[str, str | None]:
        """By id, the message that each abandoned one follows. Others may be there too."""
        # Once a limit has dropped messages, the first that is left has no parent in the log.
        top = next((entry.id for entry in reversed(self.conversation.removed(raw=True))), None)
        own = {entry.id: entry.parent_id or top for entry in self.conversation.abandoned(raw=True)}
        return {id: parent for tree in self._trees for id, parent in tree.parents().items()} | own

    def branch_end(self, message_id: str) -> Checkpoint:
        """The last checkpoint of the newest branch through one of the state's messages."""
        if tree := self._tree_with(message_id):
            return tree.tip(message_id)
        raise no_message(self.conversation.thread_id, message_id)

    def with_removed(self, live: Sequence[Stored]) -> Sequence[Stored]:
        """The live messages, with those that trimming or a summary took in their places."""
        live = with_entries(live, self.conversation.removed(raw=True))
        for tree in self._trees:
            live = with_runs(live, tree.removed())
        return live

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        """What a new thread needs in order to go on from a message, or else from the end.

        For this call, a read without `raw` gives each instance as a dict of its fields. That can
        be changed in place, and is stored again as an instance of its class.

        Raises:
            NotFoundError: The thread has no such message.
        """
        if through is None:
            entries = self.conversation.entries()
            tracks = self.checkpointer.tracks(self.conversation.thread_id)
            states = [self._source.load(track) for track in tracks]
            if states and self.conversation.abandoned(raw=True):
                states = self._source.states_beside(entries)
        elif tree := self._tree_with(through):
            cut = tree.cut(through)
            entries = self._source.entries_at(cut, through)
            states = [self._source.state_at(cut, self._path)]
            if not (cut.later or tree.abandoned()):
                states += self._source.tracks_at(cut.state.created_at, besides=cut.state.track)
        else:
            entries = with_active_end(self._source.path_to(through), self.conversation)
            states = self._source.states_beside(entries)
        for saved in states:
            rename(saved.state, self.conversation.thread_id, new_thread_id)
        return Fork(entries, [alone(saved, saved.state) for saved in states])

    def fork_rows(self, keep: Keep, fork: Fork, through: str | None) -> dict[str, dict[str, Any]]:
        """The values of the thread's plugin rows that go with `fork`, by space and name.

        The new thread gets its own copy of each of the old one's files whose id they hold.
        """
        return {}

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

    @remembered
    def _source(self) -> ForkSource:
        return ForkSource(self.checkpointer, self.conversation)

    @remembered
    def _trees(self) -> list[MessageTree]:
        """One for each list of messages that the thread keeps in a state."""
        return [MessageTree(self._listings())] if self._path else []

    @remembered
    def _path(self) -> Path:
        """Where the state has its messages, even if it has none just now."""
        state = self.latest and self.latest.state
        return path_in(state) or next(
            ((key,) for key in MESSAGE_KEYS if as_dict(state).get(key) in ([], ())), ()
        )

    def _listings(self) -> Iterator[Listing]:
        for saved, parent_id in self._walk(self._history()):
            yield Listing(saved.checkpoint, messages_at(saved.state, self._path), parent_id)

    def _history(self, track: str | None = None) -> list[Checkpoint]:
        """Oldest first. By default it is that of the track that is being read."""
        assert self.latest is not None
        name, own = self.conversation.thread_id, self.latest.checkpoint
        history = self.checkpointer.history(name, track=track or own.track, raw=True)[::-1]
        ids = [checkpoint.id for checkpoint in history]
        # Later writes are no part of this view.
        return history[: ids.index(own.id) + 1] if not track and own.id in ids else history

    def _walk(self, history: list[Checkpoint]) -> Iterator[tuple[SavedState, str | None]]:
        """Each checkpoint with its parent's id or, if that was pruned, the id of the one before."""
        name, known = self.conversation.thread_id, set[str | None]([None])
        track, previous = history[0].track if history else "", None
        ids = [checkpoint.id for checkpoint in history]
        for saved in incremental(self.checkpointer).load_checkpoints(name, ids, track=track):
            own = saved.checkpoint
            yield saved, own.parent_id if own.parent_id in known else previous
            known.add(previous := own.id)

    def _tree_with(self, message_id: str) -> MessageTree | None:
        return next((tree for tree in self._trees if message_id in tree), None)

    @staticmethod
    def messages_in(state: Any) -> list[Any]:
        """The least deeply nested list in a state that has the name and shape of messages."""
        return messages_at(state, path_in(state))


def _is_same(one: Any, other: Any) -> bool:
    # As text, since 1 equals True, and NaN does not equal itself.
    try:
        return repr(one) == repr(other)
    except ValueError:  # an integer with thousands of digits
        return bool(one == other)


def read_item(key: str, value: Any) -> MemoryItem | None:
    """The framework's memory that a Store key holds, if any. `value` is plain data."""
    return next(filter(None, (each.item(key, value) for each in installed("readers"))), None)
