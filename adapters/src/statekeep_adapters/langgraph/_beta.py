"""LangGraph's private and beta names. Older releases lack them, and a newer one may rename them.

A name that is missing turns off `TranscriptChannel` support, and nothing else.
"""

from typing import TYPE_CHECKING

from langgraph.checkpoint import base
from langgraph.checkpoint.serde import types

from statekeep import ConfigError

__all__ = [
    "HAS_TRANSCRIPTS",
    "Transcript",
    "TranscriptConflictError",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
]


class _Missing:
    """Takes the place of a missing class. Nothing is an instance of it."""

    def __init__(self, *_: object) -> None:
        raise ConfigError(
            "statekeep does not support TranscriptChannel on this release of LangGraph. "
            "Install a release that docs/langgraph.md names, or use add_messages."
        )


if TYPE_CHECKING:
    from langgraph.checkpoint.base import TranscriptConflictError
    from langgraph.checkpoint.serde.types import _Transcript as Transcript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
else:
    TranscriptConflictError = getattr(base, "TranscriptConflictError", ValueError)
    Transcript = getattr(types, "_Transcript", _Missing)
    TranscriptEntry = getattr(types, "_TranscriptEntry", _Missing)
    TranscriptRef = getattr(types, "_TranscriptRef", _Missing)
    TranscriptWrite = getattr(types, "_TranscriptWrite", _Missing)

_NEEDED: list[type] = [Transcript, TranscriptEntry, TranscriptRef, TranscriptWrite]
HAS_TRANSCRIPTS = _Missing not in _NEEDED
