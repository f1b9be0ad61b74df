"""Google's ADK: the conversation holds the events, and the last says how the run ended."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from statekeep import ErrorPart, Keep, SavedState, ToolCallPart
from statekeep.adapter import remembered
from statekeep.plugin import Host
from statekeep.reading import Fork, Reader, RunStatus, Stored, read_message
from statekeep_readers._adk_artifacts import SPACE, Artifacts
from statekeep_readers._cutting import alone
from statekeep_readers._data import as_dict, as_list, has_fields
from statekeep_readers._formats.messages import parse
from statekeep_readers._paths import Path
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

    def siblings_of(self, message_ids: Sequence[str]) -> dict[str, list[str]]:
        return {id: self._siblings[id] for id in message_ids if id in self._siblings}

    def parents(self) -> dict[str, str | None]:
        return self._parents

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        entries = self._source.path_to(through)
        live = {event.id for event in _by_rewinds(from_entries(entries))[0]}
        kept = [entry for entry in entries if entry.id in live]
        # The state is the first that is stored, with the changes of only the fork's events.
        saved = self._source.load("", self._history()[0].id)
        head = saved.state
        for earlier in self.conversation.list_messages(limit=head["event_count"]):
            for key in _delta(earlier):
                head["state"].pop(key, None)
        for delta in (_delta(entry.message) for entry in kept):
            # These are the user's and the app's, and no part of the session.
            for key in [key for key in delta if key.startswith(("user:", "app:"))]:
                del delta[key]
            head["state"].update(delta)
        head.update(event_count=len(kept), incarnation=str(uuid4()), may_be_rewound=False)
        head["last_update_time"] = Host.now() / 1e6
        return Fork(kept, [alone(saved, head)])

    def fork_rows(self, keep: Keep, fork: Fork, through: str | None) -> dict[str, dict[str, Any]]:
        events = self.conversation.entries(raw=True)
        artifacts = Artifacts(events, fork.entries, is_cut=through is not None)
        rows = artifacts.rows(keep, self.conversation.thread_id)
        return {SPACE: rows} if rows else {}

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
    def _path(self) -> Path:
        return ()  # a list of messages in a session's state is the program's own data

    @remembered
    def _siblings(self) -> dict[str, list[str]]:
        children, found = defaultdict[str | None, list[str]](list), {}
        for name, parent in self._parents.items():
            found[name] = [] if name in self._silent else children[parent]
            found[name].append(name)
        return found

    @remembered
    def _entries(self) -> list[Stored]:
        return from_entries(self.conversation.entries(raw=True))

    @remembered
    def _silent(self) -> set[str | None]:
        return {
            e.id for e in self._entries if _rewinds_to(e.value) or parse(e.value).is_bookkeeping
        }

    @remembered
    def _parents(self) -> dict[str, str | None]:
        """By event. One that says nothing, such as a rewind, stands between no others."""
        starts: dict[Any, str | None] = {}
        found, head = {}, None
        for event in self._entries:
            if target := _rewinds_to(event.value):
                head = starts.get(target, head)
            starts.setdefault(as_dict(event.value).get("invocation_id"), head)
            found[str(event.id)] = head
            head = head if event.id in self._silent else event.id
        return found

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


def _delta(event: Any) -> dict[str, Any]:
    return as_dict(as_dict(as_dict(event).get("actions")).get("state_delta"))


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
