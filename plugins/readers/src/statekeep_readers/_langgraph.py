"""LangGraph: a state is a checkpoint's channels, and each subgraph call has a track."""

from collections.abc import Iterator, Sequence
from typing import Any

from statekeep import Checkpoint, MessageEntry, SavedState
from statekeep.adapter import remembered
from statekeep.reading import Fork, MemoryItem, Reader, RunStatus, Stored
from statekeep_readers._cutting import cut_state
from statekeep_readers._data import as_dict, has_fields
from statekeep_readers._langgraph_channels import (
    ChannelLists,
    chat_channel,
    is_own_channel,
    replayed,
    with_writes,
)
from statekeep_readers._langgraph_fork import self_contained
from statekeep_readers._langgraph_tasks import Task, has_pending_start, pending_tasks, written_tasks
from statekeep_readers._paths import Path, messages_at, path_in
from statekeep_readers._records import Question, waiting_on
from statekeep_readers._tree import Cut, Listing

_STOPPED = (
    "The run has not got past this node, and nothing stored says why. Its process may have ended, "
    "or still be at work without a lock."
)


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
        return [
            str(n) for n in written if n not in after or repr(after[n]) != repr(before.get(n, ...))
        ]

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        assert self.latest is not None
        own = self.latest.checkpoint
        if through is None:
            entries, states = self.conversation.entries(), self._self_contained(own)
        elif tree := self._tree_with(through):
            own = (cut := tree.cut(through)).state
            entries, states = self._source.entries_at(cut, through), self._cut(cut)
        else:
            entries = self._source.path_to(through)
            return Fork(entries, self._before(entries[-1]))
        return Fork(entries, [*self._subgraphs_at(own), *states])

    def _cut(self, cut: Cut) -> list[SavedState]:
        messages = messages_at(self._self_contained(cut.holder)[-1].state, self._path)
        states = self._self_contained(cut.state, keeps_due=cut.is_exact)
        state, channel = states[-1].state, self._path[1]
        cut_state(states[-1], self._path, messages, cut)
        # LangGraph drops a channel that has no version, as this one has before the first message.
        versions = self._source.load(cut.holder.track, cut.holder.id).state["channel_versions"]
        state["channel_versions"].setdefault(channel, versions[channel])
        return states

    def _before(self, entry: MessageEntry) -> list[SavedState]:
        """The state as it was when a message was added to the conversation beside it."""
        earlier = [each for each in self._history() if each.created_at <= entry.created_at]
        return self._self_contained(earlier[-1]) if earlier else []

    def _self_contained(self, own: Checkpoint, *, keeps_due: bool = True) -> list[SavedState]:
        name = self.conversation.thread_id
        lineage = self.checkpointer.lineage(name, track=own.track, checkpoint_id=own.id)
        return self_contained(self._source.load(own.track, own.id), lineage, keeps_due=keeps_due)

    def _subgraphs_at(self, own: Checkpoint) -> Iterator[SavedState]:
        """The states of the subgraphs that remember their earlier calls, as of a checkpoint."""
        parents: dict[str | None, str | None] = {c.id: c.parent_id for c in self._history()}
        ancestors, wanted = set(), parents.get(own.id)
        while wanted and wanted not in ancestors:
            ancestors.add(wanted)
            wanted = parents.get(wanted)
        is_linear = len({*parents.values()}) == len(parents)

        def is_earlier(inner: Checkpoint) -> bool:
            caller = as_dict(inner.metadata.get("parents")).get(own.track)
            # Not every step is stored, but ids rise.
            return caller in ancestors or (
                is_linear and caller not in parents and inner.id < own.id
            )

        for track in self.checkpointer.tracks(self.conversation.thread_id):
            # The track of any other call is named after its task.
            if track not in ("", own.track) and ":" not in track:
                for inner in [*filter(is_earlier, self._history(track))][-1:]:
                    yield from self._self_contained(inner)

    @remembered
    def _path(self) -> Path:
        assert self.latest is not None
        saved = self.restore(self.latest)
        channel, values = chat_channel(saved), self.values(saved)
        path = path_in(values) or ((channel,) if channel in values else ())
        return ("channel_values", *path) if path else ()

    def _listings(self) -> Iterator[Listing]:
        history, path = self._history(), self._path
        lists = ChannelLists(history, path[1])
        for saved, parent_id in self._walk(history):
            messages = messages_at(saved.state, path) if path[2:] else lists.next(saved)
            source = saved.checkpoint.metadata.get("source")
            yield Listing(
                saved.checkpoint, messages, parent_id, source == "update", source == "input"
            )

    def _messages_at(self, saved: SavedState) -> list[Any]:
        channel = chat_channel(saved := self.restore(saved))
        values = self.values(with_writes(saved, channel))
        return self.messages_in(values) or self.messages_in({"messages": values.get(channel)})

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
        tasks, track = pending_tasks(saved), saved.checkpoint.track
        # A `@task`'s error stops the run only if its node fails too.
        nodes = [task for task in tasks if not task.is_call]
        if failed := next((task for task in nodes if task.outcome == "failed"), None):
            return self._failure(saved, failed, tasks)
        if questions := list(self._questions(saved).values()):
            return waiting_on(questions, "It asked a question, and waits for the answer.")
        for task in nodes:
            for inner in map(self._status, self._called(saved, task)):
                if inner.state == "stopped":
                    return _inside(task, inner)
        if not (tasks or has_pending_start(saved)):
            return RunStatus(state="finished", track=track)
        node = ", ".join(dict.fromkeys(task.node for task in tasks)) if tasks else "__start__"
        return RunStatus(state="stopped", node=node, reason=_STOPPED, track=track)

    def _failure(self, saved: SavedState, node: Task, tasks: list[Task]) -> RunStatus:
        """A node repeats the error that stopped it. Any other below it is one that it caught."""
        reason = str(node.detail)
        calls = (t for t in reversed(tasks) if t.is_call and t.node == node.node)
        task = next((call for call in calls if call.detail == node.detail), node)
        called = sorted(self._called(saved, task), key=lambda each: each.checkpoint.created_at)
        for inner in map(self._status, reversed(called)):
            if (inner.state, inner.reason) == ("failed", reason):
                return _inside(task, inner)
        where = task.node + task.label
        return RunStatus(state="failed", node=where, reason=reason, track=saved.checkpoint.track)

    def _questions(self, saved: SavedState) -> dict[str, Question]:
        """By id, each where it was asked. The nodes that led there repeat it."""
        found: dict[str, Question] = {}
        for task in sorted(pending_tasks(saved), key=lambda task: (not task.is_call, task.node)):
            if task.outcome != "interrupted":
                continue
            node = task.node + task.label
            for inner in self._called(saved, task):
                for name, question in self._questions(inner).items():
                    found.setdefault(name, question._replace(node=f"{node} > {question.node}"))
            for name, detail in task.detail.items():
                found.setdefault(name, Question(node, detail, saved.checkpoint.track))
        return found


def _inside(task: Task, inner: RunStatus) -> RunStatus:
    return inner.model_copy(update={"node": f"{task.node}{task.label} > {inner.node}"})
