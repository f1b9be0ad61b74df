"""What each failure of a request means, and how to say it."""

import re
from typing import Any

from botocore import exceptions
from urllib3.exceptions import HTTPError

from statekeep_core import BackendError, ConfigError
from statekeep_s3._client import Client

_BUSY = {
    "ConditionalRequestConflict",
    "KMS.ThrottlingException",
    "OperationAborted",
    "RequestTimeout",
    "SlowDown",
    "ThrottlingException",
}
_NEVER_SENT = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError)
_BROKEN = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    HTTPError,
)
_SAYS_NOTHING = re.compile(r"(access ?denied|forbidden)?\.?", re.IGNORECASE)


class RefusedError(Exception):
    """The object is missing, or a condition failed."""

    #: If an earlier try may have landed, then it may be what this one ran into.
    after_unclear = False


class RateLimitError(BackendError):
    """429, which R2 answers to a second write to one key within a second."""


class ChecksumNeededError(BackendError):
    """The server wants Content-MD5, as a bucket with Object Lock does."""


def unsafe_server(fault: str) -> BackendError:
    return BackendError(
        f"This S3 server {fault} conditional writes (If-Match and If-None-Match), so two writers "
        "could overwrite each other. If only one process writes, add single_writer=true."
    )


def explain(error: Exception, client: Client, operation: str, request: dict[str, Any]) -> Exception:
    """The error to raise in place of botocore's."""
    where, kind = f"The S3 endpoint {client.endpoint}", type(error).__name__
    writes = operation == "put_object"
    if isinstance(error, _NEVER_SENT):
        return BackendError(f"{where} is unreachable ({kind}).", retryable=True)
    if isinstance(error, _BROKEN):
        message = f"{where} did not answer ({kind})."
        return BackendError(message, retryable=True, outcome_unknown=writes)
    if not isinstance(error, exceptions.ClientError):
        return ConfigError(f"The AWS credentials or settings are not usable: {error}")

    details = error.response.get("Error", {})
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    # A 404 from something else, such as a proxy, does not say that the object is missing.
    # HEAD's replies have no body to tell by.
    is_missing = details.get("Code") == "NoSuchKey" or (status, operation) == (404, "head_object")
    if status == 412 or is_missing:
        return RefusedError()
    code, said = (_one_line(client, details.get(part)) for part in ("Code", "Message"))
    quote = f' It said: "{said}"' if said and said != code else ""
    bucket = request["Bucket"]
    if code == "NoSuchBucket":
        return ConfigError(
            f"The bucket {bucket!r} does not exist. Create it first. {where} said so."
        )
    if status in (401, 403):
        advice = (
            " Check the credentials, and that they allow s3:GetObject, s3:PutObject, "
            "s3:DeleteObject and s3:ListBucket, and the use of the bucket's KMS key if it has one."
        )
        reason = advice if not quote or _SAYS_NOTHING.fullmatch(said) else quote
        return BackendError(f"Access to the bucket {bucket!r} was denied ({code}).{reason}")
    if status == 501 and request.keys() & {"IfMatch", "IfNoneMatch"}:
        return BackendError(f"{unsafe_server('does not implement')}{quote}")
    message = (
        f"{where} answered {status if code in ('', str(status)) else f'{status} {code}'}.{quote}"
    )
    if status == 429:
        return RateLimitError(message, retryable=True)
    if writes and status == 400 and re.search(r"(?i)content-?md5|x-amz-checksum", code + said):
        return ChecksumNeededError(message)
    broke = status >= 500 and status != 501
    return BackendError(
        message, retryable=broke or status == 409 or code in _BUSY, outcome_unknown=writes and broke
    )


def _one_line(client: Client, text: object) -> str:
    """A server's words, made safe for a log or a terminal."""
    words = " ".join(client.without_secrets(str(text or "")).split())[:1000]
    return "".join(filter(str.isprintable, words))
