"""Google ADK's session and memory services."""

from statekeep_adapters._setup import needs_extra

with needs_extra("adk"):
    from statekeep_adapters.adk._memory import StatekeepMemoryService
    from statekeep_adapters.adk._service import StatekeepSessionService

__all__ = ["StatekeepMemoryService", "StatekeepSessionService"]
