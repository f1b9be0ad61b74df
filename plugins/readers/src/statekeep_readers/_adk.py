"""Google's ADK: the conversation holds the events, and the last says how the run ended."""

from collections.abc import Sequence
from typing import Any

from statekeep import ErrorPart, SavedState, ToolCallPart
from statekeep.reading import Reader, RunStatus, Stored, read_message
from statekeep_readers._data import as_dict, as_list, has_fields


class AdkReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return has_fields(latest.state, "state", "last_update_time", "incarnation", "event_count")

    def messages(self, *, whole_thread: bool) -> Sequence[Stored] | None:
        return None

    def values(self, saved: SavedState) -> Any:
        return as_dict(saved.state).get("state", saved.state)

    def status(self) -> RunStatus | None:
        answered = set()
        # A request for a confirmation is followed by its tool's provisional result.
        for back, event in enumerate(reversed(self.conversation.list_messages(last=2, raw=True))):
            author = as_dict(event).get("author")
            for part in (part for message in read_message(event) for part in message.parts):
                if isinstance(part, ErrorPart) and not back:
                    return RunStatus(state="failed", node=str(author), reason=part.text)
                if part.type == "tool_result":
                    answered.add(part.call_id)
                elif isinstance(part, ToolCallPart) and part.id not in answered:
                    is_long = part.id in as_list(as_dict(event).get("long_running_tool_ids"))
                    if is_long or not back:
                        reason = f"The call of {part.name} has no result yet."
                        detail = part.arguments
                        return RunStatus(
                            state="waiting", node=str(author), reason=reason, detail=detail
                        )
            if not (back or answered):
                return None if author == "user" else RunStatus(state="finished")
        return None
