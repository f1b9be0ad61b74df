"""A session is a thread's state."""

from agent_framework import AgentSession, SessionStore

from statekeep_adapters._values import ModelKeepOwner, lenient
from statekeep_adapters.agent_framework._classes import register_classes


class StatekeepSessionStore(ModelKeepOwner, SessionStore):
    """Each `set` is a checkpoint. `delete` leaves the history that a provider keeps."""

    async def get(self, session_id: str) -> AgentSession | None:
        register_classes(self.keep)
        session: AgentSession | None = await self.keep.checkpointer.aload_state(session_id)
        return session

    async def set(self, session_id: str, session: AgentSession) -> None:
        register_classes(self.keep)
        await self.keep.checkpointer.asave_state(session_id, lenient(session))

    async def delete(self, session_id: str) -> None:
        await self.keep.checkpointer.aclear_state(session_id)
