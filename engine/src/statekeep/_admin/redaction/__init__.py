"""Replacing a text in all that one thread holds."""

from statekeep._admin.redaction.thread import redact

__all__ = ["redact"]
