"""One user's sessions in storage.

A session is a thread in its user's namespace, which is in its app's. Adding events to the
thread's conversation is what commits a write. A checkpoint holds the session's state after
some number of them, and the state changes of later ones are applied on reading.

All of this is sync, so that cancelling a task cannot stop it between two writes.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from google.adk.events import Event
from google.adk.sessions import State

import statekeep
from statekeep.adapter import ErasureGuard, Retry, has_catalog, is_lost_race
from statekeep_adapters._reading import or_plain
from statekeep_adapters._stand_ins import StandIns, as_json_or_text
from statekeep_adapters.adk._framework import (
    AlreadyExistsError,
    SessionNotFoundError,
    StaleSessionError,
)

storable = StandIns(as_json_or_text, ("google.adk.", "google.genai."))

# The key, in an app's namespace and in a user's, of the state that their sessions share.
_SHARED = "state"
# Bounds what an append or a listing reads of a session whose state does not change.
_EVENTS_BETWEEN_CHECKPOINTS = 16


@dataclass
class Head:
    """A session without its events. These fields are what a checkpoint holds."""

    state: dict[str, Any]
    last_update_time: float
    # Tells a session from an earlier one that had its id.
    incarnation: str
    event_count: int = 0

    def apply(self, events: list[Event]) -> None:
        for event in events:
            self.state.update(own(event.actions.state_delta))
            self.last_update_time = event.timestamp
            self.event_count += 1

    @property
    def marker(self) -> str:
        return f"{self.incarnation}:{self.event_count}"


_HEAD_FIELDS = {field.name for field in fields(Head)}


class Stored(NamedTuple):
    head: Head
    checkpoint_id: str
    # How many events came after that checkpoint.
    behind: int
    # False if plain data stands in for a class, which another worker may have.
    is_exact: bool


class User:
    def __init__(self, root: statekeep.Keep, app_name: str, user_id: str) -> None:
        app = root.namespace(app_name)
        self.app_name, self.id = app_name, user_id
        self.keep = app.namespace(user_id)
        self._stores = {State.APP_PREFIX: app.store, State.USER_PREFIX: self.keep.store}

    def create(
        self,
        name: str,
        state: dict[str, Any],
        time: float,
        incarnation: str,
        created_at: datetime | None = None,
    ) -> Head:
        checkpointer, conversation = self.keep.checkpointer, self.keep.conversation(name)
        taken = AlreadyExistsError(f"Session with id {name} already exists.")
        leftovers = conversation.version()
        if checkpointer.history(name, limit=1):
            raise taken
        head = Head(own(state), time, incarnation)
        try:
            if leftovers:
                # The events of a session whose deletion was cut short.
                conversation.clear(if_version=leftovers)
            self.share(state)
            self.save(name, head, None, created_at)
        except statekeep.ConflictError as error:
            raise (taken if is_lost_race(error) else error) from None
        if has_catalog(self.keep):
            checkpointer.update_thread(name, owner=self.id)
        return head

    def head(self, name: str) -> Head | None:
        stored = self.read(name)
        return stored.head if stored else None

    def events(self, name: str, last: int | None = None) -> list[Event]:
        return or_plain(partial(self.keep.conversation(name).list_messages, last=last), Event)

    def save(
        self, name: str, head: Head, latest: str | None, created_at: datetime | None = None
    ) -> None:
        state = storable(vars(head), "state", within=("state",))
        self.keep.checkpointer.save_state(name, state, if_latest=latest, created_at=created_at)

    def append(self, name: str, events: list[Event], is_stale: Callable[[Head], bool]) -> Head:
        conversation = self.keep.conversation(name)
        stale = StaleSessionError(
            f"Session {name} was changed since it was loaded. Get it again, then append."
        )
        version = conversation.version()
        guard = ErasureGuard()
        if not (found := guard.call(self.read, name)):
            raise SessionNotFoundError(f"Session {name} not found.")
        head, checkpoint_id, behind, is_exact = found
        if is_stale(head):
            raise stale
        try:
            new = [storable(_without_temp(event), "event") for event in events]
            guard.call(conversation.add_messages, new, if_version=version)
        except statekeep.ErasedError as error:
            raise SessionNotFoundError(f"Session {name} not found.") from error
        except statekeep.ConflictError as error:
            raise (stale if is_lost_race(error) else error) from None
        head.apply(events)
        delta = {key: value for e in events for key, value in e.actions.state_delta.items()}
        self.share(delta)
        if is_exact and (own(delta) or behind + len(events) >= _EVENTS_BETWEEN_CHECKPOINTS):
            # Whoever got in between has deleted the session, or left a checkpoint that will do.
            with suppress(statekeep.ConflictError):
                self.save(name, head, checkpoint_id)
        return head

    def state(self) -> dict[str, Any]:
        """The user's state, without its prefix."""
        return _state_in(self.keep.store)

    def shared_state(self) -> dict[str, Any]:
        """The app's state and the user's, as a session shows them."""
        return {
            prefix + key: value
            for prefix, store in self._stores.items()
            for key, value in _state_in(store).items()
        }

    def share(self, delta: dict[str, Any]) -> None:
        for prefix, store in self._stores.items():
            if part := {
                k.removeprefix(prefix): v for k, v in delta.items() if k.startswith(prefix)
            }:
                _merge(store, part)

    def read(self, name: str) -> Stored | None:
        """None if there is no such thread, or it is not a session."""

        def read(as_type: Any = None) -> Stored | None:
            saved = self.keep.checkpointer.load_checkpoint(name, as_type=as_type and Any)
            if not (saved and isinstance(saved.state, dict) and saved.state.keys() >= _HEAD_FIELDS):
                return None
            head = Head(**{field: saved.state[field] for field in _HEAD_FIELDS})
            conversation = self.keep.conversation(name)
            if not (later := conversation.list_messages(offset=head.event_count, as_type=as_type)):
                # A redaction or a repair may have removed events that the checkpoint counted.
                head.event_count = min(head.event_count, conversation.count())
            head.apply(later)
            return Stored(head, saved.checkpoint.id, len(later), is_exact=as_type is None)

        return or_plain(read, Event)


