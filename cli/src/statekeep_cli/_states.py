"""Finding checkpoints, and reading them without their classes."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from statekeep import Checkpoint, Keep, NotFoundError, SavedState
from statekeep_cli import _langgraph
from statekeep_cli._changes import Change, changes
from statekeep_cli._chat import is_message


class Comparison(NamedTuple):
    changes: list[Change]
    #: What a framework changes for its own purposes at every step.
    bookkeeping: list[Change]


class Track:
    """One track of a thread. By default, the main one, or else the one that was saved last."""

    def __init__(self, keep: Keep, thread_id: str, name: str | None = None) -> None:
        self._saver = keep.checkpointer
        self._thread_id = thread_id
        tips = self._tip(name or "")
        if name is None and not tips:
            tips = [tip for track in self._saver.tracks(thread_id) for tip in self._tip(track)]
        self.latest = max(tips, key=lambda tip: tip.created_at, default=None)
        self.name = self.latest.track if self.latest else name or ""

    def history(self, limit: int | None = None) -> list[Checkpoint]:
        return self._saver.history(self._thread_id, track=self.name, limit=limit, raw=True)

    def read(self, checkpoint_id: str | None = None) -> SavedState | None:
        where: dict[str, Any] = {"checkpoint_id": checkpoint_id, "track": self.name, "raw": True}
        saved = self._saver.load_checkpoint(self._thread_id, **where) if self.latest else None
        if saved is None:
            return None
        if isinstance(saved.state, bytes) and saved.state.startswith(b"{"):
            # Strands hands over its snapshots as JSON.
            with suppress(ValueError, RecursionError):
                saved = saved.model_copy(update={"state": json.loads(saved.state)})
        where["checkpoint_id"] = saved.checkpoint.id
        _langgraph.restore_messages(saved, self._saver.lineage(self._thread_id, **where))
        return saved

    def find(self, wanted: str | None) -> SavedState:
        """Find a checkpoint by its id or a unique start or end of it. With no id, the latest."""
        if saved := self.read(wanted):
            return saved
        subject = f"The thread {self._thread_id!r} has"
        if wanted is None or not self.latest:
            tracks = ", ".join(map(repr, self._saver.tracks(self._thread_id)))
            rest = f" on the track {self.name!r}. Its tracks are: {tracks}" if tracks else ""
            raise NotFoundError(f"{subject} no checkpoints{rest}.")
        ids = [c.id for c in self.history() if c.id.startswith(wanted) or c.id.endswith(wanted)]
        if len(ids) == 1 and (saved := self.read(ids[0])):
            return saved
        problem = f"{len(ids):,} checkpoints that match" if ids else "no checkpoint"
        raise NotFoundError(f"{subject} {problem} {wanted!r}.")

    def parent(self, saved: SavedState) -> SavedState | None:
        """The checkpoint that `saved` was built on, unless it has none or that was pruned."""
        return self.read(saved.checkpoint.parent_id) if saved.checkpoint.parent_id else None

    def _tip(self, track: str) -> list[Checkpoint]:
        return self._saver.history(self._thread_id, track=track, limit=1, raw=True)


def compare(old: SavedState | None, new: SavedState) -> Comparison:
    """Without an `old` state, each part of the new one counts as added."""
    blank = type(new.state)() if isinstance(new.state, dict | list) else None
    if _langgraph.is_checkpoint(new.state):
        blank = {"channel_values": {}}
    result = Comparison([], [])
    for change in changes(old.state if old else blank, new.state):
        is_noise = _langgraph.is_bookkeeping(new.state, change.path)
        (result.bookkeeping if is_noise else result.changes).extend(_by_message(change))
    return result


def _by_message(change: Change) -> list[Change]:
    """A new list of messages reads better one by one."""
    added = change.after if change.kind == "added" else None
    if isinstance(added, list) and added and all(map(is_message, added)):
        return [Change("added", f"{change.path}[{n}]", after=item) for n, item in enumerate(added)]
    return [change]
