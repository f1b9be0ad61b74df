"""CrewAI's flow persistence."""

from statekeep_adapters._setup import needs_extra

with needs_extra("crewai"):
    from statekeep_adapters.crewai._persistence import StatekeepFlowPersistence

__all__ = ["StatekeepFlowPersistence"]
