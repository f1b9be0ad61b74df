"""Reading any framework's thread, and adding readers and formats. See docs/reading.md."""

from typing import TYPE_CHECKING

from statekeep._messages.readers import readers as _readers

if TYPE_CHECKING:
    from statekeep_readers._chat_files import Chat, ChatFile
    from statekeep_readers._formats.fields import as_text
    from statekeep_readers._formats.messages import is_message
    from statekeep_readers._reader import Reader, read_item
    from statekeep_readers._records import Match, MemoryItem, Place, RunStatus, Stored, ToolUse
    from statekeep_readers._search import find, texts_in
    from statekeep_readers._steps import Step
    from statekeep_readers._transcript import read_message
    from statekeep_readers._view import ThreadView
else:
    __getattr__ = _readers.__getattr__

__all__ = [
    "Chat",
    "ChatFile",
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
