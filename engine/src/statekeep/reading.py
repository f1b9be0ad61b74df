"""Reading any framework's thread, and what a reader for a new one needs. See docs/reading.md."""

from statekeep._messages.formats import as_text, is_message
from statekeep._messages.search import find, texts_in
from statekeep._reading.reader import Reader, read_item
from statekeep._reading.records import Match, MemoryItem, Place, RunStatus, Step, Stored, ToolUse
from statekeep._reading.transcript import read_message
from statekeep._reading.view import ThreadView

__all__ = [
    "Match",
    "MemoryItem",
    "Place",
    "Reader",
    "RunStatus",
    "Step",
    "Stored",
    "ThreadView",
    "ToolUse",
    "as_text",
    "find",
    "is_message",
    "read_item",
    "read_message",
    "texts_in",
]
