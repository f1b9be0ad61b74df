"""The Claude Agent SDK's session store."""

from statekeep_adapters._setup import needs_extra

with needs_extra("claude-agent"):
    from statekeep_adapters.claude_agent._store import StatekeepSessionStore

__all__ = ["StatekeepSessionStore"]
