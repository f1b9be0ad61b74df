"""A session is a thread's state."""

from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from agent_framework import AgentSession

from statekeep.adapter import ErasureGuard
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


class StatekeepSessionStore(ModelKeepOwner, SessionStore):
    """Each `set` is a checkpoint. `delete` leaves the history that a provider keeps."""

    def __init__(
        self, where: Where = None, *, store_excluded: bool | None = None, **options: Any
    ) -> None:
        super().__init__(where, store_excluded=store_excluded, **options)
        # By session and id. A session that was neither loaded nor stored here is a new run's.
        self._guards: WeakKeyDictionary[AgentSession, dict[str, ErasureGuard]] = WeakKeyDictionary()

    async def get(self, session_id: str) -> AgentSession | None:
        register_classes(self.keep)
        read = partial(self._data.checkpointer.load_state, session_id)
        session: AgentSession | None
        session, guard = await self._queued(session_id, self._runs.load, session_id, read)
        if isinstance(session, AgentSession):
            self._guards[session] = {session_id: guard}
        return session

    async def set(self, session_id: str, session: AgentSession) -> None:
        register_classes(self.keep)
        save = partial(
            self._data.checkpointer.save_state, session_id, _storable(session, "session")
        )
        guards = self._guards.setdefault(session, {}) if isinstance(session, AgentSession) else {}
        if guard := guards.get(session_id):
            await self._queued(session_id, guard.call, save)
        else:
            guards[session_id] = await self._queued(session_id, self._runs.start, session_id, save)

    async def delete(self, session_id: str) -> None:
        await self._data.checkpointer.aclear_state(session_id)
