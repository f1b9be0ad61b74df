"""A session is a thread's state."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from agent_framework import AgentSession

import statekeep
from statekeep.adapter import ErasureGuard
from statekeep_adapters._runs import losing_a_race
from statekeep_adapters._setup import Where, optional
from statekeep_adapters._stand_ins import StandIns
from statekeep_adapters._values import ModelKeepOwner
from statekeep_adapters.agent_framework._classes import register_classes

if TYPE_CHECKING:
    from agent_framework import SessionStore
else:
    SessionStore = optional("agent_framework:SessionStore", object)

# `AgentSession.to_dict` takes whatever has a `to_dict`.
_storable = StandIns(lambda value: value.to_dict(), ("agent_framework.",))


@dataclass
class _Origin:
    """The run that a session belongs to, and the checkpoint that the session builds on."""

    guard: ErasureGuard
    checkpoint_id: str | None


class StatekeepSessionStore(ModelKeepOwner, SessionStore):
    """Each `set` is a checkpoint. `delete` leaves the history that a provider keeps."""

    def __init__(
        self, where: Where = None, *, store_excluded: bool | None = None, **options: Any
    ) -> None:
        super().__init__(where, store_excluded=store_excluded, **options)
        # By session and id.
        self._origins: WeakKeyDictionary[AgentSession, dict[str, _Origin]] = WeakKeyDictionary()
        # The runs that found no session, and have yet to store the one that they then made.
        self._first_turns: WeakSet[ErasureGuard] = WeakSet()

    async def get(self, session_id: str) -> AgentSession | None:
        register_classes(self.keep)
        read = partial(self._data.checkpointer.load_checkpoint, _checked(session_id))
        saved, guard = await self._queued(session_id, self._runs.load, session_id, read)
        self._runs.enter(session_id, guard)
        if saved is None:
            self._first_turns.add(guard)
            return None
        session: AgentSession = saved.state
        self._origins_of(session)[session_id] = _Origin(guard, saved.checkpoint.id)
        return session

    async def set(self, session_id: str, session: AgentSession) -> None:
        register_classes(self.keep)
        origins, guard = self._origins_of(session), self._runs.guard(_checked(session_id))
        if session_id not in origins and guard in self._first_turns:
            self._first_turns.discard(guard)
            origins[session_id] = _Origin(guard, None)
        await self._queued(session_id, self._save, session_id, session, origins)

    async def delete(self, session_id: str) -> None:
        await self._data.checkpointer.aclear_state(_checked(session_id))
        self._runs.forget(session_id)

    def _origins_of(self, session: object) -> dict[str, _Origin]:
        return self._origins.setdefault(session, {}) if isinstance(session, AgentSession) else {}

    def _save(self, name: str, session: AgentSession, origins: dict[str, _Origin]) -> None:
        save = partial(self._data.checkpointer.save_state, name, _storable(session, "session"))
        if not (origin := origins.get(name)):
            saved, guard = self._runs.start(name, save)
            origins[name] = _Origin(guard, saved.id)
            return
        with losing_a_race():
            origin.checkpoint_id = origin.guard.call(save, if_latest=origin.checkpoint_id).id
            return
        origin.guard.check()
        raise statekeep.ConflictError(
            f"Another run has stored the session {name!r} since this one loaded it, so nothing "
            "was written. Get the session again, or hold keep.lock() for the whole run."
        )


def _checked(session_id: str) -> str:
    if not isinstance(session_id, str) or not session_id:
        raise statekeep.ConfigError("session_id must be a non-empty string.")
    return session_id
