"""The figures that `Keep.stats` gives."""

from statekeep._records import _Record
from statekeep_core import PoolStats


class CacheStats(_Record):
    """What a Keep remembers of the threads in use."""

    #: The option `cache_bytes`.
    limit: int
    bytes: int
    entries: int
    #: Lookups that found an entry, and those that did not. A hit still asks what is new.
    hits: int
    misses: int


class WorkerStats(_Record):
    """The OS threads that run a Keep's async calls."""

    #: The option `workers`.
    limit: int
    busy: int
    #: Calls that have no worker yet.
    waiting: int


class Stats(_Record):
    """A Keep's figures in this process, for all its namespaces together."""

    cache: CacheStats
    workers: WorkerStats
    #: None if the backend has no pool that it can count.
    pool: PoolStats | None
