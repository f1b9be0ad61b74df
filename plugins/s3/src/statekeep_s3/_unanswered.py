"""Creates that got no answer, and may still reach the bucket.

A tombstone refuses such a create, but a discard leaves none. So this Keep deletes the key where it
would discard it, and leaves a note from which any Keep's sweep or erase makes the tombstone.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from statekeep_core import BackendError, Resender
from statekeep_s3._bucket import Bucket
from statekeep_s3._failures import RefusedError

_LIFETIME = timedelta(seconds=Resender.RECEIPT_SECONDS)


class Unanswered:
    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self._bucket = bucket
        self._prefix = f"{prefix}unanswered-creates."
        #: The keys of this Keep's own unanswered creates.
        self.keys: set[str] = set()

    def add(self, key: str) -> None:
        if key not in self.keys:
            self.keys.add(key)
            # One try, since the bucket may be down and the caller has waited for it already.
            with suppress(BackendError, RefusedError):
                path = self._prefix + os.urandom(8).hex()
                self._bucket.send("put_object", Key=path, Body=key.encode())

    def sweep(self, refuse: Callable[[str], None]) -> None:
        """Call `refuse` with each noted key, and remove the notes that have expired."""
        more: dict[str, str] = {}
        while True:
            page = self._bucket.request("list_objects_v2", Prefix=self._prefix, **more)
            for entry in page.get("Contents", ()):
                with suppress(RefusedError):
                    if datetime.now(UTC) - entry["LastModified"] > _LIFETIME:
                        self._bucket.delete([entry["Key"]])
                    else:
                        refuse(
                            self._bucket.request("get_object", Key=entry["Key"])["Body"].decode()
                        )
            if not page.get("IsTruncated"):
                return
            more = {"ContinuationToken": page["NextContinuationToken"]}
