"""Google ADK's session service."""

from statekeep_adapters._setup import needs_extra

with needs_extra("adk"):
    from statekeep_adapters.adk._service import StatekeepSessionService

__all__ = ["StatekeepSessionService"]
