"""Google ADK's session service."""

from statekeep_adapters._setup import needs_extra

with needs_extra("adk"):
    # Events may hold its classes, which ADK imports only on first use.
    import google.adk.auth.auth_tool  # noqa: F401

    from statekeep_adapters.adk._service import StatekeepSessionService

__all__ = ["StatekeepSessionService"]
