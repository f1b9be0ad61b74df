"""One user's sessions in storage.

A session is a thread in its user's namespace, which is in its app's. Adding events to the
thread's conversation is what commits a write. A checkpoint holds the session's state after
some number of them, and the state changes of later ones are applied on reading.

All of this is sync, so that cancelling a task cannot stop it between two writes.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.sessions import State

import statekeep
from statekeep_adapters._values import lenient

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
            self.state.update(_own(event.actions.state_delta))
            self.last_update_time = event.timestamp
            self.event_count += 1

    @property
    def marker(self) -> str:
        return f"{self.incarnation}:{self.event_count}"


class User:
    def __init__(self, root: statekeep.Keep, app_name: str, user_id: str) -> None:
        app = root.namespace(app_name)
        self.app_name, self.id = app_name, user_id
        self.keep = app.namespace(user_id)
        self._stores = {State.APP_PREFIX: app.store, State.USER_PREFIX: self.keep.store}

    def create(self, name: str, state: dict[str, Any], time: float, incarnation: str) -> Head:
        checkpointer, conversation = self.keep.checkpointer, self.keep.conversation(name)
        taken = AlreadyExistsError(f"Session with id {name} already exists.")
        leftovers = conversation.version()
        if checkpointer.history(name, limit=1):
            raise taken
        head = Head(_own(state), time, incarnation)
        try:
            if leftovers:
                # The events of a session whose deletion was cut short.
                conversation.clear(if_version=leftovers)
            self._share(state)
            checkpointer.save_state(name, lenient(vars(head)), if_latest=None)
        except statekeep.ConflictError:
            raise taken from None
        return head

    def head(self, name: str) -> Head | None:
        found = self._read(name)
        return found[0] if found else None

    def append(self, name: str, events: list[Event], is_stale: Callable[[Head], bool]) -> Head:
        conversation = self.keep.conversation(name)
        stale = StaleSessionError(
            f"Session {name} was changed since it was loaded. Get it again, then append."
        )
        version = conversation.version()
        if not (found := self._read(name)):
            raise SessionNotFoundError(f"Session {name} not found.")
        head, checkpoint_id, behind = found
        if is_stale(head):
            raise stale
        try:
            conversation.add_messages(
                [lenient(_without_temp(event)) for event in events], if_version=version
            )
        except statekeep.ConflictError:
            raise stale from None
        head.apply(events)
        delta = {key: value for e in events for key, value in e.actions.state_delta.items()}
        self._share(delta)
        if _own(delta) or behind + len(events) >= _EVENTS_BETWEEN_CHECKPOINTS:
            # Whoever got in between has deleted the session, or left a checkpoint that will do.
            with suppress(statekeep.ConflictError):
                self.keep.checkpointer.save_state(
                    name, lenient(vars(head)), if_latest=checkpoint_id
                )
        return head

    def state(self) -> dict[str, Any]:
        """The user's state, without its prefix."""
        return dict(self.keep.store.get(_SHARED, {}))

    def shared_state(self) -> dict[str, Any]:
        """The app's state and the user's, as a session shows them."""
        return {
            prefix + key: value
            for prefix, store in self._stores.items()
            for key, value in store.get(_SHARED, {}).items()
        }

    def _share(self, delta: dict[str, Any]) -> None:
        for prefix, store in self._stores.items():
            if part := {
                k.removeprefix(prefix): v for k, v in delta.items() if k.startswith(prefix)
            }:
                store.modify(_SHARED, partial(_merged, part), {})

    def _read(self, name: str) -> tuple[Head, str, int] | None:
        """A session's head, its latest checkpoint's id, and how many events came after that."""
        if (saved := self.keep.checkpointer.load_checkpoint(name)) is None:
            return None
        head = Head(**saved.state)
        conversation = self.keep.conversation(name)
        if not (later := conversation.list_messages(offset=head.event_count)):
            # A redaction or a repair may have removed events that the checkpoint counted.
            head.event_count = min(head.event_count, conversation.count())
        head.apply(later)
        return head, saved.checkpoint.id, len(later)


def _merged(delta: dict[str, Any], state: dict[str, Any]) -> statekeep.Lenient:
    return lenient(state | delta)


def _own(state: dict[str, Any]) -> dict[str, Any]:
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
