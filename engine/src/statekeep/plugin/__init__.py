"""What a plugin needs to keep data of its own: rows, logs, and a few services of the Keep.

The engine copies, encrypts, counts, verifies and erases that data without the plugin.
"""

from statekeep._api.owner_checks import OwnerGoneError
from statekeep._runtime.twins import stream_twin, twin
from statekeep._runtime.watching import watch
from statekeep._runtime.workers import Workers
from statekeep._storage.row_ownership import Owner
from statekeep._storage.saved_index import Head, SavedIndex
from statekeep._storage.thread_records import Lease
from statekeep.plugin._host import Host
from statekeep.plugin._logs import Logs
from statekeep.plugin._rows import Row, Rows
from statekeep.plugin._shared_rows import SharedRows, Trial

__all__ = [
    "Head",
    "Host",
    "Lease",
    "Logs",
    "Owner",
    "OwnerGoneError",
    "Row",
    "Rows",
    "SavedIndex",
    "SharedRows",
    "Trial",
    "Workers",
    "stream_twin",
    "twin",
    "watch",
]
