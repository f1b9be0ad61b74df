"""Strands: each agent of a session has a track of snapshots, which are JSON in bytes."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from heapq import merge
from typing import Any

from statekeep import SavedState
from statekeep.adapter import remembered
from statekeep.reading import Fork, Reader, RunStatus, Stored
from statekeep_readers._cutting import alone, cut_state, value_at
from statekeep_readers._data import as_dict, as_list
from statekeep_readers._records import Question, waiting_on
from statekeep_readers._tree import Cut, Listing, MessageTree

_TRACK = re.compile(r"(?:\w+/)?scopes/(?:agent|multiAgent)/([^/]+)/(.*)", re.DOTALL)
_LATEST, _IMMUTABLE = "snapshot_latest.json", "immutable_history/"
_MESSAGES = "data", "messages"
_LIST_START = re.compile(rb'"data": ?\{"messages": ?\[')


class StrandsReader(Reader):
    @classmethod
    def recognizes(cls, latest: SavedState) -> bool:
        return isinstance(latest.state, bytes) and bool(_TRACK.fullmatch(latest.checkpoint.track))

    def messages(self, *, whole_thread: bool) -> Sequence[Stored] | None:
        if not whole_thread:
            return super().messages(whole_thread=whole_thread)
        agents = list(self._agents())
        found = [
            Stored(message, name=name, track=track) if agents[1:] else Stored(message)
            for name, track, data in agents
            for message in as_list(data.get("messages"))
        ]
        return self.with_conversation(found)

    def status(self) -> RunStatus | None:
        questions, reason = [], ""
        for name, track, data in self._agents():
            state = as_dict(data.get("interrupt_state"))
            asked = map(as_dict, as_dict(state.get("interrupts")).values())
            for interrupt in asked if state.get("activated") else ():
                if interrupt.get("response") is None:
                    reason = f"The interrupt {interrupt.get('name')!r} waits for an answer."
                    questions.append(Question(name, interrupt.get("reason"), track))
        return waiting_on(questions, reason) if questions else None

    def restore(self, saved: SavedState) -> SavedState:
        with suppress(TypeError, ValueError, RecursionError):
            return saved.model_copy(update={"state": json.loads(saved.state)})
        return saved

    def values(self, saved: SavedState) -> Any:
        return as_dict(saved.state).get("data", saved.state)

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        tracks = self.checkpointer.tracks(self.conversation.thread_id)
        if through and (tree := self._tree_with(through)):
            cut = tree.cut(through)
            entries, saved = self._entries_at(cut, through), self._snapshot_at(cut)
            is_known = not (cut.later or tree.abandoned())
            others = (
                self._tracks_at(cut.state.created_at, saved.checkpoint.track) if is_known else []
            )
            states = [*others, saved]
        elif through:
            entries = self._path_to(through)
            states = self._tracks_at(entries[-1].created_at)
        else:
            entries, states = self.conversation.entries(), [self._load(t, None) for t in tracks]
        states = [saved for saved in states if saved.checkpoint.track.endswith(_LATEST)]
        # A result that was moved out of the context is named, in its message, by its key's end.
        text = b"".join(saved.state for saved in states)
        archived = (track for track in tracks if track.startswith("context/"))
        named = [self._load(t, None) for t in archived if t.rpartition("/")[2].encode() in text]
        # A session's transcript has its agents in the order in which they last saved.
        states.sort(key=lambda saved: saved.checkpoint.created_at)
        return Fork(entries, [alone(saved, saved.state) for saved in [*named, *states]])

    def _snapshot_at(self, cut: Cut) -> SavedState:
        holder, saved = (self.restore(self._load(c.track, c.id)) for c in (cut.holder, cut.state))
        cut_state(saved, _MESSAGES, value_at(holder.state, _MESSAGES), cut)
        # The model's service may know later messages, and an interrupt may be about one.
        for name in ["model_state"] if cut.is_exact else ["model_state", "interrupt_state"]:
            saved.state["data"].pop(name, None)
        track = saved.checkpoint.track.replace(_IMMUTABLE, _LATEST)
        return alone(saved, json.dumps(saved.state).encode(), track=track)

    @remembered
    def _trees(self) -> list[MessageTree]:
        return [MessageTree(self._snapshots(track)) for _, track, _ in self._agents()]

    def _snapshots(self, track: str) -> Iterator[Listing]:
        """An agent's immutable snapshots and its saves of the latest, in the order of saving."""
        tracks = track.removesuffix(_LATEST) + _IMMUTABLE, track
        walks = [(saved for saved, _ in self._walk(self._history(each))) for each in tracks]
        lists, previous = _MessageLists(), None
        for saved in merge(*walks, key=lambda each: each.checkpoint.created_at):
            yield Listing(saved.checkpoint, lists.next(saved.state), previous)
            previous = saved.checkpoint.id

    def _agents(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Each agent's id, track and latest snapshot, in the order in which they last saved."""
        name, found = self.conversation.thread_id, []
        for track in self.checkpointer.tracks(name):
            match = _TRACK.fullmatch(track)
            if match and match[2].endswith(_LATEST):
                saved = self.checkpointer.load_checkpoint(name, track=track, raw=True)
                found += [(match[1], saved)] if saved else []
        for agent, saved in sorted(found, key=lambda pair: pair[1].checkpoint.created_at):
            yield agent, saved.checkpoint.track, as_dict(self.values(self.restore(saved)))


class _MessageLists:
    """The messages of one snapshot after another. Those that the last one had are parsed once."""

    def __init__(self) -> None:
        self._messages: list[Any] = []
        self._text = b""

    def next(self, snapshot: bytes) -> list[Any]:
        with suppress(TypeError, ValueError, RecursionError):
            if not (found := _LIST_START.search(snapshot)):
                return as_list(value_at(json.loads(snapshot), _MESSAGES))
            if not snapshot.startswith(self._text, start := found.end()):
                self._messages, self._text = [], b""
            rest = snapshot[start + len(self._text) :].decode()
            skipped = len(rest) - len(rest.lstrip(", "))
            new, end = json.JSONDecoder().raw_decode("[" + rest[skipped:])
            self._text += rest[: skipped + end - 2].encode()
            self._messages = self._messages + new
        return self._messages
