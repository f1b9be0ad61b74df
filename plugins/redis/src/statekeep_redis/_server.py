"""Commands to one server: the pool, scripts, and what each failure means."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib.resources import files
from typing import Any

import redis
from redis import exceptions
from redis.connection import Encoder, PythonRespSerializer  # type: ignore[attr-defined]

from statekeep.backend import BackendError, PerProcess, Resender
from statekeep_redis._options import RedisOptions

_PIECE = 1_000_000
# Unlike hiredis's packer, this one does not copy large values.
_pack: Callable[..., list[bytes]] = PythonRespSerializer(
    _PIECE,
    Encoder("utf-8", "strict", False).encode,  # type: ignore[no-untyped-call]
).pack
_PASSING = ("BUSY", "MISCONF", "NOREPLICAS")
_CLUSTER = (exceptions.AskError, exceptions.ClusterError, exceptions.ClusterCrossSlotError)


class Script:
    def __init__(self, name: str) -> None:
        self.source = files(__package__).joinpath(f"{name}.lua").read_bytes()
        self.digest = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()


class Server:
    def __init__(self, options: RedisOptions) -> None:
        self.resender = Resender(options.timeout)
        self._options = options
        self._pool = PerProcess(
            partial(
                redis.ConnectionPool,
                connection_class=redis.SSLConnection if options.tls else redis.Connection,
                # A connection for each thread that is in a call. None is turned away.
                max_connections=2**31,
                protocol=2,
                socket_timeout=options.timeout,
                socket_connect_timeout=min(options.timeout, 3),
                socket_keepalive=True,
                **options.model_dump(
                    include={"host", "port", "db", "username", "password", "client_name"}
                ),
                **options.tls_settings(),
            )
        )
        # Not resent, so that a wrong address or password fails at once.
        try:
            self.send("PING")
        except BackendError as error:
            error.outcome_unknown = False
            self.close()
            raise

    def run(self, script: Script, keys: Sequence[str], arguments: Sequence[object]) -> Any:
        """Run a script, once."""
        try:
            return self.send("EVALSHA", script.digest, len(keys), *keys, *arguments)
        except exceptions.NoScriptError:
            pass
        return self.send("EVAL", script.source, len(keys), *keys, *arguments)

    def send(self, *command: object) -> Any:
        """Send a command, once. redis-py's client would repeat it without a receipt."""
        pool = self._pool.get()
        connection = None
        try:
            connection = pool.get_connection()
            connection.send_packed_command(_pieces(_pack(*command)))  # type: ignore[no-untyped-call]
            return connection.read_response()
        except exceptions.NoScriptError:
            raise
        except (exceptions.RedisError, UnicodeError) as error:
            problem = self._classify(error, was_sent=connection is not None)
        finally:
            if connection is not None:
                pool.release(connection)
        if problem.retryable:
            # The idle connections have most likely ended too, or lead to a demoted primary.
            pool.disconnect(inuse_connections=False)
        # Raised out here, as a server's error can quote the command that held the password.
        raise problem

    def close(self) -> None:
        if self._pool.made:
            self._pool.made.disconnect()

    def _classify(self, error: Exception, *, was_sent: bool) -> BackendError:
        options = self._options
        where = f"The Redis server {options.host}:{options.port}"
        words = str(error).partition(", with args beginning")[0].rstrip(".")
        if isinstance(error, exceptions.AuthenticationError):
            return BackendError(f"{where} refused the login: the password is wrong or missing.")
        if isinstance(error, exceptions.BusyLoadingError):
            return BackendError(f"{where} is still loading its data.", retryable=True)
        if isinstance(error, exceptions.ConnectionError | exceptions.TimeoutError):
            return BackendError(
                f"{where} {'did not answer' if was_sent else 'is unreachable'}: {words}.",
                retryable="CERTIFICATE" not in words,
                outcome_unknown=was_sent,
            )
        if isinstance(error, _CLUSTER) or words.startswith("CROSSSLOT"):
            return BackendError(f"{where} is part of a Redis Cluster, which is not supported.")
        if isinstance(error, exceptions.ReadOnlyError):
            return BackendError(f"{where} is a read-only replica.", retryable=True)
        if isinstance(error, exceptions.InvalidResponse | UnicodeError):
            return BackendError(f"{where} is not usable: check the address, and the scheme.")
        return BackendError(f"{where} refused: {words}.", retryable=words.startswith(_PASSING))


def _pieces(packed: Iterable[bytes]) -> list[memoryview]:
    """A socket's timeout covers the whole of one send, which a large value could outlast."""
    views = [memoryview(part) for part in packed]
    return [view[at : at + _PIECE] for view in views for at in range(0, len(view), _PIECE)]
