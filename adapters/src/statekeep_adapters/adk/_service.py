"""ADK's session service interface."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

import statekeep
from statekeep.adapter import ErasureGuard, begin_run
from statekeep_adapters._ids import as_id, as_name
from statekeep_adapters._reading import skipping_unreadable
from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.adk._copying import copy_in, copy_out
from statekeep_adapters.adk._framework import get_time, new_uuid
from statekeep_adapters.adk._loaded import LoadedSession, loaded_session
from statekeep_adapters.adk._user import Head, User, without_temp

T = TypeVar("T")
H = TypeVar("H", bound=Head | None)


class StatekeepSessionService(ModelKeepOwner, BaseSessionService):
    """For `Runner(session_service=...)`."""

    def __init__(self, where: Where = None, *, store_excluded: bool | None = None) -> None:
        super().__init__(where, store_excluded=store_excluded)
        self._locks = weakref.WeakValueDictionary[object, asyncio.Lock]()

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        name, user = _name(session_id) or new_uuid(), User(self._data, app_name, user_id)
        head = await self._begin(user, user.create, name, state or {}, get_time(), new_uuid())
        return _session(user, name, head, await self._shared_state(user))

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        name, user = _name(session_id), User(self._data, app_name, user_id)
        if not name or not (head := await self._begin(user, user.head, name)):
            return None
        session = _session(user, name, head, await self._shared_state(user))
        last = config.num_recent_events if config else None
        if config and (since := config.after_timestamp) is not None:
            events = [e for e in await self._on(user, user.events, name) if e.timestamp >= since]
            session.events = events if last is None else events[max(0, len(events) - last) :]
        else:
            session.events = await self._on(user, user.events, name, last)
        return session

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        found = await asyncio.gather(*map(self._sessions, await self._users(app_name, user_id)))
        sessions = [session for of_user in found for session in of_user]
        sessions.sort(key=lambda session: (session.last_update_time, session.user_id, session.id))
        return ListSessionsResponse(sessions=sessions)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        if name := _name(session_id):
            user = User(self._data, app_name, user_id)
            await self._on(user, user.delete, name)
            if LoadedSession.current(user.app_name, user.id, name):
                loaded_session.set(None)  # the caller's own deletion lets it write afresh

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        user = User(self._data, app_name, user_id)
        return await self._queued((app_name, user_id), user.own_state.read)

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self.append_events(session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        # Tasks that share a Session object take turns, so that none finds it stale.
        turn = asyncio.get_running_loop(), id(session)
        async with self._locks.setdefault(turn, asyncio.Lock()):
            new: list[Event] = []
            for event in events:
                if not event.partial and not any(
                    old.id == event.id and without_temp(old) == without_temp(event)
                    for old in (*session.events, *new)
                ):
                    new.append(event)
            if new:
                await self._append(session, new)
        return list(events)

    async def copy_from(
        self, source: BaseSessionService, *, app_name: str, user_id: str | None = None
    ) -> int:
        """Copy an app's sessions, or one user's, with their times. Return how many were written.

        Calling it again adds only what is new. Sessions that have other events here are left
        alone, and raise `ConflictError` once the rest are copied.
        """

        def copy(session: Session) -> Awaitable[bool]:
            user = User(self._data, app_name, session.user_id)
            return self._queued((app_name, user.id, session.id), copy_in, user, session)

        return await _copy_each(source, app_name, user_id, copy)

    async def copy_to(
        self, destination: BaseSessionService, *, app_name: str, user_id: str | None = None
    ) -> int:
        """`copy_from` the other way. A session that cannot be read raises, and is not skipped."""
        copy = partial(copy_out, service=destination)
        return await _copy_each(self, app_name, user_id, copy)

    async def close(self) -> None:  # type: ignore[override]
        """A coroutine, as on ADK's own services."""
        await self.aclose()

    async def _append(self, session: Session, events: list[Event]) -> None:
        user = User(self._data, session.app_name, session.user_id)
        head = await self._on(user, user.append, session.id, events, partial(_is_stale, session))
        session.last_update_time = head.last_update_time
        session._storage_update_marker = head.marker
        for event in events:
            await super().append_event(session, event)

    async def _on(self, user: User, call: Callable[..., T], name: str, *args: Any) -> T:
        return await self._queued((user.app_name, user.id, name), call, name, *args)

    async def _begin(self, user: User, call: Callable[..., H], name: str, *args: Any) -> H:
        """`_on`, as the start of a run. What the run's tools write then belongs to it too."""

        def begin(name: str) -> tuple[H, ErasureGuard]:
            guard = begin_run(self.keep)
            return guard.call(call, name, *args), guard

        result, guard = await self._on(user, begin, name)
        guard.enter()
        head: Head | None = result
        loaded_session.set(LoadedSession(user, name, head.incarnation) if head else None)
        return result

    async def _shared_state(self, user: User) -> dict[str, Any]:
        return await self._queued((user.app_name, user.id), user.shared_state)

    async def _users(self, app_name: str, user_id: str | None) -> list[User]:
        app = self.keep.namespace(as_name(app_name))
        ids = map(as_id, await app.anamespaces()) if user_id is None else [user_id]
        return [User(self._data, app_name, name) for name in ids]

    async def _sessions(self, user: User) -> list[Session]:
        shared: dict[str, Any] = {}
        with skipping_unreadable(f"the state that the sessions of {user.id} share"):
            shared = await self._shared_state(user)

        async def listed(name: str) -> Session | None:
            with skipping_unreadable(name):
                if head := await self._on(user, user.head, name):
                    return _session(user, name, head, shared)
            return None

        names = await user.keep.checkpointer.alist_threads()
        return [session for session in await asyncio.gather(*map(listed, names)) if session]


async def _copy_each(
    source: BaseSessionService,
    app_name: str,
    user_id: str | None,
    copy: Callable[[Session], Awaitable[bool]],
) -> int:
    names: list[tuple[str, str]] = []
    if isinstance(source, StatekeepSessionService):
        # Its listing would leave out what cannot be read.
        for user in await source._users(app_name, user_id):
            names += [(user.id, name) for name in await user.keep.checkpointer.alist_threads()]
    else:
        listing = await source.list_sessions(app_name=app_name, user_id=user_id)
        names = [(session.user_id, session.id) for session in listing.sessions]
    copied, diverged = 0, []
    for owner, name in names:
        if session := await source.get_session(app_name=app_name, user_id=owner, session_id=name):
            try:
                copied += await copy(session)
            except statekeep.ConflictError:
                diverged.append(f"{name!r} of {owner!r}")
    if diverged:
        raise statekeep.ConflictError(
            f"Sessions that differ in the destination were left alone ({len(diverged)} in all): "
            f"{', '.join(diverged[:5])}. The others are copied."
        )
    return copied


def _name(session_id: str | None) -> str:
    return (session_id or "").strip()


def _session(user: User, name: str, head: Head, shared: dict[str, Any]) -> Session:
    session = Session(
        app_name=user.app_name,
        user_id=user.id,
        id=name,
        state={key: _copy(value) for key, value in (head.state | shared).items()},
        last_update_time=head.last_update_time,
    )
    session._storage_update_marker = head.marker
    return session


def _copy(value: T) -> T:
    try:
        return deepcopy(value)
    except TypeError:  # it holds a lock, say
        return value


def _is_stale(session: Session, head: Head) -> bool:
    if marker := getattr(session, "_storage_update_marker", None):
        return bool(marker != head.marker)
    # It was built by hand, or sent as JSON.
    return session.last_update_time < head.last_update_time
