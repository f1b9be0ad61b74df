"""statekeep keeps what AI agents must remember: data, checkpoints and conversations."""

from importlib import import_module
from typing import TYPE_CHECKING

from statekeep._api.checkpointer import Checkpointer
from statekeep._api.conversation import Conversation
from statekeep._api.lock import Lock
from statekeep._api.store import Store
from statekeep._codec.lenient import Lenient
from statekeep._errors import (
    BackendError,
    ConfigError,
    ConflictError,
    CorruptDataError,
    EncodingError,
    ErasedError,
    LimitError,
    LockedError,
    NewerDataError,
    NotFoundError,
    NotOwnerError,
    PluginError,
    StatekeepError,
)
from statekeep._keep import Keep, aopen, open
from statekeep._message import (
    DataPart,
    ErrorPart,
    FilePart,
    Message,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    TranscriptMessage,
)
from statekeep._records import (
    BackendInfo,
    BranchEntry,
    Checkpoint,
    Damage,
    DumpRecord,
    Entry,
    Expiry,
    Location,
    MessageEntry,
    Pruning,
    RemovedEntry,
    SavedState,
    ThreadInfo,
    ThreadPage,
    ThreadSummary,
    Transfer,
    Usage,
)
from statekeep._runtime.events import Event
from statekeep._runtime.jsonable import jsonable
from statekeep._runtime.stats import CacheStats, Stats, WorkerStats
from statekeep_core import ANY, PoolStats

if TYPE_CHECKING:
    from statekeep._admin.files import check_file
    from statekeep._api.installed import installed_backends
else:
    _ON_FIRST_USE = {"check_file": "_admin.files", "installed_backends": "_api.installed"}

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'statekeep' has no attribute {name!r}")
        return getattr(import_module(f"statekeep.{_ON_FIRST_USE[name]}"), name)


__all__ = [
    "ANY",
    "BackendError",
    "BackendInfo",
    "BranchEntry",
    "CacheStats",
    "Checkpoint",
    "Checkpointer",
    "ConfigError",
    "ConflictError",
    "Conversation",
    "CorruptDataError",
    "Damage",
    "DataPart",
    "DumpRecord",
    "EncodingError",
    "Entry",
    "ErasedError",
    "ErrorPart",
    "Event",
    "Expiry",
    "FilePart",
    "Keep",
    "Lenient",
    "LimitError",
    "Location",
    "Lock",
    "LockedError",
    "Message",
    "MessageEntry",
    "NewerDataError",
    "NotFoundError",
    "NotOwnerError",
    "PluginError",
    "PoolStats",
    "Pruning",
    "ReasoningPart",
    "RemovedEntry",
    "SavedState",
    "StatekeepError",
    "Stats",
    "Store",
    "TextPart",
    "ThreadInfo",
    "ThreadPage",
    "ThreadSummary",
    "ToolCallPart",
    "ToolResultPart",
    "TranscriptMessage",
    "Transfer",
    "Usage",
    "WorkerStats",
    "aopen",
    "check_file",
    "installed_backends",
    "jsonable",
    "open",
]
