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
from statekeep_readers._cutting import alone, cut_state
from statekeep_readers._data import as_dict, as_list
from statekeep_readers._paths import messages_at
from statekeep_readers._records import Question, waiting_on
from statekeep_readers._strands_archive import inline_entries, referenced, with_archived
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

    def with_removed(self, live: Sequence[Stored]) -> Sequence[Stored]:
        name, agents = self.conversation.thread_id, list(self._agents())

        def read(key: str) -> Any:
            for _, track, data in agents:
                where = _archive_of(track) + key
                if saved := self.checkpointer.load_checkpoint(name, track=where, raw=True):
                    return self.restore(saved).state
                if key in (inline := inline_entries(data)):
                    return inline[key]
            return None

        return with_archived(super().with_removed(live), read)

    def fork(self, new_thread_id: str, through: str | None, owner: str | None) -> Fork:
        tracks = self.checkpointer.tracks(self.conversation.thread_id)
        if through and (tree := self._tree_with(through)):
            cut = tree.cut(through)
            entries, saved = self._source.entries_at(cut, through), self._snapshot_at(cut)
            is_known = not (cut.later or tree.abandoned())
            others = (
                self._source.tracks_at(cut.state.created_at, saved.checkpoint.track)
                if is_known
                else []
            )
            states = [*others, saved]
        elif through:
            entries = self._source.path_to(through)
            states = self._source.tracks_at(entries[-1].created_at)
        else:
            entries, states = self.conversation.entries(), [self._source.load(t) for t in tracks]
        # A session's transcript has its agents in the order in which they last saved.
        states.sort(key=lambda saved: saved.checkpoint.created_at)
        latest = (saved for saved in states if saved.checkpoint.track.endswith(_LATEST))
        return Fork(
            entries, [each for saved in latest for each in self._with_own_archive(saved, tracks)]
        )

    def _with_own_archive(self, saved: SavedState, tracks: list[str]) -> list[SavedState]:
        """A snapshot, after those of its agent's archived entries that its messages lead to."""
        snapshot = self.restore(saved).state
        data = as_dict(as_dict(snapshot).get("data"))
        messages, inline = data.get("messages"), inline_entries(data)
        for key in inline.keys() - referenced(inline, messages, lambda k: json.dumps(inline[k])):
            del inline[key]
        folder = _archive_of(saved.checkpoint.track)
        own = {track: self._source.load(track) for track in tracks if track.startswith(folder)}
        named = referenced(own, messages, lambda track: own[track].state.decode(errors="replace"))
        state = _packed(snapshot) if data else saved.state
        return [*(alone(own[track], own[track].state) for track in named), alone(saved, state)]

    def _snapshot_at(self, cut: Cut) -> SavedState:
        holder, saved = (
            self.restore(self._source.load(c.track, c.id)) for c in (cut.holder, cut.state)
        )
        cut_state(saved, _MESSAGES, messages_at(holder.state, _MESSAGES), cut)
        # The model's service may know later messages, and an interrupt may be about one.
        for name in ["model_state"] if cut.is_exact else ["model_state", "interrupt_state"]:
            saved.state["data"].pop(name, None)
        track = saved.checkpoint.track.replace(_IMMUTABLE, _LATEST)
        return alone(saved, _packed(saved.state), track=track)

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


def _archive_of(track: str) -> str:
    """How the tracks of an agent's archive start, given that of its snapshots."""
    return "context/" + "/".join(track[track.index("scopes/") :].split("/")[:3]) + "/"


def _packed(snapshot: Any) -> bytes:
    return json.dumps(snapshot, ensure_ascii=False).encode(errors="backslashreplace")


class _MessageLists:
    """The messages of one snapshot after another. Those that the last one had are parsed once."""

    def __init__(self) -> None:
        self._messages: list[Any] = []
        self._text = b""

    def next(self, snapshot: bytes) -> list[Any]:
        with suppress(TypeError, ValueError, RecursionError):
            if not (found := _LIST_START.search(snapshot)):
                return messages_at(json.loads(snapshot), _MESSAGES)
            if not snapshot.startswith(self._text, start := found.end()):
                self._messages, self._text = [], b""
            rest = snapshot[start + len(self._text) :].decode()
            skipped = len(rest) - len(rest.lstrip(", "))
            new, end = json.JSONDecoder().raw_decode("[" + rest[skipped:])
            self._text += rest[: skipped + end - 2].encode()
            self._messages = self._messages + new
        return self._messages
