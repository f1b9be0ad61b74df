"""Moving sessions between this service and another."""

from datetime import UTC, datetime
from typing import Any

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, Session

import statekeep
from statekeep_adapters.adk._framework import new_uuid
from statekeep_adapters.adk._shared import storable
from statekeep_adapters.adk._user import Head, User, own, shared

# Starts the incarnation of a session that was copied in, which a later copy may bring up to date.
_COPIED = "copied "


def copy_in(user: User, session: Session) -> bool:
    """Store what `user` lacks of a session, and say whether that was anything."""
    name, state, time = session.id, own(session.state), session.last_update_time
    checkpointer, conversation = user.keep.checkpointer, user.keep.conversation(name)
    created_at = datetime.fromtimestamp(time, UTC)
    if is_new := not checkpointer.history(name, limit=1):
        user.create(name, session.state, time, _COPIED + new_uuid(), created_at)
    version = conversation.version()
    if (stored := user.read(name)) is None:
        raise statekeep.ConflictError(name)
    head, present = stored.head, user.events(name)
    new = _missing(session, present)
    if len(present) > len(session.events):
        return False
    if not new and (head.state, head.last_update_time) == (state, time):
        return is_new
    if not present and not head.incarnation.startswith(_COPIED):
        raise statekeep.ConflictError(name)
    user.share(session.state)
    if new:
        conversation.add_messages([storable(event, "event") for event in new], if_version=version)
    head = Head(state, time, head.incarnation, len(session.events))
    user.save(name, head, stored.checkpoint_id, created_at)
    return True


async def copy_out(session: Session, service: BaseSessionService) -> bool:
    """The same for another service, which has only ADK's own methods."""
    user: dict[str, Any] = {"app_name": session.app_name, "user_id": session.user_id}
    found = await service.get_session(**user, session_id=session.id)
    copy = found or await service.create_session(**user, session_id=session.id, state=session.state)
    new = _missing(session, copy.events)
    for event in new:
        await service.append_event(copy, event)
    # Old events have put old values in the shared state. Only a new session sets it with no event.
    if (state := shared(session.state)) != shared(copy.state) and (new or not found):
        extra = await service.create_session(**user, state=state)
        await service.delete_session(**user, session_id=extra.id)
    return bool(new) or not found


def _missing(session: Session, present: list[Event]) -> list[Event]:
    # Some services give events in the order of their times, and others in that of their appends.
    here, there = ({event.id for event in events} for events in (present, session.events))
    if here - there and there - here:
        raise statekeep.ConflictError(session.id)
    return session.events if not present else [e for e in session.events if e.id not in here]
