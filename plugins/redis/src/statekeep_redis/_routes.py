"""Finding the primary that has the store: at its address, in a Cluster, or through Sentinels.

redis-py's own Sentinel and Cluster clients are not used. They would resend a write without its
receipt, and their pools take back a connection whose reply is still to come.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from statekeep_core import BackendError, ConfigError
from statekeep_redis._connection import RedisConnection, RefusalError
from statekeep_redis._options import FORMS, Address, RedisOptions

T = TypeVar("T")

_ASKED_AS_SENTINEL = (
    "It was asked as a Sentinel, since the URI's path has a name. A Sentinel's own login is "
    f"sentinel_username and sentinel_password. {FORMS}"
)


class Route(ABC):
    is_cluster = False

    def __init__(self, options: RedisOptions) -> None:
        self._options = options
        # Addresses to ask, best first. Threads replace the list whole, and a race costs a try.
        self._known = list(options.addresses)

    @abstractmethod
    def open(self) -> RedisConnection | None:
        """Check the URI, failing at once if it is wrong. None means a failover may be under way."""

    @abstractmethod
    def connect(self) -> RedisConnection:
        """A new connection to where the store is thought to be."""

    @abstractmethod
    def failed(self, address: Address, error: BackendError) -> None:
        """Learn from a retryable error, so that the next connection can go elsewhere."""

    def has_left(self, address: Address | None) -> bool:
        """Whether the store is known to be elsewhere, though `address` has not said so."""
        return False

    def _log_in(self, address: Address) -> RedisConnection:
        login = self._options.model_dump(include={"db", "username", "password"})
        return RedisConnection(self._options, address, **login)

    def _first_answer(self, ask: Callable[[Address], T]) -> T:
        errors = []
        for address in self._known:
            try:
                return ask(address)
            except BackendError as error:
                error.outcome_unknown = False  # none of this was the caller's command
                errors.append(error)
                self._put_last(address)
        # A wrong password says more than a server that is down.
        raise min(errors, key=lambda error: error.retryable)

    def _put_last(self, address: Address) -> None:
        self._known = sorted(self._known, key=lambda other: other == address)


class Direct(Route):
    """One server, or any nodes of a Cluster, which redirect to the one that has the store."""

    _mapped_from: Address | None = None

    def open(self) -> RedisConnection:
        conn, mode = self._first_answer(self._greet)
        if mode == b"sentinel" or (len(self._options.addresses) > 1 and not self.is_cluster):
            conn.close()
            problem = "a Sentinel" if mode == b"sentinel" else "not in a Cluster, so give one host"
            raise ConfigError(f"{conn.name} is {problem}. {FORMS}")
        return conn

    def connect(self) -> RedisConnection:
        return self._first_answer(lambda address: self._map(self._log_in(address)))

    def failed(self, address: Address, error: BackendError) -> None:
        self._mapped_from = None
        self._put_last(address)
        if isinstance(error, RefusalError) and error.code == "MOVED":
            host, _, port = error.words.rpartition(" ")[2].rpartition(":")
            owner = _node(host, int(port), address)
            self._known = list(dict.fromkeys([owner, *self._known]))

    def _greet(self, address: Address) -> tuple[RedisConnection, bytes | None]:
        conn = self._log_in(address)
        mode = _hello(conn).get(b"mode")
        self.is_cluster = mode == b"cluster"
        return self._map(conn), mode

    def _map(self, conn: RedisConnection) -> RedisConnection:
        """Learn a Cluster's other nodes, to have someone to ask when this one is gone."""
        if self.is_cluster and self._mapped_from != conn.address:
            nodes = [conn.address, *self._options.addresses]
            for _, _, *holders in _if_allowed(conn, "CLUSTER", "SLOTS"):
                for host, port, *_ in holders:
                    nodes.append(_node((host or b"").decode(), port, conn.address))
            kept = [address for address in self._known if address in nodes]
            self._known = list(dict.fromkeys([*kept, *nodes]))
            self._mapped_from = conn.address
        return conn


class Sentinels(Route):
    """A Sentinel is asked for each new connection, and once a second while there are calls.

    After `SENTINEL FAILOVER` the old primary takes writes for about ten seconds, and loses them.
    """

    _ask_again_at = 0.0

    def open(self) -> RedisConnection | None:
        try:
            primary = self._primary()
        except BackendError as error:
            error.args = (f"{error.args[0]} {_ASKED_AS_SENTINEL}",)
            if isinstance(error, RefusalError) and error.words.startswith("unknown command"):
                raise ConfigError(str(error)) from None
            raise
        try:
            return self._checked(primary)
        except BackendError as error:
            if not error.retryable:
                raise
        return None

    def connect(self) -> RedisConnection:
        return self._checked(self._primary())

    def failed(self, address: Address, error: BackendError) -> None:
        self._put_last(self._known[0])  # it may be cut off from the others, and not know

    def has_left(self, address: Address | None) -> bool:
        if time.monotonic() < self._ask_again_at:
            return False
        # Stays if none answers, so that calls to a healthy primary seldom wait for dead Sentinels.
        self._ask_again_at = time.monotonic() + 30
        try:
            return self._primary() != address
        except BackendError:
            return False

    def _primary(self) -> Address:
        primary = self._first_answer(self._ask)
        self._ask_again_at = time.monotonic() + 1
        return primary

    def _checked(self, primary: Address) -> RedisConnection:
        try:
            conn = self._log_in(primary)
            if _hello(conn).get(b"role", b"master") == b"master":
                return conn
            conn.close()
            raise BackendError(f"{conn.name} is no longer the primary.", retryable=True)
        except BackendError as error:
            error.outcome_unknown = False
            self.failed(primary, error)
            raise

    def _ask(self, sentinel: Address) -> Address:
        options = self._options
        try:
            return self._ask_as(sentinel, options.sentinel_username, options.sentinel_password)
        except RefusalError as error:
            if error.code != "NOAUTH" or options.sentinel_password or not options.password:
                raise
        return self._ask_as(sentinel, options.username, options.password)

    def _ask_as(self, sentinel: Address, username: str | None, password: str | None) -> Address:
        service = self._options.service
        conn = RedisConnection(self._options, sentinel, username=username, password=password)
        try:
            found = conn.ask("SENTINEL", "get-master-addr-by-name", service)
        finally:
            conn.close()
        if not found:
            raise BackendError(f"The Sentinel {sentinel} watches no service named {service!r}.")
        return Address(found[0].decode(), int(found[1]))


def _node(host: str, port: int, asked: Address) -> Address:
    """A node that does not know its host's name means the host that was asked."""
    return Address(asked.host if host in ("", "?") else host, port)


def _hello(conn: RedisConnection) -> dict[bytes, Any]:
    """What a server is. Unlike ROLE and INFO, HELLO needs no right."""
    fields = _if_allowed(conn, "HELLO", 2)
    return dict(zip(fields[::2], fields[1::2], strict=False))


def _if_allowed(conn: RedisConnection, *command: object) -> Any:
    """The answer, or none from a proxy that lacks the command, or for a user without the right."""
    try:
        return conn.ask(*command)
    except RefusalError as error:
        if error.retryable or error.code == "NOAUTH":
            raise
    return []
