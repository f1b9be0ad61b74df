"""A botocore client that an interrupt cannot spoil for later requests, or for other threads."""

import re
import sys
import threading
from collections import deque
from contextlib import suppress
from http.client import HTTPException
from queue import Empty
from typing import Any

# Not boto3, which imports ThreadPoolExecutor, and that cannot be imported in an exit hook.
import botocore.session
from botocore import exceptions
from botocore.awsrequest import AWSHTTPConnectionPool, AWSHTTPSConnectionPool
from botocore.config import Config
from botocore.credentials import RefreshableCredentials
from urllib3.exceptions import HTTPError

from statekeep_core import ConfigError
from statekeep_s3._options import S3Options

_IDLE_CONNECTIONS = 64
_SOCKET_TIMEOUT = re.compile(r"(.* operation )?timed out")
_this_thread = threading.local()


class _IdleConnections:
    """In place of urllib3's queue, whose lock an interrupt can leave held.

    An interrupt can also make urllib3 give a connection back twice, and two requests would then
    share it. So `put` only notes it, and `Client.call` frees it when its request has ended well.
    """

    def __init__(self, size: int) -> None:
        self._idle: deque[Any] = deque()

    def get(self, block: bool, timeout: float | None = None) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            raise Empty from None

    def put(self, connection: Any, block: bool = True) -> None:
        if connection:
            _this_thread.used[connection] = self._idle


class _HttpPool(AWSHTTPConnectionPool):
    QueueCls: Any = _IdleConnections


class _HttpsPool(AWSHTTPSConnectionPool):
    QueueCls: Any = _IdleConnections


class Client:
    def __init__(self, options: S3Options) -> None:
        config = Config(
            # botocore's own retries would hide that a write may already have landed.
            retries={"total_max_attempts": 1, "mode": "standard"},
            connect_timeout=min(options.timeout, 3),
            read_timeout=options.timeout,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            session = botocore.session.Session(profile=options.profile)
            if options.region:
                session.set_config_variable("region", options.region)
            s3: Any = session.create_client("s3", endpoint_url=options.endpoint_url, config=config)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise ConfigError(f"The AWS settings are not usable: {error}") from None
        self._s3, self._credentials = s3, s3._get_credentials()
        s3.meta.events.register("before-sign.s3.PutObject", _skip_continue)
        # botocore has no public way to choose its pools.
        s3._endpoint.http_session._pool_classes_by_scheme.update(http=_HttpPool, https=_HttpsPool)
        self.endpoint: str = s3.meta.endpoint_url

    def call(self, operation: str, arguments: dict[str, Any]) -> dict[str, Any] | Exception:
        """The reply, with its body read, or botocore's error, which can quote credentials."""
        used: dict[Any, deque[Any]] = {}
        _this_thread.used = used
        callers_error = sys.exception()
        try:
            reply: dict[str, Any] | Exception
            reply = found = getattr(self._s3, operation)(**arguments)
            if "Body" in found:
                found["Body"] = found["Body"].read()
        except exceptions.ClientError as error:
            reply = error
        except (exceptions.BotoCoreError, HTTPError) as error:
            if interrupt := _interrupt_behind(error, callers_error):
                raise interrupt from None
            return error
        # MinIO hangs up unannounced after it refuses an upload. The next write on that connection
        # would have an unknown outcome.
        is_reusable = isinstance(reply, dict) or "Body" not in arguments
        for connection, idle in used.items():
            if is_reusable and len(idle) < _IDLE_CONNECTIONS:
                idle.append(connection)
            else:
                connection.close()
        return reply

    def is_renewing_credentials(self) -> bool:
        credentials = self._credentials
        return isinstance(credentials, RefreshableCredentials) and credentials.refresh_needed()

    def without_secrets(self, text: str) -> str:
        with suppress(exceptions.BotoCoreError, exceptions.ClientError):
            for secret in self._credentials.get_frozen_credentials() if self._credentials else ():
                # A short one, as test servers have, would match inside ordinary words.
                if secret and len(secret) >= 8:
                    text = text.replace(secret, "***")
        return re.sub(r"(?i)(Credential|Signature|Security-Token)=[^\s,&]+", r"\1=***", text)

    def close(self) -> None:
        self._s3.close()


def _interrupt_behind(error: Exception, callers_error: object) -> BaseException | None:
    """What a signal handler raised, if botocore took it for a failure of the network.

    To retry it would ignore the program's time limit.
    """
    cause: BaseException | None
    cause = error.kwargs.get("error") if type(error) is exceptions.HTTPClientError else None
    if isinstance(cause, Exception) and not isinstance(cause, OSError | HTTPError | HTTPException):
        return cause
    cause = error.__context__
    while cause and cause is not callers_error:
        if isinstance(cause, TimeoutError):
            return None if cause.errno or _SOCKET_TIMEOUT.fullmatch(str(cause)) else cause
        cause = cause.__context__
    return None


def _skip_continue(request: Any, **_: Any) -> None:
    # "Expect: 100-continue" costs a round trip before each body.
    del request.headers["Expect"]
