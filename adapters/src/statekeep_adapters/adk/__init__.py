"""Google ADK's session, memory and artifact services."""

from statekeep_adapters._setup import needs_extra

with needs_extra("adk"):
    from statekeep_adapters.adk._artifacts import StatekeepArtifactService
    from statekeep_adapters.adk._memory import StatekeepMemoryService
    from statekeep_adapters.adk._service import StatekeepSessionService

__all__ = ["StatekeepArtifactService", "StatekeepMemoryService", "StatekeepSessionService"]
