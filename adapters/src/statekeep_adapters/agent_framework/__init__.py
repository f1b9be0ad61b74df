"""Microsoft Agent Framework's history provider, session store and workflow checkpoints.

For its threads, which ended with 1.0.0b260210, see `statekeep.compat`.
"""

from statekeep_adapters._setup import needs_extra

with needs_extra("agent-framework"):
    from statekeep_adapters.agent_framework._checkpoints import StatekeepCheckpointStorage
    from statekeep_adapters.agent_framework._history import StatekeepHistoryProvider
    from statekeep_adapters.agent_framework._sessions import StatekeepSessionStore

__all__ = ["StatekeepCheckpointStorage", "StatekeepHistoryProvider", "StatekeepSessionStore"]
