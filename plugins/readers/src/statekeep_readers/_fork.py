"""Storing a fork: its owner, its files and rows, its conversation and, last, its state.

No transaction covers them all. So the new thread is locked, and a row notes what is to be written
until all of it has been. A fork that finds such a row takes the thread for a killed fork's.
"""

from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from statekeep import ConflictError, Keep, MessageEntry, NotFoundError
from statekeep.adapter import WrongTypeError, verbatim
from statekeep.plugin import Host, Row, Rows
from statekeep_readers._files import has_files
from statekeep_readers._fork_files import ThreadFiles
from statekeep_readers._records import Fork
from statekeep_readers._view import ThreadView, at_message

# A repeat waits this long for the lock of a fork that was killed.
_LOCK_SECONDS = 5


def fork_thread(
    keep: Keep,
    thread_id: str,
    new_thread_id: str,
    through: str | None,
    to: Keep | None,
    owner: str | None,
) -> None:
    if not isinstance(to, Keep | None):
        raise WrongTypeError(f"to must be a Keep, not {type(to).__name__}. Open it first.")
    if not isinstance(owner, str | None):
        raise WrongTypeError(f"owner must be a string, not {type(owner).__name__}.")
    source, target = verbatim(keep), _Target(verbatim(to or keep), new_thread_id)
    # From before the first read, so that an erase meanwhile refuses the writes.
    Host(target.keep).as_run(_fork, source, thread_id, target, through, owner)


def _fork(
    source: Keep, thread_id: str, target: "_Target", through: str | None, owner: str | None
) -> None:
    target.check_is_free()
    view = ThreadView(source, thread_id, None)
    plan = partial(view.reader().fork, target.id, owner=owner)
    fork = plan(None) if through is None else at_message(plan, through)
    if not (fork.entries or fork.states):
        raise NotFoundError(f"The thread {thread_id!r} has no messages or state to fork.")
    rows = view.reader().fork_rows(source, fork, through)
    files = ThreadFiles(view, thread_id, _contents(fork), rows, is_cut=through is not None)
    with target.keep.lock(target.id, ttl=_LOCK_SECONDS, wait=3 * _LOCK_SECONDS):
        target.write(fork, rows, files, owner)


class _Target:
    def __init__(self, keep: Keep, thread_id: str) -> None:
        self.keep, self.id = keep, thread_id
        self._threads, self._conversation = keep.checkpointer, keep.conversation(thread_id)
        self._notes = Rows(keep, "forks", derived=True)
        self._name = self._digest([thread_id])

    def check_is_free(self) -> bool:
        """Return whether a killed fork left something, which nobody has added to since."""
        tracks = self._threads.tracks(self.id)
        if not (
            tracks
            or self._conversation.version()
            or self._threads.get_thread(self.id, raw=True)
            or has_files(self.keep, self.id)
        ):
            return self._notes.get(self._name) is not None
        if (note := self._notes.get(self._name)) and not self._conversation.abandoned(raw=True):
            histories = (self._threads.history(self.id, track=t, raw=True) for t in tracks)
            found = [checkpoint.id for history in histories for checkpoint in history]
            if entries := self._conversation.entries(raw=True):
                found.append(self._digest([entry.id for entry in entries]))
            if {*found} <= {*note.value}:
                return True
        raise ConflictError(f"The thread {self.id!r} already exists. Fork to a new id.")

    def write(
        self, fork: Fork, rows: dict[str, dict[str, Any]], files: ThreadFiles, owner: str | None
    ) -> None:
        if self.check_is_free():
            self._threads.delete_thread(self.id)
        ids = [saved.checkpoint.id for saved in fork.states]
        self._notes.put(self._name, [*ids, self._digest([entry.id for entry in fork.entries])])
        # Before any message, so that no crash leaves one that anyone may read.
        if owner is not None or fork.metadata:
            self._threads.update_thread(self.id, owner=owner, metadata=fork.metadata)
        with_new_ids = files.carry(self.keep, self.id)
        # A program that takes no lock may have begun to use the id. Nothing of its own is replaced.
        self.check_is_free()
        for space, values in with_new_ids(rows).items():
            Rows(self.keep, space, self.id).put_many({n: Row(v) for n, v in values.items()})
        if fork.entries:
            state = _serialized(fork.entries, lambda value: self._tagged(with_new_ids(value)))
            self._conversation.update_from_state(state, merge=True)
        for saved in fork.states:
            checkpoint = saved.checkpoint
            self._threads.save_state(
                self.id,
                with_new_ids(saved.state),
                metadata=checkpoint.metadata,
                track=checkpoint.track,
                checkpoint_id=checkpoint.id,
                parent_id=checkpoint.parent_id,
                if_latest=checkpoint.parent_id,
                needs_parent=checkpoint.needs_parent,
                attachments=with_new_ids(saved.attachments),
            )
        self._notes.delete(self._name)

    def _tagged(self, value: Any) -> dict[str, str]:
        """A value as `serialize` can give any. As it is, it might be mistaken for such a one."""
        return {"$statekeep": b64encode(Host(self.keep).encode(value, "the fork")).decode()}

    def _digest(self, ids: Sequence[str]) -> str:
        hasher = Host(self.keep).hasher()
        hasher.update(ascii(ids).encode())
        return hasher.hexdigest()


def _contents(fork: Fork) -> list[Any]:
    messages = [[entry.message, entry.metadata] for entry in fork.entries]
    return [*messages, *([saved.state, saved.attachments] for saved in fork.states)]


def _serialized(entries: Sequence[MessageEntry], tagged: Callable[[Any], Any]) -> dict[str, Any]:
    return {
        "messages": [tagged(entry.message) for entry in entries],
        "entries": [
            {
                "id": each.id,
                "created_at": each.created_at.isoformat(),
                "metadata": tagged(each.metadata) if each.metadata else {},
            }
            for each in entries
        ],
    }
