"""One user's sessions in storage.

A session is a thread in its user's namespace, which is in its app's. Adding events to the
thread's conversation is what commits a write. A checkpoint holds the session's state after
some number of them, and the state changes of later ones are applied on reading.

All of this is sync, so that cancelling a task cannot stop it between two writes.
"""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, fields
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from google.adk.events import Event
from google.adk.sessions import State

import statekeep
from statekeep.adapter import ErasureGuard, Report, is_lost_race, reporting
from statekeep_adapters._catalog import as_owner
from statekeep_adapters._ids import as_name
from statekeep_adapters._reading import or_plain, skipping_unreadable
from statekeep_adapters.adk._framework import (
    AlreadyExistsError,
    SessionNotFoundError,
    StaleSessionError,
)
from statekeep_adapters.adk._shared import Append, SharedState, delta_of, storable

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
    # False spares a transcript the search for a rewind. Older checkpoints do not say.
    may_be_rewound: bool = True

    def apply(self, events: list[Event]) -> None:
        for event in events:
            self.state.update(own(event.actions.state_delta))
            self.last_update_time = event.timestamp
            self.event_count += 1
            self.may_be_rewound |= bool(getattr(event.actions, "rewind_before_invocation_id", None))

    @property
    def marker(self) -> str:
        return f"{self.incarnation}:{self.event_count}"


_HEAD_FIELDS = {field.name for field in fields(Head)}
_NEEDED_FIELDS = _HEAD_FIELDS - {"may_be_rewound"}


class Stored(NamedTuple):
    head: Head
    checkpoint_id: str
    # How many events came after that checkpoint.
    behind: int
    # False if plain data stands in for a class, which another worker may have.
    is_exact: bool


class User:
    def __init__(self, root: statekeep.Keep, app_name: str, user_id: str) -> None:
        app = root.namespace(as_name(app_name))
        self._root, self.app_name, self.id = root, app_name, user_id
        self.keep = app.namespace(as_name(user_id))
        self.own_state = SharedState(self.keep.store, State.USER_PREFIX, self._outcome)
        self._scopes = SharedState(app.store, State.APP_PREFIX, self._outcome), self.own_state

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
        head = Head(own(state), time, incarnation, may_be_rewound=False)
        try:
            if leftovers:
                # The events of a session whose deletion was cut short.
                conversation.clear(if_version=leftovers)
            self.share(state)
            self.save(name, head, None, created_at)
        except statekeep.ConflictError as error:
            raise (taken if is_lost_race(error) else error) from None
        if owner := as_owner(self.id):
            checkpointer.update_thread(name, owner=owner)
        return head

    def delete(self, name: str) -> None:
        # The shared state may still be waiting for the changes in this session's events.
        for scope in self._scopes:
            with skipping_unreadable(f"the {scope.prefix} state"):
                scope.update({})
        self.keep.checkpointer.delete_thread(name)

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
        delta = delta_of(events)
        scopes = [scope for scope in self._scopes if scope.part_of(delta)]
        ids = tuple(event.id for event in events)
        append = Append(self.id, name, head.incarnation, head.event_count, ids)
        try:
            for scope in scopes:
                scope.announce(append)
            new = [storable(without_temp(event), "event") for event in events]
            status = next(filter(None, map(_status, reversed(events))), None)
            with reporting(status) if status else nullcontext():
                guard.call(conversation.add_messages, new, if_version=version)
        except statekeep.ConflictError as error:
            for scope in scopes:
                with suppress(statekeep.ConflictError):
                    scope.update({})
            if isinstance(error, statekeep.ErasedError):
                raise SessionNotFoundError(f"Session {name} refused the event. {error}") from error
            raise (stale if is_lost_race(error) else error) from None
        head.apply(events)
        for scope in scopes:
            scope.update(delta, append)
        if is_exact and (own(delta) or behind + len(events) >= _EVENTS_BETWEEN_CHECKPOINTS):
            # Whoever got in between has deleted the session, or left a checkpoint that will do.
            with suppress(statekeep.ConflictError):
                self.save(name, head, checkpoint_id)
        return head

    def shared_state(self) -> dict[str, Any]:
        """The app's state and the user's, as a session shows them."""
        return {s.prefix + key: value for s in self._scopes for key, value in s.read().items()}

    def share(self, delta: dict[str, Any]) -> None:
        for scope in self._scopes:
            if scope.part_of(delta):
                scope.update(delta)

    def read(self, name: str) -> Stored | None:
        """None if there is no such thread, or it is not a session."""

        def read(as_type: Any = None) -> Stored | None:
            saved = self.keep.checkpointer.load_checkpoint(name, as_type=as_type and Any)
            state = saved and saved.state
            if not (saved and isinstance(state, dict) and state.keys() >= _NEEDED_FIELDS):
                return None
            head = Head(**{field: state[field] for field in _HEAD_FIELDS & state.keys()})
            conversation = self.keep.conversation(name)
            if not (later := conversation.list_messages(offset=head.event_count, as_type=as_type)):
                # A redaction or a repair may have removed events that the checkpoint counted.
                head.event_count = min(head.event_count, conversation.count())
            head.apply(later)
            return Stored(head, saved.checkpoint.id, len(later), is_exact=as_type is None)

        return or_plain(read, Event)

    def _outcome(self, append: Append) -> list[Event] | None:
        user = User(self._root, self.app_name, append.user_id)
        head = user.head(append.session_id)
        if not head or head.incarnation != append.incarnation:
            return []
        if head.event_count <= append.offset:
            return None
        read = user.keep.conversation(append.session_id).list_messages
        events = or_plain(partial(read, offset=append.offset, limit=len(append.event_ids)), Event)
        return events if tuple(event.id for event in events) == append.event_ids else []


def _status(event: Event) -> Report:
    """What an event shows of its run, or None if it shows nothing, as a change of state does."""
    actions = event.actions
    if event.error_code:
        return "failed"
    if (
        event.long_running_tool_ids
        or actions.requested_auth_configs
        or getattr(actions, "requested_tool_confirmations", None)
    ):
        return "waiting"
    if not event.content:
        return "working" if getattr(actions, "rewind_before_invocation_id", None) else None
    return "finished" if event.author != "user" and event.is_final_response() else "working"


def shared(state: dict[str, Any]) -> dict[str, Any]:
    prefixes = State.APP_PREFIX, State.USER_PREFIX
    return {key: value for key, value in state.items() if key.startswith(prefixes)}


def own(state: dict[str, Any]) -> dict[str, Any]:
    prefixes = State.APP_PREFIX, State.USER_PREFIX, State.TEMP_PREFIX
    return {key: value for key, value in state.items() if not key.startswith(prefixes)}


def without_temp(event: Event) -> Event:
    """A copy, since an append that fails must leave the caller's event as it was."""
    delta = event.actions.state_delta
    kept = {key: value for key, value in delta.items() if not key.startswith(State.TEMP_PREFIX)}
    if len(kept) == len(delta):
        return event
    actions = event.actions.model_copy(update={"state_delta": kept})
    return event.model_copy(update={"actions": actions})
