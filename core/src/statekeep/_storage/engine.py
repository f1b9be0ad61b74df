"""What all the namespaces of one opened URI share: backends, codec, cache and threads."""

from functools import partial

from statekeep._codec import Codec
from statekeep._runtime.cache import Cache
from statekeep._runtime.workers import Workers, closed
from statekeep._storage.fairness import Fairness
from statekeep._storage.log_on_store import LogOverStore
from statekeep.backend import CheckpointerBackend, Connection, PerProcess, StoreBackend


class Engine:
    def __init__(self, connection: Connection, codec: Codec) -> None:
        settings = connection._settings
        self.connection = connection
        self.marker = connection._marker
        self.codec = codec
        self.fairness = Fairness(connection.store)
        self.cache = PerProcess(partial(Cache, settings.cache_bytes))
        self._workers = PerProcess(partial(Workers, settings.workers))
        self._logs = connection.checkpointer or LogOverStore(connection.store, self.cache.get)
        self._closing = False
        self._closed = False

    @property
    def store(self) -> StoreBackend:
        if self._closed:
            raise closed()
        return self.connection.store

    @property
    def logs(self) -> CheckpointerBackend:
        if self._closed:
            raise closed()
        return self._logs

    @property
    def workers(self) -> Workers:
        if self._closing:
            raise closed()
        return self._workers.get()

    def sweep(self) -> None:
        """Free what crashed writers left, in every namespace."""
        self.logs.sweep()
        self.fairness.sweep()
        self.store.sweep()

    def close(self) -> None:
        """Let the async calls that have started finish, then close the backends."""
        self._closing = True
        if self._workers.made:
            self._workers.made.close()
        if not self._closed:
            self._closed = True
            self.cache.made = None
            self.connection.close()
