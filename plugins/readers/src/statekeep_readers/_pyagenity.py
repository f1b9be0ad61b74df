"""10xgraph and PyAgenity: a state's `execution_meta` says where its run stands."""

from collections.abc import Sequence

from statekeep import SavedState
from statekeep.reading import Reader, RunStatus, Stored
from statekeep_readers._data import as_dict, has_fields


class PyAgenityReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return has_fields(latest.state, "context", "execution_meta")

    def with_conversation(self, found: Sequence[Stored]) -> Sequence[Stored] | None:
        # Where the framework writes the conversation, a message that it lacks has been deleted.
        for first in self.conversation.entries(limit=1, raw=True):
            if first.id == str(as_dict(first.message).get("message_id")):
                return None
        return super().with_conversation(found)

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