def _state_in(store: statekeep.Store) -> dict[str, Any]:
    state = or_plain(partial(store.get, _SHARED, {}), Any)
    if not isinstance(state, dict):
        raise statekeep.EncodingError(
            f"The key {_SHARED!r} holds something that is not ADK's state."
        )
    return state


def _merge(store: statekeep.Store, delta: dict[str, Any]) -> None:
    try:
        store.modify(_SHARED, lambda state: storable(state | delta, "state"), {})
    except statekeep.EncodingError:
        # One value whose class is gone must not stop every session that shares it.
        for _ in Retry():
            entry = store.entry(_SHARED, raw=True)
            merged = storable(_state_in(store) | delta, "state")
            with suppress(statekeep.ConflictError):
                store.set(_SHARED, merged, if_version=entry.version if entry else None)
                return


def shared(state: dict[str, Any]) -> dict[str, Any]:
    prefixes = State.APP_PREFIX, State.USER_PREFIX
    return {key: value for key, value in state.items() if key.startswith(prefixes)}


def own(state: dict[str, Any]) -> dict[str, Any]:
    prefixes = State.APP_PREFIX, State.USER_PREFIX, State.TEMP_PREFIX
    return {key: value for key, value in state.items() if not key.startswith(prefixes)}


def _without_temp(event: Event) -> Event:
    """A copy, since an append that fails must leave the caller's event as it was."""
    delta = event.actions.state_delta
    kept = {key: value for key, value in delta.items() if not key.startswith(State.TEMP_PREFIX)}
    if len(kept) == len(delta):
        return event
    actions = event.actions.model_copy(update={"state_delta": kept})
    return event.model_copy(update={"actions": actions})
