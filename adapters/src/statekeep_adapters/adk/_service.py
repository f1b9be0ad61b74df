"""ADK's session service interface."""

import asyncio
import weakref
from copy import deepcopy
from functools import partial
from typing import Any

from google.adk.events import Event
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from statekeep_adapters._setup import Where
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.adk._user import Head, User


class StatekeepSessionService(ModelKeepOwner, BaseSessionService):
    """For `Runner(session_service=...)`."""

    def __init__(self, where: Where = None) -> None:
        super().__init__(where)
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
        name, user = (session_id or "").strip() or new_uuid(), User(self.keep, app_name, user_id)
        head = await self.keep.arun(user.create, name, state or {}, get_time(), new_uuid())
        return _session(user, name, head, await self.keep.arun(user.shared_state))

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        name, user = session_id.strip(), User(self.keep, app_name, user_id)
        if not name or not (head := await self.keep.arun(user.head, name)):
            return None
        session = _session(user, name, head, await self.keep.arun(user.shared_state))
        conversation = user.keep.conversation(name)
        last = config.num_recent_events if config else None
        if config and (since := config.after_timestamp) is not None:
            events = [e for e in await conversation.alist_messages() if e.timestamp >= since]
            session.events = events if last is None else events[max(0, len(events) - last) :]
        else:
            session.events = await conversation.alist_messages(last=last)
        return session

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        ids = await self.keep.namespace(app_name).anamespaces() if user_id is None else [user_id]
        found = await asyncio.gather(*(_sessions(User(self.keep, app_name, i)) for i in ids))
        sessions = [session for of_user in found for session in of_user]
        sessions.sort(key=lambda session: (session.last_update_time, session.user_id, session.id))
        return ListSessionsResponse(sessions=sessions)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        if name := session_id.strip():
            await User(self.keep, app_name, user_id).keep.checkpointer.adelete_thread(name)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return await self.keep.arun(User(self.keep, app_name, user_id).state)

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

    async def close(self) -> None:  # type: ignore[override]
        """A coroutine, as on ADK's own services."""
        await self.aclose()

    async def _append(self, session: Session, events: list[Event]) -> None:
        user = User(self.keep, session.app_name, session.user_id)
        head = await self.keep.arun(user.append, session.id, events, partial(_is_stale, session))
        session.last_update_time = head.last_update_time
        session._storage_update_marker = head.marker
        for event in events:
            await super().append_event(session, event)


async def _sessions(user: User) -> list[Session]:
    names = await user.keep.checkpointer.alist_threads()
    shared = await user.keep.arun(user.shared_state)
    heads = await asyncio.gather(*(user.keep.arun(user.head, name) for name in names))
    return [
        _session(user, name, head, shared) for name, head in zip(names, heads, strict=True) if head
    ]


def _session(user: User, name: str, head: Head, shared: dict[str, Any]) -> Session:
    session = Session(
        app_name=user.app_name,
        user_id=user.id,
        id=name,
        state=deepcopy(head.state | shared),
        last_update_time=head.last_update_time,
    )
    session._storage_update_marker = head.marker
    return session


def _is_stale(session: Session, head: Head) -> bool:
    if marker := session._storage_update_marker:
        return marker != head.marker
    # It was built by hand, or sent as JSON.
    return session.last_update_time < head.last_update_time
