"""A thread's conversation and tracks as they were at one of its messages."""

from bisect import bisect
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from operator import attrgetter

from statekeep import (
    Checkpoint,
    Checkpointer,
    ConflictError,
    Conversation,
    MessageEntry,
    NotFoundError,
    SavedState,
)
from statekeep_readers._cutting import alone, cut_state, quotes, texts_only_in, without_quotes
from statekeep_readers._paths import Path, messages_at, path_in, put_messages
from statekeep_readers._tree import Cut


class ForkSource:
    def __init__(self, checkpointer: Checkpointer, conversation: Conversation) -> None:
        self._checkpointer = checkpointer
        self._conversation = conversation

    def load(self, track: str, checkpoint_id: str | None = None) -> SavedState:
        name, load = self._conversation.thread_id, self._checkpointer.load_checkpoint
        if saved := load(name, track=track, checkpoint_id=checkpoint_id):
            return saved
        raise ConflictError(f"A checkpoint of {name!r} was removed during the fork. Fork it again.")

    def path_to(self, message_id: str | None) -> list[MessageEntry]:
        """The conversation through a message on any branch, or else its live branch."""
        if message_id is None:
            return self._conversation.entries()
        with suppress(NotFoundError):
            return self._conversation.entries(through=message_id)
        removed = self._conversation.removed()
        for at, entry in enumerate(removed):
            if entry.id == message_id:
                anchor = entry.before_id
                above = self._conversation.entries(through=anchor)[:-1] if anchor else []
                return [*above, *(each for each in removed[: at + 1] if each.before_id == anchor)]
        raise no_message(self._conversation.thread_id, message_id)

    def entries_at(self, cut: Cut, message_id: str) -> list[MessageEntry]:
        """The conversation of a fork that ends with one of the state's messages."""
        with suppress(NotFoundError):
            return self.path_to(message_id)
        later = texts_only_in(cut.later, cut.kept)
        earlier = (e for e in self._conversation.entries() if e.created_at <= cut.state.created_at)
        return list(takewhile(lambda entry: not quotes(entry.message, later), earlier))

    def state_at(self, cut: Cut, path: Path) -> SavedState:
        holder, saved = (self.load(each.track, each.id) for each in (cut.holder, cut.state))
        return cut_state(saved, path, messages_at(holder.state, path), cut)

    def tracks_at(self, time: datetime, besides: str | None = None) -> list[SavedState]:
        name, found = self._conversation.thread_id, []
        for track in self._checkpointer.tracks(name):
            history = (
                [] if track == besides else self._checkpointer.history(name, track=track, raw=True)
            )
            found += [c for c in history if c.created_at <= time][:1]
        return [self.load(checkpoint.track, checkpoint.id) for checkpoint in found]

    def states_beside(self, path: list[MessageEntry]) -> list[SavedState]:
        """Each track's state for a fork that ends with one of the conversation's messages.

        It is the last that was saved while the newest message was one of the fork's.
        """
        name, kept = self._conversation.thread_id, {entry.id for entry in path}
        entries = [*self._conversation.entries(raw=True), *self._conversation.abandoned(raw=True)]
        if not kept <= {entry.id for entry in entries}:
            entries += self._conversation.removed(raw=True)
        entries.sort(key=attrgetter("created_at"))
        times = [entry.created_at for entry in entries]
        others = [entry.message for entry in entries if entry.id not in kept]
        texts = texts_only_in(others, [entry.message for entry in entries if entry.id in kept])

        def fits(checkpoint: Checkpoint) -> bool:
            at = bisect(times, checkpoint.created_at)
            return not at or entries[at - 1].id in kept

        states = []
        for track in self._checkpointer.tracks(name):
            history = self._checkpointer.history(name, track=track, raw=True)
            checkpoint = next(filter(fits, history), None)
            saved = self.load(track, (checkpoint or history[-1]).id)
            # A program may save its state before it adds the same turn to the conversation.
            if where := path_in(saved.state):
                own = messages_at(saved.state, where)
                put_messages(saved.state, where, takewhile(lambda m: not quotes(m, texts), own))
            state = saved.state if checkpoint else without_quotes(saved.state, texts)
            states.append(alone(saved, state))
        return states


def no_message(thread_id: str, message_id: str) -> NotFoundError:
    return NotFoundError(f"The thread {thread_id!r} has no message {message_id!r:.200}.")
