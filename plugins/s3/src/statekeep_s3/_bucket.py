"""Requests to one bucket: the client, retries, and what each failure means."""

import random
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import boto3
from botocore import exceptions
from botocore.config import Config

from statekeep.backend import BackendError, ConfigError, PerProcess, StatekeepError
from statekeep_s3._options import S3Options

T = TypeVar("T")
R = TypeVar("R")

_TRIES = 8
_FIRST_PAUSE = 0.02
_PARALLEL = 16
_BUSY = {"RequestTimeout", "SlowDown", "ConditionalRequestConflict", "OperationAborted"}
_NEVER_SENT = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError)
_BROKEN = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)


class RefusedError(Exception):
    """The object is missing, or a condition failed."""

    def __init__(self, *, after_unclear: bool) -> None:
        # If an earlier try may have landed, then it may be what this one ran into.
        self.after_unclear = after_unclear


class Bucket:
    def __init__(self, options: S3Options) -> None:
        self.name = options.bucket
        self._options = options
        self._client = PerProcess(self._connect)
        self._pool = PerProcess(lambda: ThreadPoolExecutor(_PARALLEL, "statekeep-s3"))

    def request(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """One operation, tried again while it fails in passing. Bodies come back read."""
        call = getattr(self._client.get(), operation)
        deadline = time.monotonic() + self._options.timeout
        unclear = False
        for tries in range(1, _TRIES + 1):
            try:
                reply: dict[str, Any] = call(Bucket=self.name, **arguments)
                if "Body" in reply:
                    reply["Body"] = reply["Body"].read()
            except (exceptions.ClientError, exceptions.BotoCoreError) as error:
                problem, may_have_landed = self._classify(operation, error)
            else:
                return reply
            # Raised out here, as botocore's errors can quote a request's credentials.
            if problem is None:
                raise RefusedError(after_unclear=unclear)
            unclear |= may_have_landed and operation == "put_object"
            # A large upload can outlast the deadline, and still deserves a second try.
            out_of_time = time.monotonic() > deadline and (tries > 1 or "Body" not in arguments)
            if not getattr(problem, "retryable", False) or tries == _TRIES or out_of_time:
                break
            time.sleep(random.uniform(0, _FIRST_PAUSE * 2 ** (tries - 1)))
        assert problem is not None
        if unclear:
            raise BackendError(str(problem), retryable=True, outcome_unknown=True)
        raise problem

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        listed = list(items)
        return list((self._pool.get().map if len(listed) > 1 else map)(function, listed))

    def close(self) -> None:
        if self._pool.made:
            self._pool.made.shutdown()
        if self._client.made:
            self._client.made.close()

    def _connect(self) -> Any:
        options = self._options
        config = Config(
            # boto3's own retries would hide that a write may already have landed.
            retries={"total_max_attempts": 1, "mode": "standard"},
            connect_timeout=min(options.timeout, 3),
            read_timeout=options.timeout,
            max_pool_connections=64,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            session = boto3.Session(profile_name=options.profile, region_name=options.region)
            client = session.client("s3", endpoint_url=options.endpoint_url, config=config)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise ConfigError(f"The AWS settings are not usable: {error}") from None
        client.meta.events.register("before-sign.s3.PutObject", _skip_continue)
        return client

    def _classify(self, operation: str, error: Exception) -> tuple[StatekeepError | None, bool]:
        """The error to raise, or None for a refusal, and whether a write may have landed."""
        where = f"The S3 endpoint {self._client.get().meta.endpoint_url}"
        kind = type(error).__name__
        if isinstance(error, _NEVER_SENT):
            return BackendError(f"{where} is unreachable ({kind}).", retryable=True), False
        if isinstance(error, _BROKEN):
            return BackendError(f"{where} did not answer ({kind}).", retryable=True), True
        if not isinstance(error, exceptions.ClientError):
            return ConfigError(f"The AWS credentials or settings are not usable: {error}"), False
        code = error.response.get("Error", {}).get("Code", "")
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if code == "NoSuchBucket":
            message = f"The bucket {self.name!r} does not exist. Create it first. {where} said so."
            return ConfigError(message), False
        # A 404 from something else, such as a proxy, does not say that the object is missing.
        # HEAD's replies have no body to tell by.
        if status == 412 or code == "NoSuchKey" or (status, operation) == (404, "head_object"):
            return None, False
        if status in (401, 403):
            return BackendError(
                f"Access to the bucket {self.name!r} was denied ({code}). Check the credentials, "
                "and that they allow s3:GetObject, s3:PutObject, s3:DeleteObject and s3:ListBucket."
            ), False
        if status == 501:
            return ignores_conditions("does not implement"), False
        passing = status >= 500 or status in (409, 429) or code in _BUSY
        answer = f"{status} {code}" if code != str(status) else code
        return BackendError(f"{where} answered {answer}.", retryable=passing), status >= 500


def ignores_conditions(verb: str) -> BackendError:
    return BackendError(
        f"This S3 server {verb} conditional writes (If-Match and If-None-Match), so two writers "
        "could overwrite each other. If only one process writes, add single_writer=true."
    )


def _skip_continue(request: Any, **_: Any) -> None:
    # "Expect: 100-continue" costs a round trip before each body.
    del request.headers["Expect"]
