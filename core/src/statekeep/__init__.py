"""statekeep keeps what AI agents must remember: data, checkpoints and conversations."""

from statekeep._admin.files import check_file
from statekeep._admin.jsonable import jsonable
from statekeep._api.checkpointer import Checkpointer
from statekeep._api.conversation import Conversation
from statekeep._api.installed import installed_backends
from statekeep._api.store import Store
from statekeep._codec.lenient import Lenient
from statekeep._errors import (
    BackendError,
    ConfigError,
    ConflictError,
    CorruptDataError,
    EncodingError,
    LimitError,
    NewerDataError,
    NotFoundError,
    PluginError,
    StatekeepError,
)
from statekeep._keep import Keep, aopen, open
from statekeep._message import FilePart, Message, TextPart, ToolCallPart, ToolResultPart
from statekeep._records import (
    BackendInfo,
    Checkpoint,
    Damage,
    DumpRecord,
    Entry,
    Expiry,
    Location,
    MessageEntry,
    Pruning,
    SavedState,
    ThreadInfo,
    ThreadPage,
    ThreadSummary,
    Transfer,
    Usage,
)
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
    "Expiry",
    "FilePart",
    "Keep",
    "Lenient",
    "LimitError",
    "Location",
    "Message",
    "MessageEntry",
    "NewerDataError",
    "NotFoundError",
    "PluginError",
    "Pruning",
    "SavedState",
    "StatekeepError",
    "Store",
    "TextPart",
    "ThreadInfo",
    "ThreadPage",
    "ThreadSummary",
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
