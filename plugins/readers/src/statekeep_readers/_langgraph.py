"""LangGraph: a state is a checkpoint's channels, and each subgraph call has a track."""

from collections.abc import Iterator, Sequence
from typing import Any

from statekeep import SavedState
from statekeep.reading import MemoryItem, Reader, RunStatus, Stored
from statekeep_readers._data import as_dict, has_fields
from statekeep_readers._langgraph_channels import is_own_channel, replayed, with_writes
from statekeep_readers._langgraph_tasks import Task, has_pending_start, pending_tasks, written_tasks

_STOPPED = (
    "The run has not got past this node. It is at a breakpoint, or has reached its recursion "
    "limit, or its process has ended or is still at work without a lock."
)
_PRECEDENCE = "failed", "interrupted", "cancelled", "pending"


class LangGraphReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        fields = as_dict(latest.state)
        return all(
            type(fields.get(name)) is dict for name in ("channel_values", "channel_versions")
        )

    @classmethod
    def item(cls, key: str, value: Any) -> MemoryItem | None:
        if key.startswith("langgraph/") and has_fields(value, "namespace", "key", "value"):
            return MemoryItem(
                tuple(map(str, value["namespace"])), str(value["key"]), value["value"]
            )
        return None

    def messages(self, *, whole_thread: bool) -> Sequence[Stored] | None:
        if self.latest is None:
            return None
        found = list(map(Stored, self._messages_at(self.latest)))
        for saved in self._unfinished(self.latest) if whole_thread else ():
            # A subgraph often starts with its caller's messages.
            known = [each.value for each in found]
            new = (message for message in self._messages_at(saved) if message not in known)
            found += (Stored(message, track=saved.checkpoint.track) for message in new)
        return self.with_conversation(found) if whole_thread else found

    def status(self) -> RunStatus | None:
        return self._status(self.latest) if self.latest else None

    def restore(self, saved: SavedState) -> SavedState:
        if not self.recognizes(saved):
            return saved
        where: dict[str, Any] = {"checkpoint_id": saved.checkpoint.id, "raw": True}
        name, track = self.conversation.thread_id, saved.checkpoint.track
        return replayed(saved, self.checkpointer.lineage(name, track=track, **where))

    def values(self, saved: SavedState) -> Any:
        if not self.recognizes(saved):
            return saved.state
        return {k: v for k, v in saved.state["channel_values"].items() if is_own_channel(k)}

    def is_bookkeeping(self, path: str) -> bool:
        triggers = ('channel_values["branch:', 'channel_values["join:')
        return not path.startswith("channel_values") or path.startswith(triggers)

    def nodes(self, saved: SavedState, parent: SavedState | None) -> list[str]:
        if (source := saved.checkpoint.metadata.get("source")) != "loop" or not parent:
            return [source] if source in ("input", "update", "fork") else []
        old, new = (as_dict(as_dict(s.state).get("versions_seen")) for s in (parent, saved))
        # A node that a Send started has seen no channel.
        sent = [task.node for task in written_tasks(parent)]
        seen = [node for node in new if new[node] != old.get(node) and not node.startswith("__i")]
        return list(dict.fromkeys(filter(None, [*seen, *sent])))

    def changed(self, saved: SavedState, parent: SavedState | None) -> list[str]:
        old, new = (
            as_dict(as_dict(each and each.state).get("channel_versions"))
            for each in (parent, saved)
        )
        before, after = (as_dict(each and self.values(each)) for each in (parent, saved))
        # A DeltaChannel has a version, and no value.
        written = (name for name in new if is_own_channel(name) and new[name] != old.get(name))
        return [n for n in written if n not in after or repr(after[n]) != repr(before.get(n, ...))]

    def _messages_at(self, saved: SavedState) -> list[Any]:
        return self.messages_in(self.values(with_writes(self.restore(saved))))

    def _unfinished(self, saved: SavedState) -> Iterator[SavedState]:
        for task in pending_tasks(saved):
            for inner in self._called(saved, task):
                yield inner
                yield from self._unfinished(inner)

    def _called(self, saved: SavedState, task: Task) -> Iterator[SavedState]:
        """The latest checkpoint of each subgraph that a task has called."""
        name, own = self.conversation.thread_id, saved.checkpoint
        start = f"{own.track}|{task.node}" if own.track else task.node
        for track in self.checkpointer.tracks(name) if task.node else ():
            tail = track.removeprefix(start)
            is_called = track.startswith(start) and (not tail or tail.startswith(f":{task.id}"))
            # After the task's id, only a count of its calls may follow.
            if is_called and all(piece.isdigit() for piece in tail.split("|")[1:]):
                tips = self.checkpointer.history(name, track=track, limit=1, raw=True)
                if tips and as_dict(tips[0].metadata.get("parents")).get(own.track) == own.id:
                    inner = self.checkpointer.load_checkpoint(name, track=track, raw=True)
                    if inner and self.recognizes(inner):
                        yield inner

    def _status(self, saved: SavedState) -> RunStatus:
        track = saved.checkpoint.track
        if not (tasks := pending_tasks(saved)):
            if has_pending_start(saved):
                return RunStatus(state="waiting", node="__start__", reason=_STOPPED, track=track)
            return RunStatus(state="finished", track=track)
        # A task's error or question is repeated by the node that called it.
        task = min(tasks, key=lambda task: (_PRECEDENCE.index(task.outcome), not task.is_call))
        node = task.node + task.label
        for inner in map(self._status, self._called(saved, task)):
            if inner.state != "finished" and (inner.state == "failed") == (
                task.outcome == "failed"
            ):
                return inner.model_copy(update={"node": f"{node} > {inner.node}"})
        if task.outcome in ("failed", "cancelled"):
            return RunStatus(state="failed", node=node, reason=str(task.detail), track=track)
        if task.outcome == "interrupted":
            reason = "It asked a question, and waits for the answer."
            return RunStatus(
                state="waiting", node=node, reason=reason, track=track, detail=task.detail
            )
        node = ", ".join(dict.fromkeys(task.node for task in tasks))
        return RunStatus(state="waiting", node=node, reason=_STOPPED, track=track)
