"""One connection: its commands, and what each failure means."""

import re
import time
from collections.abc import Callable, Iterable
from typing import Any

import redis
from redis import exceptions
from redis.connection import Encoder, PythonRespSerializer  # type: ignore[attr-defined]

from statekeep_core import BackendError
from statekeep_redis._options import Address, RedisOptions

_PIECE = 1_000_000
# Unlike hiredis's packer, this one does not copy large values.
_pack: Callable[..., list[bytes]] = PythonRespSerializer(
    _PIECE,
    Encoder("utf-8", "strict", False).encode,  # type: ignore[no-untyped-call]
).pack

# redis-py takes these codes off the front of an error. A subclass comes before its base.
_CODES = {
    exceptions.AuthenticationError: "NOAUTH",
    exceptions.BusyLoadingError: "LOADING",
    exceptions.NoScriptError: "NOSCRIPT",
    exceptions.ReadOnlyError: "READONLY",
    exceptions.MasterDownError: "MASTERDOWN",
    exceptions.ClusterDownError: "CLUSTERDOWN",
    exceptions.MovedError: "MOVED",
    exceptions.AskError: "ASK",
    exceptions.TryAgainError: "TRYAGAIN",
    exceptions.ClusterCrossSlotError: "CROSSSLOT",
}
# Redis 6 puts this before the error of a command that a script ran.
_WRAPPER = re.compile(r"^Error running script .*?: -(?=[A-Z]+ )")
_RETRYABLE = {"BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED", "LOADING", "READONLY", "MASTERDOWN"}
_RETRYABLE |= {"CLUSTERDOWN", "MOVED", "ASK", "TRYAGAIN", "ALONE"}
MEANINGS = {
    "NOAUTH": "refused the login: the password is wrong or missing",
    "LOADING": "is still loading its data",
    "READONLY": "is a read-only replica",
    "MASTERDOWN": "is a replica that has lost its primary",
    "CLUSTERDOWN": "is in a Redis Cluster that is down: {}",
    "MOVED": "names another node, which did not take the call (slot {})",
    "ASK": "is still moving the store to another node",
    "TRYAGAIN": "is still moving the store to another node",
    "CROSSSLOT": "needs all the store's keys in one slot. Use a hash tag, as in ?prefix={{agents}}",
    # The rest come from our scripts.
    "NOSTORE": (
        "has lost the store: it was flushed, evicted or replaced, or the server restarted without "
        "its data. Restore it, or open it again to start a new one"
    ),
    "FORGETS": (
        "would lose data in a crash: set `appendonly yes` there (or give it a replica), or add "
        "sync=false to the URI's options to accept that"
    ),
    "SILENT": (
        "does not say whether it keeps its data: allow INFO (+info in an ACL), or add sync=false "
        "to the URI's options to do without the check"
    ),
    "EVICTS": (
        "deletes keys when its memory is full (maxmemory-policy {}): set `maxmemory-policy "
        "noeviction` there, or add allow_eviction=true to the URI's options to accept that"
    ),
    "ALONE": (
        "is not connected to its replica, so a failover would lose this write: reconnect the "
        "replica, or add wait_replicas=0 to the URI's options to accept that"
    ),
}


class RefusalError(BackendError):
    """The server answered with an error."""

    #: The error's first word, such as READONLY, and all its words.
    code = words = ""


class RedisConnection:
    """A connection that is logged in. After any exception but a refusal, it must not be reused."""

    def __init__(self, options: RedisOptions, address: Address, **login: Any) -> None:
        self.address = address
        self.name = f"The Redis server {address}"
        self._shortest_wait = min(options.timeout, 3)
        self._connection: Any = (redis.SSLConnection if options.uses_tls else redis.Connection)(
            host=address.host,
            port=address.port,
            protocol=2,
            socket_timeout=options.timeout,
            socket_connect_timeout=self._shortest_wait,
            socket_keepalive=True,
            client_name=options.client_name,
            **options.tls_settings(),
            **login,
        )
        self._attempt(self._connection.connect, sends=False)

    def ask(self, *command: object) -> Any:
        """Send a command, once. redis-py's client would repeat it without a receipt."""
        return self._attempt(self._exchange, command, sends=True)

    def receive(self, seconds: float) -> Any:
        """What a subscription brings within that time, or None."""
        if not self._attempt(self._connection.can_read, seconds, sends=False):
            return None
        return self._attempt(self._connection.read_response, sends=False)

    def has_ended(self) -> bool:
        """Whether the server hung up while this was idle. Asking first keeps an outcome known."""
        try:
            return bool(self._attempt(self._connection.can_read, sends=False))
        except BackendError:
            return True

    def close(self) -> None:
        self._connection.disconnect()

    def _exchange(self, command: tuple[object, ...]) -> Any:
        self._connection.send_packed_command(_pieces(_pack(*command)))
        return self._connection.read_response()

    def _attempt(self, step: Callable[..., Any], *arguments: object, sends: bool) -> Any:
        began = time.monotonic()
        try:
            return step(*arguments)
        except (exceptions.RedisError, UnicodeError) as error:
            is_early = time.monotonic() - began < 0.9 * self._shortest_wait
            problem = (is_early and _timeout_behind(error)) or self._classify(error, sends)
        # Raised out here, as a server's error can quote the command that held the password.
        raise problem

    def _classify(self, error: Exception, was_sent: bool) -> BackendError:
        words = _WRAPPER.sub("", str(error)).partition(", with args beginning")[0].rstrip(". \n")
        code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)
        if code or isinstance(error, exceptions.ResponseError):
            code = code or words.partition(" ")[0]
            meaning = MEANINGS.get(code, "refused: {}").format(words.removeprefix("EVICTS "))
            refusal = RefusalError(f"{self.name} {meaning}.", retryable=code in _RETRYABLE)
            refusal.code, refusal.words = code, words
            return refusal
        if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError):
            return BackendError(
                f"{self.name} {'did not answer' if was_sent else 'is unreachable'}: {words}.",
                retryable="CERTIFICATE" not in words,
                outcome_unknown=was_sent,
            )
        return BackendError(f"{self.name} is not usable: check the address, and the scheme.")


def _timeout_behind(error: BaseException) -> TimeoutError | None:
    """The `TimeoutError` that redis-py took for the socket's.

    If it came before the socket's time was up, it is the program's own, from a signal handler.
    """
    cause = error.__context__
    if isinstance(cause, exceptions.RedisError):
        return _timeout_behind(cause)
    return cause if isinstance(cause, TimeoutError) and cause.errno is None else None


def _pieces(packed: Iterable[bytes]) -> list[memoryview]:
    """A socket's timeout covers the whole of one send, which a large value could outlast."""
    views = [memoryview(part) for part in packed]
    return [view[at : at + _PIECE] for view in views for at in range(0, len(view), _PIECE)]
