"""Everything that a backend plugin needs. See docs/writing-a-backend.md."""

from statekeep._errors import (
    BackendError,
    ConfigError,
    ConflictError,
    CorruptDataError,
    LimitError,
    NewerDataError,
    NotFoundError,
    StatekeepError,
)
from statekeep._runtime.parallel import in_parallel
from statekeep._runtime.retry import Retry
from statekeep._runtime.stats import PoolStats
from statekeep.backend._connection import Connection, connect
from statekeep.backend._contracts import (
    ANY,
    Anything,
    CheckpointerBackend,
    Excerpt,
    Expected,
    Item,
    Limits,
    LogExcerpt,
    LogSlice,
    Remains,
    StoreBackend,
    batches,
    check_version,
    new_version,
    scan_all,
    span,
)
from statekeep.backend._hooks import hookimpl
from statekeep.backend._options import Options
from statekeep.backend._paths import key_to_path, path_to_key
from statekeep.backend._process import PerProcess
from statekeep.backend._resend import Resender
from statekeep.backend._search import Bound, Candidate, Document, Query, SearchBackend
from statekeep.backend._uri import Uri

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
