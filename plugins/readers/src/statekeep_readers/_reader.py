"""The base of all readers, which is also the reader of threads that no other recognises."""

from bisect import bisect
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from operator import attrgetter
from typing import Any

from statekeep import (
    Checkpoint,
    Checkpointer,
    Conversation,
    MessageEntry,
    NotFoundError,
    SavedState,
)
from statekeep.adapter import comparable, incremental, remembered
from statekeep_readers._cutting import (
    Path,
    alone,
    cut_state,
    put_messages,
    quotes,
    rename,
    still_there,
    texts_only_in,
    value_at,
    without_quotes,
)
from statekeep_readers._data import as_dict
from statekeep_readers._formats.messages import is_message
from statekeep_readers._merging import merged
from statekeep_readers._plugins import installed
from statekeep_readers._records import Fork, MemoryItem, RunStatus, Stored, from_entries
from statekeep_readers._tree import Cut, Listing, MessageTree, key_of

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
        return [stored for tree in self._trees for stored in tree.abandoned()]

    def siblings(self, message_id: str) -> list[str]:
        """The ids of the messages that have the same parent, oldest first, itself included."""
        if tree := self._tree_with(message_id):
            return tree.siblings(message_id)
        return [entry.id for entry in self._path_to(message_id)[-1:]]

    def branch_end(self, message_id: str) -> Checkpoint:
        """The last checkpoint of the newest branch through one of the state's messages."""
        if tree := self._tree_with(message_id):
            return tree.tip(message_id)
        raise no_message(self.conversation.thread_id, message_id)

    def with_removed(self, live: Sequence[Stored]) -> Sequence[Stored]:
        """The live messages, with those that trimming or a summary took in their places."""
        for tree in self._trees:
            live = _with_runs(live, tree.removed())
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
            states = [self._load(track, None) for track in tracks]
        elif tree := self._tree_with(through):
            cut = tree.cut(through)
            entries, states = self._entries_at(cut, through), [self._state_at(cut)]
            if not (cut.later or tree.abandoned()):
                states += self._tracks_at(cut.state.created_at, besides=cut.state.track)
        else:
            entries = self._path_to(through)
            states = self._states_beside(entries)
        for saved in states:
            rename(saved.state, self.conversation.thread_id, new_thread_id)
        return Fork(entries, [alone(saved, saved.state) for saved in states])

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
    def _trees(self) -> list[MessageTree]:
        """One for each list of messages that the thread keeps in a state."""
        return [MessageTree(self._listings())] if self._path else []

    @remembered
    def _path(self) -> Path:
        """Where the state has its messages, even if it has none just now."""
        state = self.latest and self.latest.state
        return self._path_in(state) or next(
            ((key,) for key in _MESSAGE_KEYS if as_dict(state).get(key) in ([], ())), ()
        )

    def _listings(self) -> Iterator[Listing]:
        for saved, parent_id in self._walk(self._history()):
            yield Listing(saved.checkpoint, _as_list(value_at(saved.state, self._path)), parent_id)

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

    def _load(self, track: str, checkpoint_id: str | None) -> SavedState:
        name = self.conversation.thread_id
        load = self.checkpointer.load_checkpoint
        return still_there(load(name, track=track, checkpoint_id=checkpoint_id))

    def _path_to(self, message_id: str) -> list[MessageEntry]:
        entries = self.conversation.entries()
        ids = [entry.id for entry in entries]
        if message_id not in ids:
            raise no_message(self.conversation.thread_id, message_id)
        return entries[: ids.index(message_id) + 1]

    def _entries_at(self, cut: Cut, message_id: str) -> list[MessageEntry]:
        """The conversation of a fork that ends with one of the state's messages."""
        with suppress(NotFoundError):
            return self._path_to(message_id)
        later = texts_only_in(cut.later, cut.kept)
        earlier = (e for e in self.conversation.entries() if e.created_at <= cut.state.created_at)
        return list(takewhile(lambda entry: not quotes(entry.message, later), earlier))

    def _state_at(self, cut: Cut) -> SavedState:
        holder, saved = (self._load(each.track, each.id) for each in (cut.holder, cut.state))
        return cut_state(saved, self._path, value_at(holder.state, self._path), cut)

    def _tracks_at(self, time: datetime, besides: str | None = None) -> list[SavedState]:
        name, found = self.conversation.thread_id, []
        for track in self.checkpointer.tracks(name):
            history = (
                [] if track == besides else self.checkpointer.history(name, track=track, raw=True)
            )
            found += [c for c in history if c.created_at <= time][:1]
        return [self._load(checkpoint.track, checkpoint.id) for checkpoint in found]

    def _states_beside(self, path: list[MessageEntry]) -> list[SavedState]:
        """Each track's state for a fork that ends with one of the conversation's messages.

        It is the last that was saved while the newest message was one of the fork's.
        """
        name, kept = self.conversation.thread_id, {entry.id for entry in path}
        entries = sorted(self.conversation.entries(raw=True), key=attrgetter("created_at"))
        times = [entry.created_at for entry in entries]
        others = [entry.message for entry in entries if entry.id not in kept]
        texts = texts_only_in(others, [entry.message for entry in entries if entry.id in kept])

        def fits(checkpoint: Checkpoint) -> bool:
            at = bisect(times, checkpoint.created_at)
            return not at or entries[at - 1].id in kept

        states = []
        for track in self.checkpointer.tracks(name):
            history = self.checkpointer.history(name, track=track, raw=True)
            checkpoint = next(filter(fits, history), None)
            saved = self._load(track, (checkpoint or history[-1]).id)
            # A program may save its state before it adds the same turn to the conversation.
            if where := self._path_in(saved.state):
                own = value_at(saved.state, where)
                put_messages(saved.state, where, takewhile(lambda m: not quotes(m, texts), own))
            state = saved.state if checkpoint else without_quotes(saved.state, texts)
            states.append(alone(saved, state))
        return states

    @staticmethod
    def messages_in(state: Any) -> list[Any]:
        """The least deeply nested list in a state that has the name and shape of messages."""
        path = Reader._path_in(state)
        return list(value_at(state, path)) if path else []

    @staticmethod
    def _path_in(state: Any) -> Path:
        level: list[tuple[Path, Any]] = [((), state)]
        for _ in range(_DEEPEST):
            level = [(path, value) for path, value in level if isinstance(value, dict)]
            for key in _MESSAGE_KEYS:
                for path, value in level:
                    if any(map(is_message, _as_list(value.get(key)))):
                        return (*path, key)
            level = [((*path, key), child) for path, value in level for key, child in value.items()]
        return ()


