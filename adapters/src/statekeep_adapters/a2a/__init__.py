"""The A2A SDK's task store and event stream."""

from statekeep_adapters._setup import needs_extra

with needs_extra("a2a"):
    from statekeep_adapters.a2a._interfaces import StatekeepEventStream, StatekeepTaskStore

__all__ = ["StatekeepEventStream", "StatekeepTaskStore"]
