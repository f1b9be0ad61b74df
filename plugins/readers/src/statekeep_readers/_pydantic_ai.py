"""pydantic-ai: the conversation holds every branch, and the state names the live one's head."""

from collections.abc import Sequence

from statekeep import SavedState, ToolCallPart
from statekeep.reading import Reader, RunStatus, Stored, read_message
from statekeep_readers._data import as_dict, has_fields


class PydanticAiReader(Reader):
    _branches: tuple[list[Stored], list[Stored]] | None = None

    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return has_fields(latest.state, "conversation_id", "head_id", "revision")

    def messages(self, *, whole_thread: bool) -> Sequence[Stored]:
        return self._split()[0]

    def abandoned(self) -> Sequence[Stored]:
        return self._split()[1]

    def status(self) -> RunStatus | None:
        if not (live := self._split()[0]):
            return None
        last = as_dict(live[-1].value)
        parts = [part for message in read_message(last) for part in message.parts]
        calls = [part for part in parts if isinstance(part, ToolCallPart)]
        if last.get("state") == "interrupted":
            return RunStatus(state="failed", reason="The run was cut short.")
        if calls and not any(part.type == "tool_result" for part in parts):
            reason = "A tool call waits for an approval or a result."
            return RunStatus(
                state="waiting", node=calls[0].name, reason=reason, detail=calls[0].arguments
            )
        return RunStatus(state="finished")

    def _split(self) -> tuple[list[Stored], list[Stored]]:
        if self._branches is None:
            entries = {entry.id: entry for entry in self.conversation.entries(raw=True)}
            live, wanted = [], self.latest and self.latest.state["head_id"]
            while isinstance(wanted, str) and (entry := entries.pop(wanted, None)):
                live.append(entry)
                wanted = entry.metadata.get("parent_id")
            self._branches = (
                [Stored(each.message, each.id, each.created_at) for each in reversed(live)],
                [Stored(each.message, each.id, each.created_at) for each in entries.values()],
            )
        return self._branches
