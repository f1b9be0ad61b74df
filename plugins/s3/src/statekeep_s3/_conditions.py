"""Conditional PUTs, and the probe that shows whether and how a server honours them."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

from statekeep_core import BackendError, Retry
from statekeep_s3._bucket import Bucket
from statekeep_s3._failures import RateLimitError, RefusedError, unsafe_server

_WRONG_ETAG = f'"{"0" * 32}"'


class Conditions:
    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self._bucket = bucket
        self._probe = f"{prefix}conditional-writes.probe"
        self._checked = False
        # Ceph and DigitalOcean Spaces refuse an ETag in the quotes that they sent it in.
        self._unquoted = False
        #: Whether the server has accepted a right If-Match.
        self.proven = False

    def put(
        self, path: str, etag: str | None, unanswered: list[BackendError], **arguments: Any
    ) -> dict[str, Any]:
        """Replace the object with this ETag, or create it for None. Else `RefusedError`.

        The failure of each try that got no answer is added to `unanswered`.
        """
        self.check()

        def attempt() -> dict[str, Any]:
            try:
                return self._send(path, etag, self._unquoted, **arguments)
            except RateLimitError:
                # If another writer has changed the key, a retry would only fail its condition.
                if self._etag(path) != etag:
                    raise RefusedError from None
                raise
            except BackendError as error:
                if error.outcome_unknown:
                    unanswered.append(error)
                raise

        reply = self._bucket.keep_trying(attempt)
        if etag:
            self.proven = True
        return reply

    def check(self) -> None:
        """Before the first write, see that both kinds of condition can fail.

        Only the Keep that creates the probe also sees a right If-Match succeed. For the others
        their own first write shows it, and they `find_form` if that is wrongly refused.
        """
        if self._checked:
            return
        path = self._probe

        def create() -> str | None:
            nonlocal path
            try:
                return str(self._send(path, None, False, Body=b"probe")["ETag"])
            except RefusedError:
                return None
            except RateLimitError:
                # Keeps that start together would queue for the one key, a second each.
                path = f"{self._probe}.{os.urandom(8).hex()}"
                raise

        created = None
        try:
            created = self._bucket.keep_trying(create)
            if (created and self._lands(path, None)) or self._lands(path, _WRONG_ETAG):
                raise unsafe_server("ignores")
            if created:
                self._find_form(path, created)
        except BackendError as error:
            error.outcome_unknown = False  # the caller's write has not been sent
            # Remove the probe, or the next Keep would take it for a test that passed.
            if created and not error.retryable:
                self._remove(path)
            raise
        self._checked = True
        if path != self._probe:
            self._remove(path)

    def find_form(self) -> None:
        """Learn how to write an If-Match, after the server refused one that was right."""
        try:
            self._find_form(self._probe, None)
        except BackendError as error:
            error.outcome_unknown = False  # the caller's write was refused
            raise

    def _find_form(self, path: str, etag: str | None) -> None:
        tried = None
        for _ in Retry():
            etag = etag or self._bucket.keep_trying(partial(self._etag, path))
            if etag is None:
                self._lands(path, None)
                continue
            if etag == tried:
                raise unsafe_server("refuses valid")
            for unquoted in (False, True):
                if self._lands(path, etag, unquoted):
                    if unquoted and self._lands(path, _WRONG_ETAG, unquoted):
                        raise unsafe_server("ignores")
                    self._unquoted, self.proven = unquoted, True
                    return
            # Another Keep's probe may have changed the ETag, as any write does under KMS.
            tried, etag = etag, None

    def _lands(self, path: str, etag: str | None, unquoted: bool = False) -> bool:
        try:
            self._bucket.keep_trying(partial(self._send, path, etag, unquoted, Body=b"probe"))
        except RefusedError:
            return False
        return True

    def _send(self, path: str, etag: str | None, unquoted: bool, **more: Any) -> dict[str, Any]:
        if etag is None:
            return self._bucket.send("put_object", Key=path, IfNoneMatch="*", **more)
        match = etag.strip('"') if unquoted else etag
        return self._bucket.send("put_object", Key=path, IfMatch=match, **more)

    def _etag(self, path: str) -> str | None:
        headers = self._bucket.head(path)
        return headers["ETag"] if headers else None

    def _remove(self, path: str) -> None:
        with suppress(BackendError):
            self._bucket.delete([path])
