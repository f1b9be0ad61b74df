"""Google's ADK: the conversation holds the events, and the last says how the run ended."""

from collections.abc import Sequence
from typing import Any

from statekeep import ErrorPart, SavedState, ToolCallPart
from statekeep.adapter import remembered
from statekeep.reading import Reader, RunStatus, Stored, read_message
from statekeep_readers._data import as_dict, as_list, has_fields
from statekeep_readers._records import Question, from_entries, waiting_on


class AdkReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return has_fields(latest.state, "state", "last_update_time", "incarnation", "event_count")

    def messages(self, *, whole_thread: bool) -> Sequence[Stored] | None:
        live, undone = self._branches
        return live if undone else None

    def abandoned(self) -> Sequence[Stored]:
        return [event for event in self._branches[1] if not _rewinds_to(event.value)]

    def values(self, saved: SavedState) -> Any:
        return as_dict(saved.state).get("state", saved.state)

    def status(self) -> RunStatus | None:
        answered = set()
        # A request for a confirmation is followed by its tool's provisional result.
        for back, event in enumerate(reversed(self.conversation.list_messages(last=2, raw=True))):
            author = str(as_dict(event).get("author"))
            parts = [part for message in read_message(event) for part in message.parts]
            if not back and (errors := [part for part in parts if isinstance(part, ErrorPart)]):
                return RunStatus(state="failed", node=author, reason=errors[0].text)
            answered |= {part.call_id for part in parts if part.type == "tool_result"}
            calls = [p for p in parts if isinstance(p, ToolCallPart) and p.id not in answered]
            deferred = as_list(as_dict(event).get("long_running_tool_ids"))
            if asked := [call for call in calls if call.id in deferred]:
                questions = [Question(author, call.arguments) for call in asked]
                return waiting_on(questions, f"The call of {asked[0].name} has no result yet.")
            if calls and not back:
                reason = f"The call of {calls[0].name} has no result."
                return RunStatus(state="stopped", node=author, reason=reason)
            if not (back or answered):
                return None if author == "user" else RunStatus(state="finished")
        return None

    @remembered
    def _branches(self) -> tuple[list[Stored], list[Stored]]:
        """The live events, and those that are rewinds or were undone by one. Empty if none is."""
        head = as_dict(self.latest and self.latest.state)
        start = 0 if head.get("may_be_rewound", True) else head["event_count"]
        entries = self.conversation.entries(offset=start, raw=True)
        if not any(_rewinds_to(entry.message) for entry in entries):
            entries = []
        elif start:
            entries = self.conversation.entries(raw=True)
        return _by_rewinds(from_entries(entries))


def _rewinds_to(event: Any) -> Any:
    return as_dict(as_dict(event).get("actions")).get("rewind_before_invocation_id")


def _by_rewinds(events: list[Stored]) -> tuple[list[Stored], list[Stored]]:
    """ADK's rule: a rewind undoes all since its invocation's first event, other rewinds too."""
    invocations = [as_dict(event.value).get("invocation_id") for event in events]
    live: list[Stored] = []
    undone: list[Stored] = []
    undone_from = len(events)
    for at, event in reversed(list(enumerate(events))):
        if at < undone_from and (target := _rewinds_to(event.value)):
            undone_from = invocations.index(target) if target in invocations[:at] else at
        (live if at < undone_from else undone).append(event)
    return live[::-1], undone[::-1]
