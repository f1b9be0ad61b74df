"""statekeep keeps what AI agents must remember: data, checkpoints and conversations."""

from statekeep._checkpointer import Checkpointer
from statekeep._codec.lenient import Lenient
from statekeep._conversation import Conversation
from statekeep._errors import (
    BackendError,
    ConfigError,
    ConflictError,
    CorruptDataError,
    EncodingError,
    LimitError,
    NotFoundError,
    PluginError,
    StatekeepError,
)
from statekeep._keep import Keep, aopen, open
from statekeep._message import FilePart, Message, TextPart, ToolCallPart, ToolResultPart
from statekeep._records import (
    Checkpoint,
    Damage,
    DumpRecord,
    Entry,
    MessageEntry,
    SavedState,
    ThreadInfo,
    Usage,
)
from statekeep._store import Store
from statekeep.backend import ANY

__all__ = [
    "ANY",
    "BackendError",
    "Checkpoint",
    "Checkpointer",
    "ConfigError",
    "ConflictError",
    "Conversation",
    "CorruptDataError",
    "Damage",
    "DumpRecord",
    "EncodingError",
    "Entry",
    "FilePart",
    "Keep",
    "Lenient",
    "LimitError",
    "Message",
    "MessageEntry",
    "NotFoundError",
    "PluginError",
    "SavedState",
    "StatekeepError",
    "Store",
    "TextPart",
    "ThreadInfo",
    "ToolCallPart",
    "ToolResultPart",
    "Usage",
    "aopen",
    "open",
]
