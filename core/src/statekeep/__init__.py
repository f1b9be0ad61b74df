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
from statekeep._files import check_file
from statekeep._installed import installed_backends
from statekeep._jsonable import jsonable
from statekeep._keep import Keep, aopen, open
from statekeep._message import FilePart, Message, TextPart, ToolCallPart, ToolResultPart
from statekeep._records import (
    BackendInfo,
    Checkpoint,
    Damage,
    DumpRecord,
    Entry,
    Location,
    MessageEntry,
    Pruning,
    SavedState,
    ThreadInfo,
    Transfer,
    Usage,
)
from statekeep._store import Store
from statekeep.backend import ANY

__all__ = [
    "ANY",
    "BackendError",
    "BackendInfo",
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
    "Location",
    "Message",
    "MessageEntry",
    "NotFoundError",
    "PluginError",
    "Pruning",
    "SavedState",
    "StatekeepError",
    "Store",
    "TextPart",
    "ThreadInfo",
    "ToolCallPart",
    "ToolResultPart",
    "Transfer",
    "Usage",
    "aopen",
    "check_file",
    "installed_backends",
    "jsonable",
    "open",
]
