"""10xgraph and PyAgenity: a state's `execution_meta` says where its run stands."""

from collections.abc import Sequence

from statekeep import MessageEntry, SavedState
from statekeep.adapter import remembered
from statekeep.reading import Fork, Reader, RunStatus, Stored
from statekeep_readers._data import as_dict, has_fields
from statekeep_readers._formats.messages import own_id
from statekeep_readers._paths import messages_at
from statekeep_readers._records import from_entries


class PyAgenityReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return has_fields(latest.state, "context", "execution_meta")

    def with_conversation(self, found: Sequence[Stored]) -> Sequence[Stored] | None:
        if not self._writes_conversation:
            return super().with_conversation(found)
        # An edit of the context leaves its messages in the conversation, as trimming does.
        in_context = {own_id(stored.value) for stored in found}
        newest = self.conversation.entries(last=len(found) + 1, raw=True)
        if in_context.issuperset(entry.id for entry in newest):
            return None
        # An older version of a message has the same id as the one that took its place.
        trimmed = {own_id(s.value) for t in self._trees for run, _ in t.removed() for s in run}
        edited = {own_id(s.value) for t in self._trees for s in t.abandoned()}
        edited -= in_context | trimmed
        if not edited:
            return None
        return from_entries(e for e in self.conversation.entries(raw=True) if e.id not in edited)

    def with_removed(self, live: Sequence[Stored]) -> Sequence[Stored]:
        return live if self._writes_conversation else super().with_removed(live)

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        entries, states, _ = super().fork(new_thread_id, through, owner)
        # The other tracks are a run's: its cached state, and its tools' results.
        states = [saved for saved in states if not saved.checkpoint.track] or states
        tree = self._tree_with(through) if through else next(iter(self._trees), None)
        if tree and self._writes_conversation:
            # An edit of the context leaves the conversation as it is, or deletes from it.
            others = {own_id(stored.value) for stored in tree.abandoned(through)}
            missing = {own_id(s.value) for s in tree.abandoned()} - {each.id for each in entries}
            now = states[0].checkpoint.created_at
            entries = [entry for entry in entries if entry.id not in others] + [
                MessageEntry(id=name, message=message, created_at=now, metadata={})
                for message in messages_at(states[0].state, self._path)
                if (name := own_id(message)) and name in missing
            ]
        return Fork(entries, states, None if owner is None else {"owner": owner})

    def status(self) -> RunStatus | None:
        meta = as_dict(as_dict(self.latest and self.latest.state).get("execution_meta"))
        status = str(meta.get("status"))
        node = str(meta.get("interrupted_node") or meta.get("current_node"))
        if status == "completed":
            return RunStatus(state="finished")
        if status == "error":
            reason = as_dict(meta.get("internal_data")).get("error")
            return RunStatus(state="failed", node=node, reason=reason and str(reason))
        if status.startswith("interrupted"):
            reason = f"It was interrupted: {meta.get('interrupt_reason')}."
            return RunStatus(
                state="waiting", node=node, reason=reason, detail=meta.get("interrupt_data")
            )
        return None

    def nodes(self, saved: SavedState, parent: SavedState | None) -> list[str]:
        node = as_dict(as_dict(saved.state).get("execution_meta")).get("current_node")
        return [node] if isinstance(node, str) else []

    @remembered
    def _writes_conversation(self) -> bool:
        """Where the framework writes the conversation, a message that it lacks has been deleted."""
        first = self.conversation.entries(limit=1, raw=True)
        return any(each.id == str(as_dict(each.message).get("message_id")) for each in first)
