"""The state that the sessions of an app, or of a user, share. It is one key of their namespace.

No write covers both that key and a session's events. So an append first notes in the key where
its events will be, then adds them, and then replaces the note by their changes. Whoever finds a
note looks for its events, and counts their changes only if they are there.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from google.adk.events import Event

import statekeep
from statekeep.adapter import Retry, undecoded_entry
from statekeep_adapters._reading import or_plain, skipping_unreadable
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters._stand_ins import StandIns, as_json_or_text

storable = StandIns(as_json_or_text, ("google.adk.", "google.genai."))

_KEY, _NOTES = "state", "statekeep/appends"
# An append that has not added its events after this long is taken to have died.
_LONGEST_APPEND_SECONDS = 24 * 3600

_State: TypeAlias = dict[str, Any]


class Append(NamedTuple):
    """Where some events will be, if their append succeeds."""

    user_id: str
    session_id: str
    incarnation: str
    offset: int
    event_ids: tuple[str, ...]


class SharedState:
    """`outcome` gives an append's events, none if it failed, or None if it may yet succeed."""

    def __init__(
        self, store: statekeep.Store, prefix: str, outcome: Callable[[Append], list[Event] | None]
    ) -> None:
        self._store, self.prefix, self._outcome = store, prefix, outcome

    def read(self) -> _State:
        """The state, without its prefix."""
        state = self._stored()
        state = _applied(state, self._finished(state))
        state.pop(_NOTES, None)
        return state

    def part_of(self, delta: _State) -> _State:
        prefix = self.prefix
        return {k.removeprefix(prefix): v for k, v in delta.items() if k.startswith(prefix)}

    def announce(self, append: Append) -> None:
        note = {tuple(append): time.time()}
        self._change(lambda state: state | {_NOTES: state.get(_NOTES, {}) | note})

    def update(self, delta: _State, append: Append | None = None) -> None:
        """Store the changes of the appends that have finished, and then those of `delta`.

        If `delta` is that of an announced append, another writer may have stored it already.
        """
        finished, part = self._finished(self._stored(), append), self.part_of(delta)
        if append:
            finished[tuple(append)], part = part, {}
        if finished or part:
            self._change(lambda state: _applied(state, finished) | part)

    def _finished(self, state: _State, but: Append | None = None) -> dict[Any, _State]:
        """By note, the changes of each append that has succeeded or failed."""
        finished: dict[Any, _State] = {}
        for note, since in state.get(_NOTES, {}).items():
            append, events = Append(*note), None
            if append == but:
                continue
            with skipping_unreadable(append.session_id):
                events = self._outcome(append)
            if events is not None or since + _LONGEST_APPEND_SECONDS < time.time():
                finished[note] = self.part_of(delta_of(events or []))
        return finished

    def _stored(self) -> _State:
        state = or_plain(partial(self._store.get, _KEY, {}), Any)
        if not isinstance(state, dict):
            raise statekeep.EncodingError(
                f"The key {_KEY!r} holds something that is not ADK's state."
            )
        return state

    def _change(self, change: Callable[[_State], _State]) -> None:
        try:
            self._store.modify(_KEY, lambda state: storable(change(state), "state"), {})
        except statekeep.EncodingError:
            # One value whose class is gone must not stop every session that shares it.
            for _ in Retry():
                entry = undecoded_entry(self._store, _KEY)
                notes = {_NOTES: self._stored().get(_NOTES, {})}
                changed = storable(change((entry.value if entry else {}) | notes), "state")
                with losing_a_race():
                    self._store.set(_KEY, changed, if_version=entry.version if entry else None)
                    return


def delta_of(events: list[Event]) -> _State:
    return {key: value for event in events for key, value in event.actions.state_delta.items()}


def _applied(state: _State, finished: dict[Any, _State]) -> _State:
    """`state`, with each note that it still has replaced by its changes."""
    state = dict(state)
    notes = state.pop(_NOTES, {})
    for note, changes in finished.items():
        if note in notes:
            state |= changes
    left = {note: since for note, since in notes.items() if note not in finished}
    return state | {_NOTES: left} if left else state
