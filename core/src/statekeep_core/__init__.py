"""Everything that a backend plugin needs. See docs/writing-a-backend.md."""

from statekeep_core._connection import Connection, connect
from statekeep_core._contracts import (
    ANY,
    Anything,
    CheckpointerBackend,
    Excerpt,
    Expected,
    Item,
    Limits,
    LogExcerpt,
    LogSlice,
    PoolStats,
    Remains,
    StoreBackend,
    batches,
    check_version,
    new_version,
    scan_all,
    span,
)
from statekeep_core._errors import (
    BackendError,
    ConfigError,
    ConflictError,
    CorruptDataError,
    LimitError,
    NewerDataError,
    NotFoundError,
    StatekeepError,
)
from statekeep_core._hooks import hookimpl
from statekeep_core._options import Options
from statekeep_core._parallel import in_parallel
from statekeep_core._paths import key_to_path, path_to_key
from statekeep_core._process import PerProcess
from statekeep_core._resend import Resender
from statekeep_core._retry import Retry
from statekeep_core._search import Bound, Candidate, Document, Query, SearchBackend
from statekeep_core._uri import Uri

__all__ = [
    "ANY",
    "Anything",
    "BackendError",
    "Bound",
    "Candidate",
    "CheckpointerBackend",
    "ConfigError",
    "ConflictError",
    "Connection",
    "CorruptDataError",
    "Document",
    "Excerpt",
    "Expected",
    "Item",
    "LimitError",
    "Limits",
    "LogExcerpt",
    "LogSlice",
    "NewerDataError",
    "NotFoundError",
    "Options",
    "PerProcess",
    "PoolStats",
    "Query",
    "Remains",
    "Resender",
    "Retry",
    "SearchBackend",
    "StatekeepError",
    "StoreBackend",
    "Uri",
    "batches",
    "check_version",
    "connect",
    "hookimpl",
    "in_parallel",
    "key_to_path",
    "new_version",
    "path_to_key",
    "scan_all",
    "span",
]