def no_message(thread_id: str, message_id: str) -> NotFoundError:
    return NotFoundError(f"The thread {thread_id!r} has no message {message_id!r:.200}.")


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | deque) else []


def _with_runs(live: Sequence[Stored], runs: Iterable[tuple[list[Stored], Any]]) -> list[Stored]:
    """Put each run of removed messages in front of the live one that follows it."""
    found: list[Stored] = []
    values, done = [stored.value for stored in live], 0
    # Those with a time are the conversation's, which may still have what the state has dropped.
    shown = Counter(key_of(stored.value) for stored in live if stored.created_at)
    for run, following in runs:
        at = len(values) if following is None else done
        with suppress(ValueError):
            at = values.index(following, done)
        found += live[done:at]
        for stored in run:
            shown[key := key_of(stored.value)] -= 1
            found += [stored] * (shown[key] < 0)
        done = at
        if at < len(values) and values[at] == following:
            found.append(live[at])
            done += 1
    return found


def _is_same(one: Any, other: Any) -> bool:
    # As text, since 1 equals True, and NaN does not equal itself.
    try:
        return repr(one) == repr(other)
    except ValueError:  # an integer with thousands of digits
        return bool(one == other)


def read_item(key: str, value: Any) -> MemoryItem | None:
    """The framework's memory that a Store key holds, if any. `value` is plain data."""
    return next(filter(None, (each.item(key, value) for each in installed("readers"))), None)
