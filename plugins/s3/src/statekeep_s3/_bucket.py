"""Requests to one bucket, and trying them again."""

import base64
import hashlib
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from statekeep_core import BackendError, ConfigError, PerProcess, Retry, in_parallel
from statekeep_s3._client import Client
from statekeep_s3._failures import ChecksumNeededError, RefusedError, explain
from statekeep_s3._options import S3Options

T = TypeVar("T")
R = TypeVar("R")

_PARALLEL = 16


def each(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return list(in_parallel(function, items, _PARALLEL))


class Bucket:
    def __init__(self, options: S3Options) -> None:
        self.name = options.bucket
        #: Whether a reply has shown that the bucket keeps old versions of objects.
        self.is_versioned = False
        self._options = options
        self._client = PerProcess(partial(Client, options))
        self._has_answered = False
        self._needs_checksum = False
        self._deletes_batches = True

    def request(self, operation: str, **arguments: Any) -> dict[str, Any]:
        return self.keep_trying(partial(self.send, operation, **arguments))

    def keep_trying(self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt` while its error is retryable, for `timeout` seconds."""
        began, retry, unclear = time.monotonic(), None, False
        while True:
            try:
                return attempt()
            except RefusedError as refusal:
                refusal.after_unclear = unclear
                raise
            except (BackendError, ConfigError) as error:
                failure = error
            unclear |= getattr(failure, "outcome_unknown", False)
            # An endpoint that has never answered does not get a second full wait.
            spent = 0 if self._has_answered else time.monotonic() - began
            retry = retry or Retry(self._options.timeout - spent)
            try:
                if isinstance(failure, ConfigError):
                    raise failure
                retry.after_failure(failure)
            except (BackendError, ConfigError):
                if not unclear:
                    raise
                message = failure.args[0]
                raise BackendError(message, retryable=True, outcome_unknown=True) from None

    def send(self, operation: str, **arguments: Any) -> dict[str, Any]:
        """One try of an operation. Bodies come back read."""
        request = {"Bucket": self.name, **arguments}
        # Only on demand, since MD5 is slow on a large value.
        if self._needs_checksum and "Body" in request:
            digest = hashlib.md5(request["Body"], usedforsecurity=False).digest()
            request["ContentMD5"] = base64.b64encode(digest).decode()
        client = self._client.get()
        try:
            reply = client.call(operation, request)
        except BaseException:
            # An interrupt can leave botocore's lock on the credentials held.
            if client.is_renewing_credentials():
                self._client = PerProcess(partial(Client, self._options))
            raise
        if isinstance(reply, dict):
            self._has_answered = True
            self.is_versioned |= reply.get("VersionId", "null") != "null"
            return reply
        failure = explain(reply, client, operation, request)
        self._has_answered |= isinstance(failure, RefusedError)
        if isinstance(failure, ChecksumNeededError) and "ContentMD5" not in request:
            self._needs_checksum = True
            return self.send(operation, **arguments)
        raise failure

    def head(self, path: str) -> dict[str, Any] | None:
        """One try at an object's headers. None if it is missing."""
        with suppress(RefusedError):
            try:
                return self.send("head_object", Key=path)
            except BackendError as error:
                if error.retryable:
                    raise
            # The reply to a HEAD has no body, so only a GET can tell what is wrong.
            return self.send("get_object", Key=path)
        return None

    def delete(self, paths: Sequence[str]) -> None:
        for start in range(0, len(paths), 1000):
            batch = paths[start : start + 1000]
            each(self._delete_one, self._delete_batch(batch) if self._deletes_batches else batch)

    def close(self) -> None:
        if self._client.made:
            self._client.made.close()

    def _delete_batch(self, paths: Sequence[str]) -> Sequence[str]:
        """Returns the paths that are left."""
        objects = [{"Key": path} for path in paths]
        try:
            reply = self.request("delete_objects", Delete={"Objects": objects, "Quiet": True})
        except (BackendError, RefusedError) as error:
            if getattr(error, "retryable", False):
                raise
        else:
            failed = {e.get("Key") for e in reply.get("Errors", ()) if e.get("Code") != "NoSuchKey"}
            return list(failed) if failed <= set(paths) else paths
        # Servers that lack DeleteObjects, or want a Content-MD5 on it, say so in many ways.
        # If a single delete works, then that was the trouble.
        self._delete_one(paths[0])
        self._deletes_batches = False
        return paths[1:]

    def _delete_one(self, path: str) -> None:
        with suppress(RefusedError):
            self.request("delete_object", Key=path)
