"""pydantic-ai: the conversation holds every branch, and the state names the live one's head."""

from collections.abc import Sequence
from heapq import merge
from operator import attrgetter
from typing import NamedTuple

from statekeep import SavedState, ToolCallPart
from statekeep.adapter import remembered
from statekeep.reading import Reader, RunStatus, Stored, read_message
from statekeep_readers._data import as_dict, has_fields
from statekeep_readers._records import from_entries


class _Branches(NamedTuple):
    live: list[Stored]
    abandoned: list[Stored]
    #: Those that the program added to the conversation itself, which are on no branch.
    added: list[Stored]


class PydanticAiReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return has_fields(latest.state, "conversation_id", "head_id", "revision")

    def messages(self, *, whole_thread: bool) -> Sequence[Stored]:
        live, _, added = self._branches
        return list(merge(live, added, key=attrgetter("created_at")))

    def abandoned(self) -> Sequence[Stored]:
        return self._branches.abandoned

    def status(self) -> RunStatus | None:
        if not (live := self._branches.live):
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

    @remembered
    def _branches(self) -> _Branches:
        entries = {entry.id: entry for entry in self.conversation.entries(raw=True)}
        live, wanted = [], self.latest and self.latest.state["head_id"]
        while isinstance(wanted, str) and (entry := entries.pop(wanted, None)):
            live.append(entry)
            wanted = entry.metadata.get("parent_id")
        rest = entries.values()
        abandoned = [each for each in rest if "parent_id" in each.metadata]
        added = [each for each in rest if "parent_id" not in each.metadata]
        return _Branches(*map(from_entries, (live[::-1], abandoned, added)))
