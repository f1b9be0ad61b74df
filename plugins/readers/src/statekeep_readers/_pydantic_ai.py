"""pydantic-ai: the conversation holds every branch, and the state names the live one's head."""

from collections.abc import Sequence
from heapq import merge
from operator import attrgetter
from typing import NamedTuple

from statekeep import SavedState
from statekeep.adapter import remembered
from statekeep.reading import Reader, RunStatus, Stored
from statekeep_readers._data import as_dict, has_fields
from statekeep_readers._records import Question, from_entries, waiting_on
from statekeep_readers._transcript import numbered, paired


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
        # The program may have made branches of its own, with the conversation's calls.
        own = from_entries(self.conversation.abandoned(raw=True))
        return list(merge(self._branches.abandoned, own, key=attrgetter("created_at")))

    def status(self) -> RunStatus | None:
        if not (live := self._branches.live):
            return None
        if as_dict(live[-1].value).get("state") == "interrupted":
            return RunStatus(state="stopped", reason="The run was cut short.")
        # The results of the tools that needed no approval follow the model's last response.
        kinds = [as_dict(each.value).get("kind") for each in reversed(live)]
        messages = numbered(live[~kinds.index("response") :] if "response" in kinds else [])
        calls = [use.call for use in paired(messages) if use.call and not use.result]
        if questions := [Question(call.name, call.arguments) for call in calls]:
            return waiting_on(questions, "A tool call waits for an approval or a result.")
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
