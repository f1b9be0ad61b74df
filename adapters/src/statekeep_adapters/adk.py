"""Google ADK's session service.

A session is a thread in its user's namespace, which is in its app's. Adding events to the
thread's conversation is what commits a write. A checkpoint holds the session's state after
some number of them, and the state changes of later ones are applied on reading.
"""

import asyncio
import weakref
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import statekeep
from statekeep_adapters._setup import Where, needs_extra
from statekeep_adapters._values import keep_for_models, lenient

with needs_extra("adk"):
    # Events may hold its classes, which ADK imports only on first use.
    import google.adk.auth.auth_tool  # noqa: F401
    from google.adk.errors import StaleSessionError
    from google.adk.errors.already_exists_error import AlreadyExistsError
    from google.adk.errors.session_not_found_error import SessionNotFoundError
    from google.adk.events import Event
    from google.adk.platform.time import get_time
    from google.adk.platform.uuid import new_uuid
    from google.adk.sessions import BaseSessionService, Session, State
    from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

__all__ = ["StatekeepSessionService"]

# The key, in an app's namespace and in a user's, of the state that their sessions share.
_SHARED = "state"
# Bounds what an append or a listing reads of a session whose state does not change.
_EVENTS_BETWEEN_CHECKPOINTS = 16


@dataclass
class _Head:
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


class StatekeepSessionService(BaseSessionService):
    """For `Runner(session_service=...)`."""

    def __init__(self, where: Where = None) -> None:
        self.keep = keep_for_models(where)
        self._locks: weakref.WeakValueDictionary[object, asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        name = (session_id or "").strip() or new_uuid()
        keep = self._user(app_name, user_id)
        taken = AlreadyExistsError(f"Session with id {name} already exists.")
        leftovers = await keep.conversation(name).aversion()
        if await keep.checkpointer.ahistory(name, limit=1):
            raise taken
        head = _Head(_own(state or {}), get_time(), new_uuid())
        try:
            if leftovers:
                # The events of a session whose deletion was cut short.
                await keep.conversation(name).aclear(if_version=leftovers)
            await self._share(app_name, user_id, state or {})
            await keep.checkpointer.asave_state(name, lenient(vars(head)), if_latest=None)
        except statekeep.ConflictError:
            raise taken from None
        return _session(app_name, user_id, name, head, await self._shared(app_name, user_id))

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        name, keep = session_id.strip(), self._user(app_name, user_id)
        if not name or not (found := await _read(keep, name)):
            return None
        session = _session(app_name, user_id, name, found[0], await self._shared(app_name, user_id))
        last = config.num_recent_events if config else None
        if config and (since := config.after_timestamp) is not None:
            events = await keep.conversation(name).alist_messages()
            events = [event for event in events if event.timestamp >= since]
            session.events = events if last is None else events[max(0, len(events) - last) :]
        else:
            session.events = await keep.conversation(name).alist_messages(last=last)
        return session

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        users = await self.keep.namespace(app_name).anamespaces() if user_id is None else [user_id]
        found = await asyncio.gather(*(self._sessions(app_name, user) for user in users))
        sessions = [session for of_user in found for session in of_user]
        sessions.sort(key=lambda session: (session.last_update_time, session.user_id, session.id))
        return ListSessionsResponse(sessions=sessions)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        if name := session_id.strip():
            await self._user(app_name, user_id).checkpointer.adelete_thread(name)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return dict(await self._user(app_name, user_id).store.aget(_SHARED, {}))

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self.append_events(session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        # Tasks that share a Session object take turns, so that none finds it stale.
        turn = asyncio.get_running_loop(), id(session)
        async with self._locks.setdefault(turn, asyncio.Lock()):
            new: list[Event] = []
            for event in events:
                if not event.partial and not any(
                    old.id == event.id and old == event for old in (*session.events, *new)
                ):
                    new.append(event)
            if new:
                await self._append(session, new)
        return list(events)

    async def _append(self, session: Session, events: list[Event]) -> None:
        keep = self._user(session.app_name, session.user_id)
        conversation = keep.conversation(session.id)
        stale = StaleSessionError(
            f"Session {session.id} was changed since it was loaded. Get it again, then append."
        )
        version = await conversation.aversion()
        if not (found := await _read(keep, session.id)):
            raise SessionNotFoundError(f"Session {session.id} not found.")
        head, checkpoint_id, behind = found
        # A Session that was built by hand, or sent as JSON, has no marker.
        marker = getattr(session, "_storage_update_marker", None)
        if marker != head.marker if marker else session.last_update_time < head.last_update_time:
            raise stale
        try:
            await conversation.aadd_messages(
                [lenient(_without_temp(event)) for event in events], if_version=version
            )
        except statekeep.ConflictError:
            raise stale from None
        head.apply(events)
        session.last_update_time = head.last_update_time
        session._storage_update_marker = head.marker
        delta: dict[str, Any] = {}
        for event in events:
            await super().append_event(session, event)
            delta |= event.actions.state_delta
        await self._share(session.app_name, session.user_id, delta)
        if _own(delta) or behind + len(events) >= _EVENTS_BETWEEN_CHECKPOINTS:
            # Whoever got in between has deleted the session, or left a checkpoint that will do.
            with suppress(statekeep.ConflictError):
                await keep.checkpointer.asave_state(
                    session.id, lenient(vars(head)), if_latest=checkpoint_id
                )

    async def _sessions(self, app_name: str, user_id: str) -> list[Session]:
        keep = self._user(app_name, user_id)
        names = await keep.checkpointer.alist_threads()
        shared = await self._shared(app_name, user_id)
        heads = await asyncio.gather(*(_read(keep, name) for name in names))
        return [
            _session(app_name, user_id, name, found[0], shared)
            for name, found in zip(names, heads, strict=True)
            if found
        ]

    async def _shared(self, app_name: str, user_id: str) -> dict[str, Any]:
        return {
            prefix + key: value
            for prefix, store in self._stores(app_name, user_id).items()
            for key, value in (await store.aget(_SHARED, {})).items()
        }

    async def _share(self, app_name: str, user_id: str, delta: dict[str, Any]) -> None:
        for prefix, store in self._stores(app_name, user_id).items():
            if part := {
                k.removeprefix(prefix): v for k, v in delta.items() if k.startswith(prefix)
            }:
                await store.amodify(_SHARED, partial(_merged, part), {})

    def _stores(self, app_name: str, user_id: str) -> dict[str, statekeep.Store]:
        return {
            State.APP_PREFIX: self.keep.namespace(app_name).store,
            State.USER_PREFIX: self._user(app_name, user_id).store,
        }

    def _user(self, app_name: str, user_id: str) -> statekeep.Keep:
        return self.keep.namespace(app_name).namespace(user_id)


async def _read(keep: statekeep.Keep, name: str) -> tuple[_Head, str, int] | None:
    """A session's head, its latest checkpoint's id, and how many events came after that."""
    if (saved := await keep.checkpointer.aload_checkpoint(name)) is None:
        return None
    head = _Head(**saved.state)
    later = await keep.conversation(name).alist_messages(offset=head.event_count)
    head.apply(later)
    return head, saved.checkpoint.id, len(later)


def _session(app: str, user: str, name: str, head: _Head, shared: dict[str, Any]) -> Session:
    session = Session(
        app_name=app,
        user_id=user,
        id=name,
        state=deepcopy(head.state | shared),
        last_update_time=head.last_update_time,
    )
    session._storage_update_marker = head.marker
    return session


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
