"""What all the namespaces of one opened URI share: backends, codec, cache and threads."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from statekeep._codec import Codec
from statekeep._errors import ConfigError
from statekeep._runtime.cache import Cache
from statekeep._runtime.renewer import Renewer
from statekeep._runtime.watching import Watcher
from statekeep._runtime.workers import Workers, closed
from statekeep._storage.erasure_times import ErasureTimes
from statekeep._storage.fairness import Fairness
from statekeep._storage.listings import Listings
from statekeep._storage.spaces import DECLARATION, LOGS, SPACES, Declared, declared
from statekeep_core import CheckpointerBackend, Connection, PerProcess, StoreBackend
from statekeep_core._format import Marker

if TYPE_CHECKING:
    from statekeep._runtime.waiting import Waiters
    from statekeep._storage.probes import Probes


class Engine:
    def __init__(self, connection: Connection, codec: Codec, watcher: Watcher) -> None:
        settings = connection._settings
        self.connection = connection
        self.marker = connection._marker
        self.codec = codec
        self.watcher = watcher
        #: This release's spaces, and the declared ones that `declared` or `declare` has seen.
        self.spaces = dict(SPACES)
        self.fairness = Fairness(connection.store)
        self.listings = Listings(connection.store)
        self.erasure_times = ErasureTimes(connection.store)
        self.uses_namespaces = False
        self.cache = PerProcess(partial(Cache, settings.cache_bytes))
        self.probes = PerProcess(partial(_probes, self.marker))
        self.renewer = PerProcess(Renewer)
        self._workers = PerProcess(partial(Workers, settings.workers))
        self._logs = connection.checkpointer or _logs_on_store(connection, self.cache)
        self.waiters = PerProcess(partial(_waiters, self._logs, not connection.checkpointer))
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

    @property
    def can_commit(self) -> bool:
        """Whether a record and a log can be written in one step, which needs the plugin's log."""
        return self.store.can_commit and self.connection.checkpointer is not None

    def check_open(self) -> None:
        if self._closed:
            raise closed()

    def declared(self) -> list[Declared]:
        """Plugins' spaces. It asks the backend, since one may be declared at any time."""
        self.check_open()
        self.marker.refresh()
        found = declared(self.marker.details)
        self.spaces.update({name: space.space for name, space in found.items()})
        return list(found.values())

    def declare(self, space: Declared) -> None:
        """Declare a space before its first write."""
        if self.marker.details.get(DECLARATION + space.name) == list(space.traits):
            self.spaces[space.name] = space.space
            return
        ours = declared(self.marker.details).get(space.name)
        if ours is None and not (ours := {s.name: s for s in self.declared()}.get(space.name)):
            self.marker.update(**{DECLARATION + space.name: list(space.traits)})
        elif set(ours.traits) != set(space.traits):
            raise ConfigError(
                f"The store at {self.marker.where} declares the space {space.name!r} in another "
                "way than the data for it does. Use the plugin that wrote them."
            )
        self.spaces[space.name] = space.space

    def sweep(self) -> None:
        """Free what crashed writers left, in every namespace."""
        self.logs.sweep()
        self.fairness.sweep()
        self.erasure_times.sweep()
        self.store.sweep()

    def sweep_deleted(self, logs: Sequence[str], rows: Sequence[str]) -> bool:
        """Free what is left of these keys and spaces. Return whether the store has tombstones."""
        self.logs.sweep(logs)
        self.fairness.sweep()
        return self.store.sweep([*logs, *rows]) is not None

    def close(self) -> None:
        """Let the async calls that have started finish, then close the backends."""
        self._closing = True
        if self.waiters.made:
            self.waiters.made.close()
        if self._workers.made:
            self._workers.made.close()
        if not self._closed:
            self._closed = True
            self.cache.made = None
            self.connection.close()


def _logs_on_store(connection: Connection, cache: PerProcess[Cache]) -> CheckpointerBackend:
    from statekeep._storage.log_on_store import LogOverStore  # noqa: PLC0415 (most have logs)

    spaces = partial(_log_spaces, connection._marker)
    return LogOverStore(connection.store, cache.get, spaces, connection._limits)


def _probes(marker: Marker) -> "Probes":
    from statekeep._storage.probes import Probes  # noqa: PLC0415 (only ping needs it)

    return Probes(marker)


def _waiters(logs: CheckpointerBackend, is_slow: bool) -> "Waiters":
    from statekeep._runtime.waiting import Waiters  # noqa: PLC0415 (only plugins wait)

    return Waiters(logs, is_slow=is_slow)


def _log_spaces(marker: Marker) -> list[str]:
    marker.refresh()
    return [*LOGS, *(name for name, space in declared(marker.details).items() if space.is_log)]
