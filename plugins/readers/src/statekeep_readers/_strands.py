"""Strands: each agent of a session has a track of snapshots, which are JSON in bytes."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from statekeep import SavedState
from statekeep.reading import Reader, RunStatus, Stored
from statekeep_readers._data import as_dict, as_list
from statekeep_readers._records import Question, waiting_on

_TRACK = re.compile(r"(?:\w+/)?scopes/(?:agent|multiAgent)/([^/]+)/(.*)", re.DOTALL)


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

    def _agents(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Each agent's id, track and latest snapshot, in the order in which they last saved."""
        name, found = self.conversation.thread_id, []
        for track in self.checkpointer.tracks(name):
            match = _TRACK.fullmatch(track)
            if match and match[2].endswith("snapshot_latest.json"):
                saved = self.checkpointer.load_checkpoint(name, track=track, raw=True)
                found += [(match[1], saved)] if saved else []
        for agent, saved in sorted(found, key=lambda pair: pair[1].checkpoint.created_at):
            yield agent, saved.checkpoint.track, as_dict(self.values(self.restore(saved)))
