"""A session is a thread's state."""

from typing import TYPE_CHECKING

from agent_framework import AgentSession

from statekeep_adapters._setup import optional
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

    async def get(self, session_id: str) -> AgentSession | None:
        register_classes(self.keep)
        session: AgentSession | None = await self._data.checkpointer.aload_state(session_id)
        return session

    async def set(self, session_id: str, session: AgentSession) -> None:
        register_classes(self.keep)
        await self._data.checkpointer.asave_state(session_id, _storable(session, "session"))

    async def delete(self, session_id: str) -> None:
        await self._data.checkpointer.aclear_state(session_id)
