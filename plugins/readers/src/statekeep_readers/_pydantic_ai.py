"""pydantic-ai: the conversation holds every branch, and the state names the live one's head."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from heapq import merge
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import uuid4

from xxhash import xxh3_64_hexdigest

from statekeep import SavedState
from statekeep.adapter import remembered
from statekeep.reading import Fork, Reader, RunStatus, Stored
from statekeep_readers._cutting import alone
from statekeep_readers._data import as_dict, has_fields
from statekeep_readers._formats.messages import parse
from statekeep_readers._records import Question, from_entries, waiting_on
from statekeep_readers._removed import with_runs
from statekeep_readers._transcript import numbered, paired
from statekeep_readers._tree import Listing, MessageTree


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
        # A save that trims the history stores the rest again, and leaves the old as a branch.
        others = self._branches.abandoned
        kept = (
            {_identity(each) for each in self.with_removed(self._branches.live)} if others else ()
        )
        edited = (each for each in others if _identity(each) not in kept)
        return list(merge(edited, own, key=attrgetter("created_at")))

    def with_removed(self, live: Sequence[Stored]) -> Sequence[Stored]:
        if not self._branches.abandoned:
            return live
        own = {_identity(each): each for each in [*self._branches.abandoned, *live]}
        runs = (
            ([own[each.value["id"]] for each in run], following and own[following["id"]].value)
            for run, following in self._rewrites.removed()
        )
        return with_runs(live, runs)

    def siblings_of(self, message_ids: Sequence[str]) -> dict[str, list[str]]:
        found = {id: self._siblings[id] for id in message_ids if id in self._siblings}
        return found | super().siblings_of([id for id in message_ids if id not in found])

    def parents(self) -> dict[str, str | None]:
        live, others, _ = self._branches
        # A save that trims the history stores the rest again, so a parent may have a newer copy.
        newest = {_identity(each): each.id for each in [*others, *self.with_removed(live)]}
        shown = {each.id for each in self.abandoned()}
        names = {e.id: e.id if e.id in shown else newest[_identity(e)] for e in [*others, *live]}
        entries = (e for e in self.conversation.entries(raw=True) if "parent_id" in e.metadata)
        return super().parents() | {e.id: names.get(e.metadata["parent_id"]) for e in entries}

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        saved = self._source.load("")
        entries = self._source.path_to(through)
        own = {entry.id: entry for entry in entries if "parent_id" in entry.metadata}
        head = wanted = saved.state["head_id"] if through is None else next(reversed(own), None)
        while wanted in own:
            wanted = own.pop(wanted).metadata["parent_id"]
        kept = [entry for entry in entries if entry.id not in own]
        if head != saved.state["head_id"]:
            # What the run had used, and what it waited for, are known only where it ended.
            ends = (s.checkpoint.id for s, _ in self._walk(self._history()) if _head(s) == head)
            if end := next(ends, None):
                saved = self._source.load("", end)
            else:
                saved.state.pop("usage", None)
                saved.state.pop("deferred_tool_requests", None)
        for name in ("title", "metadata", "branches", "forked_from", "forked_at"):
            saved.state.pop(name, None)
        saved.state.update(conversation_id=new_thread_id, head_id=head, scope=owner)
        saved.state.update(revision=str(uuid4()), updated_at=datetime.now(UTC))
        return Fork(kept, [alone(saved, saved.state)])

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

    @remembered
    def _rewrites(self) -> MessageTree:
        """How the history changed from each record to the next."""
        parents = {e.id: e.metadata.get("parent_id") for e in self.conversation.entries(raw=True)}
        stored = (each for branch in self._branches[:2] for each in branch)
        values = {each.id: {**as_dict(each.value), "id": _identity(each)} for each in stored}

        def listings() -> Iterator[Listing]:
            head, messages = None, list[Any]()
            for saved, parent_id in self._walk(self._history()):
                new, wanted = {}, _head(saved)
                while wanted != head and wanted in values and wanted not in new:
                    new[wanted], wanted = values[wanted], parents.get(wanted)
                messages = (messages if wanted == head else []) + [*new.values()][::-1]
                head = _head(saved)
                # Only `branch` empties a history.
                yield Listing(saved.checkpoint, messages, parent_id, is_by_hand=not messages)

        return MessageTree(listings())

    @remembered
    def _siblings(self) -> dict[str, list[str]]:
        children, found = defaultdict[str | None, list[str]](list), {}
        for entry in self.conversation.entries(raw=True):
            if "parent_id" in entry.metadata:
                found[entry.id] = children[entry.metadata["parent_id"]]
                found[entry.id].append(entry.id)
        return found


def _head(saved: SavedState) -> Any:
    return as_dict(saved.state).get("head_id")


def _identity(stored: Stored) -> str:
    """The same for each copy of a message, though their other fields may differ."""
    parsed = parse(stored.value)
    return xxh3_64_hexdigest(
        ascii([parsed.groups, as_dict(stored.value).get("timestamp")]).encode()
    )
